//! Made-up nodes with GPUs. Pods are bound to them and deleted from them, but never start.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::{Namespace, call, client};
use super::{clean_up, items, text};

pub struct Nodes {
    /// The key of the label and of the taint that keep them to one test.
    key: String,
    _kubelet: AbortOnDropHandle<()>,
}

impl Nodes {
    /// One for each zone that is named, with that many GPUs.
    pub async fn create(namespace: &Namespace, zones: &[(&str, u32)]) -> Self {
        let (key, mut statuses) = (namespace.name.clone(), Vec::new());
        for (index, (zone, gpus)) in zones.iter().enumerate() {
            let name = format!("{key}-{index}");
            let metadata = json!({"name": name, "labels": {&key: "yes", "zone": zone}});
            let node = json!({"metadata": metadata, "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
            call(&namespace.client, Method::POST, "/api/v1/nodes", node).await.unwrap();
            statuses.push((
                name,
                json!({"cpu": "64", "memory": "256Gi", "pods": "110", "nvidia.com/gpu": gpus.to_string()}),
            ));
        }
        let namespace = namespace.clone();
        let kubelet = async move {
            loop {
                for (name, size) in &statuses {
                    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": chrono::Utc::now().to_rfc3339()});
                    let status = json!({"status": {"capacity": size, "allocatable": size, "conditions": [ready]}});
                    let _ =
                        call(&namespace.client, Method::PATCH, &format!("/api/v1/nodes/{name}/status"), status).await;
                }
                let pods = call(&namespace.client, Method::GET, &namespace.path("pods"), Value::Null)
                    .await
                    .unwrap_or(json!([]));
                for pod in items(&pods).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()) {
                    let path = namespace.path(&format!("pods/{}", text(&pod["metadata"]["name"])));
                    let _ = call(&namespace.client, Method::DELETE, &path, json!({"gracePeriodSeconds": 0})).await;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        Self { key, _kubelet: AbortOnDropHandle::new(tokio::spawn(kubelet)) }
    }

    /// The fields of a pool, and of a pod's spec, that lead to these nodes.
    pub fn steering(&self) -> Value {
        json!({"nodeSelector": {&self.key: "yes"}, "tolerations": [{"key": self.key, "operator": "Exists"}]})
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        clean_up(async || {
            drop(
                call(
                    &client().await,
                    Method::DELETE,
                    &format!("/api/v1/nodes?labelSelector={}", self.key),
                    Value::Null,
                )
                .await,
            )
        });
    }
}
