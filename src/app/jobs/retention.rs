//! Removing jobs that ended long ago.

use chrono::Utc;

use super::Jobs;
use crate::app::Result;
use crate::app::shared::task_status::Pulse;
use crate::db::jobs;

const JOBS_AT_ONCE: i64 = 500;

impl Jobs {
    pub async fn remove_old_jobs(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.job_retention.as_delta();
        self.events.queue_calls_for_all_events().await?;
        loop {
            let mut tx = self.db.main.begin_keyed().await?;
            let deleted = jobs::delete_ended_before(&mut tx, before, JOBS_AT_ONCE).await?;
            tx.commit().await?;
            if deleted < JOBS_AT_ONCE {
                return Ok(());
            }
            pulse.beat();
        }
    }
}
