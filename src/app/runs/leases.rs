//! Telling an executor which runs it should have.
//!
//! The executor lists the runs that it holds, each with the revision that it knows. The answer is
//! the difference to the cluster's live runs, so an answer that is lost is simply given again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::{
    Fence, Inventory, Lease, LeaseRequest, LeaseResponse, RevisedSettings, RunSettings, Stop,
};
use tokio::time::Instant;

use super::control::{Answer, from_db};
use crate::app::auth::secrets::secret_values;
use crate::app::jobs::submit;
use crate::app::shared::signals::POLL;
use crate::app::{ClusterControl, Result};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::clusters::{self, terms};
use crate::db::logs::{chunks, streams};
use crate::db::runs::leases::{self, PartialLease};
use crate::db::runs::tasks;
use crate::db::{Connection, Transaction, sessions};

const LEASES_PER_ANSWER: usize = 200;
/// An answer takes no more leases once their specs come to this size.
const SPEC_BYTES_PER_ANSWER: i64 = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A cheap summary of what an answer is made from. While it stays the same, so does the answer.
#[derive(Clone, Copy, PartialEq)]
struct Fingerprint {
    settings_revision: i32,
    runs_digest: Option<i64>,
}

impl ClusterControl {
    /// Answers as soon as there is news for the executor, or else when its wait is over.
    pub(super) async fn wait_for_news(
        &self,
        fence: Fence,
        request: &LeaseRequest,
    ) -> Answer<LeaseResponse> {
        let mut changes = self.runs.signals.leases.subscribe();
        let deadline = Instant::now() + request.wait.min(LONGEST_WAIT);
        if let Some(inventory) = &request.inventory {
            self.store_inventory(fence, inventory).await?;
        }

        let mut response = LeaseResponse::default();
        let mut last_seen = None;
        loop {
            let fenced = self.begin_fenced(&self.runs.db.main, fence).await?;
            let mut tx = fenced.tx;
            let fingerprint = Fingerprint {
                settings_revision: fenced.settings_revision,
                runs_digest: leases::digest(&mut tx, &self.cluster)
                    .await
                    .map_err(from_db)?,
            };
            if last_seen != Some(fingerprint) {
                last_seen = Some(fingerprint);
                response = self
                    .news(&mut tx, fenced.settings_revision, request)
                    .await?;
            }
            response.sessions = sessions::offers(&mut tx, &self.cluster, &request.sessions)
                .await
                .map_err(from_db)?;
            tx.commit().await.map_err(from_db)?;
            if is_urgent(&response) || Instant::now() >= deadline {
                return Ok(response);
            }

            // Changes by other replicas send no signal, so the wait also ends after a while.
            let next_look = deadline.min(Instant::now() + POLL);
            let is_woken = tokio::time::timeout_at(next_look, changes.changed())
                .await
                .is_ok();
            // There is no need for a last look, since the next request begins with one.
            if !is_woken && Instant::now() >= deadline {
                return Ok(response);
            }
        }
    }

    async fn store_inventory(&self, fence: Fence, inventory: &Inventory) -> Result<()> {
        let mut connection = self.runs.db.main.acquire().await?;
        terms::set_inventory(&mut connection, &self.cluster, fence, inventory).await?;
        self.runs.signals.scheduler.notify_one();
        Ok(())
    }

    /// Compares what the executor says that it has with what it should have.
    async fn news(
        &self,
        tx: &mut Transaction,
        settings_revision: i32,
        request: &LeaseRequest,
    ) -> Result<LeaseResponse> {
        let live = leases::revisions(tx, &self.cluster).await?;
        let held: HashMap<&RunId, i32> = request
            .held
            .iter()
            .map(|held| (&held.run, held.revision))
            .collect();

        let mut response = LeaseResponse::default();
        let mut jobs_to_lease = Vec::new();
        let mut room = request.max_leases;
        for leases::RunRevision {
            run,
            revision,
            outcome,
        } in &live
        {
            if held.get(run) == Some(revision) {
                continue;
            }
            let is_held = held.contains_key(run);
            if is_held && let Some(outcome) = outcome {
                response.stops.push(Stop {
                    run: run.clone(),
                    revision: *revision,
                    outcome: outcome.clone(),
                });
                continue;
            }
            // A run that is only revised, or that has to stop, takes none of the executor's room.
            let takes_room = !is_held && outcome.is_none();
            if (takes_room && room == 0) || jobs_to_lease.len() >= LEASES_PER_ANSWER {
                continue;
            }
            if takes_room {
                room -= 1;
            }
            jobs_to_lease.push(run.job.as_str());
        }
        if !jobs_to_lease.is_empty() {
            let count = leases::count_filling(tx, &jobs_to_lease, SPEC_BYTES_PER_ANSWER).await?;
            response.leases = self.readable_leases(tx, &jobs_to_lease[..count]).await?;
        }

        let live_ids: HashSet<&RunId> = live.iter().map(|row| &row.run).collect();
        for run in request.found.iter().chain(held.into_keys()) {
            if !live_ids.contains(run) {
                response.ended.push(run.clone());
            }
        }
        if settings_revision != request.settings_revision {
            let cluster = clusters::named(tx, Some(&self.cluster)).await?.pop();
            response.settings = cluster.map(|row| RevisedSettings {
                revision: row.revision,
                settings: row.settings,
            });
        }
        Ok(response)
    }

