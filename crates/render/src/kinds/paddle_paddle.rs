//! The PaddleJob of batch.paddlepaddle.org, which is not the same kind as Kubeflow's PaddleJob.

use regatta_model::job::completion::Completion;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::conditions::failure;
use super::overrides::Overrides;
use super::runtime::{PodGroupMaker, Runtime};
use crate::json::Json;
use crate::layout::{Layout, without_token};
use crate::policy::checks;
use crate::workload::{FailureCause, Kind, Phase, PodSet, Status};

const ROLES: [&str; 3] = ["ps", "worker", "heter"];
const ROLE_SHAPE: &str = "{replicas!:int requests:int limits:int template!:pod}";

pub struct PaddleJob;

fn is_elastic(object: &Value) -> bool {
    !object.at("/spec/elastic").is_null()
}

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
        let roles = ROLES.map(|role| format!("{role}{ROLE_SHAPE}")).join(" ");
        format!(
            "{roles} cleanPodPolicy elastic:int intranet withGloo:int
             schedulingPolicy{{minAvailable:int minResources:map priorityClass queue}}"
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut spec = json!({"intranet": "PodIP"});
        for role in &layout.roles {
            // The framework follows Kubeflow in calling the parameter servers `master`.
            let name = match role.name.as_str() {
                "master" => "ps",
                other => other,
            };
            let template = without_token(role.template_with("paddle"));
            spec[name] = json!({"replicas": role.replicas, "template": template});
        }
        if layout.role("master").is_some() {
            spec["withGloo"] = 1.into();
        }
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        for role in ROLES {
            checks::count(object, &format!("/spec/{role}/replicas"), 0, errors);
        }
        let networks = ["PodIP", "Service", "Host"];
        checks::one_of(object, "/spec/intranet", &networks, errors);

        // The pod policy sees only the templates, so they must admit to using the node's network.
        let sets = self.pod_sets(object);
        let all_say_host_network = sets
            .iter()
            .all(|set| object.at(&set.template).at("/spec/hostNetwork") == true);
        if object.at("/spec/intranet") == "Host" && !all_say_host_network {
            let message = "`Host` puts pods on the node's network; say so with \
                           `hostNetwork: true` in each template";
            errors.add("spec.intranet", message);
        }
        checks::pod_sets(object, &sets, errors);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.set(object, "/spec/cleanPodPolicy", "Never", Overrides::CLEAN_UP);
        if is_elastic(object) {
            return;
        }
        for set in self.pod_sets(object) {
            let restart_policy = format!("{}/spec/restartPolicy", set.template);
            overrides.set(object, &restart_policy, "Never", Overrides::RETRIES);
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let mut sets = Vec::new();
        for role in ROLES {
            let role_spec = &object["spec"][role];
            if role_spec.is_object() {
                let count = role_spec["replicas"].count().unwrap_or(0);
                let template = format!("/spec/{role}/template");
                sets.push(PodSet::at(object, role, count, template));
            }
        }
        sets
    }

    /// The operator starts one role after another, so no number of pods is expected at once.
    fn completion(&self, object: &Value) -> Completion {
        Completion {
            gang: !is_elastic(object),
            ..Default::default()
        }
    }

    /// The operator puts no label with the job's name on pods.
    fn pod_selector(&self, _name: &str) -> String {
        "paddle-res-type".to_owned()
    }

    fn suspension(&self, _suspended: bool) -> Option<Value> {
        None
    }

    fn status(&self, object: &Value) -> Status {
        let phase = match object.at("/status/phase").text() {
            "Completed" => Phase::Succeeded,
            "Failed" => failure(FailureCause::Other, "", "a pod failed"),
            "Running" => Phase::Running,
            _ => Phase::Pending,
        };
        Status::of(phase)
    }

    fn hand_to_volcano(
        &self,
        object: &mut Value,
        queue: &str,
        overrides: &mut Overrides,
    ) -> PodGroupMaker {
        overrides.set(
            object,
            "/spec/schedulingPolicy/queue",
            queue,
            Overrides::VOLCANO,
        );
        PodGroupMaker::Operator
    }
}
