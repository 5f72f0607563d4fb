//! Wake-ups within this process, sent after commit. Whoever waits for one also polls, for changes
//! by other replicas.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, broadcast, watch};

/// How long a change made by another replica can go unnoticed.
pub const POLL: Duration = Duration::from_millis(500);
/// The least and the most time between two wake-ups for submits, and what each submit adds to that
/// time.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(1);
const REST_PER_SUBMIT: Duration = Duration::from_millis(2);

pub struct Signals {
    /// Nudges the scheduler.
    pub scheduler: Arc<Notify>,
    /// Nudges the task that places new events in the feed.
    pub unplaced_events: Arc<Notify>,
    /// Counts the requests that have made jobs. [`Signals::pass_on_submits`] turns its changes into
    /// the two nudges above, at a bounded rate.
    pub submitted: watch::Sender<u32>,
    /// The last position in the feed of events.
    pub feed: watch::Sender<i64>,
    /// Wakes the executors' calls that are waiting for news of their runs or settings.
    pub leases: watch::Sender<()>,
    /// The ids of jobs whose log has grown or whose run has ended.
    pub logs: broadcast::Sender<String>,
    /// Nudges the task that calls webhooks, when some calls may be due.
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
    /// Announces that a job has come, gone or changed in a way that the scheduler may care about.
    pub fn jobs_changed(&self) {
        self.scheduler.notify_one();
        self.unplaced_events.notify_one();
    }

    /// Wakes the scheduler and the feed after submits, until it is dropped.
    ///
    /// A few submits each wake them at once. A steady stream does so five times a second, and a
    /// flood once a second.
    pub async fn pass_on_submits(&self) {
        let mut submitted = self.submitted.subscribe();
        let mut passed_on = 0;
        let mut rested_at = Instant::now();
        loop {
            let count = match submitted.wait_for(|count| *count != passed_on).await {
                Ok(count) => *count,
                Err(_) => return,
            };
            self.jobs_changed();
            let new_submits = count.wrapping_sub(passed_on);
            passed_on = count;
            let rest = (REST_PER_SUBMIT * new_submits).clamp(SHORTEST_REST, LONGEST_REST);
            // A quiet time counts as rest, up to a limit, so the first few submits need none.
            rested_at = rested_at.max(Instant::now() - LONGEST_REST) + rest;
            tokio::time::sleep_until(rested_at.into()).await;
        }
    }

    pub fn log_changed(&self, job: &str) {
        // An error means only that nobody is following.
        let _ = self.logs.send(job.to_owned());
    }
}
