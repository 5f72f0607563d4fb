//! Made-up nodes with GPUs.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::cluster::{Namespace, call, client_of};
use super::kubelet::Kubelet;
use super::{clean_up, job, with};

pub struct Nodes {
    /// The key of the label and of the taint that keep them to one test.
    key: String,
    cluster: &'static str,
    pub kubelet: Kubelet,
    _tasks: JoinSet<()>,
}

/// A job for these nodes.
pub fn made_up(seconds: f64, exit_code: u8, fields: Value) -> Value {
    with(
        with(
            job("true"),
            json!({"env": {"MADE_UP": format!("{seconds} {exit_code}")}}),
        ),
        fields,
    )
}

impl Nodes {
    /// One for each zone that is named, with that many GPUs.
    pub async fn create(namespace: &Namespace, zones: &[(&str, u32)]) -> Self {
        let (key, mut statuses, kubelet) = (namespace.name.clone(), Vec::new(), Kubelet::default());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (index, (zone, gpus)) in zones.iter().enumerate() {
            let (name, size) = (
                format!("{key}-{index}"),
                json!({"cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()}),
            );
            let metadata = json!({"name": name, "labels": {&key: "yes", "zone": zone}});
            let node = json!({"metadata": metadata, "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
            call(&namespace.client, Method::POST, "/api/v1/nodes", node)
                .await
                .unwrap();
            let endpoints =
                json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
            let addresses = json!([{"type": "Hostname", "address": "127.0.0.1"}]);
            statuses.push((
                name,
                json!({"capacity": size, "allocatable": size, "daemonEndpoints": endpoints, "addresses": addresses}),
            ));
        }
        let (client, dead, mut tasks) = (
            namespace.client.clone(),
            kubelet.dead.clone(),
            JoinSet::new(),
        );
        tasks.spawn(async move {
            loop {
                for (name, status) in statuses.iter().filter(|(name, _)| !dead.lock().unwrap().contains(name)) {
                    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": chrono::Utc::now().to_rfc3339()});
                    let patch = json!({"status": with(json!({"conditions": [ready]}), status.clone())});
                    let _ = call(&client, Method::PATCH, &format!("/api/v1/nodes/{name}/status"), patch).await;
                }
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        });
        tasks.spawn(kubelet.clone().run(namespace.clone()));
        tasks.spawn(kubelet.clone().serve_logs(listener));
        Self {
            key,
            cluster: namespace.cluster,
            kubelet,
            _tasks: tasks,
        }
    }

    /// The fields of a pool, and of a pod's spec, that lead to these nodes.
    pub fn steering(&self) -> Value {
        json!({"nodeSelector": {&self.key: "yes"}, "tolerations": [{"key": self.key, "operator": "Exists"}]})
    }

    /// The node no longer reports on itself or on its pods.
    pub fn power_off(&self, node: &str) {
        self.kubelet.dead.lock().unwrap().insert(node.to_owned());
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        let path = format!("/api/v1/nodes?labelSelector={}", self.key);
        clean_up(async || {
            drop(
                call(
                    &client_of(self.cluster).await,
                    Method::DELETE,
                    &path,
                    Value::Null,
                )
                .await,
            )
        });
    }
}
