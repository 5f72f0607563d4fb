//! Deciding on another thread, and for a limited time.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::db::{self, Connection};

/// A pass goes on deciding for at least this long once it has something to commit.
const SLICE: Duration = Duration::from_secs(1);
/// The database ends a transaction that has been idle for six seconds.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// A function that is called now and then while a pass computes, to show that the pass is alive.
pub type Heartbeat<'a> = &'a (dyn Fn() + Sync);

/// Says when to stop deciding.
///
/// Time runs out only once there is something to commit. Otherwise a pass that needs long to reach
/// its first admission would start again and again, and nothing would ever be admitted.
pub struct TimeBudget {
    began: Instant,
    deadline: Option<Instant>,
    abandoned: CancellationToken,
}

impl TimeBudget {
    /// Says whether nobody waits for the result any more.
    pub fn is_abandoned(&self) -> bool {
        self.abandoned.is_cancelled()
    }

    pub fn is_spent(&mut self, has_something_to_commit: bool) -> bool {
        if has_something_to_commit && self.deadline.is_none() {
            // A pass that was slow to get this far gets as long again, so that it does not spend
            // most of its time starting.
            self.deadline = Some(Instant::now() + SLICE.max(self.began.elapsed()));
        }
        if self.is_abandoned() {
            return true;
        }
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// Runs `work` off the async threads, and keeps the transaction alive meanwhile. If this future is
/// dropped, the budget tells the work to stop.
pub async fn compute<T: Send + 'static>(
    tx: &mut Connection,
    heartbeat: Heartbeat<'_>,
    work: impl FnOnce(&mut TimeBudget) -> T + Send + 'static,
) -> db::Result<T> {
    let abandoned = CancellationToken::new();
    let _abandon_on_drop = abandoned.clone().drop_guard();
    let mut budget = TimeBudget {
        began: Instant::now(),
        deadline: None,
        abandoned,
    };
    let mut thread = tokio::task::spawn_blocking(move || work(&mut budget));
    loop {
        if let Ok(outcome) = tokio::time::timeout(KEEP_ALIVE_INTERVAL, &mut thread).await {
            return outcome.map_err(|panic| db::Error::Io(panic.into()));
        }
        db::keep_alive(tx).await?;
        heartbeat();
    }
}
