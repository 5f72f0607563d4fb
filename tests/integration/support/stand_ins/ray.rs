//! KubeRay, and as much of Ray as a run shows.
//!
//! The head runs the entry point, and the submitter prints its output and exits 0 whatever became
//! of it. The exit code is only in the status message. A head or worker that ends is replaced, and
//! a new head runs the entry point again.

use serde_json::{Value, json};

use super::scene::{Scene, extend, has_condition, has_ended, name_of, serving};
use crate::support::operators::{RAY, owned_by};
use crate::support::{items, text, with};

pub async fn reconcile(scene: &Scene<'_>, object: &Value) {
    let state = &object["status"]["jobDeploymentStatus"];
    if state == "Complete" || state == "Failed" {
        return;
    }
    let name = name_of(object);
    let submitter = scene.job(name);
    let status = if object["spec"]["suspend"] == true {
        scene.delete_pods_of(object).await;
        if let Some(job) = submitter {
            scene.delete("jobs", job).await;
        }
        json!({"jobDeploymentStatus": "Suspended"})
    } else if let Some(job) = submitter.filter(|job| has_condition(job, "Complete")) {
        ending(scene, job)
    } else {
        let pods = cluster_pods(object);
        for pod in &pods {
            match scene.pod(name_of(pod)) {
                Some(existing) if has_ended(existing) => scene.delete("pods", existing).await,
                Some(_) => {}
                None => scene.create("pods", pod.clone()).await,
            }
        }
        let is_ready = |pod: &Value| {
            let existing = scene.pod(name_of(pod));
            existing.is_some_and(|existing| has_condition(existing, "Ready"))
        };
        if submitter.is_none() && pods.iter().all(is_ready) {
            let head = scene.pod(name_of(&pods[0])).unwrap();
            scene.create("jobs", submitter_job(object, head)).await;
        }
        let state = submitter.map_or("Initializing", |_| "Running");
        json!({"jobDeploymentStatus": state})
    };
    if status["jobDeploymentStatus"] != *state {
        let _ = RAY.set_status(scene.namespace, object, status).await;
    }
}

fn ending(scene: &Scene<'_>, submitter: &Value) -> Value {
    let mut pods = scene.pods_of(submitter).into_iter();
    let Some(pod) = pods.find(|pod| pod["status"]["phase"] == "Succeeded") else {
        return json!({"jobDeploymentStatus": "Running"});
    };
    let last_line = &pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"];
    match text(last_line).trim() {
        "exit code 0" => json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}),
        exit => json!({
            "jobDeploymentStatus": "Failed",
            "jobStatus": "FAILED",
            "reason": "AppFailed",
            "message": format!("Job entrypoint command failed with {exit}, last available logs"),
        }),
    }
}

fn metadata(object: &Value, name: &str) -> Value {
    let owners = owned_by(object, RAY.api_version(), RAY.kind);
    json!({"name": name, "ownerReferences": owners})
}

/// Returns the head, and then the workers.
fn cluster_pods(object: &Value) -> Vec<Value> {
    let cluster = format!("{}-x7k2p", name_of(object));
    let pod = |group: &Value, name: String, labels: Value, command: Value| {
        let labels = with(labels, json!({"ray.io/cluster": cluster}));
        let own = with(metadata(object, &name), json!({"labels": labels}));
        let mut pod = with(group["template"].clone(), json!({"metadata": own}));
        pod["spec"]["containers"][0]["command"] = command;
        pod
    };
    let spec = &object["spec"]["rayClusterSpec"];
    let entry_point = text(&object["spec"]["entrypoint"]);
    let dashboard = format!("nc -ll -p 8265 -e sh -c '{entry_point} 2>&1; echo exit code $?' &");
    let mut pods = vec![pod(
        &spec["headGroupSpec"],
        format!("{cluster}-head-q9z4m"),
        json!({"ray.io/node-type": "head", "ray.io/group": "headgroup"}),
        serving(&dashboard),
    )];
    for group in items(&spec["workerGroupSpecs"]) {
        let role = text(&group["groupName"]);
        for index in 0..group["replicas"].as_u64().unwrap() {
            let labels = json!({
                "ray.io/node-type": "worker",
                "ray.io/group": role,
                "ray.io/worker-group-replica-index": index.to_string(),
            });
            let name = format!("{cluster}-{role}-worker-w{index}f8d");
            let mut worker = pod(group, name, labels, serving(""));
            let waiter = json!({
                "name": "wait-gcs-ready",
                "image": worker["spec"]["containers"][0]["image"],
                "command": ["true"],
                "resources": {"requests": {"cpu": "200m", "memory": "256Mi"}},
            });
            extend(&mut worker["spec"]["initContainers"], [waiter]);
            pods.push(worker);
        }
    }
    pods
}

fn submitter_job(object: &Value, head: &Value) -> Value {
    let address = text(&head["status"]["podIP"]);
    // Busybox's `nc` hangs up when its input ends, so the input is a pipe that never does.
    let script = format!(
        "trap 'exit 143' TERM; mkfifo /tmp/in; \
         until [ -s /tmp/out ]; do nc {address} 8265 <>/tmp/in | tee /tmp/out & wait; done; \
         tail -n 1 /tmp/out | grep '^exit code' > /dev/termination-log"
    );
    let mut template = object["spec"]["submitterPodTemplate"].clone();
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    json!({
        "metadata": metadata(object, name_of(object)),
        "spec": {"backoffLimit": 2, "template": template},
    })
}
