//! Runs the scheduler against the database. The decisions are made in `regatta_scheduler`.
//!
//! # A pass
//!
//! A pass is one transaction under the scheduler's lock. So only one replica schedules at a time,
//! and no two can give away the same room. It has these steps:
//!
//! 1. It passes on the endings of jobs that others wait for ([`gates`]).
//! 2. It chooses its queues ([`pass`]). A queue is *dirty* when it or one of its jobs has changed,
//!    which triggers in the database note. A *queue to revisit* is one that the last pass found
//!    waiting for something that would not make it dirty, such as room on the nodes. A pass takes
//!    some of the dirty queues and all of those to revisit, each with its whole cohort.
//! 3. It loads a *snapshot* ([`loader`]): the clusters, the live runs, and the front of each
//!    queue's line. Parked jobs whose obstacle has gone are put back in line first ([`parking`]).
//! 4. It decides on another thread, within a *time budget* ([`time_budget`]). The budget begins to
//!    run only once there is something to commit, so even a slow pass makes progress. The queues
//!    that it has not finished are revisited, so the next pass goes on with them.
//! 5. It *records* the decisions ([`record`]), stores the new queues to revisit, and commits.
//!
//! [`explain`] takes steps 3 and 4 for one job, with no lock, and records nothing.
//!
//! # What can go wrong
//!
//! - **The server dies, or the database is away.** The transaction is rolled back, so its queues
//!   are still dirty, and a later pass does the same work.
//! - **A job changes after the snapshot.** Users and executors do not wait for a pass. Each write
//!   checks the job's state again, and skips a job that is no longer as it was.
//! - **The database refuses the decision for one job.** The pass is run again with a savepoint for
//!   each job. That job is set aside for a few seconds, and the rest is committed. The failure is
//!   reported to the task that runs the scheduler.
//! - **Deciding takes long.** The transaction is kept alive meanwhile, since the database ends one
//!   that is idle. That same timeout frees the lock of a replica that has frozen.
//! - **A change fails to make its queue dirty.** [`Scheduling::plan_round`] has every queue looked
//!   at now and then anyway.

mod explain;
mod gates;
mod loader;
mod parking;
mod pass;
mod record;
mod time_budget;

use std::sync::Arc;

pub use gates::pass_on_endings;
#[cfg(test)]
pub use pass::run_pass;

use crate::app::Result;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::app::shared::task_status::{Pulse, TaskBoard};
use crate::db::Db;
use crate::db::scheduling::dirty_queues;

pub struct Scheduling {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) signals: Arc<Signals>,
    pub(super) tasks: Arc<TaskBoard>,
    pub(super) runs_per_cluster: u32,
}

impl Scheduling {
    /// Runs one pass. If it has changed anything, the executors and the next pass are woken.
    pub async fn schedule_once(&self, pulse: &Pulse) -> Result<()> {
        let outcome = pass::run_pass(&self.db, self.runs_per_cluster, &|| pulse.beat()).await?;
        if outcome.has_changed_jobs {
            self.signals.leases.send_replace(());
            self.signals.jobs_changed();
        }
        if let Some(error) = outcome.first_failure {
            pulse.skip(error.into());
        }
        Ok(())
    }

    /// Has every queue looked at once in the next ten minutes, in case some change did not mark it
    /// as dirty.
    pub async fn plan_round(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        dirty_queues::plan_round(&mut connection).await?;
        Ok(())
    }
}
