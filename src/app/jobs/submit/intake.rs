//! Storing submissions. Small ones that arrive together share a statement and a flush to disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_model::DateTime;

use super::plan_cache::PlanCache;
use crate::app::jobs::Jobs;
use crate::app::jobs::limits::JobCap;
use crate::app::shared::batcher::Batcher;
use crate::app::{Error, Result};
use crate::db::jobs::gates::{self, Edge};
use crate::db::jobs::submissions::{self, Accepted};
use crate::db::{self, DbPool};

/// A job up to this size may share its statement with those of other requests.
const SMALL_JOB_BYTES: usize = 16 << 10;

/// What all submissions to this replica share.
#[derive(Default)]
pub struct Intake {
    pub(super) plans: PlanCache,
    batcher: Batcher<Accepted, StoreResult>,
}

/// A request's jobs, handed back after an attempt to store them.
pub struct StoreResult {
    pub accepted: Accepted,
    /// This is `None` if the attempt did not store the jobs.
    pub stored_at: Option<DateTime>,
}

impl Jobs {
    /// Stores a request's jobs and their dependencies, unless the request has been stored before.
    pub(super) async fn store(
        &self,
        accepted: Accepted,
        edges: &[Edge],
        caps: &BTreeSet<JobCap>,
    ) -> Result<StoreResult> {
        let mut result = if is_one_small_job(&accepted) && edges.is_empty() && caps.is_empty() {
            let pool = self.db.main.clone();
            let work = move |requests: Vec<Accepted>| store_together(pool, requests);
            self.intake.batcher.join(accepted, work).await?
        } else {
            StoreResult {
                accepted,
                stored_at: None,
            }
        };
        if result.stored_at.is_none() {
            result.stored_at = self.store_alone(&result.accepted, edges, caps).await?;
        }
        self.signals
            .submitted
            .send_modify(|count| *count = count.wrapping_add(1));
        Ok(result)
    }

    /// Returns when the jobs were stored, or `None` if the request has been stored before.
    async fn store_alone(
        &self,
        accepted: &Accepted,
        edges: &[Edge],
        caps: &BTreeSet<JobCap>,
    ) -> Result<Option<DateTime>> {
        let mut tx = self.db.main.begin_keyed().await?;
        let stored_at = match submissions::insert(&mut tx, accepted).await {
            Ok(stored_at) => stored_at,
            Err(error) if db::is_duplicate(&error) => {
                return match &accepted.jobs[0].provenance.alias {
                    Some(alias) => Err(Error::exists("job", alias)),
                    // The same request arrived twice at once, and the other has just committed.
                    None => Ok(None),
                };
            }
            Err(error) => {
                let deleted = || Error::invalid("queue", "has just been deleted");
                return Err(Error::on_broken_reference(error, deleted));
            }
        };
        if stored_at.is_some() && !edges.is_empty() {
            let deleted = || Error::invalid("dependsOn", "names a job that has just been deleted");
            gates::insert_edges(&mut tx, edges)
                .await
                .map_err(|error| Error::on_broken_reference(error, deleted))?;
        }
        if stored_at.is_some() {
            for family in accepted
                .jobs
                .chunk_by(|one, next| Arc::ptr_eq(&one.family, &next.family))
            {
                if let Some(time) = family[0].family.first.not_before {
                    let ids: Vec<&str> = family.iter().map(|job| job.id.as_str()).collect();
                    db::jobs::hold_until(&mut tx, &ids, time).await?;
                }
            }
            for cap in caps {
                cap.enforce(&mut tx, &accepted.owner).await?;
            }
        }
        tx.commit().await?;
        Ok(stored_at)
    }
}

fn is_one_small_job(accepted: &Accepted) -> bool {
    matches!(accepted.jobs.as_slice(), [job] if job.stored_bytes() <= SMALL_JOB_BYTES && job.family.first.not_before.is_none())
}

/// Stores several requests in one statement.
///
/// An error that one request causes fails the statement for all. They are then all handed back as
/// not stored, so that each is tried alone and gets its own answer.
async fn store_together(pool: DbPool, requests: Vec<Accepted>) -> Result<Vec<StoreResult>> {
    let mut connection = pool.acquire().await?;
    let times = match submissions::insert_together(&mut connection, &requests).await {
        Ok(times) => times,
        Err(error) if db::is_transient(&error) && !db::is_deadlock(&error) => {
            return Err(error.into());
        }
        Err(_) => vec![None; requests.len()],
    };
    let results = requests
        .into_iter()
        .zip(times)
        .map(|(accepted, stored_at)| StoreResult {
            accepted,
            stored_at,
        });
    Ok(results.collect())
}
