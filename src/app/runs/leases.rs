//! Telling an executor which runs it should have.
//!
//! The executor lists the runs that it holds, each with the revision that it knows. The answer is
//! the difference to the cluster's live runs, so an answer that is lost is simply given again.
//!
//! An executor that has a cursor lists only the runs that it asks about. Those are compared in the
//! same way, along with the runs that the log of changes names.

use std::collections::HashSet;
use std::time::Duration;

use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::{
    Continuation, Fence, Lease, LeaseRequest, LeaseResponse, RevisedSettings, RunSettings,
};
use tokio::time::Instant;

use super::control::{Answer, from_db};
use super::difference::Difference;
use crate::app::auth::secrets::secret_values;
use crate::app::jobs::submit;
use crate::app::shared::signals::POLL;
use crate::app::{ClusterControl, Result};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::clusters::{self, nodes};
use crate::db::logs::{chunks, streams};
use crate::db::runs::leases::{self, PartialLease};
use crate::db::runs::tasks;
use crate::db::scheduling::changes;
use crate::db::{Connection, Transaction, sessions};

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
        self.store_nodes(fence, request).await?;

        let mut response = LeaseResponse::default();
        let mut last_seen = None;
        loop {
            let fenced = self.begin_fenced(&self.runs.db.main, fence).await?;
            let mut tx = fenced.tx;
            // The cursor comes first, so that nothing which is read below lies before it.
            let position = changes::position(&mut tx, request.cursor()).await;
            let position = position.map_err(from_db)?;
            if request.cursor().is_some() && !position.can_resume {
                return Ok(LeaseResponse::default());
            }
            let mut fingerprint = None;
            if request.cursor().is_none() {
                let runs_digest = leases::digest(&mut tx, &self.cluster).await;
                fingerprint = Some(Fingerprint {
                    settings_revision: fenced.settings_revision,
                    runs_digest: runs_digest.map_err(from_db)?,
                });
            }
            if fingerprint.is_none() || last_seen != fingerprint {
                last_seen = fingerprint;
                response = self
                    .news(&mut tx, fenced.settings_revision, request, position.cursor)
                    .await?;
            }
            response.sessions = sessions::offers(&mut tx, &self.cluster, &request.sessions)
                .await
                .map_err(from_db)?;
            tx.commit().await.map_err(from_db)?;
            if is_urgent(&response, request) || Instant::now() >= deadline {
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

    async fn store_nodes(&self, fence: Fence, request: &LeaseRequest) -> Answer<()> {
        if !request.tells_of_nodes() {
            return Ok(());
        }
        let mut tx = self.begin_fenced(&self.runs.db.main, fence).await?.tx;
        let storing = async move {
            if let Some(inventory) = &request.inventory {
                nodes::replace(&mut tx, &self.cluster, inventory).await?;
            } else if let Some(changes) = request.node_changes() {
                nodes::change(&mut tx, &self.cluster, changes).await?;
            }
            tx.commit().await
        };
        storing.await.map_err(from_db)?;
        self.runs.signals.scheduler.notify_one();
        Ok(())
    }

    /// Compares what the executor says that it has with what it should have.
    async fn news(
        &self,
        tx: &mut Transaction,
        settings_revision: i32,
        request: &LeaseRequest,
        cursor: String,
    ) -> Result<LeaseResponse> {
        let mut response = LeaseResponse::default();
        let mut live = Vec::new();
        if let Some(earlier) = request.cursor() {
            let jobs: Vec<&str> = request.named_runs().map(|run| run.job.as_str()).collect();
            for standing in leases::revisions_since(tx, &self.cluster, earlier, &jobs).await? {
                if standing.has_ended {
                    response.ended.push(standing.run.run);
                } else {
                    live.push(standing.run);
                }
            }
        } else {
            live = leases::revisions(tx, &self.cluster).await?;
        }
        let live_ids = live.iter().map(|row| &row.run);
        let known: HashSet<&RunId> = live_ids.chain(&response.ended).collect();
        let gone = request.named_runs().filter(|run| !known.contains(run));
        let gone: Vec<RunId> = gone.cloned().collect();
        response.ended.extend(gone);

        let difference = Difference::between(request, &live);
        let to_lease = difference.to_lease.iter();
        let jobs: Vec<&str> = to_lease.map(|run| run.job.as_str()).collect();
        if !jobs.is_empty() {
            let count = leases::count_filling(tx, &jobs, SPEC_BYTES_PER_ANSWER).await?;
            response.leases = self.readable_leases(tx, &jobs[..count]).await?;
        }
        if request.delta.is_some() {
            response.continuation = Some(difference.continuation(cursor, &response.leases));
        }
        response.stops = difference.stops;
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
        let mut set_aside: Vec<String> = nodes::all_set_aside(tx, &self.cluster)
            .await?
            .into_keys()
            .collect();
        set_aside.sort();
        let mut completed = Vec::new();
        for partial in leases::of_jobs(tx, jobs, &self.cluster).await? {
            let mut lease = self.complete_lease(tx, &catalogue, partial).await?;
            exclude_nodes(&mut lease.run_settings, &set_aside);
            completed.push(lease);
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

/// Keeps a run's pods off the nodes that are set aside. A lease has one list of bad nodes, so those
/// that the job would only rather avoid have to go.
fn exclude_nodes(settings: &mut RunSettings, set_aside: &[String]) {
    if set_aside.is_empty() {
        return;
    }
    if !settings.excludes_bad_nodes {
        settings.bad_nodes.clear();
    }
    settings.bad_nodes.retain(|node| !set_aside.contains(node));
    settings.bad_nodes.extend_from_slice(set_aside);
    settings.excludes_bad_nodes = true;
}

/// Says whether a response is worth sending before the wait is over. Ended runs alone are not, and
/// neither are those that the executor has asked for and has not got.
fn is_urgent(response: &LeaseResponse, request: &LeaseRequest) -> bool {
    let names_new_runs = |continuation: &Continuation| {
        let named: HashSet<&RunId> = request.named_runs().collect();
        let mut runs = continuation.offered.iter().chain(&continuation.revised);
        runs.any(|run| !named.contains(run))
    };
    !response.leases.is_empty()
        || !response.stops.is_empty()
        || !response.sessions.is_empty()
        || response.settings.is_some()
        || response.continuation.as_ref().is_some_and(names_new_runs)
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
