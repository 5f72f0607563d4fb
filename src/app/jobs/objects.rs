//! Showing the Kubernetes objects of a stored job.

use regatta_model::auth::Caller;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::demand::Demand;
use regatta_model::job::explanation::Forecast;
use regatta_model::job::run::{Run, RunId};
use regatta_model::job::{DryRun, Job};
use regatta_model::page::{Paging, encode_cursor};
use regatta_model::queue::{DEFAULT_CLUSTER, DEFAULT_POOL};
use regatta_model::units::size::Size;

use super::Jobs;
use super::submit::{RenderedObjects, assume_operator};
use crate::app::Result;
use crate::app::runs::run_settings_in_pool;
use crate::app::shared::memory;
use crate::db::catalogue::queues;
use crate::db::{Connection, clusters, jobs};

/// Where a job's objects are, or would be.
struct Destination {
    cluster: String,
    info: ClusterInfo,
    namespace: String,
    pool: String,
}

impl Jobs {
    /// Renders the objects of the job's latest run again, by today's settings. For a job that has
    /// not run yet, it renders those of the first run.
    pub async fn objects(&self, caller: &Caller, id: &str) -> Result<DryRun> {
        let job = self.job(caller, id).await?;
        let run = self.latest_run(caller, &job).await?;

        let mut connection = self.db.main.acquire().await?;
        let sizing = jobs::sizing(&mut connection, id).await?;
        let destination = match run {
            Some(run) => Destination::of_run(&mut connection, run, &sizing.demand).await?,
            None => Destination::by_default(&mut connection, &job.queue, &sizing.demand).await?,
        };
        let catalogue = self.db.catalogue.current(&mut connection).await?;
        drop(connection);

        let spec = job.spec.with_memory_times(sizing.memory_factor);
        memory::reserve(2 * regatta_render::rendering_memory(&spec, Size::estimate(&spec))).await?;
        let installation = self.installation.clone();
        memory::compute(move || {
            let run = RunId {
                job: job.id,
                attempt: job.attempts.max(1),
            };
            let context = regatta_render::Context {
                run: &run,
                owner: &job.owner,
                installation: &installation,
                cluster: &destination.cluster,
                info: &destination.info,
                namespace: &destination.namespace,
                run_settings: &run_settings_in_pool(&catalogue, &spec, &destination.pool),
                secret_values: None,
                peer_key: None,
            };
            let mut objects = RenderedObjects::default();
            objects.add(regatta_render::render(&spec, &context)?)?;
            Ok(DryRun {
                objects: objects.into_list(),
                warnings: job.warnings,
                jobs: 1,
                forecast: Forecast::default(),
            })
        })
        .await?
    }

    async fn latest_run(&self, caller: &Caller, job: &Job) -> Result<Option<Run>> {
        let last_page = Paging {
            limit: Some(1),
            cursor: Some(encode_cursor(job.attempts - 1)),
        };
        let mut page = self.runs(caller, &job.id, &last_page).await?;
        Ok(page.items.pop())
    }
}

impl Destination {
    async fn of_run(connection: &mut Connection, run: Run, demand: &Demand) -> Result<Self> {
        let cluster = clusters::named(connection, Some(&run.cluster)).await?.pop();
        let mut info = cluster.map(|row| row.info).unwrap_or_default();
        match run.objects.first() {
            // The run is shown as the kind that it was made as, whatever is installed today.
            Some(object) => info.kinds = vec![format!("{}/{}", object.api_version, object.kind)],
            None => assume_operator(&mut info, demand),
        }
        Ok(Self {
            cluster: run.cluster,
            info,
            namespace: run.namespace,
            pool: run.pool,
        })
    }

    /// Returns the default cluster and pool, for a job that has not been admitted yet.
    async fn by_default(connection: &mut Connection, queue: &str, demand: &Demand) -> Result<Self> {
        let mut destination = Self {
            cluster: DEFAULT_CLUSTER.to_owned(),
            info: ClusterInfo::default(),
            namespace: String::new(),
            pool: DEFAULT_POOL.to_owned(),
        };
        let cluster = clusters::named(connection, Some(DEFAULT_CLUSTER))
            .await?
            .pop();
        if let Some(cluster) = cluster {
            destination.info = cluster.info;
            destination.namespace = cluster.settings.namespace;
        }
        assume_operator(&mut destination.info, demand);

        let queue = queues::named(connection, Some(&[queue.to_owned()]))
            .await?
            .pop();
        if let Some(namespace) = queue.and_then(|queue| queue.namespace) {
            destination.namespace = namespace;
        }
        Ok(destination)
    }
}
