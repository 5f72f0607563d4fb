//! The PaddleJob of batch.paddlepaddle.org.

use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use crate::frameworks::Layout;
use crate::{Completion, Json, Kind, Overrides, Phase, PodSet, Runtime, Status, checks};

const ROLES: [&str; 3] = ["ps", "worker", "heter"];

pub struct PaddleJob;

impl Runtime for PaddleJob {
    fn kind(&self) -> Kind {
        Kind {
            api_version: "batch.paddlepaddle.org/v1",
            name: "PaddleJob",
            plural: "paddlejobs",
        }
    }

    fn operator(&self) -> Option<&'static str> {
        Some("PaddlePaddle's paddle-operator")
    }

    fn shape(&self) -> String {
        let roles = ROLES
            .map(|role| format!("{role}{{replicas!:int requests:int limits:int template!:pod}}"))
            .join(" ");
        format!(
            "{roles} cleanPodPolicy elastic:int intranet withGloo:int schedulingPolicy{{minAvailable:int minResources:map priorityClass queue}}"
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut spec = json!({"intranet": "PodIP"});
        for role in &layout.roles {
            let name = if role.name == "master" {
                "ps"
            } else {
                &role.name
            };
            spec[name] = json!({"replicas": role.replicas, "template": Layout::without_token(role.template_with("paddle"))});
        }
        if layout.role("master").is_some() {
            spec["withGloo"] = 1.into();
        }
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        ROLES
            .iter()
            .for_each(|role| checks::count(object, &format!("/spec/{role}/replicas"), 0, faults));
        checks::one_of(
            object,
            "/spec/intranet",
            &["PodIP", "Service", "Host"],
            faults,
        );
        if object.at("/spec/intranet") == "Host"
            && self
                .pod_sets(object)
                .iter()
                .any(|set| object.at(&set.template).at("/spec/hostNetwork") != true)
        {
            faults.add(
                "spec.intranet",
                "`Host` puts pods on the node's network; say so with `hostNetwork: true` in each template",
            );
        }
        checks::pod_sets(object, &self.pod_sets(object), faults);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.set(object, "/spec/cleanPodPolicy", "Never", Overrides::CLEAN_UP);
        if self.completion(object).gang {
            for set in self.pod_sets(object) {
                overrides.set(
                    object,
                    &format!("{}/spec/restartPolicy", set.template),
                    "Never",
                    Overrides::RETRIES,
                );
            }
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let present = ROLES
            .into_iter()
            .filter(|role| object["spec"][role].is_object());
        present
            .map(|role| {
                PodSet::at(
                    object,
                    role,
                    object["spec"][role]["replicas"].count().unwrap_or(0),
                    format!("/spec/{role}/template"),
                )
            })
            .collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        // Its operator starts one role after another.
        Completion {
            gang: object.at("/spec/elastic").is_null(),
            ..Default::default()
        }
    }

    /// Its operator puts no label with the job's name on pods.
    fn pod_selector(&self, _name: &str) -> String {
        "paddle-res-type".to_owned()
    }

    fn suspension(&self, _suspended: bool) -> Option<Value> {
        None
    }

    fn status(&self, object: &Value) -> Status {
        Status::of(match object.at("/status/phase").text() {
            "Completed" => Phase::Succeeded,
            "Failed" => Phase::Failed("a pod failed".to_owned()),
            "Running" => Phase::Running,
            _ => Phase::Pending,
        })
    }

    fn hand_to_volcano(&self, object: &mut Value, queue: &str) -> bool {
        *object.make("/spec/schedulingPolicy/queue") = queue.into();
        true
    }
}
