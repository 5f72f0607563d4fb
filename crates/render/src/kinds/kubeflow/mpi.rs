//! The two MPIJobs. They share a CRD name, so a cluster serves one or the other.

use serde_json::Value;

use super::base::{Kubeflow, ReplicaRule};
use super::training::TRAINING_OPERATOR;
use crate::layout::{Layout, RoleLayout};
use crate::leaders;
use crate::workload::Kind;

/// The Training Operator serves this older MPIJob.
pub const MPI_JOB_V1: Kubeflow = Kubeflow {
    kind: Kind {
        api_version: "kubeflow.org/v1",
        name: "MPIJob",
        plural: "mpijobs",
    },
    operator: TRAINING_OPERATOR,
    operator_label: "mpijob-controller",
    replica_specs: "mpiReplicaSpecs",
    roles: &[
        ReplicaRule::single("Launcher").required(),
        ReplicaRule::any("Worker"),
    ],
    default_workers: 0,
    allows_zero_workers: true,
    retries_launcher: false,
    container: None,
    shape: "cleanPodPolicy mainContainer slotsPerWorker:int",
    leaders: leaders::first_pod,
    peers_finish: false,
    template,
    complete: complete_v1,
};

pub const MPI_JOB_V2: Kubeflow = Kubeflow {
    kind: Kind {
        api_version: "kubeflow.org/v2beta1",
        ..MPI_JOB_V1.kind
    },
    operator: "the Kubeflow MPI Operator",
    operator_label: "mpi-operator",
    allows_zero_workers: false,
    retries_launcher: true,
    shape: "launcherCreationPolicy mpiImplementation runLauncherAsWorker:bool slotsPerWorker:int
            sshAuthMountPath",
    complete: complete_v2,
    ..MPI_JOB_V1
};

/// The job's command is the launcher's. Workers only wait for the launcher, with a command that the
/// operator gives them.
fn template(role: &RoleLayout) -> Value {
    if role.name == "worker" {
        role.template_without_jobs_command()
    } else {
        role.template.clone()
    }
}

fn complete_v1(layout: &Layout<'_>, spec: &mut Value) {
    spec["slotsPerWorker"] = layout.processes_per_pod().into();
}

fn complete_v2(layout: &Layout<'_>, spec: &mut Value) {
    complete_v1(layout, spec);
    if let Some(implementation) = layout.option("mpiImplementation") {
        spec["mpiImplementation"] = implementation.into();
    }
}
