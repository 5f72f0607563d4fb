//! The kinds that Regatta can run, each with its [`Runtime`].

mod conditions;
pub mod job;
pub mod jobset;
pub mod kubeflow;
mod overrides;
pub mod paddle_paddle;
pub mod ray;
mod runtime;
pub mod spark;
pub mod trainjob;
pub mod workflow;

pub use overrides::Overrides;
pub use runtime::{PodGroupMaker, Runtime};
use serde_json::Value;

use crate::json::Json;
use crate::workload::Kind;

/// Lists the runtime of every kind of workload. A new kind is added here.
pub const ALL: &[&dyn Runtime] = &[
    &job::Job,
    &kubeflow::PYTORCH_JOB,
    &kubeflow::TF_JOB,
    &kubeflow::PADDLE_JOB,
    &kubeflow::XGBOOST_JOB,
    &kubeflow::JAX_JOB,
    &kubeflow::MPI_JOB_V1,
    &kubeflow::MPI_JOB_V2,
    &paddle_paddle::PaddleJob,
    &trainjob::TrainJob,
    &jobset::JobSet,
    &ray::RayJob,
    &spark::SparkApplication,
    &workflow::Workflow,
];

pub const POD: Kind = Kind {
    api_version: "v1",
    name: "Pod",
    plural: "pods",
};
pub const POD_GROUP: Kind = Kind {
    api_version: "scheduling.volcano.sh/v1beta1",
    name: "PodGroup",
    plural: "podgroups",
};

/// Regatta creates or reads these kinds too, but they are not workloads and have no runtime.
const OTHERS: &[Kind] = &[
    POD,
    POD_GROUP,
    Kind {
        api_version: "v1",
        name: "ConfigMap",
        plural: "configmaps",
    },
    Kind {
        api_version: "v1",
        name: "Secret",
        plural: "secrets",
    },
    Kind {
        api_version: "v1",
        name: "Service",
        plural: "services",
    },
    Kind {
        api_version: "networking.k8s.io/v1",
        name: "Ingress",
        plural: "ingresses",
    },
    Kind {
        api_version: "ray.io/v1",
        name: "RayCluster",
        plural: "rayclusters",
    },
];

/// Finds the runtime of a kind.
pub fn find(api_version: &str, kind: &str) -> Option<&'static dyn Runtime> {
    ALL.iter()
        .copied()
        .find(|runtime| is_named(runtime.kind(), api_version, kind))
}

/// Finds the runtime of an object.
pub fn of(object: &Value) -> Option<&'static dyn Runtime> {
    find(object["apiVersion"].text(), object["kind"].text())
}

/// Finds any kind that Regatta creates or reads, whether or not it has a runtime.
pub fn known(api_version: &str, kind: &str) -> Option<Kind> {
    if let Some(runtime) = find(api_version, kind) {
        return Some(runtime.kind());
    }
    OTHERS
        .iter()
        .copied()
        .find(|other| is_named(*other, api_version, kind))
}

fn is_named(kind: Kind, api_version: &str, name: &str) -> bool {
    kind.api_version == api_version && kind.name == name
}
