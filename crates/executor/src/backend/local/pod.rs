//! Runs a pod's containers in Kubernetes' order, and writes its status as a kubelet would.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::future::join_all;
use regatta_render::Json;
use regatta_render::agent::has_nvidia_gpus;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::registry::{Registry, owner_uid};
use super::sampling::Sampling;
use super::{jobs, output, sandbox};
use crate::cache::uid_of;

/// Kubernetes' default for `terminationGracePeriodSeconds`.
const DEFAULT_GRACE_SECONDS: u64 = 30;

/// Which list of the pod's status a container is reported in.
#[derive(Clone, Copy)]
enum StatusList {
    /// The list for init containers and sidecars.
    Init,
    Regular,
}

impl StatusList {
    fn field(self) -> &'static str {
        match self {
            Self::Init => "initContainerStatuses",
            Self::Regular => "containerStatuses",
        }
    }
}

struct Pod {
    registry: Arc<Registry>,
    folder: PathBuf,
    /// The pod as it was created.
    object: Value,
}

/// Runs a pod once one of its Job's `slots` is free, and keeps its files until it is deleted.
pub async fn run(registry: Arc<Registry>, folder: PathBuf, object: Value, slots: Arc<Semaphore>) {
    let pod = Pod {
        registry,
        folder,
        object,
    };
    let uid = uid_of(&pod.object);
    let Some(signals) = pod.registry.signals(uid) else {
        return;
    };

    let slot = slots.acquire().await;
    let has_succeeded = pod.run_containers(&signals.stop).await;
    signals.end.cancel();
    let phase = if has_succeeded { "Succeeded" } else { "Failed" };
    pod.registry
        .update(uid, |object| object["status"]["phase"] = phase.into());
    drop(slot);
    if let Some(job_uid) = owner_uid(&pod.object) {
        jobs::end_if_finished(&pod.registry, job_uid);
    }

    signals.delete.cancelled().await;
    if let Err(error) = tokio::fs::remove_dir_all(&pod.folder).await {
        tracing::debug!(%error, "could not remove {}", pod.folder.display());
    }
    pod.registry.remove(uid);
}

fn is_sidecar(init_container: &Value) -> bool {
    init_container["restartPolicy"] == "Always"
}

impl Pod {
    /// Runs the sidecars for as long as the other containers take, and returns whether all of those
    /// others have succeeded.
    async fn run_containers(&self, stop: &CancellationToken) -> bool {
        let stop_sidecars = stop.child_token();
        let mut sidecars = Vec::new();
        for spec in self.object.at("/spec/initContainers").items() {
            if is_sidecar(spec) {
                sidecars.push(self.run_container(spec, StatusList::Init, &stop_sidecars));
            }
        }
        let others = async {
            let has_succeeded = self.run_init_then_regular(stop).await;
            stop_sidecars.cancel();
            has_succeeded
        };
        let (has_succeeded, _) = tokio::join!(others, join_all(sidecars));
        has_succeeded
    }

    /// Runs the init containers one by one, and then the regular ones together.
    async fn run_init_then_regular(&self, stop: &CancellationToken) -> bool {
        for spec in self.object.at("/spec/initContainers").items() {
            if is_sidecar(spec) {
                continue;
            }
            if !self.run_container(spec, StatusList::Init, stop).await {
                return false;
            }
        }
        let mut containers = Vec::new();
        for spec in self.object.at("/spec/containers").items() {
            containers.push(self.run_container(spec, StatusList::Regular, stop));
        }
        let successes = join_all(containers).await;
        successes.into_iter().all(|has_succeeded| has_succeeded)
    }

    /// Runs one container, and returns whether it has exited with 0.
    async fn run_container(
        &self,
        spec: &Value,
        list: StatusList,
        stop: &CancellationToken,
    ) -> bool {
        if stop.is_cancelled() {
            return false;
        }
        let name = spec["name"].text();
        let started_at = Utc::now();
        let process = match self.start_process(spec).await {
            Ok(process) => process,
            Err(error) => {
                let terminated = json!({
                    "exitCode": 128,
                    "reason": "StartError",
                    "message": format!("{error:#}"),
                    "finishedAt": Utc::now(),
                });
                self.set_state(list, name, json!({"terminated": terminated}));
                return false;
            }
        };
        self.set_state(list, name, json!({"running": {"startedAt": started_at}}));

        let sampling = self.sample(spec, process.id());
        let exit_code = tokio::select! {
            exit_code = process.finish(stop, self.grace_period()) => exit_code,
            never = sampling => match never {},
        };
        let reason = if exit_code == 0 { "Completed" } else { "Error" };
        let terminated = json!({
            "exitCode": exit_code,
            "reason": reason,
            "message": sandbox::termination_message(&self.folder),
            "startedAt": started_at,
            "finishedAt": Utc::now(),
        });
        self.set_state(list, name, json!({"terminated": terminated}));
        exit_code == 0
    }

    /// Measures a process for ever, if it is that of the pod's first regular container.
    async fn sample(&self, spec: &Value, process: u32) -> Infallible {
        match self.registry.signals(uid_of(&self.object)) {
            Some(signals) if spec == self.object.at("/spec/containers/0") => {
                Sampling::start(process, has_nvidia_gpus(spec), signals.samples)
                    .run()
                    .await
            }
            _ => std::future::pending().await,
        }
    }

    async fn start_process(&self, spec: &Value) -> anyhow::Result<Process> {
        let command = sandbox::prepare(&self.registry, &self.folder, &self.object, spec)?;
        let log = output::path(&self.folder, spec["name"].text());
        Process::start(command, &log).await
    }

    fn grace_period(&self) -> Duration {
        let seconds = self.object.at("/spec/terminationGracePeriodSeconds");
        Duration::from_secs(seconds.as_u64().unwrap_or(DEFAULT_GRACE_SECONDS))
    }

    /// Replaces a container's entry in the pod's status.
    fn set_state(&self, list: StatusList, name: &str, state: Value) {
        self.registry.update(uid_of(&self.object), |pod| {
            let mut statuses = pod["status"][list.field()].items().to_vec();
            statuses.retain(|status| status["name"] != name);
            statuses.push(json!({"name": name, "state": state}));
            pod["status"][list.field()] = Value::Array(statuses);
        });
    }
}
