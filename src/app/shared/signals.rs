//! Wake-ups within this process, sent after commit. Whoever waits for one also polls, for changes by other replicas.

use std::time::Duration;

use tokio::sync::{Notify, broadcast, watch};

/// How long a change made by another replica can go unnoticed.
pub const POLL: Duration = Duration::from_millis(500);

pub struct Signals {
    pub scheduler: Notify,
    pub unplaced_events: Notify,
    /// How many requests have made jobs. It is passed on to the two above, at a bounded rate.
    pub submitted: watch::Sender<u32>,
    /// The last position in the feed of events.
    pub feed: watch::Sender<i64>,
    pub leases: watch::Sender<()>,
    /// The ids of jobs whose log has grown or whose run has ended.
    pub logs: broadcast::Sender<String>,
    /// There are webhooks, and some of their calls may be due.
    pub webhook_calls: Notify,
}

impl Default for Signals {
    fn default() -> Self {
        Self {
            scheduler: Notify::new(),
            unplaced_events: Notify::new(),
            submitted: watch::Sender::default(),
            feed: watch::Sender::default(),
            leases: watch::Sender::default(),
            logs: broadcast::Sender::new(1024),
            webhook_calls: Notify::new(),
        }
    }
}

impl Signals {
    /// A job has come, gone or changed in a way that the scheduler may care about.
    pub fn jobs_changed(&self) {
        self.scheduler.notify_one();
        self.unplaced_events.notify_one();
    }

    pub fn log_changed(&self, job: &str) {
        // An error means only that nobody is following.
        let _ = self.logs.send(job.to_owned());
    }
}
