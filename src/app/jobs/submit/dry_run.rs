//! Checking jobs and rendering their first runs, with nothing stored.

use std::sync::Arc;

use regatta_model::auth::Caller;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::DryRun;
use regatta_model::job::demand::Demand;
use regatta_model::job::explanation::Forecast;
use regatta_model::job::run::RunId;
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::DEFAULT_CLUSTER;
use regatta_model::units::size::Size;
use regatta_render::Rendered;
use serde_json::value::{RawValue, to_raw_value};

use super::Purpose;
use super::{Prepared, SubmitContext};
use crate::app::Result;
use crate::app::jobs::Jobs;
use crate::app::shared::memory;
use crate::db::clusters::{self, ClusterRow};
use crate::db::jobs::submissions::NewJob;

const MAX_RENDERED_BYTES: usize = 64 << 20;

/// The objects of an answer. They are kept as text, which takes a tenth of the memory that they
/// take as values.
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
                let message = "the objects come to more than 64 MiB; try fewer jobs at once";
                return Err(ValidationErrors::of("", message));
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
    /// Checks a submission, and renders each of its jobs. Of an array, it renders only the first.
    pub async fn dry_run(&self, caller: &Caller, submission: Submission) -> Result<DryRun> {
        let Prepared { context, expanded } =
            self.prepare(caller, submission, Purpose::DryRun).await?;
        let mut jobs = expanded.jobs;
        let count = jobs.len();
        jobs.retain(NewJob::is_first_of_family);
        let (needed, jobs) = memory::compute(move || {
            let needed = memory_needed(&jobs);
            (needed, jobs)
        })
        .await?;
        memory::reserve(needed).await?;

        let mut connection = self.db.main.acquire().await?;
        let clusters = clusters::named(&mut connection, None).await?;
        drop(connection);

        let mut forecast = Forecast::default();
        if let Some(first) = jobs.first() {
            forecast = self.scheduling.forecast_for_new(caller, first).await?;
        }
        let renderer = Renderer {
            context,
            clusters,
            owner: caller.name.clone(),
            installation: self.installation.clone(),
        };
        memory::compute(move || renderer.render_all(jobs, count, forecast)).await?
    }
}

/// Estimates the memory of a dry run. One job is rendered at a time, and the text of all of them is
/// held twice while the answer is written.
fn memory_needed(jobs: &[NewJob]) -> usize {
    let mut largest = 0_usize;
    let mut total = 0_usize;
    for job in jobs {
        let spec = &job.family.first;
        let needed = regatta_render::rendering_memory(spec, Size::estimate(spec));
        largest = largest.max(needed);
        total += needed;
    }
    largest + total.min(2 * MAX_RENDERED_BYTES)
}

/// What rendering needs beside the jobs. It owns its parts, since it may move to another thread.
struct Renderer {
    context: SubmitContext,
    clusters: Vec<ClusterRow>,
    owner: String,
    installation: Arc<str>,
}

impl Renderer {
    fn render_all(&self, jobs: Vec<NewJob>, count: usize, forecast: Forecast) -> Result<DryRun> {
        let mut objects = RenderedObjects::default();
        let mut warnings = Vec::new();
        for job in jobs {
            objects.add(self.render_first_run(&job)?)?;
            warnings.extend_from_slice(&job.family.warnings);
        }
        Ok(DryRun {
            objects: objects.into_list(),
            warnings,
            jobs: count,
            forecast,
        })
    }

    fn render_first_run(&self, job: &NewJob) -> std::result::Result<Rendered, ValidationErrors> {
        let spec = &job.family.first;
        let queue = self.context.queue(spec.queue());
        let cluster = match queue.and_then(|queue| queue.clusters.first()) {
            Some(name) => self.clusters.iter().find(|row| row.settings.name == *name),
            None => self.clusters.first(),
        };
        let mut info = cluster.map(|row| row.info.clone()).unwrap_or_default();
        assume_operator(&mut info, &job.family.demand);

        let queue_namespace = queue.and_then(|queue| queue.namespace.as_deref());
        let cluster_namespace = cluster.map(|row| row.settings.namespace.as_str());
        let run = RunId {
            job: job.id.clone(),
            attempt: 1,
        };
        let render_context = regatta_render::Context {
            run: &run,
            owner: &self.owner,
            installation: &self.installation,
            cluster: cluster.map_or(DEFAULT_CLUSTER, |row| &row.settings.name),
            namespace: queue_namespace.or(cluster_namespace).unwrap_or("default"),
            secret_values: None,
            peer_key: None,
            info: &info,
            run_settings: &self.context.run_settings(spec),
        };
        regatta_render::render(spec, &render_context)
    }
}

/// Pretends that a cluster has the operator and the agent that a job needs. A job that the cluster cannot run yet
/// is then shown as it would be once those are there.
pub fn assume_operator(info: &mut ClusterInfo, demand: &Demand) {
    if demand.missing_agent(info).is_some() {
        info.assume_agent();
    }
    if !demand.is_served_by(info) {
        info.kinds.clone_from(&demand.kinds);
        info.local = false;
    }
}
