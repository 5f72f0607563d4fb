//! Runs the scheduler against the database. The decisions are made in `regatta_scheduler`.
//!
//! # Terms
//!
//! - The *mirror* is the scheduler's world, in this replica's memory ([`mirror`]). Every replica
//!   has one. It is fed from the database's log of changes ([`news`]), and rebuilt on a timer.
//! - The *leader* is the one replica that holds the scheduler's *term* ([`term`]). The others are
//!   *standbys*. They make the same passes and store nothing, so they can explain jobs as quickly as
//!   the leader, and take over at once.
//!
//! # A pass
//!
//! 1. The mirror catches up, from one snapshot of the database. The endings of jobs that others wait
//!    for are passed on ([`gates`]), failing nodes are set aside ([`bad_nodes`]), and parked jobs
//!    whose obstacle has gone are put back in line ([`parking`]).
//! 2. The pass decides outside any transaction, on another thread, and for a limited time
//!    ([`pass`]). If a line turns out to have been read too shortly, it reads on and decides again
//!    ([`lines`]).
//! 3. One short transaction checks the term and *records* the decisions ([`record`]). They reach
//!    the mirror as changes, like all others.
//!
//! After a pass, the leader warns of low budgets ([`budgets`]). [`explain`], [`forecasts`] and
//! [`standing`] only read.
//!
//! # What can go wrong
//!
//! - **The leader dies or is paused.** Its term lapses, and a standby takes a new one. The old fence
//!   then commits nothing.
//! - **The set-up changes during a pass.** The commit takes the lock under which that happens, finds
//!   the change, and stores nothing. So no job starts in a queue that has just been held.
//! - **A job changes during a pass.** Each write checks the job's state again, and skips a job that
//!   is no longer as it was. Only the leader starts runs, so news that it lacks can only free room.
//! - **A commit fails, or its answer is lost.** The plan is thrown away, and the log of changes shows
//!   what was stored.
//! - **The database refuses the decision for one job.** The decisions are recorded again with a
//!   savepoint for each job. That job is put off for a few seconds, and the rest is committed.
//! - **The log has a gap,** after a long absence or a restart of the database. The mirror is rebuilt.

mod bad_nodes;
mod budgets;
mod explain;
mod forecasts;
mod gates;
mod lines;
mod mirror;
mod news;
mod parking;
mod pass;
mod record;
mod shapes;
pub mod standing;
mod term;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use gates::pass_on_endings;
use mirror::{Mirror, MirrorGuard};
use regatta_model::auth::Caller;
use tokio::sync::Mutex;

use crate::app::shared::memory::Budget;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::{POLL, Signals};
use crate::app::shared::task_status::{Pulse, TaskBoard};
use crate::app::shared::turns::Turns;
use crate::app::{Limits, Result};
use crate::db::Db;
use crate::db::scheduling::changes;

/// What happens on a standby wakes nothing on the leader, which therefore looks this often.
const PERIOD_WITH_STANDBY: Duration = Duration::from_millis(100);
const REBUILD_AFTER: Duration = Duration::from_secs(1800);

pub struct Scheduling {
    db: Db,
    searches: Searches,
    signals: Arc<Signals>,
    tasks: Arc<TaskBoard>,
    memory: Arc<Budget>,
    runs_per_cluster: u32,
    term: term::Term,
    mirror: Arc<Mutex<Mirror>>,
    /// Requests come to the mirror one at a time, so a pass never waits behind many.
    readers: Turns,
    duties: Mutex<pass::Duties>,
    forecaster: forecasts::Forecaster,
}

impl Scheduling {
    pub fn new(
        db: &Db,
        limits: &Limits,
        searches: Searches,
        signals: Arc<Signals>,
        tasks: Arc<TaskBoard>,
        memory: Arc<Budget>,
    ) -> Self {
        Self {
            db: db.clone(),
            searches,
            signals,
            tasks,
            memory,
            runs_per_cluster: limits.runs_per_cluster,
            term: term::Term::new(db.main.clone(), limits.executor_hold.0),
            mirror: Arc::default(),
            readers: Turns::new(1),
            duties: Mutex::default(),
            forecaster: forecasts::Forecaster::default(),
        }
    }

    /// Makes passes until there is nothing left that could be decided at once.
    pub async fn schedule_once(&self, pulse: &Pulse) -> Result<()> {
        let mut duties = self.duties.lock().await;
        let passes = async {
            while self.pass(&mut duties, pulse).await? == pass::Backlog::Remains {
                pulse.beat();
            }
            Ok(())
        };
        tokio::select! {
            outcome = passes => outcome,
            never = self.term.keep() => match never {},
        }
    }

    /// The longest time between two passes.
    pub fn period(&self) -> Duration {
        if self.term.has_standby() {
            PERIOD_WITH_STANDBY
        } else {
            2 * POLL
        }
    }

    /// Lets another replica take over at once.
    pub async fn resign(&self) -> Result<()> {
        Ok(self.term.release().await?)
    }

    /// Replaces a mirror that is old, so that no slip in following changes could last. Passes go on
    /// with the old one meanwhile.
    pub async fn rebuild_if_old(&self) -> Result<()> {
        if self.mirror.lock().await.age() < REBUILD_AFTER {
            return Ok(());
        }
        let empty = Arc::new(Mutex::default()).lock_owned().await;
        let mut rebuilt = self.catch_up(empty).await?;
        std::mem::swap(&mut *self.mirror.lock().await, &mut *rebuilt);
        // Freeing a large world takes a while.
        tokio::task::spawn_blocking(move || drop(rebuilt));
        Ok(())
    }

    pub async fn remove_old_changes(&self) -> Result<()> {
        Ok(changes::remove_old(&mut *self.db.main.acquire().await?).await?)
    }

    /// Returns the mirror, with all that was committed before this call.
    async fn current_mirror(&self) -> Result<MirrorGuard> {
        self.mirror_as_of(Instant::now()).await
    }

    async fn mirror_for(&self, caller: &Caller) -> Result<MirrorGuard> {
        let asked_at = Instant::now();
        let _turn = self.memory.turn(&self.readers, &caller.name).await?;
        self.mirror_as_of(asked_at).await
    }

    async fn mirror_as_of(&self, time: Instant) -> Result<MirrorGuard> {
        let mirror = self.mirror.clone().lock_owned().await;
        if mirror.has_seen(time) {
            return Ok(mirror);
        }
        self.catch_up(mirror).await
    }
}
