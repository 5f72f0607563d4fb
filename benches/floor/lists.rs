//! Whether the time that a request takes grows in proportion to its lists and maps.

use crate::figures::Goal::AtMost;
use crate::figures::{beside, bounded, peak_memory, percentile, ratio, time_each};
use crate::support::lists::{LONG_LISTS, LongList};
use crate::support::server::Server;

const REPEATS: usize = 9;
/// How much longer ten times the items may take. Sorted maps and the processor's caches add a
/// little to 10, and a square would give 100.
const MOST_GROWTH: f64 = 15.0;

pub async fn measure() {
    let server = Server::idle().await;
    let mut worst: f64 = 0.0;
    for list in LONG_LISTS {
        let short = median_time(&server, list, list.length / 10).await;
        let long = median_time(&server, list, list.length).await;
        let what = format!(
            "{} items in {}, beside a tenth (ms)",
            list.length, list.name
        );
        ratio(&what, long, short, AtMost(MOST_GROWTH));
        worst = worst.max(long / short);
    }
    bounded(
        "Time for ten times the items, the worst ratio of all lists",
        worst,
        MOST_GROWTH,
    );
    beside(
        "Peak memory, one long list at a time (MB)",
        peak_memory(&server),
        None,
    );
}

async fn median_time(server: &Server, list: &LongList, length: usize) -> f64 {
    let body = (list.body)(length);
    let submit = async |_: usize| {
        let reply = list.route.post(server, &body).await;
        assert_eq!(reply.status, 200, "{}: {}", list.name, reply.text());
    };
    percentile(time_each(REPEATS, submit).await, 0.5)
}
