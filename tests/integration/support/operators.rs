//! The operators' CRDs, and a stand-in for the Training Operator.
//!
//! `REGATTA_TEST_CRDS` names a folder with the upstream CRDs; without it, CRDs that take anything
//! are made up. `REGATTA_TEST_REAL_OPERATOR` turns the stand-in off.

use std::process::Command;
use std::time::Duration;

use http::{Method, Request};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Namespace, call};
use super::{check, eventually, items, text, with};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// The custom resource definition of one operator's kind.
#[derive(Clone, Copy)]
pub struct Crd {
    /// The name of its file among the upstream CRDs, without `.yaml.gz`.
    file: &'static str,
    /// Its `GROUP/VERSION/PLURAL`, as [`Namespace::path`] takes it.
    pub resource: &'static str,
    pub kind: &'static str,
}

pub const PYTORCH: Crd = Crd {
    file: "pytorchjob",
    resource: "kubeflow.org/v1/pytorchjobs",
    kind: "PyTorchJob",
};
pub const TENSORFLOW: Crd = Crd {
    file: "tfjob",
    resource: "kubeflow.org/v1/tfjobs",
    kind: "TFJob",
};
pub const PADDLE: Crd = Crd {
    file: "paddlejob-kubeflow",
    resource: "kubeflow.org/v1/paddlejobs",
    kind: "PaddleJob",
};
pub const XGBOOST: Crd = Crd {
    file: "xgboostjob",
    resource: "kubeflow.org/v1/xgboostjobs",
    kind: "XGBoostJob",
};
pub const JAX: Crd = Crd {
    file: "jaxjob",
    resource: "kubeflow.org/v1/jaxjobs",
    kind: "JAXJob",
};
pub const MPI_V1: Crd = Crd {
    file: "mpijob-v1",
    resource: "kubeflow.org/v1/mpijobs",
    kind: "MPIJob",
};
pub const MPI_V2: Crd = Crd {
    file: "mpijob-v2beta1",
    resource: "kubeflow.org/v2beta1/mpijobs",
    kind: "MPIJob",
};
pub const PADDLE_PADDLE: Crd = Crd {
    file: "paddlejob-paddlepaddle",
    resource: "batch.paddlepaddle.org/v1/paddlejobs",
    kind: "PaddleJob",
};
pub const TRAIN_JOB: Crd = Crd {
    file: "trainjob",
    resource: "trainer.kubeflow.org/v1alpha1/trainjobs",
    kind: "TrainJob",
};
pub const JOB_SET: Crd = Crd {
    file: "jobset",
    resource: "jobset.x-k8s.io/v1alpha2/jobsets",
    kind: "JobSet",
};
pub const RAY: Crd = Crd {
    file: "rayjob",
    resource: "ray.io/v1/rayjobs",
    kind: "RayJob",
};
pub const SPARK: Crd = Crd {
    file: "sparkapplication",
    resource: "sparkoperator.k8s.io/v1beta2/sparkapplications",
    kind: "SparkApplication",
};
pub const WORKFLOW: Crd = Crd {
    file: "argo-workflow",
    resource: "argoproj.io/v1alpha1/workflows",
    kind: "Workflow",
};
pub const POD_GROUP: Crd = Crd {
    file: "volcano-podgroup",
    resource: "scheduling.volcano.sh/v1beta1/podgroups",
    kind: "PodGroup",
};
pub const TRAINING: [Crd; 5] = [PYTORCH, TENSORFLOW, PADDLE, XGBOOST, JAX];

