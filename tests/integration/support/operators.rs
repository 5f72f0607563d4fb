//! The operators' CRDs.
//!
//! `REGATTA_TEST_CRDS` names a folder with the upstream CRDs; without it, CRDs that take anything
//! are made up.

use std::process::Command;

use http::{Method, Request};
use serde_json::{Value, json};

use super::cluster::{Namespace, call};
use super::{check, eventually, text};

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
/// The two MPIJobs share one CRD name, so a test that needs either holds this lock.
pub static MPI_CRD: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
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
