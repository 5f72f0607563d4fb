//! Kubernetes' own Job, and the helpers for kinds that contain a Job's spec.

use regatta_model::job::completion::{Completion, Leaders};
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::conditions::phase_of_conditions;
use super::overrides::Overrides;
use super::runtime::Runtime;
use crate::json::{Json, field_of};
use crate::layout::{Layout, without_token};
use crate::metadata::{ROLE_LABEL, TASK_LABEL};
use crate::policy::checks;
use crate::workload::{HostNames, HostPattern, Kind, Phase, PodSet, Status};

pub const KIND: Kind = Kind {
    api_version: "batch/v1",
    name: "Job",
    plural: "jobs",
};

pub struct Job;

/// Returns how many pods a Job's spec runs at once.
pub fn parallelism(spec: &Value) -> u32 {
    let parallelism = spec["parallelism"].count().unwrap_or(1);
    match spec["completions"].count() {
        Some(completions) => parallelism.min(completions),
        None => parallelism,
    }
}

/// Tells whether all the pods of a Job's spec start together.
pub fn runs_at_once(spec: &Value) -> bool {
    spec["completions"]
        .count()
        .is_none_or(|completions| completions == parallelism(spec))
}

/// Tells whether a Job asks its controller to go on with the other indexes when one has failed.
///
/// Pods that all run at once, and ask only to be retried, may be waiting for one another. They would
/// wait for ever, since the retries are turned off.
pub fn tolerates_failures(spec: &Value) -> bool {
    let Some(retries) = spec["backoffLimitPerIndex"].count() else {
        return false;
    };
    match spec["maxFailedIndexes"].count() {
        Some(most) => most > 0,
        None => retries == 0 || !runs_at_once(spec),
    }
}

/// Tells whether a Job's controller may delete pods that have done nothing wrong.
pub fn may_end_pods(spec: &Value) -> bool {
    ["activeDeadlineSeconds", "successPolicy", "maxFailedIndexes"]
        .iter()
        .any(|field| !spec[field].is_null())
}

/// Makes the spec of an Indexed Job whose pods all run at once.
pub fn indexed(template: Value, count: u32) -> Value {
    json!({
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        // A limit for each index leaves the other pods and their logs in place when one fails.
        "backoffLimitPerIndex": 0,
        "template": template,
    })
}

/// Returns how many container restarts an elastic job gets in all, so that a crash loop ends.
pub fn restart_budget(max_restarts: Option<u32>, pods: u32) -> u32 {
    let restarts_of_each = max_restarts.unwrap_or(3).clamp(1, 100);
    restarts_of_each.saturating_mul(pods)
}

/// Checks the Job spec at the JSON pointer `spec`.
pub fn validate_spec(object: &Value, spec: &str, errors: &mut ValidationErrors) {
    checks::count(object, &format!("{spec}/parallelism"), 1, errors);
    let modes = ["Indexed", "NonIndexed"];
    checks::one_of(object, &format!("{spec}/completionMode"), &modes, errors);

    // Completions have no upper limit, since those pods need not run at once.
    let completions = format!("{spec}/completions");
    let given = object.at(&completions).as_i64();
    if given.is_some_and(|count| count < 1) {
        checks::count(object, &completions, 1, errors);
    }
}

/// Takes over the Job spec at the JSON pointer `spec`.
pub fn take_over_spec(object: &mut Value, spec: &str, overrides: &mut Overrides) {
    let at = |field: &str| format!("{spec}/{field}");
    let retry_limit = if object.at(spec)["backoffLimitPerIndex"].is_null() {
        at("backoffLimit")
    } else {
        at("backoffLimitPerIndex")
    };
    let given = object.at(spec);
    let has_retries_by_index = given["backoffLimitPerIndex"].count() > Some(0);
    if has_retries_by_index && given["maxFailedIndexes"].is_null() && !tolerates_failures(given) {
        overrides.warn(format!(
            "The run ends when one index fails. To let the others go on, set {}.",
            field_of(&at("maxFailedIndexes"))
        ));
    }
    if object.at(&retry_limit).is_null() {
        let field = field_of(&retry_limit);
        let why = Overrides::RETRIES;
        overrides.warn(format!(
            "{field} is 0 in place of Kubernetes' default of 6: {why}."
        ));
    }
    overrides.set(object, &retry_limit, 0, Overrides::RETRIES);
    let restart_policy = at("template/spec/restartPolicy");
    overrides.set(object, &restart_policy, "Never", Overrides::RETRIES);
    overrides.remove(object, &at("podFailurePolicy"), Overrides::RETRIES);
    overrides.remove(object, &at("ttlSecondsAfterFinished"), Overrides::CLEAN_UP);
    for field in ["selector", "manualSelector", "managedBy"] {
        overrides.remove(object, &at(field), "each run has pods of its own");
    }
}

impl Runtime for Job {
    fn kind(&self) -> Kind {
        KIND
    }

    fn operator(&self) -> Option<&'static str> {
        None
    }

    fn shape(&self) -> String {
        "+jobSpec".to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let role = &layout.roles[0];
        let template = without_token(role.template.clone());
        if role.replicas == 1 {
            Ok(json!({"template": template}))
        } else {
            Ok(indexed(template, role.replicas))
        }
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        validate_spec(object, "/spec", errors);
        let spec = &object["spec"];
        if spec["completionMode"] == "Indexed" && spec["completions"].is_null() {
            errors.add("spec.completions", "is required for an Indexed Job");
        }
        checks::pod_sets(object, &self.pod_sets(object), errors);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        take_over_spec(object, "/spec", overrides);
        if self.completion(object).pods == Some(1) {
            object.make("/spec/template/metadata/labels")[TASK_LABEL] = "main".into();
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let labels = object.at("/spec/template/metadata/labels");
        let role = labels[ROLE_LABEL].as_str().unwrap_or("main");
        let count = parallelism(&object["spec"]);
        vec![PodSet::at(object, role, count, "/spec/template".to_owned())]
    }

    fn completion(&self, object: &Value) -> Completion {
        let spec = &object["spec"];
        let mut completion = Completion {
            gang: true,
            awaits_verdict: may_end_pods(spec),
            ..Default::default()
        };
        if runs_at_once(spec) {
            let pods = parallelism(spec);
            completion.pods = Some(pods);
            // With several containers, or a success policy, only the Job's status tells the outcome.
            let has_one_container = spec.at("/template/spec/containers").items().len() == 1;
            if has_one_container && spec["successPolicy"].is_null() {
                completion.leaders = Some(Leaders::first("main", pods));
            }
        } else {
            completion.completions = spec["completions"].count();
        }
        completion
    }

    fn tolerates_failures(&self, manifest: &Value) -> bool {
        tolerates_failures(&manifest["spec"])
    }

    fn host_names(&self, manifest: &Value) -> HostNames {
        let mut names = HostNames::default();
        if manifest.at("/spec/completionMode") == "Indexed" {
            names.pods.push(HostPattern {
                stem: String::new(),
                indexes: 1,
            });
        }
        names
    }

    fn takes_agent(&self) -> bool {
        true
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("batch.kubernetes.io/job-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        let count = |field: &str| object["status"][field].count().unwrap_or(0);
        let ready = count("ready");
        let ongoing = if ready > 0 {
            Phase::Running
        } else {
            Phase::Pending
        };
        Status {
            phase: phase_of_conditions(object, &["Complete", "SuccessCriteriaMet"])
                .unwrap_or(ongoing),
            active: count("active") + count("terminating") > 0,
            pods_ready: ready > 0 && ready + count("succeeded") >= parallelism(&object["spec"]),
        }
    }
}
