//! Keeps track of the claim templates in the jobs' namespaces, so that the server can charge for
//! the devices that they give.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use regatta_model::cluster::devices::{ClaimTemplate, DeviceRequest, MOST_TEMPLATES};
use regatta_render::{Json, Kind};
use serde_json::Value;

use super::Kubernetes;
use crate::backend::Error;

const KIND: Kind = Kind {
    api_version: "resource.k8s.io/v1",
    name: "ResourceClaimTemplate",
    plural: "resourceclaimtemplates",
};
const PERIOD: Duration = Duration::from_secs(15);
/// Most clusters have no DRA, or do not let the executor see it.
const PERIOD_WITHOUT_DRA: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct ClaimTemplates {
    by_namespace: Mutex<BTreeMap<String, Vec<ClaimTemplate>>>,
}

impl ClaimTemplates {
    pub fn all(&self) -> Vec<ClaimTemplate> {
        let by_namespace = self.by_namespace.lock();
        by_namespace.values().flatten().cloned().collect()
    }
}

impl Kubernetes {
    pub(super) async fn keep_listing_claim_templates(&self, namespace: &str) {
        let known = &self.claim_templates.by_namespace;
        let limit = MOST_TEMPLATES.to_string();
        loop {
            let mut pause = PERIOD;
            match self
                .list_matching(namespace, KIND, &[("limit", &limit)])
                .await
            {
                Ok(objects) => {
                    let templates = objects.iter().map(|object| read(namespace, object));
                    known
                        .lock()
                        .insert(namespace.to_owned(), templates.collect());
                }
                Err(Error::NotFound(_) | Error::Forbidden(_)) => {
                    known.lock().remove(namespace);
                    pause = PERIOD_WITHOUT_DRA;
                }
                // What was known stays until the cluster answers again.
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
        }
    }
}

fn read(namespace: &str, object: &Value) -> ClaimTemplate {
    let mut requests = Vec::new();
    for request in object.at("/spec/spec/devices/requests").items() {
        let exactly = &request["exactly"];
        if !exactly.is_null() {
            // A claim for `adminAccess` reaches devices that others hold.
            let is_exact =
                exactly["allocationMode"] == "ExactCount" && exactly["adminAccess"] != true;
            requests.push(DeviceRequest {
                class: exactly["deviceClassName"].text().to_owned(),
                count: exactly["count"].count().filter(|_| is_exact),
            });
        }
        for choice in request["firstAvailable"].items() {
            requests.push(DeviceRequest {
                class: choice["deviceClassName"].text().to_owned(),
                count: None,
            });
        }
    }
    ClaimTemplate {
        namespace: namespace.to_owned(),
        name: object.at("/metadata/name").text().to_owned(),
        requests,
    }
}
