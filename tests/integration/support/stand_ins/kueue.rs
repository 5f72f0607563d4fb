//! Kueue, with one LocalQueue, and the means to have it preempt what runs there.
//!
//! A rival of higher priority has the others suspended, and is admitted once their pods have been
//! told to stop. As soon as it is gone, they are all admitted again.

use http::Method;
use serde_json::{Value, json};

use super::are_operators_real;
use super::scene::{Scene, has_ended, is_being_deleted};
use crate::support::cluster::{Namespace, call, client_of};
use crate::support::{IMAGE, check, clean_up, eventually, with};

pub const QUEUE: &str = "team";
const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";
const API_VERSION: &str = "kueue.x-k8s.io/v1beta2";
/// The rival asks for all of the quota, which no node has, so it never runs.
const CPU_QUOTA: u32 = 1000;
/// Each test has one object of each of these resources, named after its namespace.
const CLUSTER_WIDE: [&str; 3] = [
    "clusterqueues",
    "resourceflavors",
    "workloadpriorityclasses",
];

pub struct Workload {
    pub resource: &'static str,
    pub object: Value,
}

impl Workload {
    fn label(&self, name: &str) -> &Value {
        &self.object["metadata"]["labels"][name]
    }
}

pub(super) async fn reconcile(scene: &Scene<'_>, mut workloads: Vec<Workload>) {
    for object in scene.all("jobs").await {
        let resource = "jobs";
        workloads.push(Workload { resource, object });
    }
    workloads.retain(|workload| {
        workload.label(QUEUE_LABEL) == QUEUE && !is_being_deleted(&workload.object)
    });
    let is_rival = |workload: &Workload| workload.label(PRIORITY_LABEL).is_string();
    let has_rival = workloads.iter().any(is_rival);
    let is_quota_free = scene.pods.iter().all(|pod| {
        let is_scheduled = pod["spec"]["nodeName"].is_string();
        !is_scheduled || has_ended(pod) || is_being_deleted(pod)
    });
    for workload in &workloads {
        let is_suspended = if is_rival(workload) {
            !is_quota_free
        } else {
            has_rival
        };
        let spec = &workload.object["spec"];
        let patch = if spec["runPolicy"].is_object() {
            json!({"runPolicy": {"suspend": is_suspended}})
        } else {
            json!({"suspend": is_suspended})
        };
        if with(spec.clone(), patch.clone()) != *spec {
            let patch = json!({"spec": patch});
            scene
                .patch(workload.resource, &workload.object, patch)
                .await;
        }
    }
}

/// The LocalQueue [`QUEUE`] of a namespace. What it needs of a real Kueue goes when it is dropped.
pub struct LocalQueue(Namespace);

impl LocalQueue {
    pub async fn create(namespace: &Namespace) -> Self {
        if are_operators_real() {
            create_real_queue(namespace).await;
        }
        Self(namespace.clone())
    }

    /// Has a rival preempt all that runs, and leave at once.
    pub async fn preempt(&self) {
        let namespace = &self.0;
        let resources = json!({"requests": {"cpu": CPU_QUOTA}});
        let container = json!({"name": "main", "image": IMAGE, "resources": resources});
        let rival = json!({
            "metadata": {
                "name": "rival",
                "labels": {QUEUE_LABEL: QUEUE, PRIORITY_LABEL: namespace.name},
            },
            "spec": {
                "suspend": true,
                "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
            },
        });
        let rival = namespace.call(Method::POST, "jobs", rival).await;
        eventually(async || {
            let now = namespace.call(Method::GET, "jobs/rival", Value::Null).await;
            check(now["spec"]["suspend"] == false, "the rival is not admitted")
        })
        .await;
        namespace.delete("jobs", &rival).await;
    }
}

impl Drop for LocalQueue {
    fn drop(&mut self) {
        if !are_operators_real() {
            return;
        }
        clean_up(async || {
            let client = client_of(self.0.cluster).await;
            for resource in CLUSTER_WIDE {
                let path = format!("/apis/{API_VERSION}/{resource}/{}", self.0.name);
                let _ = call(&client, Method::DELETE, &path, Value::Null).await;
            }
        });
    }
}

async fn create_real_queue(namespace: &Namespace) {
    let name = &namespace.name;
    let quotas = json!([
        {"name": "cpu", "nominalQuota": CPU_QUOTA},
        {"name": "memory", "nominalQuota": "1Ti"},
    ]);
    let cluster_queue = json!({
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{
            "coveredResources": ["cpu", "memory"],
            "flavors": [{"name": name, "resources": quotas}],
        }],
    });
    let objects = [
        json!({"kind": "ClusterQueue", "spec": cluster_queue}),
        json!({"kind": "ResourceFlavor"}),
        json!({"kind": "WorkloadPriorityClass", "value": 100}),
    ];
    let header = json!({"apiVersion": API_VERSION, "metadata": {"name": name}});
    for (resource, object) in CLUSTER_WIDE.into_iter().zip(objects) {
        let path = format!("/apis/{API_VERSION}/{resource}");
        let object = with(header.clone(), object);
        call(&namespace.client, Method::POST, &path, object)
            .await
            .unwrap();
    }
    let local_queue = json!({
        "apiVersion": API_VERSION,
        "kind": "LocalQueue",
        "metadata": {"name": QUEUE},
        "spec": {"clusterQueue": name},
    });
    let resource = format!("{API_VERSION}/localqueues");
    namespace.call(Method::POST, &resource, local_queue).await;
}
