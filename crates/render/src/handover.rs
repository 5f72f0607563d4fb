//! Leaves a run's admission to Kueue, or the placing of its gang to Volcano.

use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::kinds::{self, Overrides, POD_GROUP, PodGroupMaker, Runtime};
use crate::pod::request;
use crate::policy::kueue;
use crate::workload::{Rendered, RenderedPodSet};

/// A held-back workload waits in this LocalQueue, which does not exist. Without a queue, Kueue's
/// webhook would put it in the namespace's default one, and Kueue would start it from there.
const HOLDING_QUEUE: &str = "regatta-held-back";

/// Returns the LocalQueue that a workload is in, whoever has put it there.
pub fn kueue_queue(workload: &Value) -> Option<&str> {
    workload["metadata"]["labels"][kueue::QUEUE_LABEL].as_str()
}

/// Returns the merge patch that releases a held-back workload.
///
/// Under Kueue only Kueue may unsuspend a workload, so the patch puts it in Kueue's queue instead.
pub fn release(runtime: &dyn Runtime, run_settings: &RunSettings) -> Option<Value> {
    match &run_settings.kueue {
        Some(queue) => Some(json!({"metadata": {"labels": {kueue::QUEUE_LABEL: queue}}})),
        None => runtime.suspension(false),
    }
}

/// Prepares a run for whichever of Kueue and Volcano its queue uses.
pub(crate) fn apply(
    rendered: &mut Rendered,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    if context.run_settings.kueue.is_some() {
        check_for_kueue(rendered)?;
        for workload in &mut rendered.workloads {
            workload["metadata"]["labels"][kueue::QUEUE_LABEL] = HOLDING_QUEUE.into();
        }
    }
    if let Some(queue) = &context.run_settings.volcano
        && !context.info.local
    {
        hand_to_volcano(rendered, queue, &context.run.object_name());
    }
    Ok(())
}

fn check_for_kueue(rendered: &mut Rendered) -> Result<(), ValidationErrors> {
    for runtime in rendered.workloads.iter().filter_map(kinds::of) {
        if runtime.suspension(true).is_none() || runtime.kind() == kinds::workflow::KIND {
            let message = format!(
                "this queue leaves admission to Kueue, which cannot admit a {}",
                runtime.kind().id()
            );
            return Err(ValidationErrors::of("queue", message));
        }
    }
    for object in &mut rendered.workloads {
        if object["kind"] == kinds::trainjob::KIND.name
            && kinds::trainjob::drop_grace_period(object)
        {
            let warning = "gracePeriod is left out, since Kueue cannot admit a TrainJob that has one. \
                           Set terminationGracePeriodSeconds in the training runtime.";
            rendered.warnings.push(warning.to_owned());
        }
    }
    if rendered.workloads.len() > 1 {
        let warning = "Kueue admits each of this job's Jobs alone. With the framework's operator \
                       it admits them together.";
        rendered.warnings.push(warning.to_owned());
    }
    Ok(())
}

fn hand_to_volcano(rendered: &mut Rendered, queue: &str, group_name: &str) {
    let mut needs_group = false;
    let mut overrides = Overrides::default();
    for object in &mut rendered.workloads {
        let Some(runtime) = kinds::of(object) else {
            continue;
        };
        let group_maker = runtime.hand_to_volcano(object, queue, &mut overrides);
        let joins_our_group = group_maker == PodGroupMaker::Regatta;
        needs_group |= joins_our_group;
        for set in runtime.pod_sets(object) {
            if runtime.can_set("schedulerName") {
                let scheduler = format!("{}/spec/schedulerName", set.template);
                overrides.set(object, &scheduler, "volcano", Overrides::VOLCANO);
            }
            if joins_our_group {
                let template = object.make(&set.template);
                template.merge(&json!({"metadata": {"annotations": {
                    "scheduling.k8s.io/group-name": group_name,
                    "volcano.sh/task-spec": set.role,
                }}}));
            }
        }
    }
    overrides.warnings.dedup();
    rendered.warnings.extend(overrides.warnings);
    if needs_group {
        let group = pod_group(rendered, queue, group_name);
        rendered.companions.push(group);
    }
}

/// Makes the PodGroup by which Volcano places all of a run's pods together.
fn pod_group(rendered: &Rendered, queue: &str, name: &str) -> Value {
    let gang_size = rendered.completion.pods;
    let mut spec = json!({"queue": queue, "minMember": gang_size.unwrap_or(1)});
    if gang_size.is_some() {
        let mut total = Resources::default();
        for RenderedPodSet { set, template } in &rendered.pod_sets {
            total.add(&request::of_pod(&template["spec"]).times(set.count));
        }
        spec["minResources"] = json!(total.to_kubernetes());
    }
    let priority_class = rendered
        .workloads
        .iter()
        .find_map(|object| kinds::of(object)?.priority_class(object));
    if let Some(class) = priority_class {
        spec["priorityClassName"] = class.into();
    }
    json!({
        "apiVersion": POD_GROUP.api_version,
        "kind": POD_GROUP.name,
        "metadata": {"name": name},
        "spec": spec,
    })
}
