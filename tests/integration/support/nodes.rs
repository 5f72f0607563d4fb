//! Made-up nodes with GPUs.

use std::time::Duration;

use http::Method;
use regatta_render::agent::{ARCHITECTURE_LABEL, SYSTEM_LABEL};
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

/// Makes a job that runs on these nodes for so many seconds, and then exits with this code.
pub fn made_up(seconds: f64, exit_code: u8, fields: Value) -> Value {
    let script = json!({"env": {"MADE_UP": format!("{seconds} {exit_code}")}});
    with(with(job("true"), script), fields)
}

/// Returns Kubernetes' name for this machine's architecture.
fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    }
}

impl Nodes {
    /// Creates one node for each entry, in that zone and with that many GPUs.
    pub async fn create(namespace: &Namespace, zones: &[(&str, u32)]) -> Self {
        let key = namespace.name.clone();
        let mut statuses = Vec::new();
        let kubelet = Kubelet::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        for (index, (zone, gpus)) in zones.iter().enumerate() {
            let name = format!("{key}-{index}");
            let size = json!({
                "cpu": "64",
                "memory": "256Gi",
                "pods": "110",
                "nvidia.com/gpu": gpus.to_string(),
            });
            // One node of an unknown platform would take the agent from the jobs of every test.
            let labels = json!({
                &key: "yes",
                "zone": zone,
                SYSTEM_LABEL: "linux",
                ARCHITECTURE_LABEL: architecture(),
            });
            let metadata = json!({"name": name, "labels": labels});
            let node = json!({
                "metadata": metadata,
                "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]},
            });
            call(&namespace.client, Method::POST, "/api/v1/nodes", node)
                .await
                .unwrap();
            let endpoints =
                json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
            let addresses = json!([{"type": "Hostname", "address": "127.0.0.1"}]);
            let status = json!({
                "capacity": size,
                "allocatable": size,
                "daemonEndpoints": endpoints,
                "addresses": addresses,
            });
            statuses.push(NodeStatus { name, status });
        }
        let mut tasks = JoinSet::new();
        tasks.spawn(send_heartbeats(
            namespace.client.clone(),
            kubelet.clone(),
            statuses,
        ));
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
        json!({
            "nodeSelector": {&self.key: "yes"},
            "tolerations": [{"key": self.key, "operator": "Exists"}],
        })
    }

    /// Stops the node from reporting on itself or on its pods.
    pub fn power_off(&self, node: &str) {
        self.kubelet.dead.lock().insert(node.to_owned());
    }
}

/// What a node reports about itself, apart from being ready.
struct NodeStatus {
    name: String,
    status: Value,
}

/// Keeps the nodes ready, except for those that have been powered off.
async fn send_heartbeats(client: kube::Client, kubelet: Kubelet, nodes: Vec<NodeStatus>) {
    loop {
        for node in &nodes {
            if kubelet.dead.lock().contains(&node.name) {
                continue;
            }
            let now = chrono::Utc::now().to_rfc3339();
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now});
            let status = with(json!({"conditions": [ready]}), node.status.clone());
            let path = format!("/api/v1/nodes/{}/status", node.name);
            let _ = call(&client, Method::PATCH, &path, json!({"status": status})).await;
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        let path = format!("/api/v1/nodes?labelSelector={}", self.key);
        clean_up(async || {
            let client = client_of(self.cluster).await;
            let _ = call(&client, Method::DELETE, &path, Value::Null).await;
        });
    }
}
