//! The Kubernetes objects of a stored job.

use regatta_model::auth::Caller;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::DryRun;
use regatta_model::job::run::RunId;
use regatta_model::page::{Paging, encode_cursor};
use regatta_model::queue::{DEFAULT_CLUSTER, DEFAULT_POOL};
use regatta_model::units::size::Size;

use super::Jobs;
use super::submit::RenderedObjects;
use crate::app::Result;
use crate::app::runs::control::run_settings;
use crate::app::shared::memory;
use crate::db::catalogue::queues;
use crate::db::{clusters, jobs};

impl Jobs {
    /// Those of its latest run, or of its first, rendered again by today's settings.
    pub async fn objects(&self, caller: &Caller, id: &str) -> Result<DryRun> {
        let job = self.job(caller, id).await?;
        let run = self
            .runs(
                caller,
                id,
                &Paging {
                    limit: Some(1),
                    cursor: Some(encode_cursor(job.attempts - 1)),
                },
            )
            .await?
            .items
            .pop();
        let mut connection = self.db.main.acquire().await?;
        let (sizing, cluster) = (
            jobs::sizing(&mut connection, id).await?,
            run.as_ref().map_or(DEFAULT_CLUSTER, |run| &run.cluster),
        );
        let (mut info, of_cluster) = clusters::named(&mut connection, Some(cluster))
            .await?
            .pop()
            .map(|row| (row.info, row.settings.namespace))
            .unwrap_or_default();
        match run.as_ref().and_then(|run| run.objects.first()) {
            Some(object) => info.kinds = vec![format!("{}/{}", object.api_version, object.kind)],
            None if !sizing.demand.is_served_by(&info) => {
                info = ClusterInfo {
                    kinds: sizing.demand.kinds,
                    local: false,
                    ..info
                }
            }
            None => {}
        }
        let of_queue = queues::named(&mut connection, Some(&[job.queue]))
            .await?
            .pop()
            .and_then(|queue| queue.namespace);
        let catalogue = self.db.catalogue.current(&mut connection).await?;
        drop(connection);
        let spec = job.spec.with_memory_times(sizing.memory_factor);
        memory::reserve(2 * regatta_render::rendering_memory(&spec, Size::estimate(&spec))).await?;
        let cluster = cluster.to_owned();
        let installation = self.installation.clone();
        memory::compute(move || {
            let pool = run.as_ref().map_or(DEFAULT_POOL, |run| &run.pool);
            let context = regatta_render::Context {
                run: &RunId {
                    job: job.id,
                    attempt: job.attempts.max(1),
                },
                owner: &job.owner,
                installation: &installation,
                cluster: &cluster,
                info: &info,
                namespace: run
                    .as_ref()
                    .map_or(of_queue.as_ref().unwrap_or(&of_cluster), |run| {
                        &run.namespace
                    }),
                run_settings: &run_settings(&catalogue, &spec, pool),
                secret_values: None,
            };
            let mut objects = RenderedObjects::default();
            objects.add(regatta_render::render(&spec, &context)?)?;
            Ok(DryRun {
                objects: objects.into_list(),
                warnings: job.warnings,
            })
        })
        .await?
    }
}