    /// Reads the leases of these jobs. A run whose rows cannot be decoded is left out, so that it
    /// holds up no other.
    async fn readable_leases(&self, tx: &mut Transaction, jobs: &[&str]) -> Result<Vec<Lease>> {
        match self.read_leases(tx, jobs).await {
            Err(error) if error.is_lasting() => {}
            result => return result,
        }
        let mut readable = Vec::new();
        for job in jobs {
            match self.read_leases(tx, &[*job]).await {
                Ok(found) => readable.extend(found),
                Err(error) if error.is_lasting() => {
                    tracing::error!(%error, %job, "could not read a run for its executor");
                    let failure = "one of its runs cannot be read; the server's log has the cause";
                    self.note_failure(tx, failure).await?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(readable)
    }

    async fn read_leases(&self, tx: &mut Transaction, jobs: &[&str]) -> Result<Vec<Lease>> {
        let catalogue = self.runs.db.catalogue.current(tx).await?;
        let mut completed = Vec::new();
        for partial in leases::of_jobs(tx, jobs, &self.cluster).await? {
            completed.push(self.complete_lease(tx, &catalogue, partial).await?);
        }
        Ok(completed)
    }

    async fn complete_lease(
        &self,
        connection: &mut Connection,
        catalogue: &CatalogueSnapshot,
        partial: PartialLease,
    ) -> Result<Lease> {
        let mut lease = partial.lease;
        let of_admission = lease.run_settings;
        lease.run_settings = RunSettings {
            domains: of_admission.domains,
            bad_nodes: of_admission.bad_nodes,
            excludes_bad_nodes: of_admission.excludes_bad_nodes,
            ..run_settings_in_pool(catalogue, &lease.spec, &partial.pool)
        };

        if lease.objects.is_empty() {
            // Secrets are sent only while the run's objects are yet to be made.
            lease.secret_values =
                secret_values(&self.runs.key, connection, &lease.owner, &lease.spec).await?;
            if lease.run.attempt > 1 && lease.spec.manifest.is_some() {
                lease.run_settings.finished =
                    tasks::completed_before(connection, &lease.run).await?;
            }
        } else {
            // The executor may be taking the run over, and goes on from what has been stored.
            let run = &lease.run;
            lease.tasks = tasks::of_run(connection, run).await?;
            let totals = chunks::totals(connection, &run.job).await?;
            lease.log_batches = totals.batches_of(run.attempt);
            let stored = streams::of_job(connection, &run.job, Some(run.attempt)).await?;
            lease.streams = stored.into_iter().map(|row| row.stream).collect();
        }
        Ok(lease)
    }
}

/// Says whether a response is worth sending before the wait is over. Ended runs alone are not.
fn is_urgent(response: &LeaseResponse) -> bool {
    !response.leases.is_empty()
        || !response.stops.is_empty()
        || !response.sessions.is_empty()
        || response.settings.is_some()
}

/// Returns the settings that a run gets from its queue and its pool.
pub fn run_settings_in_pool(
    catalogue: &CatalogueSnapshot,
    spec: &JobSpec,
    pool: &str,
) -> RunSettings {
    let mut settings = match catalogue.queues.get(spec.queue()) {
        Some(queue) => submit::run_settings(spec, queue, &catalogue.volumes),
        None => RunSettings::default(),
    };
    if let Some(pool) = catalogue.pools.iter().find(|known| known.name == pool) {
        settings.node_selector.clone_from(&pool.node_selector);
        settings.tolerations.clone_from(&pool.tolerations);
    }
    settings
}
