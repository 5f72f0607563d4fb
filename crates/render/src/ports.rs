//! The Service and Ingress for a job's `ports`, which lead to its first task.

use regatta_model::cluster::Ingress;
use regatta_model::job::run::Endpoint;
use regatta_model::job::spec::{JobSpec, Port};
use serde_json::{Value, json};

use crate::metadata::{ATTEMPT_LABEL, JOB_LABEL, ROLE_LABEL};
use crate::{Context, Json, Rendered, kinds};

pub fn render(rendered: &mut Rendered, spec: &JobSpec, context: &Context<'_>) {
    if spec.ports.is_empty() {
        return;
    }
    let name = format!("{}-ports", context.run.object_name());
    let ingress = context
        .info
        .preferences
        .ingress
        .as_ref()
        .filter(|_| !context.info.local);
    let host = |port: &Port, ingress: &Ingress| {
        format!("{}-{}.{}", port.name(), context.run.job, ingress.domain)
    };
    let service_host = if context.info.local {
        "127.0.0.1".to_owned()
    } else {
        format!("{name}.{}.svc", context.namespace)
    };
    let url = |port: &Port| {
        let ingress = ingress.filter(|_| port.ingress)?;
        Some(format!(
            "{}://{}",
            if ingress.tls_secret.is_some() {
                "https"
            } else {
                "http"
            },
            host(port, ingress)
        ))
    };
    rendered.endpoints = spec
        .ports
        .iter()
        .map(|port| Endpoint {
            name: port.name(),
            address: format!("{service_host}:{}", port.port),
            url: url(port),
        })
        .collect();

    let ports: Vec<_> = spec
        .ports
        .iter()
        .map(|port| json!({"name": port.name(), "port": port.port}))
        .collect();
    let selector = leader_selector(rendered, context);
    rendered.companions.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": selector, "ports": ports}}));

    let published: Vec<_> = spec.ports.iter().filter(|port| port.ingress).collect();
    let Some(ingress) = ingress.filter(|_| !published.is_empty()) else {
        return;
    };
    let rule = |port: &&Port| {
        let backend = json!({"service": {"name": name, "port": {"number": port.port}}});
        json!({"host": host(port, ingress), "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}})
    };
    let hosts: Vec<_> = published.iter().map(|port| host(port, ingress)).collect();
    let mut object = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": ingress.annotations}});
    object.merge(&json!({"spec": {
        "ingressClassName": ingress.class_name,
        "tls": ingress.tls_secret.as_ref().map(|secret| json!([{"secretName": secret, "hosts": hosts}])),
        "rules": Vec::from_iter(published.iter().map(rule)),
    }}));
    rendered.companions.push(object);
}

fn leader_selector(rendered: &Rendered, context: &Context<'_>) -> Value {
    let mut selector =
        json!({JOB_LABEL: context.run.job, ATTEMPT_LABEL: context.run.attempt.to_string()});
    let Some(((leader, _), object)) = rendered.pod_sets.first().zip(rendered.workloads.first())
    else {
        return selector;
    };
    selector[ROLE_LABEL] = leader.role.as_str().into();
    let Some(runtime) = kinds::of(object) else {
        return selector;
    };
    if runtime.kind() == kinds::job::KIND {
        selector["batch.kubernetes.io/job-name"] = object.at("/metadata/name").clone();
    }
    let is_indexed = object.at("/spec/completionMode") == "Indexed"
        || [kinds::jobset::KIND, kinds::trainjob::KIND].contains(&runtime.kind());
    if leader.count > 1 && is_indexed {
        selector["batch.kubernetes.io/job-completion-index"] = "0".into();
    } else if leader.count > 1 && runtime.kind().api_version.starts_with("kubeflow.org/") {
        selector["training.kubeflow.org/replica-index"] = "0".into();
    }
    selector
}
