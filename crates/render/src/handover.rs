//! Leaving admission to Kueue, or the placing of gangs to Volcano.

use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use crate::kinds::{self, POD_GROUP};
use crate::pod::request;
use crate::{Context, Json, Rendered, Runtime};

pub const KUEUE_QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// The merge patch that lets a held-back workload go. Under Kueue only Kueue may unsuspend it, so it is handed over.
pub fn release(runtime: &dyn Runtime, run_settings: &RunSettings) -> Option<Value> {
    match &run_settings.kueue {
        Some(queue) => Some(json!({"metadata": {"labels": {KUEUE_QUEUE_LABEL: queue}}})),
        None => runtime.suspension(false),
    }
}

pub(super) fn apply(
    rendered: &mut Rendered,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    if context.run_settings.kueue.is_some() {
        check_for_kueue(rendered)?;
    }
    if let Some(queue) = context
        .run_settings
        .volcano
        .as_ref()
        .filter(|_| !context.info.local)
    {
        hand_to_volcano(rendered, queue, &context.run.object_name());
    }
    Ok(())
}

fn check_for_kueue(rendered: &mut Rendered) -> Result<(), ValidationErrors> {
    for runtime in rendered.workloads.iter().filter_map(kinds::of) {
        if runtime.suspension(true).is_none() || runtime.kind() == kinds::workflow::KIND {
            return Err(ValidationErrors::of(
                "queue",
                format!(
                    "this queue leaves admission to Kueue, which cannot admit a {}",
                    runtime.kind().id()
                ),
            ));
        }
    }
    if rendered.workloads.len() > 1 {
        rendered.warnings.push(
            "Kueue admits each of this job's Jobs alone. With the framework's operator it admits them together."
                .to_owned(),
        );
    }
    Ok(())
}

fn hand_to_volcano(rendered: &mut Rendered, queue: &str, name: &str) {
    let mut needs_group = false;
    for object in &mut rendered.workloads {
        let Some(runtime) = kinds::of(object) else {
            continue;
        };
        let has_own_group = runtime.hand_to_volcano(object, queue);
        needs_group |= !has_own_group;
        for set in runtime.pod_sets(object) {
            let template = object.make(&set.template);
            template["spec"]["schedulerName"] = "volcano".into();
            if !has_own_group {
                template.merge(&json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": set.role}}}));
            }
        }
    }
    if needs_group {
        let mut spec = json!({"queue": queue, "minMember": rendered.completion.pods.unwrap_or(1)});
        if rendered.completion.pods.is_some() {
            let mut total = Resources::default();
            rendered.pod_sets.iter().for_each(|(set, template)| {
                total.add(&request::of_pod(&template["spec"]).times(set.count))
            });
            spec["minResources"] = json!(total.to_kubernetes());
        }
        if let Some(class) = rendered
            .workloads
            .iter()
            .find_map(|object| kinds::of(object)?.priority_class(object))
        {
            spec["priorityClassName"] = class.into();
        }
        rendered.companions.push(json!({"apiVersion": POD_GROUP.api_version, "kind": POD_GROUP.name, "metadata": {"name": name}, "spec": spec}));
    }
}
