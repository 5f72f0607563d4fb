//! Steers a workload's pods to the nodes that the scheduler chose, and sets their priority.

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::kinds::Runtime;
use crate::metadata::{self, ROLE_LABEL};
use crate::pod::{overlay, request};
use crate::workload::PodSet;

/// Steers each of a workload's pod sets, and reports where a pod's own selector contradicts that.
pub fn apply(
    runtime: &dyn Runtime,
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    // A class that the workload names itself wins over the one that the job's priority maps to.
    let priority_class = if runtime.priority_class(object).is_none() {
        context.info.preferences.priority_class(spec.priority.0)
    } else {
        None
    };
    for set in sets {
        let pod = object.make(&format!("{}/spec", set.template));
        select_pool(pod, context.run_settings, &mut errors);
        keep_in_domains(pod, &set.role, context);
        add_tolerations(pod, set, context.run_settings);
        avoid_bad_nodes(pod, context.run_settings);
        if let Some(class) = priority_class {
            pod["priorityClassName"] = class.into();
        }
    }
    errors
}

fn select_pool(pod: &mut Value, run_settings: &RunSettings, errors: &mut ValidationErrors) {
    for (key, value) in &run_settings.node_selector {
        match pod["nodeSelector"][key].as_str() {
            Some(own) if own != value => errors.add(
                format!("nodeSelector.{key}"),
                format!("is {own}, and the pool needs {value}"),
            ),
            _ => pod["nodeSelector"][key] = value.as_str().into(),
        }
    }
}

/// Keeps pods in one topology domain, such as a zone. Where the scheduler has not chosen the
/// domain, an affinity makes the pods follow the first of them.
fn keep_in_domains(pod: &mut Value, role: &str, context: &Context<'_>) {
    for domain in &context.run_settings.domains {
        if domain.role.as_deref().is_some_and(|only| only != role) {
            continue;
        }
        if let Some(value) = &domain.value {
            pod["nodeSelector"][&domain.label] = value.as_str().into();
            continue;
        }
        let mut peers = metadata::run_labels(context.run);
        if domain.role.is_some() {
            peers[ROLE_LABEL] = role.into();
        }
        let term = json!({"topologyKey": domain.label, "labelSelector": {"matchLabels": peers}});
        pod.make("/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution")
            .push(term);
    }
}

/// Adds the pool's tolerations, and one for each device that the pod asks for. Nodes are often
/// tainted by their devices, to keep away the pods that have no use for those.
fn add_tolerations(pod: &mut Value, set: &PodSet, run_settings: &RunSettings) {
    let mut tolerations: Vec<Value> = run_settings
        .tolerations
        .iter()
        .map(|toleration| json!(toleration))
        .collect();
    let requests = match &set.requests {
        Some(requests) => requests.clone(),
        None => request::of_pod(pod),
    };
    for (name, amount) in requests.to_kubernetes() {
        if name.contains('/') && amount.units() > 0 {
            tolerations.push(json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}));
        }
    }
    overlay::add_missing(pod, "tolerations", &tolerations);
}

fn avoid_bad_nodes(pod: &mut Value, run_settings: &RunSettings) {
    if run_settings.bad_nodes.is_empty() {
        return;
    }
    // A requirement on a field takes only one value, so each node needs its own.
    let requirements: Vec<Value> = run_settings
        .bad_nodes
        .iter()
        .map(|name| json!({"key": "metadata.name", "operator": "NotIn", "values": [name]}))
        .collect();
    let affinity = pod.make("/affinity/nodeAffinity");
    if !run_settings.excludes_bad_nodes {
        let term = json!({"weight": 100, "preference": {"matchFields": requirements}});
        affinity["preferredDuringSchedulingIgnoredDuringExecution"].push(term);
        return;
    }

    // A node has to match only one term, so every term must exclude the bad nodes.
    let terms = "/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    if affinity.at(terms).items().is_empty() {
        affinity.make(terms).push(json!({}));
    }
    for term in affinity.items_at_mut(terms) {
        for requirement in &requirements {
            term.make("/matchFields").push(requirement.clone());
        }
    }
}
