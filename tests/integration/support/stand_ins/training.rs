//! The Training Operator. It makes a pod again whenever one is missing.

use serde_json::{Value, json};

use super::scene::{Scene, extend, has_condition, name_of};
use crate::support::operators::{Crd, owned_by};
use crate::support::with;

const PORT: &str = "23456";

struct Replica<'a> {
    role: String,
    index: u64,
    role_spec: &'a Value,
}

pub async fn reconcile(scene: &Scene<'_>, crd: Crd, object: &Value) {
    if has_condition(object, "Succeeded") || has_condition(object, "Failed") {
        return;
    }
    let pods = scene.pods_of(object);
    let is_in_phase = |phase: &'static str| move |pod: &&Value| pod["status"]["phase"] == phase;
    let replicas = replicas_of(object);
    let leader = scene.pod(&pod_name(object, &replicas[0]));
    let condition = if object["spec"]["runPolicy"]["suspend"] == true {
        scene.delete_pods_of(object).await;
        "Suspended"
    } else if leader.as_ref().is_some_and(is_in_phase("Succeeded")) {
        "Succeeded"
    } else if pods.iter().any(is_in_phase("Failed")) {
        "Failed"
    } else {
        for (rank, replica) in replicas.iter().enumerate() {
            if scene.pod(&pod_name(object, replica)).is_none() {
                start(scene, crd, object, replica, variables(object, rank)).await;
            }
        }
        // The job counts as running as soon as its leader does.
        match leader.filter(is_in_phase("Running")) {
            Some(_) => "Running",
            None => "Created",
        }
    };
    let fields = json!({"replicaStatuses": {}});
    scene.set_condition(crd, object, condition, fields).await;
}

fn replicas_of(object: &Value) -> Vec<Replica<'_>> {
    let mut fields = object["spec"].as_object().unwrap().iter();
    let (_, roles) = fields
        .find(|(key, _)| key.ends_with("ReplicaSpecs"))
        .unwrap();
    let mut replicas = Vec::new();
    for (role, role_spec) in roles.as_object().unwrap() {
        for index in 0..role_spec["replicas"].as_u64().unwrap() {
            replicas.push(Replica {
                role: role.to_lowercase(),
                index,
                role_spec,
            });
        }
    }
    replicas
}

fn pod_name(object: &Value, replica: &Replica<'_>) -> String {
    format!("{}-{}-{}", name_of(object), replica.role, replica.index)
}

/// Returns a PyTorchJob's variables, among which there is no `NODE_RANK`.
fn variables(object: &Value, rank: usize) -> Vec<Value> {
    let master = format!("{}-master-0", name_of(object));
    let rank = rank.to_string();
    let size = replicas_of(object).len().to_string();
    let values = [
        ("MASTER_ADDR", master.as_str()),
        ("PET_MASTER_ADDR", &master),
        ("MASTER_PORT", PORT),
        ("PET_MASTER_PORT", PORT),
        ("RANK", &rank),
        ("PET_NODE_RANK", &rank),
        ("WORLD_SIZE", &size),
        ("PET_NNODES", &size),
    ];
    let variables = values.map(|(name, value)| json!({"name": name, "value": value}));
    variables.to_vec()
}

/// Creates a replica's pod and its Service.
async fn start(
    scene: &Scene<'_>,
    crd: Crd,
    object: &Value,
    replica: &Replica<'_>,
    env: Vec<Value>,
) {
    let labels = json!({
        "training.kubeflow.org/job-name": name_of(object),
        "training.kubeflow.org/replica-type": replica.role,
        "training.kubeflow.org/replica-index": replica.index.to_string(),
    });
    let metadata = json!({
        "name": pod_name(object, replica),
        "labels": labels,
        "ownerReferences": owned_by(object, crd.api_version(), crd.kind),
    });
    let restart_policy = &replica.role_spec["restartPolicy"];
    let own = json!({"metadata": metadata, "spec": {"restartPolicy": restart_policy}});
    let mut pod = with(replica.role_spec["template"].clone(), own);
    extend(&mut pod["spec"]["containers"][0]["env"], env);
    scene.create("pods", pod).await;
    let service = json!({"metadata": metadata, "spec": {"clusterIP": "None", "selector": labels}});
    scene.create("services", service).await;
}
