//! Takes out of a manifest what a cluster wrote into it.
//!
//! The output of `kubectl get -o yaml` holds more than its author asked for: the labels by which
//! the old controller found its pods, the node that a pod got, and the token that it was given.
//! This is dropped before the job is checked and stored, so that no executor ever sees it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::names::OWN_DOMAIN;
use crate::text::list;

/// Controllers tie pods to their owner with labels and annotations that begin like this. They would
/// be wrong for a new object, so they are dropped from any manifest.
const OWNERS_KEYS: [&str; 10] = [
    "batch.kubernetes.io/",
    "training.kubeflow.org/",
    "jobset.sigs.k8s.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kueue.x-k8s.io/workload",
    "kueue.x-k8s.io/cluster-queue-name",
    "kueue.x-k8s.io/local-queue-name",
    "cni.projectcalico.org/podIP",
    "cni.projectcalico.org/containerID",
    "k8s.v1.cni.cncf.io/network-status",
];
const OWNERS_BARE_KEYS: [&str; 3] = ["controller-uid", "job-name", "kueue.x-k8s.io/podset"];
/// Only an API server writes these fields of `metadata`.
const SERVERS_METADATA: [&str; 4] = ["uid", "resourceVersion", "generation", "managedFields"];
/// The scheduler and admission write these fields of a pod's spec.
const WRITTEN_TO_PODS: [&str; 5] = [
    "nodeName",
    "priority",
    "preemptionPolicy",
    "overhead",
    "ephemeralContainers",
];
/// Admission gives each pod a volume with its token, whose name begins like this.
const TOKEN_VOLUME: &str = "kube-api-access-";

/// Removes what controllers and the scheduler wrote, and returns a warning if there was any.
pub fn remove_clusters_marks(manifest: &mut Value) -> Option<String> {
    let is_exported = SERVERS_METADATA
        .iter()
        .any(|field| !manifest["metadata"][field].is_null());
    let mut cleaner = Cleaner {
        is_exported,
        dropped: BTreeSet::new(),
    };
    cleaner.clean_all_metadata(manifest);
    if is_exported && manifest["kind"] == "Pod" {
        cleaner.clean_pod(manifest.get_mut("spec")?);
    }
    if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    if cleaner.dropped.is_empty() {
        return None;
    }
    let dropped = list(cleaner.dropped.iter().map(String::as_str));
    Some(format!(
        "These are left out, since a cluster writes them for each object anew: {dropped}."
    ))
}

struct Cleaner {
    /// The manifest has been stored in a cluster before.
    is_exported: bool,
    dropped: BTreeSet<String>,
}

impl Cleaner {
    /// Cleans the metadata of the object and of every template inside it.
    fn clean_all_metadata(&mut self, value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.clean_all_metadata(item);
                }
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    if key == "metadata" {
                        self.clean_metadata(field);
                    } else {
                        self.clean_all_metadata(field);
                    }
                }
            }
            _ => {}
        }
    }

    fn clean_metadata(&mut self, metadata: &mut Value) {
        for field in ["labels", "annotations"] {
            if let Some(Value::Object(entries)) = metadata.get_mut(field) {
                self.clean_entries(entries);
            }
        }
    }

    fn clean_entries(&mut self, entries: &mut Map<String, Value>) {
        entries.retain(|key, _| {
            let is_clusters = OWNERS_BARE_KEYS.contains(&key.as_str())
                || OWNERS_KEYS.iter().any(|start| key.starts_with(start))
                || (self.is_exported && key.starts_with(OWN_DOMAIN));
            if is_clusters {
                self.dropped.insert(key.clone());
            }
            !is_clusters
        });
    }

    fn clean_pod(&mut self, spec: &mut Value) {
        let Value::Object(fields) = spec else {
            return;
        };
        for field in WRITTEN_TO_PODS {
            if fields.remove(field).is_some() {
                self.dropped.insert(format!("spec.{field}"));
            }
        }
        self.drop_token(fields.get_mut("volumes"));
        for field in ["initContainers", "containers"] {
            let Some(Value::Array(containers)) = fields.get_mut(field) else {
                continue;
            };
            for container in containers {
                self.drop_token(container.get_mut("volumeMounts"));
            }
        }
    }

    /// Removes the token's entry from a list of volumes or of mounts.
    fn drop_token(&mut self, named_items: Option<&mut Value>) {
        let Some(Value::Array(items)) = named_items else {
            return;
        };
        items.retain(|item| match item["name"].as_str() {
            Some(name) if name.starts_with(TOKEN_VOLUME) => {
                self.dropped.insert(name.to_owned());
                false
            }
            _ => true,
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_loses_its_old_controllers_labels_and_keeps_its_own() {
        let labels = json!({
            "team": "vision",
            "job-name": "old",
            "controller-uid": "1",
            "batch.kubernetes.io/controller-uid": "1",
        });
        let mut job = json!({
            "kind": "Job",
            "metadata": {"labels": labels},
            "spec": {"template": {"metadata": {"labels": labels}}},
        });
        let warning = remove_clusters_marks(&mut job).unwrap();
        assert!(warning.contains("job-name"), "{warning}");
        assert_eq!(job["metadata"]["labels"], json!({"team": "vision"}));
        assert_eq!(job["spec"]["template"]["metadata"], job["metadata"]);
        assert_eq!(remove_clusters_marks(&mut job), None);
    }

    #[test]
    fn a_pod_loses_its_node_and_token_only_if_it_was_stored_in_a_cluster() {
        let named = json!([{"name": "data"}, {"name": "kube-api-access-x7"}]);
        let written = json!({"kind": "Pod", "metadata": {}, "spec": {
            "nodeName": "n1",
            "priority": 0,
            "volumes": named,
            "containers": [{"volumeMounts": named}],
        }});
        let mut pod = written.clone();
        assert_eq!(remove_clusters_marks(&mut pod), None);
        assert_eq!(pod, written);

        pod["metadata"]["uid"] = "1".into();
        let warning = remove_clusters_marks(&mut pod).unwrap();
        assert!(warning.contains("spec.nodeName"), "{warning}");
        let own = json!([{"name": "data"}]);
        assert_eq!(
            pod["spec"],
            json!({"volumes": own, "containers": [{"volumeMounts": own}]})
        );
    }
}
