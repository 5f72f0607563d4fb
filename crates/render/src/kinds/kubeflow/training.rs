//! The Training Operator's kinds.

use serde_json::{Value, json};

use super::{Kubeflow, chief_or_first_worker, whole_first_role};
use crate::frameworks::Layout;
use crate::{Json, Kind};

const ANY: u32 = u32::MAX;

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        api_version: "kubeflow.org/v1",
        name,
        plural,
    }
}

pub const JAX_JOB: Kubeflow = Kubeflow {
    kind: kind("JAXJob", "jaxjobs"),
    operator: "the Kubeflow Training Operator",
    operator_label: "jaxjob-controller",
    replica_specs: "jaxReplicaSpecs",
    roles: &[("Worker", 1, ANY)],
    container: Some("jax"),
    shape: "",
    leaders: whole_first_role,
    peers_finish: true,
    template: |role| Layout::without_token(role.template.clone()),
    complete: |_, _| {},
};

pub const PYTORCH_JOB: Kubeflow = Kubeflow {
    kind: kind("PyTorchJob", "pytorchjobs"),
    operator_label: "pytorchjob-controller",
    replica_specs: "pytorchReplicaSpecs",
    roles: &[("Master", 0, 1), ("Worker", 0, ANY)],
    container: Some("pytorch"),
    shape: "nprocPerNode elasticPolicy{minReplicas:int maxReplicas:int maxRestarts:int metrics:any nProcPerNode:int
        rdzvBackend rdzvConf[]{key value} rdzvHost rdzvId rdzvPort:int standalone:bool}",
    complete: complete_pytorch,
    ..JAX_JOB
};

fn complete_pytorch(layout: &Layout<'_>, spec: &mut Value) {
    spec["nprocPerNode"] = layout.processes_per_pod().to_string().into();
    if let Some(elastic) = layout.spec.elastic {
        let restarts = elastic.max_restarts.unwrap_or(3);
        spec["elasticPolicy"] = json!({"rdzvBackend": "c10d", "minReplicas": elastic.min_replicas, "maxReplicas": layout.pods(), "maxRestarts": restarts});
    } else if layout.role("master").is_none() {
        // The operator sets no rank and no address without a Master, so the first worker becomes one.
        let roles = &mut spec["pytorchReplicaSpecs"];
        let master = json!({"replicas": 1, "template": roles["Worker"]["template"]});
        roles.merge(
            &json!({"Master": master, "Worker": (layout.pods() > 1).then(|| json!({"replicas": layout.pods() - 1}))}),
        );
    }
}

pub const TF_JOB: Kubeflow = Kubeflow {
    kind: kind("TFJob", "tfjobs"),
    operator_label: "tfjob-controller",
    replica_specs: "tfReplicaSpecs",
    roles: &[
        ("Chief", 0, 1),
        ("Master", 0, 1),
        ("PS", 0, ANY),
        ("Worker", 0, ANY),
        ("Evaluator", 0, ANY),
    ],
    container: Some("tensorflow"),
    shape: "enableDynamicWorker:bool successPolicy",
    leaders: chief_or_first_worker,
    ..JAX_JOB
};

pub const PADDLE_JOB: Kubeflow = Kubeflow {
    kind: kind("PaddleJob", "paddlejobs"),
    operator_label: "paddlejob-controller",
    replica_specs: "paddleReplicaSpecs",
    roles: &[("Master", 0, ANY), ("Worker", 0, ANY)],
    container: Some("paddle"),
    shape: "elasticPolicy{minReplicas:int maxReplicas:int maxRestarts:int metrics:any}",
    ..JAX_JOB
};

pub const XGBOOST_JOB: Kubeflow = Kubeflow {
    kind: kind("XGBoostJob", "xgboostjobs"),
    operator_label: "xgboostjob-controller",
    replica_specs: "xgbReplicaSpecs",
    roles: &[("Master", 1, 1), ("Worker", 0, ANY)],
    container: Some("xgboost"),
    ..JAX_JOB
};
