//! Steers a workload's pods: to the nodes of its pool and zone, and at its priority.

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use crate::metadata::{ATTEMPT_LABEL, JOB_LABEL, ROLE_LABEL};
use crate::pod::overlay;
use crate::{Context, Json, PodSet, Runtime, request};

pub fn apply(
    runtime: &dyn Runtime,
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    let mapped_class = context
        .info
        .preferences
        .priority_class(spec.priority.0)
        .filter(|_| runtime.priority_class(object).is_none());
    for set in sets {
        let pod = object.make(&format!("{}/spec", set.template));
        for (key, value) in &context.run_settings.node_selector {
            match pod["nodeSelector"][key].as_str() {
                Some(own) if own != value => faults.add(
                    format!("nodeSelector.{key}"),
                    format!("is {own}, and the pool needs {value}"),
                ),
                _ => pod["nodeSelector"][key] = value.as_str().into(),
            }
        }
        for domain in context
            .run_settings
            .domains
            .iter()
            .filter(|domain| domain.role.as_ref().is_none_or(|role| *role == set.role))
        {
            if let Some(value) = &domain.value {
                pod["nodeSelector"][&domain.label] = value.as_str().into();
                continue;
            }
            let mut peers =
                json!({JOB_LABEL: context.run.job, ATTEMPT_LABEL: context.run.attempt.to_string()});
            peers.merge(&json!({ROLE_LABEL: domain.role}));
            let term =
                json!({"topologyKey": domain.label, "labelSelector": {"matchLabels": peers}});
            pod.make("/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution")
                .push(term);
        }
        // Nodes are often tainted by their devices, to keep away the pods that have no use for those.
        let requests = set.requests.clone().unwrap_or_else(|| request::of_pod(pod));
        let devices = requests
            .to_kubernetes()
            .into_iter()
            .filter(|(name, amount)| name.contains('/') && amount.units() > 0);
        let for_devices = devices
            .map(|(name, _)| json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}));
        let of_pool = context
            .run_settings
            .tolerations
            .iter()
            .map(|toleration| json!(toleration));
        let tolerations: Vec<_> = of_pool.chain(for_devices).collect();
        overlay::add_missing(pod, "tolerations", &tolerations);
        avoid_bad_nodes(pod, context.run_settings);
        if let Some(class) = mapped_class {
            pod["priorityClassName"] = class.into();
        }
    }
    faults
}

fn avoid_bad_nodes(pod: &mut Value, run_settings: &RunSettings) {
    if run_settings.bad_nodes.is_empty() {
        return;
    }
    // A requirement on a field takes one value.
    let requirements = run_settings
        .bad_nodes
        .iter()
        .map(|name| json!({"key": "metadata.name", "operator": "NotIn", "values": [name]}));
    let affinity = pod.make("/affinity/nodeAffinity");
    if !run_settings.excludes_bad_nodes {
        let term =
            json!({"weight": 100, "preference": {"matchFields": Vec::from_iter(requirements)}});
        return affinity["preferredDuringSchedulingIgnoredDuringExecution"].push(term);
    }
    let terms = affinity.make("/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms");
    if terms.items().is_empty() {
        terms.push(json!({}));
    }
    for term in terms.as_array_mut().into_iter().flatten() {
        requirements
            .clone()
            .for_each(|requirement| term.make("/matchFields").push(requirement));
    }
}
