//! Jobs to Kubernetes objects, and objects to status. No I/O.

mod companions;
mod contract;
mod json;
pub mod kinds;
pub mod metadata;
mod pod_template;
mod pod_view;
mod request;
mod shell;
mod standalone;

pub use contract::{Kind, Phase, PodSet, Runtime, Status};
pub use json::Json;
pub use pod_template::WORK_FOLDER;
pub use pod_view::PodView;
use serde_json::Value;

use crate::model::problem::Faults;
use crate::model::queue::Queue;
use crate::model::resources::Resources;
use crate::model::run::RunId;
use crate::model::secret::Hidden;
use crate::model::spec::JobSpec;
use crate::model::text::{quoted, unknown};

/// What runs the objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Kubernetes,
    /// Processes on the executor's machine.
    Local,
}

/// All that rendering needs beside the job.
pub struct Context<'a> {
    pub run: &'a RunId,
    pub owner: &'a str,
    pub installation: &'a str,
    pub cluster: &'a str,
    pub namespace: &'a str,
    /// By position in the job's `secrets`. `None` renders the run's Secret without values.
    pub secret_values: Option<&'a [Option<Hidden>]>,
    pub target: Target,
}

pub struct Rendered {
    /// The objects that make pods, held back.
    pub workloads: Vec<Value>,
    /// What the pods need beside them. The first workload is to own these.
    pub companions: Vec<Value>,
    pub completion: Completion,
}

/// How a run's pods decide its outcome, beside the status of its workloads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    /// How many pods the run has, if that is fixed.
    pub pods: Option<u32>,
    /// The run succeeds when the main containers of these tasks have.
    pub leaders: Option<Leaders>,
    /// The run fails when any task does.
    pub gang: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leaders {
    pub role: String,
    /// Those with an index below this.
    pub count: u32,
}

/// What accepting a job means.
pub struct Plan {
    /// Over all its pods.
    pub requests: Resources,
    pub warnings: Vec<String>,
}

pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Rendered, Faults> {
    let mut rendered = match spec.framework.as_deref().unwrap_or(standalone::NAME) {
        standalone::NAME => standalone::render(spec, context)?,
        other => return Err(Faults::of("framework", unknown("framework", other, &[standalone::NAME]))),
    };
    rendered.companions.extend(companions::render(spec, context)?);
    for workload in &mut rendered.workloads {
        metadata::mark_workload(workload, spec, context);
    }
    for companion in &mut rendered.companions {
        metadata::mark_companion(companion, context);
    }
    Ok(rendered)
}

/// Checks a job by rendering it, and charges it for the pods that come out.
pub fn plan(spec: &JobSpec, queue: &Queue) -> Result<Plan, Faults> {
    let run = RunId { job: "j00000000000".to_owned(), attempt: 1 };
    let context = Context {
        run: &run,
        owner: "",
        installation: "",
        cluster: "",
        namespace: "default",
        secret_values: None,
        target: Target::Kubernetes,
    };
    let rendered = render(spec, &context)?;
    let mut faults = Faults::default();
    let cluster_secrets = spec.secrets.iter().enumerate().filter(|(_, secret)| !secret.is_stored());
    let named = cluster_secrets.map(|(index, secret)| (format!("secrets[{index}].name"), &secret.name));
    let for_pulling =
        spec.image_pull_secrets.iter().enumerate().map(|(index, name)| (format!("imagePullSecrets[{index}]"), name));
    for (field, name) in named.chain(for_pulling).filter(|(_, name)| !queue.pod_policy.allows_secret(name)) {
        faults.add(
            field,
            format!(
                "queue {} does not allow the Secret {}; an administrator can add it to `podPolicy.secrets`",
                queue.name,
                quoted(name)
            ),
        );
    }
    let mut requests = Resources::default();
    for workload in &rendered.workloads {
        for set in kinds::of(workload).map(|runtime| runtime.pod_sets(workload)).unwrap_or_default() {
            requests.add(&request::of_pod(&workload.at(&set.template)["spec"]).times(set.count));
        }
    }
    faults.into_result().map(|()| Plan { requests, warnings: Vec::new() })
}
