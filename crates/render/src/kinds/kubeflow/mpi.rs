//! The two MPIJobs. They share a CRD name, so a cluster serves one or the other.

use serde_json::{Value, json};

use super::base::{Kubeflow, ReplicaRule};
use super::training::TRAINING_OPERATOR;
use crate::json::Json;
use crate::layout::{Layout, RoleLayout};
use crate::leaders;
use crate::pod::{request, shell};
use crate::workload::Kind;

const LAUNCHER_POD: &str = "/spec/mpiReplicaSpecs/Launcher/template/spec";

/// Waits until each host in the operator's hostfile has an address, which a worker gets when it is
/// ready. It asks three times, since one of several DNS servers may remember an earlier miss. An
/// image with BusyBox has no `getent`.
const WAIT_FOR_WORKERS: &str = r#"trap 'exit 143' TERM
if command -v getent >/dev/null; then
    resolves() { getent hosts "$1" >/dev/null; }
else
    resolves() { ! ping -c 1 -w 1 "$1" 2>&1 | grep -q 'bad address'; }
fi
[ -e /regatta/mpi/hostfile ] || exit 0
for round in 1 2 3; do
    while IFS=' :' read -r host slots; do
        until resolves "$host"; do sleep 1; done
    done < /regatta/mpi/hostfile
done"#;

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
    finish: |_| {},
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
    finish: make_launcher_wait,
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

/// Has the launcher wait for the workers, since it gets no second try. The operator's own policy
/// `WaitForWorkersReady` does nothing for an object that was created suspended.
fn make_launcher_wait(object: &mut Value) {
    let has_workers = object.at("/spec/mpiReplicaSpecs/Worker").is_object();
    if !has_workers {
        return;
    }
    let hostfile = format!("{}-config", object.at("/metadata/name").text());
    let pod = object.make(LAUNCHER_POD);
    let launcher = pod.at("/containers/0");
    let mut waiter = json!({
        "name": "wait-for-workers",
        "command": ["/bin/sh", "-c", shell::literal(WAIT_FOR_WORKERS)],
        "volumeMounts": [{"name": "regatta-mpi", "mountPath": "/regatta/mpi"}],
    });
    for field in ["image", "imagePullPolicy", "securityContext"] {
        waiter.merge(&json!({field: launcher[field]}));
    }
    // With the launcher's own amounts, it meets the same quotas and adds nothing to the charge.
    for list in ["requests", "limits"] {
        for (name, amount) in launcher["resources"][list].entries() {
            if request::is_cpu_or_memory(name) {
                waiter["resources"][list][name] = amount.clone();
            }
        }
    }
    let mut names = pod["initContainers"].items().iter();
    if names.any(|container| container["name"] == waiter["name"]) {
        waiter["name"] = "regatta-wait-for-workers".into();
    }
    pod["initContainers"].push(waiter);
    let source = json!({"name": hostfile, "optional": true});
    pod["volumes"].push(json!({"name": "regatta-mpi", "configMap": source}));
}
