//! Turns a job that names a framework into its workloads.
//!
//! The job's roles are checked against the framework's rules ([`roles`]), and each gets a pod
//! template ([`lay_out`]). Then an operator's kind builds one workload from them, or, on a cluster
//! without that operator, [`peers`] builds plain Jobs. In those of [`mpi`], [`ray`] and [`slurm`], a
//! *launcher* also does what the operator or Slurm itself would start. [`catalogue`] lists the frameworks.

mod catalogue;
mod distributed;
mod framework;
mod lay_out;
mod mpi;
mod peer_folder;
mod peers;
mod ray;
mod roles;
mod slurm;
mod template;

use regatta_model::job::completion::Completion;
use regatta_model::job::demand::{Demand, PlainNeeds, RunMode};
use regatta_model::job::spec::{JobSpec, OperatorUse};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use crate::context::{Context, Purpose};
use crate::kinds::{Overrides, Runtime};
use crate::layout::Layout;
use crate::limits;
use crate::workload::Rendered;

/// Says which kinds can run the job, and whether it can do without them.
pub fn demand(spec: &JobSpec) -> Result<Demand, ValidationErrors> {
    let framework = catalogue::find(spec)?;
    let Some(operator) = framework.preferred_kind().operator() else {
        return Ok(Demand::default());
    };
    let launcher = framework.launcher();
    let obstacle = launcher.and_then(|launcher| (launcher.field_needing_operator)(spec));
    let has_plain_way = framework.plain.is_some() && obstacle.is_none();
    let plain_needs = launcher.map_or(PlainNeeds::Nothing, |launcher| launcher.needs);
    // A job that needs the agent takes the only way in which it can have it.
    let is_barred =
        spec.field_needing_agent().is_some() && !framework.preferred_kind().takes_agent();
    let can_run_plain = has_plain_way && spec.operator != Some(OperatorUse::Always);
    if can_run_plain && (is_barred || spec.operator == Some(OperatorUse::Never)) {
        return Ok(Demand {
            needs_agent: plain_needs == PlainNeeds::Agent,
            needs_new_executor: plain_needs == PlainNeeds::NewExecutor,
            ..Demand::default()
        });
    }
    if spec.operator == Some(OperatorUse::Never) {
        let message = match obstacle {
            Some(field) => format!("is `never`, but {field} works only with {operator}"),
            None => format!("framework {} cannot run without {operator}", framework.name),
        };
        return Err(ValidationErrors::of("operator", message));
    }
    let kinds = framework.kinds.iter().map(|runtime| runtime.kind().id());
    Ok(Demand {
        kinds: kinds.collect(),
        operator: operator.to_owned(),
        can_run_plain,
        plain_needs,
        insists_on_auto: spec.operator == Some(OperatorUse::Auto),
        ..Demand::default()
    })
}

/// Makes the job's workloads, in the best way that the cluster offers.
pub fn render(
    spec: &JobSpec,
    context: &Context<'_>,
    purpose: Purpose,
) -> Result<Rendered, ValidationErrors> {
    let framework = catalogue::find(spec)?;
    let demand = demand(spec)?;
    let mode = demand.run_mode_on(context.info);
    let launcher = framework
        .launcher()
        .filter(|_| mode == Some(RunMode::Plain));
    let layout = lay_out::lay_out(framework, launcher, spec, context)?;
    match mode {
        Some(RunMode::Operator(id)) => render_as(framework.kind_with_id(id), layout),
        Some(RunMode::Plain) => match &framework.plain {
            Some(plain) => peers::render(plain, &layout, purpose),
            // Kubernetes itself provides this framework's kind.
            None => render_as(framework.preferred_kind(), layout),
        },
        None => {
            let message = demand.explain_missing([context.info]);
            Err(ValidationErrors::of("framework", message))
        }
    }
}

/// Makes one workload of the runtime's kind.
fn render_as(runtime: &dyn Runtime, layout: Layout<'_>) -> Result<Rendered, ValidationErrors> {
    let spec = layout.spec;
    let kind = runtime.kind();
    let mut object = json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": layout.name},
    });
    object["spec"] = runtime.build(&layout)?;
    let companions = runtime.companions(&layout)?;
    // The templates are in the object now, and a large job should not hold them twice.
    drop(layout);
    limits::check_estimate(spec, json_bytes(&object))?;
    runtime.take_over(&mut object, &mut Overrides::default());
    Ok(Rendered {
        completion: completion_by_main_containers(runtime, &object),
        workloads: vec![object],
        companions,
        ..Default::default()
    })
}

/// The job's own command decides its outcome, whatever containers a `podTemplate` has added. So the
/// runtime is asked about a copy of the object that lacks those containers.
fn completion_by_main_containers(runtime: &dyn Runtime, object: &Value) -> Completion {
    let mut copy = object.clone();
    for set in runtime.pod_sets(object) {
        let pointer = format!("{}/spec/containers", set.template);
        if let Some(Value::Array(containers)) = copy.pointer_mut(&pointer) {
            containers.truncate(1);
        }
    }
    runtime.completion(&copy)
}
