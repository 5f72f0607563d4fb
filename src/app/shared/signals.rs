//! Wake-ups within this process, sent after commit. Whoever waits for one also polls, for changes by other replicas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, broadcast, watch};

/// How long a change made by another replica can go unnoticed.
pub const POLL: Duration = Duration::from_millis(500);
/// The least and the most time between two wake-ups for submits, and what each submit adds to that time.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(1);
const REST_PER_SUBMIT: Duration = Duration::from_millis(2);

pub struct Signals {
    pub scheduler: Arc<Notify>,
    pub unplaced_events: Arc<Notify>,
    /// How many requests have made jobs. It is passed on to the two above, at a bounded rate.
    pub submitted: watch::Sender<u32>,
    /// The last position in the feed of events.
    pub feed: watch::Sender<i64>,
    pub leases: watch::Sender<()>,
    /// The ids of jobs whose log has grown or whose run has ended.
    pub logs: broadcast::Sender<String>,
    /// There are webhooks, and some of their calls may be due.
    pub webhook_calls: Arc<Notify>,
}

impl Default for Signals {
    fn default() -> Self {
        Self {
            scheduler: Arc::default(),
            unplaced_events: Arc::default(),
            submitted: watch::Sender::default(),
            feed: watch::Sender::default(),
            leases: watch::Sender::default(),
            logs: broadcast::Sender::new(1024),
            webhook_calls: Arc::default(),
        }
    }
}

impl Signals {
    /// A job has come, gone or changed in a way that the scheduler may care about.
    pub fn jobs_changed(&self) {
        self.scheduler.notify_one();
        self.unplaced_events.notify_one();
    }

    /// Runs until it is dropped. A few submits each wake the scheduler and the feed at once. More of them do so five
    /// times a second, and a flood once.
    pub async fn pass_on_submits(&self) {
        let mut submitted = self.submitted.subscribe();
        let mut passed_on = 0;
        let mut next = Instant::now();
        while let Ok(count) = submitted
            .wait_for(|count| *count != passed_on)
            .await
            .map(|count| *count)
        {
            self.jobs_changed();
            let rest = (REST_PER_SUBMIT * count.wrapping_sub(passed_on))
                .clamp(SHORTEST_REST, LONGEST_REST);
            passed_on = count;
            next = next.max(Instant::now() - LONGEST_REST) + rest;
            tokio::time::sleep_until(next.into()).await;
        }
    }

    pub fn log_changed(&self, job: &str) {
        // An error means only that nobody is following.
        let _ = self.logs.send(job.to_owned());
    }
}
