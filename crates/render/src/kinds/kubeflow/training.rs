//! The Training Operator's kinds. JAXJob is the simplest, so the others say how they differ.

use serde_json::{Value, json};

use super::base::{Kubeflow, ReplicaRule};
use crate::json::Json;
use crate::layout::{Layout, without_token};
use crate::leaders;
use crate::pod::shell;
use crate::workload::Kind;

pub const TRAINING_OPERATOR: &str = "the Kubeflow Training Operator";

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        api_version: "kubeflow.org/v1",
        name,
        plural,
    }
}

pub const JAX_JOB: Kubeflow = Kubeflow {
    kind: kind("JAXJob", "jaxjobs"),
    operator: TRAINING_OPERATOR,
    operator_label: "jaxjob-controller",
    replica_specs: "jaxReplicaSpecs",
    roles: &[ReplicaRule::any("Worker").required()],
    default_workers: 1,
    allows_zero_workers: true,
    retries_launcher: false,
    container: Some("jax"),
    shape: "",
    leaders: leaders::whole_first_role,
    peers_finish: true,
    template: |role| without_token(role.template.clone()),
    complete: |_, _| {},
    finish: |_| {},
};

pub const PYTORCH_JOB: Kubeflow = Kubeflow {
    kind: kind("PyTorchJob", "pytorchjobs"),
    operator_label: "pytorchjob-controller",
    replica_specs: "pytorchReplicaSpecs",
    roles: &[ReplicaRule::single("Master"), ReplicaRule::any("Worker")],
    allows_zero_workers: false,
    container: Some("pytorch"),
    shape: "
        nprocPerNode
        elasticPolicy{
            minReplicas:int maxReplicas:int maxRestarts:int metrics:any nProcPerNode:int
            rdzvBackend rdzvConf[]{key value} rdzvHost rdzvId rdzvPort:int standalone:bool
        }",
    complete: complete_pytorch,
    ..JAX_JOB
};

fn complete_pytorch(layout: &Layout<'_>, spec: &mut Value) {
    spec["nprocPerNode"] = layout.processes_per_pod().to_string().into();
    if let Some(elastic) = layout.spec.elastic {
        spec["elasticPolicy"] = json!({
            "rdzvBackend": "c10d",
            "minReplicas": elastic.min_replicas,
            "maxReplicas": layout.pods(),
            "maxRestarts": elastic.max_restarts.unwrap_or(3),
        });
        return;
    }
    let roles = &mut spec["pytorchReplicaSpecs"];
    if layout.role("master").is_none() {
        promote_first_worker(roles, layout.pods());
    }
    set_node_rank(&mut roles["Master"], 0);
    if let Some(workers) = roles.get_mut("Worker") {
        set_node_rank(workers, 1);
    }
}

/// Sets `NODE_RANK`, which Lightning reads and the operator does not set. The operator's variables
/// come after a template's own, so where a role has several pods, only a shell can copy theirs.
fn set_node_rank(role: &mut Value, first_rank: u32) {
    let is_alone = role["replicas"] == 1;
    let container = role.make("/template/spec/containers/0");
    let mut variables = container["env"].items().iter();
    if variables.any(|variable| variable["name"] == "NODE_RANK") {
        return;
    }
    if is_alone {
        let variable = json!({"name": "NODE_RANK", "value": first_rank.to_string()});
        container["env"].push(variable);
    } else if shell::can_take_prelude(container) {
        shell::add_prelude(container, r#"export NODE_RANK="$RANK""#);
    }
}

/// Makes one worker the Master, since the operator sets no rank and no address without one.
fn promote_first_worker(roles: &mut Value, workers: u32) {
    let master = json!({"replicas": 1, "template": roles["Worker"]["template"]});
    roles.merge(&json!({"Master": master}));
    if workers > 1 {
        roles["Worker"]["replicas"] = (workers - 1).into();
    } else {
        roles.remove("/Worker");
    }
}

pub const TF_JOB: Kubeflow = Kubeflow {
    kind: kind("TFJob", "tfjobs"),
    operator_label: "tfjob-controller",
    replica_specs: "tfReplicaSpecs",
    roles: &[
        ReplicaRule::single("Chief"),
        ReplicaRule::single("Master"),
        ReplicaRule::any("PS"),
        ReplicaRule::any("Worker"),
        ReplicaRule::any("Evaluator"),
    ],
    container: Some("tensorflow"),
    shape: "enableDynamicWorker:bool successPolicy",
    leaders: leaders::chief_or_first_worker,
    ..JAX_JOB
};

pub const PADDLE_JOB: Kubeflow = Kubeflow {
    kind: kind("PaddleJob", "paddlejobs"),
    operator_label: "paddlejob-controller",
    replica_specs: "paddleReplicaSpecs",
    roles: &[ReplicaRule::any("Master"), ReplicaRule::any("Worker")],
    container: Some("paddle"),
    shape: "elasticPolicy{minReplicas:int maxReplicas:int maxRestarts:int metrics:any}",
    ..JAX_JOB
};

pub const XGBOOST_JOB: Kubeflow = Kubeflow {
    kind: kind("XGBoostJob", "xgboostjobs"),
    operator_label: "xgboostjob-controller",
    replica_specs: "xgbReplicaSpecs",
    roles: &[
        ReplicaRule::single("Master").required(),
        ReplicaRule::any("Worker"),
    ],
    container: Some("xgboost"),
    ..JAX_JOB
};
