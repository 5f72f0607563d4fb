//! Committing submissions. Small ones that arrive together share a statement and a flush.

use regatta_model::DateTime;

use super::context::Plans;
use crate::app::jobs::Jobs;
use crate::app::shared::batcher::Batcher;
use crate::app::{Error, Result};
use crate::db;
use crate::db::jobs::gates::{self, Edge};
use crate::db::jobs::submissions::{self, Accepted};

/// Up to 256 jobs of this size share a statement.
const SMALL_JOB_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Intake {
    pub plans: Plans,
    /// One statement runs while another waits for its flush.
    commits: Batcher<Accepted, (Accepted, Option<DateTime>), 2>,
}

impl Jobs {
    /// Gives the time at which the jobs were stored, or none if their request had been before.
    pub async fn commit(
        &self,
        accepted: Accepted,
        edges: &[Edge],
    ) -> Result<(Accepted, Option<DateTime>)> {
        let is_small =
            matches!(accepted.jobs.as_slice(), [job] if job.stored_bytes() <= SMALL_JOB_BYTES);
        let (accepted, time) = match is_small && edges.is_empty() {
            true => self.commit_with_others(accepted).await?,
            false => (accepted, None),
        };
        let time = if time.is_some() {
            time
        } else {
            self.commit_alone(&accepted, edges).await?
        };
        self.signals
            .submitted
            .send_modify(|count| *count = count.wrapping_add(1));
        Ok((accepted, time))
    }

    /// One submission's fault fails the statement for all. Each is then tried alone, and so gets its own answer.
    async fn commit_with_others(&self, accepted: Accepted) -> Result<(Accepted, Option<DateTime>)> {
        let pool = self.db.main.clone();
        let work = move |all: Vec<Accepted>| async move {
            let times = match submissions::insert_together(&mut *pool.acquire().await?, &all).await
            {
                Ok(times) => times,
                Err(error) if db::is_transient(&error) && !db::is_deadlock(&error) => {
                    return Err(error.into());
                }
                Err(_) => vec![None; all.len()],
            };
            Ok(all.into_iter().zip(times).collect())
        };
        self.intake.commits.join(accepted, work).await
    }

    async fn commit_alone(&self, accepted: &Accepted, edges: &[Edge]) -> Result<Option<DateTime>> {
        let mut tx = self.db.main.begin_keyed().await?;
        let time = match submissions::insert(&mut tx, accepted).await {
            Ok(time) => time,
            Err(error) if db::is_duplicate(&error) => {
                // The same request arrived twice at once, and the other has just committed.
                return accepted.jobs[0]
                    .provenance
                    .alias
                    .as_ref()
                    .map_or(Ok(None), |alias| Err(Error::exists("job", alias)));
            }
            Err(error) => {
                return Err(Error::on_broken_reference(error, || {
                    Error::invalid("queue", "has just been deleted")
                }));
            }
        };
        if time.is_some() && !edges.is_empty() {
            let deleted = || Error::invalid("dependsOn", "names a job that has just been deleted");
            gates::insert_edges(&mut tx, edges)
                .await
                .map_err(|error| Error::on_broken_reference(error, deleted))?;
        }
        tx.commit().await?;
        Ok(time)
    }
}
