//! The server's side of the executor protocol.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use regatta_model::job::log::EntryKind;
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, Lease, LeaseRequest, LeaseResponse, LogBatch,
    ProtocolError, Report, RunSettings, Stop, VERSION,
};
use regatta_model::text::clean;
use tokio::time::Instant;

use super::Runs;
use crate::app::auth::secrets::secret_values;
use crate::app::shared::signals::POLL;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::clusters::{self, ClusterRow, terms};
use crate::db::logs::{chunks, streams};
use crate::db::runs::{self, leases, tasks};
use crate::db::{self, Connection, DbPool, Transaction};

const LEASES_PER_ANSWER: usize = 200;
/// An answer takes no more leases once their specs come to this size.
const SPEC_BYTES_PER_ANSWER: i64 = 4 << 20;
/// How long a failure makes its cluster unhealthy. An executor repeats a failing call sooner than this.
const FAILURE_LASTS: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub type Answer<T> = std::result::Result<T, ProtocolError>;

/// The service, as the executor of one cluster may use it.
#[derive(Clone)]
pub struct ClusterControl {
    pub runs: Runs,
    pub cluster: String,
}

impl From<Error> for ProtocolError {
    fn from(error: Error) -> Self {
        if error.is_lasting() {
            Self::Rejected(error.to_string())
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}

fn from_store(error: db::Error) -> ProtocolError {
    Error::from(error).into()
}

impl ClusterControl {
    /// A transaction during which no other executor can take the cluster over, and the revision of its settings.
    pub async fn begin(&self, pool: &DbPool, fence: Fence) -> Answer<(Transaction, i32)> {
        let mut tx = pool.begin_keyed().await.map_err(from_store)?;
        let revision = terms::pin_fence(&mut tx, &self.cluster, fence)
            .await
            .map_err(from_store)?;
        Ok((tx, revision.ok_or(ProtocolError::Fenced)?))
    }

    /// Shows the cluster as unhealthy until the failure has stopped recurring.
    pub async fn note_failure(&self, connection: &mut Connection, failure: &str) -> Result<()> {
        Ok(terms::note_failure(connection, &self.cluster, &clean(failure), FAILURE_LASTS).await?)
    }

    async fn renew(&self, claim: &Claim) -> Result<Option<ExecutorTerm>> {
        let (mut connection, hold) = (
            self.runs.db.main.acquire().await?,
            self.runs.limits.executor_hold.0,
        );
        terms::take_over_if_free(&mut connection, &self.cluster, claim, hold).await?;
        let Some(fence) = terms::renew_if_held(&mut connection, &self.cluster, claim, hold).await?
        else {
            return Ok(None);
        };
        if let Some(trouble) = &claim.trouble {
            terms::note_failure(&mut connection, &self.cluster, &clean(trouble), hold).await?;
        }
        self.runs.signals.scheduler.notify_one();
        let catalogue = self.runs.db.catalogue.current(&mut connection).await?;
        let Some(ClusterRow { settings, .. }) =
            clusters::named(&mut connection, Some(&self.cluster))
                .await?
                .pop()
        else {
            return Ok(None);
        };
        let ours = catalogue
            .queues
            .values()
            .filter(|queue| queue.clusters.is_empty() || queue.clusters.contains(&self.cluster));
        let namespaces = HashSet::<_>::from_iter(
            ours.map(|queue| queue.namespace.as_ref().unwrap_or(&settings.namespace)),
        );
        Ok(Some(ExecutorTerm {
            cluster: self.cluster.clone(),
            fence,
            valid_for: hold,
            installation: self.runs.installation.to_string(),
            namespaces: namespaces.into_iter().cloned().collect(),
        }))
    }

    async fn news(
        &self,
        tx: &mut Transaction,
        settings: i32,
        request: &LeaseRequest,
    ) -> Result<LeaseResponse> {
        let live = leases::revisions(tx, &self.cluster).await?;
        let held: HashMap<_, _> = request
            .held
            .iter()
            .map(|(run, revision)| (run, revision))
            .collect();
        let (mut response, mut room, mut wanted) =
            (LeaseResponse::default(), request.max_leases, Vec::new());
        for (run, revision, outcome) in live
            .iter()
            .filter(|(run, revision, _)| held.get(run) != Some(&revision))
        {
            match (held.contains_key(run), outcome) {
                (true, Some(outcome)) => response.stops.push(Stop {
                    run: run.clone(),
                    revision: *revision,
                    outcome: outcome.clone(),
                }),
                (false, None) if room == 0 => {}
                _ if wanted.len() >= LEASES_PER_ANSWER => {}
                (is_held, _) => {
                    room -= usize::from(!is_held && outcome.is_none());
                    wanted.push(run.job.as_str());
                }
            }
        }
        if !wanted.is_empty() {
            let count = leases::count_filling(tx, &wanted, SPEC_BYTES_PER_ANSWER).await?;
            response.leases = self.readable_leases(tx, &wanted[..count]).await?;
        }
        let live: HashSet<_> = live.iter().map(|(run, ..)| run).collect();
        response.ended = request
            .found
            .iter()
            .chain(held.into_keys())
            .filter(|run| !live.contains(run))
            .cloned()
            .collect();
        if settings != request.settings_revision {
            response.settings = clusters::named(tx, Some(&self.cluster))
                .await?
                .pop()
                .map(|row| (row.revision, row.settings));
        }
        Ok(response)
    }

    /// Leaves out a run whose rows cannot be decoded, so that it holds up no other.
    async fn readable_leases(&self, tx: &mut Transaction, jobs: &[&str]) -> Result<Vec<Lease>> {
        match self.leases_of(tx, jobs).await {
            Err(error) if error.is_lasting() => {}
            all => return all,
        }
        let mut readable = Vec::new();
        for job in jobs {
            match self.leases_of(tx, &[*job]).await {
                Err(error) if error.is_lasting() => {
                    tracing::error!(%error, %job, "could not read a run for its executor");
                    self.note_failure(
                        tx,
                        "one of its runs cannot be read; the server's log has the cause",
                    )
                    .await?;
                }
                own => readable.extend(own?),
            }
        }
        Ok(readable)
    }

    async fn leases_of(&self, tx: &mut Transaction, jobs: &[&str]) -> Result<Vec<Lease>> {
        let catalogue = self.runs.db.catalogue.current(tx).await?;
        let mut complete = Vec::new();
        for (lease, pool) in leases::of_jobs(tx, jobs, &self.cluster).await? {
            let run_settings = run_settings(&catalogue, &lease.spec, &pool);
            complete.push(self.complete(tx, lease, run_settings).await?);
        }
        Ok(complete)
    }

    async fn complete(
        &self,
        connection: &mut Connection,
        mut lease: Lease,
        set_up: RunSettings,
    ) -> Result<Lease> {
        let (
            id,
            RunSettings {
                domains,
                bad_nodes,
                excludes_bad_nodes,
                ..
            },
        ) = (&lease.run, lease.run_settings);
        lease.run_settings = RunSettings {
            domains,
            bad_nodes,
            excludes_bad_nodes,
            ..set_up
        };
        if lease.objects.is_empty() {
            lease.secret_values =
                secret_values(&self.runs.key, connection, &lease.owner, &lease.spec).await?;
        } else {
            lease.tasks = tasks::of_run(connection, id).await?;
            lease.log_batches = chunks::totals(connection, &id.job)
                .await?
                .batches_of(id.attempt);
            lease.streams = streams::of_job(connection, &id.job, Some(id.attempt))
                .await?
                .into_iter()
                .map(|row| row.stream)
                .collect();
        }
        Ok(lease)
    }

    async fn append(
        &self,
        mut tx: Transaction,
        batch: &LogBatch,
        chunks: &[chunks::Packed],
    ) -> Result<Ack> {
        if runs::live(&mut tx, &batch.run, &self.cluster)
            .await?
            .is_none()
        {
            return Ok(Ack::Obsolete);
        }
        self.store_batch(&mut tx, batch, chunks).await?;
        tx.commit().await?;
        self.runs.signals.log_changed(&batch.run.job);
        Ok(Ack::Accepted)
    }

    pub async fn store_batch(
        &self,
        tx: &mut Transaction,
        batch: &LogBatch,
        chunks: &[chunks::Packed],
    ) -> Result<()> {
        let totals = chunks::lock_totals(tx, &batch.run.job).await?;
        if batch.number > totals.batches_of(batch.run.attempt) {
            let gaps: Vec<_> = batch
                .entries
                .iter()
                .filter(|entry| entry.kind == EntryKind::Gap)
                .map(|entry| entry.stream)
                .collect();
            streams::put(tx, &batch.run, &batch.streams, totals.entries, &gaps).await?;
            let closes = batch.streams.iter().any(|stream| stream.closed);
            let cap = self.runs.limits.log_bytes_per_job.units();
            chunks::append(tx, &batch.run, batch.number, totals, chunks, closes, cap).await?;
        }
        Ok(())
    }
}

pub fn run_settings(catalogue: &CatalogueSnapshot, spec: &JobSpec, pool: &str) -> RunSettings {
    let queue = catalogue.queues.get(spec.queue());
    let of_queue = queue
        .map(|queue| crate::app::jobs::submit::run_settings(spec, queue, &catalogue.volumes))
        .unwrap_or_default();
    let pool = catalogue
        .pools
        .iter()
        .find(|known| known.name == pool)
        .cloned()
        .unwrap_or_default();
    RunSettings {
        node_selector: pool.node_selector,
        tolerations: pool.tolerations,
        ..of_queue
    }
}

#[async_trait]
impl ControlPlane for ClusterControl {
    async fn claim(&self, request: &Claim) -> Answer<Option<ExecutorTerm>> {
        if request.version != VERSION {
            return Err(ProtocolError::Refused(format!(
                "it speaks version {} of the protocol, and the server version {VERSION}",
                request.version
            )));
        }
        Ok(self.renew(request).await?)
    }

    async fn resign(&self, fence: Fence) -> Answer<()> {
        let mut connection = self.runs.db.main.acquire().await.map_err(from_store)?;
        terms::release_if_held(&mut connection, &self.cluster, fence)
            .await
            .map_err(from_store)
    }

    async fn lease(&self, fence: Fence, request: &LeaseRequest) -> Answer<LeaseResponse> {
        let (mut changes, deadline) = (
            self.runs.signals.leases.subscribe(),
            Instant::now() + request.wait.min(LONGEST_WAIT),
        );
        if let Some(inventory) = &request.inventory {
            let mut connection = self.runs.db.main.acquire().await.map_err(from_store)?;
            terms::set_inventory(&mut connection, &self.cluster, fence, inventory)
                .await
                .map_err(from_store)?;
            self.runs.signals.scheduler.notify_one();
        }
        let (mut response, mut seen) = (LeaseResponse::default(), None);
        loop {
            let (mut tx, settings) = self.begin(&self.runs.db.main, fence).await?;
            let now = Some((
                settings,
                leases::digest(&mut tx, &self.cluster)
                    .await
                    .map_err(from_store)?,
            ));
            if std::mem::replace(&mut seen, now) != now {
                response = self.news(&mut tx, settings, request).await?;
            }
            tx.commit().await.map_err(from_store)?;
            let is_news = !response.leases.is_empty()
                || !response.stops.is_empty()
                || response.settings.is_some();
            if is_news || Instant::now() >= deadline {
                return Ok(response);
            }
            let is_woken =
                tokio::time::timeout_at(deadline.min(Instant::now() + POLL), changes.changed())
                    .await
                    .is_ok();
            // The next request begins with a look of its own.
            if !is_woken && Instant::now() >= deadline {
                return Ok(response);
            }
        }
    }

    async fn report(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        self.take_reports(fence, reports).await
    }

    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Answer<Ack> {
        let (entries, cap) = (
            batch.entries.clone(),
            self.runs.limits.log_bytes_per_job.units(),
        );
        let chunks = off_thread(move || chunks::pack(&entries, cap))
            .await?
            .map_err(from_store)?;
        Ok(self
            .append(
                self.begin(&self.runs.db.logs, fence).await?.0,
                batch,
                &chunks,
            )
            .await?)
    }
}
