//! Runs a pod's containers in Kubernetes' order, and writes its status as a kubelet would.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::future::join_all;
use regatta_render::Json;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::registry::Registry;
use super::{output, process, sandbox};
use crate::cache::uid_of;

struct Pod {
    registry: Arc<Registry>,
    folder: PathBuf,
    object: Value,
}

pub async fn run(registry: Arc<Registry>, folder: PathBuf, object: Value, turns: Arc<Semaphore>) {
    let Some(orders) = registry.orders(uid_of(&object)) else {
        return;
    };
    let pod = Pod {
        registry,
        folder,
        object,
    };
    let sidecars_stop = orders.stop.child_token();
    let (sidecars, inits): (Vec<_>, Vec<_>) = pod
        .object
        .at("/spec/initContainers")
        .items()
        .iter()
        .partition(|spec| spec["restartPolicy"] == "Always");
    let turn = turns.acquire().await;
    let steps = async {
        let _then_stop_sidecars = sidecars_stop.clone().drop_guard();
        for spec in inits {
            if !pod
                .run_container(spec, "initContainerStatuses", &orders.stop)
                .await
            {
                return false;
            }
        }
        let containers = pod.object.at("/spec/containers").items().iter();
        join_all(containers.map(|spec| pod.run_container(spec, "containerStatuses", &orders.stop)))
            .await
            .into_iter()
            .all(|succeeded| succeeded)
    };
    let beside = join_all(
        sidecars
            .into_iter()
            .map(|spec| pod.run_container(spec, "initContainerStatuses", &sidecars_stop)),
    );
    let (succeeded, _) = tokio::join!(steps, beside);
    let uid = uid_of(&pod.object);
    pod.registry.update(uid, |pod| {
        pod["status"]["phase"] = if succeeded { "Succeeded" } else { "Failed" }.into()
    });
    drop(turn);
    pod.registry
        .settle_job(pod.object.at("/metadata/ownerReferences/0/uid").text());

    orders.delete.cancelled().await;
    if let Err(error) = tokio::fs::remove_dir_all(&pod.folder).await {
        tracing::debug!(%error, "could not remove {}", pod.folder.display());
    }
    pod.registry.remove(uid);
}

impl Pod {
    /// Says whether it exited 0.
    async fn run_container(&self, spec: &Value, statuses: &str, stop: &CancellationToken) -> bool {
        if stop.is_cancelled() {
            return false;
        }
        let (name, started_at) = (spec["name"].text(), Utc::now());
        let grace = Duration::from_secs(
            self.object
                .at("/spec/terminationGracePeriodSeconds")
                .as_u64()
                .unwrap_or(30),
        );
        let started = async {
            let command = sandbox::prepare(&self.registry, &self.folder, &self.object, spec)?;
            process::start(command, &output::path(&self.folder, name)).await
        };
        let ending = match started.await {
            Ok(process) => {
                self.set_state(
                    statuses,
                    name,
                    json!({"running": {"startedAt": started_at}}),
                );
                let code = process.finish(stop, grace).await;
                json!({"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }, "startedAt": started_at, "finishedAt": Utc::now()})
            }
            Err(error) => {
                json!({"exitCode": 128, "reason": "StartError", "message": format!("{error:#}"), "finishedAt": Utc::now()})
            }
        };
        let succeeded = ending["exitCode"] == 0;
        self.set_state(statuses, name, json!({"terminated": ending}));
        succeeded
    }

    fn set_state(&self, statuses: &str, name: &str, state: Value) {
        self.registry.update(uid_of(&self.object), |pod| {
            let others = pod["status"][statuses]
                .items()
                .iter()
                .filter(|status| status["name"] != name)
                .cloned();
            pod["status"][statuses] = others
                .chain([json!({"name": name, "state": state})])
                .collect();
        });
    }
}
