//! The two MPIJobs. They share a CRD name, so a cluster serves one or the other.

use serde_json::{Value, json};

use super::{JAX_JOB, Kubeflow, first_pod};
use crate::frameworks::RoleLayout;
use crate::{Json, Kind};

/// The job's command is the launcher's. Workers only wait for it, with a command that the operator gives them.
fn template(role: &RoleLayout) -> Value {
    if role.name == "worker" {
        role.template_without_jobs_command()
    } else {
        role.template.clone()
    }
}

pub const MPI_JOB_V1: Kubeflow = Kubeflow {
    kind: Kind {
        api_version: "kubeflow.org/v1",
        name: "MPIJob",
        plural: "mpijobs",
    },
    operator_label: "mpijob-controller",
    replica_specs: "mpiReplicaSpecs",
    roles: &[("Launcher", 1, 1), ("Worker", 0, u32::MAX)],
    container: None,
    shape: "cleanPodPolicy mainContainer slotsPerWorker:int",
    leaders: first_pod,
    peers_finish: false,
    template,
    complete: |layout, spec| spec["slotsPerWorker"] = layout.processes_per_pod().into(),
    ..JAX_JOB
};

pub const MPI_JOB_V2: Kubeflow = Kubeflow {
    kind: Kind {
        api_version: "kubeflow.org/v2beta1",
        ..MPI_JOB_V1.kind
    },
    operator: "the Kubeflow MPI Operator",
    operator_label: "mpi-operator",
    shape: "launcherCreationPolicy mpiImplementation runLauncherAsWorker:bool slotsPerWorker:int sshAuthMountPath",
    complete: |layout, spec| {
        spec.merge(&json!({"slotsPerWorker": layout.processes_per_pod(), "mpiImplementation": layout.option("mpiImplementation")}))
    },
    ..MPI_JOB_V1
};
