//! The kinds that Regatta can run, each with its [`Runtime`].

pub mod job;
pub mod jobset;
pub mod kubeflow;
pub mod paddle_paddle;
pub mod ray;
pub mod spark;
pub mod trainjob;
pub mod workflow;

use serde_json::Value;

use crate::{Json, Kind, Phase, Runtime};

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

/// Where a kind without pod templates keeps one until [`Runtime::finish`].
const STAND_IN: &str = "/regattaTemplate";

pub fn find(api_version: &str, kind: &str) -> Option<&'static dyn Runtime> {
    ALL.iter()
        .copied()
        .find(|runtime| (runtime.kind().api_version, runtime.kind().name) == (api_version, kind))
}

pub fn of(object: &Value) -> Option<&'static dyn Runtime> {
    find(object["apiVersion"].text(), object["kind"].text())
}

/// Any kind that Regatta creates or reads.
pub fn known(api_version: &str, kind: &str) -> Option<Kind> {
    let mut all = ALL
        .iter()
        .map(|runtime| runtime.kind())
        .chain(OTHERS.iter().copied());
    all.find(|known| (known.api_version, known.name) == (api_version, kind))
}

/// The phase that conditions give, if any does. The first that ends the object counts, whatever has been added since.
fn phase_of_conditions(object: &Value, success: &str) -> Option<Phase> {
    let is_ending = |entry: &&Value| {
        entry["status"] == "True" && (entry["type"] == success || entry["type"] == "Failed")
    };
    match object
        .at("/status/conditions")
        .items()
        .iter()
        .find(is_ending)
    {
        Some(entry) if entry["type"] == success => Some(Phase::Succeeded),
        Some(entry) => Some(failure(&entry["reason"], &entry["message"])),
        None => object.condition("Suspended").map(|_| Phase::Suspended),
    }
}

fn failure(reason: &Value, message: &Value) -> Phase {
    Phase::Failed(
        Vec::from_iter(
            [reason.text(), message.text()]
                .into_iter()
                .filter(|text| !text.is_empty()),
        )
        .join(": "),
    )
}
