//! The Service and the Ingress for a job's `ports`, which lead to its first task.

use regatta_model::cluster::Ingress;
use regatta_model::job::run::{Endpoint, RunId};
use regatta_model::job::spec::{JobSpec, Port};
use serde_json::{Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::kinds;
use crate::metadata::{self, COMPLETION_INDEX_LABEL, REPLICA_INDEX_LABEL, ROLE_LABEL};
use crate::workload::{Rendered, RenderedPodSet};

/// Adds the objects for the job's ports to a run, and lists the addresses that they will have.
pub fn render(rendered: &mut Rendered, spec: &JobSpec, context: &Context<'_>) {
    if spec.ports.is_empty() {
        return;
    }
    let name = format!("{}-ports", context.run.object_name());
    rendered.endpoints = spec
        .ports
        .iter()
        .map(|port| endpoint(port, &name, context))
        .collect();

    let selector = leader_selector(rendered, context.run);
    let service = service_object(&name, &spec.ports, &selector);
    rendered.companions.push(service);

    let published: Vec<&Port> = spec.ports.iter().filter(|port| port.ingress).collect();
    if let Some(ingress) = ingress_settings(context)
        && !published.is_empty()
    {
        let object = ingress_object(&name, &published, ingress, context.run);
        rendered.companions.push(object);
    }
}

/// Returns the cluster's settings for Ingresses. A local cluster has none.
fn ingress_settings<'a>(context: &Context<'a>) -> Option<&'a Ingress> {
    if context.info.local {
        None
    } else {
        context.info.preferences.ingress.as_ref()
    }
}

fn public_host(port: &Port, ingress: &Ingress, run: &RunId) -> String {
    format!("{}-{}.{}", port.name(), run.job, ingress.domain)
}

fn public_url(port: &Port, context: &Context<'_>) -> Option<String> {
    if !port.ingress {
        return None;
    }
    let ingress = ingress_settings(context)?;
    let scheme = if ingress.tls_secret.is_some() {
        "https"
    } else {
        "http"
    };
    let host = public_host(port, ingress, context.run);
    Some(format!("{scheme}://{host}"))
}

fn endpoint(port: &Port, service: &str, context: &Context<'_>) -> Endpoint {
    let host = if context.info.local {
        "127.0.0.1".to_owned()
    } else {
        format!("{service}.{}.svc", context.namespace)
    };
    Endpoint {
        name: port.name(),
        address: format!("{host}:{}", port.port),
        url: public_url(port, context),
    }
}

fn service_object(name: &str, ports: &[Port], selector: &Value) -> Value {
    let ports: Vec<Value> = ports
        .iter()
        .map(|port| json!({"name": port.name(), "port": port.port}))
        .collect();
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": selector, "ports": ports},
    })
}

/// The Ingress has the same name as the Service that it leads to.
fn ingress_object(name: &str, ports: &[&Port], ingress: &Ingress, run: &RunId) -> Value {
    let mut hosts = Vec::new();
    let mut rules = Vec::new();
    for port in ports {
        let host = public_host(port, ingress, run);
        let backend = json!({"service": {"name": name, "port": {"number": port.port}}});
        let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
        rules.push(json!({"host": host, "http": {"paths": [path]}}));
        hosts.push(host);
    }
    let mut object = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "annotations": ingress.annotations},
        "spec": {"rules": rules},
    });
    if let Some(class) = &ingress.class_name {
        object["spec"]["ingressClassName"] = class.as_str().into();
    }
    if let Some(secret) = &ingress.tls_secret {
        object["spec"]["tls"] = json!([{"secretName": secret, "hosts": hosts}]);
    }
    object
}

/// Selects the first pod of the first role, as closely as the labels of its kind allow.
fn leader_selector(rendered: &Rendered, run: &RunId) -> Value {
    let mut selector = metadata::run_labels(run);
    let Some(RenderedPodSet { set: leader, .. }) = rendered.pod_sets.first() else {
        return selector;
    };
    let Some(object) = rendered.workloads.first() else {
        return selector;
    };
    selector[ROLE_LABEL] = leader.role.as_str().into();
    let Some(runtime) = kinds::of(object) else {
        return selector;
    };

    let kind = runtime.kind();
    if kind == kinds::job::KIND {
        selector["batch.kubernetes.io/job-name"] = object.at("/metadata/name").clone();
    }
    if leader.count > 1 {
        let is_indexed = object.at("/spec/completionMode") == "Indexed"
            || kind == kinds::jobset::KIND
            || kind == kinds::trainjob::KIND;
        if is_indexed {
            selector[COMPLETION_INDEX_LABEL] = "0".into();
        } else if kind.api_version.starts_with("kubeflow.org/") {
            selector[REPLICA_INDEX_LABEL] = "0".into();
        }
    }
    selector
}
