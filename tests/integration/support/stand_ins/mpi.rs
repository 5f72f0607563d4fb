//! The MPI operator. The launcher of an object that was created suspended starts together with the
//! workers, whatever `launcherCreationPolicy` says. A missing worker is made again.

use serde_json::{Value, json};

use super::scene::{Scene, extend, has_condition, name_of, serving};
use crate::support::operators::{MPI_V2, owned_by};
use crate::support::with;

/// Workers get their addresses this much later than the launcher could start.
const WORKERS_DELAY_SECONDS: u32 = 3;

pub async fn reconcile(scene: &Scene<'_>, object: &Value) {
    if has_condition(object, "Succeeded") || has_condition(object, "Failed") {
        return;
    }
    let is_suspended = object["spec"]["runPolicy"]["suspend"] == true;
    let Some(launcher) = scene.job(&format!("{}-launcher", name_of(object))) else {
        scene.create("configmaps", hostfile(object)).await;
        scene.create("services", service(object)).await;
        return scene.create("jobs", launcher(object)).await;
    };
    scene.suspend_job(launcher, is_suspended).await;
    let condition = if has_condition(launcher, "Complete") {
        "Succeeded"
    } else if has_condition(launcher, "Failed") {
        "Failed"
    } else if is_suspended {
        scene.delete_pods_of(object).await;
        "Suspended"
    } else {
        for (index, name) in worker_names(object).iter().enumerate() {
            if scene.pod(name).is_none() {
                scene.create("pods", worker(object, name, index)).await;
            }
        }
        "Running"
    };
    scene
        .set_condition(MPI_V2, object, condition, json!({}))
        .await;
}

fn metadata(object: &Value, name: &str) -> Value {
    let owners = owned_by(object, MPI_V2.api_version(), MPI_V2.kind);
    json!({"name": name, "ownerReferences": owners})
}

fn labels(object: &Value) -> Value {
    json!({
        "training.kubeflow.org/job-name": name_of(object),
        "training.kubeflow.org/operator-name": "mpi-operator",
    })
}

fn template(object: &Value, role: &str) -> Value {
    let role_spec = &object["spec"]["mpiReplicaSpecs"][role];
    let of_role = json!({"training.kubeflow.org/job-role": role.to_lowercase()});
    let own = json!({
        "metadata": {"labels": with(labels(object), of_role)},
        "spec": {"restartPolicy": role_spec["restartPolicy"], "subdomain": name_of(object)},
    });
    with(role_spec["template"].clone(), own)
}

fn worker_names(object: &Value) -> Vec<String> {
    let count = object["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"].as_u64();
    let name_at = |index| format!("{}-worker-{index}", name_of(object));
    (0..count.unwrap_or(0)).map(name_at).collect()
}

fn hostfile(object: &Value) -> Value {
    let name = name_of(object);
    let namespace = object["metadata"]["namespace"].as_str().unwrap();
    let mut lines = String::new();
    for worker in worker_names(object) {
        lines += &format!("{worker}.{name}.{namespace}.svc slots=1\n");
    }
    json!({"metadata": metadata(object, &format!("{name}-config")), "data": {"hostfile": lines}})
}

fn service(object: &Value) -> Value {
    json!({
        "metadata": metadata(object, name_of(object)),
        "spec": {"clusterIP": "None", "selector": labels(object)},
    })
}

fn worker(object: &Value, name: &str, index: usize) -> Value {
    let own = json!({"metadata": metadata(object, name), "spec": {"hostname": name}});
    let mut pod = with(template(object, "Worker"), own);
    pod["metadata"]["labels"]["training.kubeflow.org/replica-index"] = index.to_string().into();
    let container = &mut pod["spec"]["containers"][0];
    container["command"] = serving("");
    container["readinessProbe"] = json!({
        "exec": {"command": ["true"]},
        "initialDelaySeconds": WORKERS_DELAY_SECONDS,
        "periodSeconds": 1,
    });
    pod
}

fn launcher(object: &Value) -> Value {
    let name = name_of(object);
    let mut template = template(object, "Launcher");
    let volume = json!({"name": "mpi-job-config", "configMap": {"name": format!("{name}-config")}});
    extend(&mut template["spec"]["volumes"], [volume]);
    let mount = json!({"name": "mpi-job-config", "mountPath": "/etc/mpi"});
    extend(
        &mut template["spec"]["containers"][0]["volumeMounts"],
        [mount],
    );
    let run_policy = &object["spec"]["runPolicy"];
    json!({
        "metadata": metadata(object, &format!("{name}-launcher")),
        "spec": {
            "suspend": run_policy["suspend"],
            "backoffLimit": run_policy["backoffLimit"],
            "template": template,
        },
    })
}