impl Crd {
    pub fn api_version(self) -> &'static str {
        let (api_version, _plural) = self.resource.rsplit_once('/').unwrap();
        api_version
    }

    fn name(self) -> String {
        let plural = self.resource.rsplit('/').next().unwrap();
        let group = self.resource.split('/').next().unwrap();
        format!("{plural}.{group}")
    }

    fn definition(self) -> Vec<u8> {
        if let Ok(folder) = std::env::var("REGATTA_TEST_CRDS") {
            let output = Command::new("gzip")
                .arg("-dc")
                .arg(format!("{folder}/{}.yaml.gz", self.file))
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            return output.stdout;
        }
        let [group, version, plural] = self.resource.split('/').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        let schema = json!({
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        });
        let subresources = if self.kind == WORKFLOW.kind {
            json!({})
        } else {
            json!({"status": {}})
        };
        let versions = json!([{
            "name": version,
            "served": true,
            "storage": true,
            "schema": schema,
            "subresources": subresources,
        }]);
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": self.kind, "plural": plural},
            "versions": versions,
        });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.name()},
            "spec": spec,
        })
        .to_string()
        .into()
    }

    pub async fn install(self, namespace: &Namespace) {
        let is_served = async || {
            call(
                &namespace.client,
                Method::GET,
                &namespace.path(self.resource),
                Value::Null,
            )
            .await
            .is_ok()
        };
        if !is_served().await {
            let request = Request::post(CRDS)
                .header("content-type", "application/yaml")
                .body(self.definition())
                .unwrap();
            let created = namespace.client.request_text(request).await.map(drop);
            eventually(async || {
                check(
                    is_served().await,
                    format!("{} is not served: {created:?}", self.resource),
                )
            })
            .await;
        }
    }

    pub async fn uninstall(self, namespace: &Namespace) {
        let path = format!("{CRDS}/{}", self.name());
        eventually(async || {
            check(
                call(&namespace.client, Method::DELETE, &path, Value::Null)
                    .await
                    .is_err(),
                "the CRD is still there",
            )
        })
        .await;
    }

    pub async fn set_status(
        self,
        namespace: &Namespace,
        object: &Value,
        status: Value,
    ) -> kube::Result<Value> {
        let name = text(&object["metadata"]["name"]);
        let subresource = if self.kind == WORKFLOW.kind {
            ""
        } else {
            "/status"
        };
        let path = format!("{}/{name}{subresource}", self.resource);
        call(
            &namespace.client,
            Method::PATCH,
            &namespace.path(&path),
            json!({"status": status}),
        )
        .await
    }
}

pub fn conditions(kinds: &[&str]) -> Value {
    let condition = |kind| {
        json!({
            "type": kind,
            "status": "True",
            "reason": kind,
            "message": "so it is",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    let conditions: Vec<Value> = kinds.iter().map(condition).collect();
    json!({"conditions": conditions})
}

pub fn owned_by(owner: &Value, api_version: &str, kind: &str) -> Value {
    json!([{
        "apiVersion": api_version,
        "kind": kind,
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

/// Installs the Training Operator's CRDs and, until the result is dropped, plays its part in one
/// namespace.
pub async fn training_operator(namespace: &Namespace) -> Option<AbortOnDropHandle<()>> {
    for crd in TRAINING {
        crd.install(namespace).await;
    }
    let namespace = namespace.clone();
    let playing = async move {
        loop {
            for crd in TRAINING {
                let all = call(
                    &namespace.client,
                    Method::GET,
                    &namespace.path(crd.resource),
                    Value::Null,
                )
                .await
                .unwrap_or(json!([]));
                for object in items(&all) {
                    let is_released = object["spec"]["runPolicy"]["suspend"] == false;
                    if is_released && object["status"].is_null() {
                        start_pods(&namespace, crd, object).await;
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    if std::env::var("REGATTA_TEST_REAL_OPERATOR").is_ok() {
        return None;
    }
    Some(AbortOnDropHandle::new(tokio::spawn(playing)))
}

/// Creates a pod and a service for each replica. Of the operator's variables, only the rank and the
/// first pod's address are set.
async fn start_pods(namespace: &Namespace, crd: Crd, object: &Value) {
    let name = text(&object["metadata"]["name"]);
    let spec = object["spec"].as_object().unwrap();
    let (_, roles) = spec
        .iter()
        .find(|(key, _)| key.ends_with("ReplicaSpecs"))
        .unwrap();
    let roles = roles.as_object().unwrap();
    let pods = roles.iter().flat_map(|(role, spec)| {
        (0..spec["replicas"].as_u64().unwrap()).map(move |index| (role.to_lowercase(), index, spec))
    });
    for (rank, (role, index, spec)) in pods.enumerate() {
        let labels = json!({
            "training.kubeflow.org/job-name": name,
            "training.kubeflow.org/replica-type": role,
            "training.kubeflow.org/replica-index": index.to_string(),
        });
        let metadata = json!({
            "name": format!("{name}-{role}-{index}"),
            "labels": labels,
            "ownerReferences": owned_by(object, crd.api_version(), crd.kind),
        });
        let mut pod = with(
            spec["template"].clone(),
            json!({"metadata": metadata, "spec": {"restartPolicy": spec["restartPolicy"]}}),
        );
        let env = [
            json!({"name": "RANK", "value": rank.to_string()}),
            json!({"name": "MASTER_ADDR", "value": format!("{name}-master-0")}),
        ];
        pod["spec"]["containers"][0]["env"]
            .as_array_mut()
            .unwrap()
            .extend(env);
        namespace.call(Method::POST, "pods", pod).await;
        namespace
            .call(
                Method::POST,
                "services",
                json!({"metadata": metadata, "spec": {"clusterIP": "None", "selector": labels}}),
            )
            .await;
    }
    crd.set_status(
        namespace,
        object,
        with(conditions(&["Created"]), json!({"replicaStatuses": {}})),
    )
    .await
    .unwrap();
}
