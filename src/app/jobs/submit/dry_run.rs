//! Checking jobs and rendering their first runs, with nothing stored.

use regatta_model::auth::Caller;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::DryRun;
use regatta_model::job::run::RunId;
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::DEFAULT_CLUSTER;
use regatta_model::units::size::Size;
use regatta_render::Rendered;
use serde_json::value::{RawValue, to_raw_value};

use super::{Prepared, SubmitContext};
use crate::app::Result;
use crate::app::jobs::Jobs;
use crate::app::shared::memory;
use crate::db::clusters::{self, ClusterRow};
use crate::db::jobs::submissions::NewJob;

const MAX_RENDERED_BYTES: usize = 64 << 20;

/// Objects are kept as text, which takes a tenth of the memory that they take as values.
#[derive(Default)]
pub struct RenderedObjects {
    list: Vec<Box<RawValue>>,
    bytes: usize,
}

impl RenderedObjects {
    pub fn add(&mut self, rendered: Rendered) -> std::result::Result<(), ValidationErrors> {
        for object in rendered.workloads.into_iter().chain(rendered.companions) {
            let text = to_raw_value(&object).expect("a value is JSON");
            self.bytes += text.get().len();
            if self.bytes > MAX_RENDERED_BYTES {
                return Err(ValidationErrors::of(
                    "",
                    "the objects come to more than 64 MiB; try fewer jobs at once",
                ));
            }
            self.list.push(text);
        }
        Ok(())
    }

    pub fn into_list(self) -> Vec<Box<RawValue>> {
        self.list
    }
}

impl Jobs {
    pub async fn dry_run(&self, caller: &Caller, submission: Submission) -> Result<DryRun> {
        let Prepared { terms, expanded } = self.prepare(caller, submission).await?;
        let mut jobs = expanded.jobs;
        jobs.retain(NewJob::is_first_of_family);
        let (jobs, needed) = memory::compute(move || {
            let needed = memory_needed(&jobs);
            (jobs, needed)
        })
        .await?;
        memory::reserve(needed).await?;
        let clusters = clusters::named(&mut *self.db.main.acquire().await?, None).await?;
        let installation = self.installation.clone();
        let owner = caller.name.clone();
        memory::compute(move || {
            let mut objects = RenderedObjects::default();
            let mut warnings = Vec::new();
            for job in jobs {
                objects.add(render_first_run(
                    &job,
                    &terms,
                    &clusters,
                    &owner,
                    &installation,
                )?)?;
                warnings.extend_from_slice(&job.family.warnings);
            }
            Ok(DryRun {
                objects: objects.into_list(),
                warnings,
            })
        })
        .await?
    }
}

/// One job is rendered at a time, and the text of all is held twice while the answer is written.
fn memory_needed(jobs: &[NewJob]) -> usize {
    let specs = jobs.iter().map(|job| &job.family.first);
    let each = Vec::from_iter(
        specs.map(|spec| regatta_render::rendering_memory(spec, Size::estimate(spec))),
    );
    each.iter().max().unwrap_or(&0) + each.iter().sum::<usize>().min(2 * MAX_RENDERED_BYTES)
}

fn render_first_run(
    job: &NewJob,
    terms: &SubmitContext,
    clusters: &[ClusterRow],
    owner: &str,
    installation: &str,
) -> std::result::Result<Rendered, ValidationErrors> {
    let spec = &job.family.first;
    let demand = &job.family.demand;
    let queue = terms.queue(spec.queue());
    let preferred = queue.and_then(|queue| queue.clusters.first());
    let cluster = clusters
        .iter()
        .find(|cluster| preferred.is_none_or(|name| *name == cluster.settings.name));
    let mut info = cluster
        .map(|cluster| cluster.info.clone())
        .unwrap_or_default();
    if !demand.is_served_by(&info) {
        // A job that the cluster cannot run yet is shown as it would be once its operator is installed.
        info = ClusterInfo {
            kinds: demand.kinds.clone(),
            local: false,
            ..info
        };
    }
    let of_queue = queue.and_then(|queue| queue.namespace.as_deref());
    let of_cluster = cluster.map(|cluster| cluster.settings.namespace.as_str());
    let context = regatta_render::Context {
        run: &RunId {
            job: job.id.clone(),
            attempt: 1,
        },
        owner,
        installation,
        cluster: cluster.map_or(DEFAULT_CLUSTER, |cluster| &cluster.settings.name),
        namespace: of_queue.or(of_cluster).unwrap_or("default"),
        secret_values: None,
        info: &info,
        run_settings: &terms.run_settings(spec),
    };
    regatta_render::render(spec, &context)
}
