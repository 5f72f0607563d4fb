//! What a stand-in sees of its namespace, and how it changes things there.
//!
//! As in a real controller, a write may fail because its object has changed or gone. The next round
//! then acts on what is there.

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::operators::{Crd, conditions};
use crate::support::{items, text, with};

pub struct Scene<'a> {
    pub namespace: &'a Namespace,
    /// These are read before their owners, so an owner is never staler than its pods and Jobs.
    pub pods: Vec<Value>,
    pub jobs: Vec<Value>,
}

impl<'a> Scene<'a> {
    pub async fn read(namespace: &'a Namespace) -> Self {
        Self {
            namespace,
            pods: items(&namespace.list("pods").await).to_vec(),
            jobs: items(&namespace.list("jobs").await).to_vec(),
        }
    }

    pub async fn all(&self, resource: &str) -> Vec<Value> {
        let all = self.try_call(Method::GET, resource, Value::Null).await;
        items(&all.unwrap_or(json!([]))).to_vec()
    }

    pub fn pods_of(&self, owner: &Value) -> Vec<&Value> {
        self.pods.iter().filter(|pod| owns(owner, pod)).collect()
    }

    pub fn pod(&self, name: &str) -> Option<&Value> {
        self.pods.iter().find(|pod| name_of(pod) == name)
    }

    pub fn job(&self, name: &str) -> Option<&Value> {
        self.jobs.iter().find(|job| name_of(job) == name)
    }

    pub async fn create(&self, resource: &str, object: Value) {
        match self.try_call(Method::POST, resource, object).await {
            Err(kube::Error::Api(status)) if status.code == 422 => panic!("{status:?}"),
            _ => {}
        }
    }

    pub async fn patch(&self, resource: &str, object: &Value, patch: Value) {
        let path = format!("{resource}/{}", name_of(object));
        let _ = self.try_call(Method::PATCH, &path, patch).await;
    }

    pub async fn delete(&self, resource: &str, object: &Value) {
        let path = format!("{resource}/{}", name_of(object));
        let options = json!({"propagationPolicy": "Background"});
        let _ = self.try_call(Method::DELETE, &path, options).await;
    }

    pub async fn delete_pods_of(&self, owner: &Value) {
        for pod in self.pods_of(owner) {
            self.delete("pods", pod).await;
        }
    }

    /// Has a Job follow its owner into and out of a suspension.
    pub async fn suspend_job(&self, job: &Value, is_suspended: bool) {
        if job["spec"]["suspend"] != is_suspended {
            let patch = json!({"spec": {"suspend": is_suspended}});
            self.patch("jobs", job, patch).await;
        }
    }

    /// Writes a status with one condition, beside the fields that the kind's schema asks for.
    pub async fn set_condition(&self, crd: Crd, object: &Value, condition: &str, fields: Value) {
        if !has_condition(object, condition) {
            let status = with(conditions(&[condition]), fields);
            let _ = crd.set_status(self.namespace, object, status).await;
        }
    }

    async fn try_call(&self, method: Method, resource: &str, body: Value) -> kube::Result<Value> {
        let path = self.namespace.path(resource);
        call(&self.namespace.client, method, &path, body).await
    }
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn owns(owner: &Value, object: &Value) -> bool {
    let owners = object["metadata"]["ownerReferences"].as_array();
    let mut owners = owners.into_iter().flatten();
    owners.any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

pub fn has_condition(object: &Value, wanted: &str) -> bool {
    let conditions = object["status"]["conditions"].as_array();
    let mut conditions = conditions.into_iter().flatten();
    conditions.any(|condition| condition["type"] == wanted && condition["status"] == "True")
}

pub fn is_being_deleted(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

/// Adds items to a list that may be missing.
pub fn extend(list: &mut Value, added: impl IntoIterator<Item = Value>) {
    let mut all = list.as_array().cloned().unwrap_or_default();
    all.extend(added);
    *list = Value::Array(all);
}

/// Returns the command of a container that only serves others, until it is told to stop.
pub fn serving(setup: &str) -> Value {
    json!([
        "sh",
        "-c",
        format!("trap 'exit 143' TERM; {setup} sleep 600 & wait $!")
    ])
}
