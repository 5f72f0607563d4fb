//! Runs the scheduler against the database. The decisions themselves are made in `regatta_scheduler`.

mod explain;
mod gates;
mod loader;
mod pass;
mod record;
mod time_budget;

use std::sync::Arc;

pub use gates::pass_on_endings;
#[cfg(test)]
pub use pass::pass;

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
    pub async fn schedule_once(&self, pulse: &Pulse) -> Result<()> {
        let pass = pass::pass(&self.db, self.runs_per_cluster, &|| pulse.beat()).await?;
        if pass.has_changed_jobs {
            self.signals.leases.send_replace(());
            self.signals.jobs_changed();
        }
        if let Some(error) = pass.first_failure {
            pulse.skip(error.into());
        }
        Ok(())
    }

    /// Has every queue looked at once in the next ten minutes, in case some change did not mark it as dirty.
    pub async fn plan_round(&self) -> Result<()> {
        Ok(dirty_queues::plan_round(&mut *self.db.main.acquire().await?).await?)
    }
}
