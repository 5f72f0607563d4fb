//! batch/v1 Job.

use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::phase_of_conditions;
use crate::frameworks::Layout;
use crate::metadata::{ROLE_LABEL, TASK_LABEL};
use crate::{Completion, Json, Kind, Leaders, Overrides, Phase, PodSet, Runtime, Status, checks};

pub const KIND: Kind = Kind {
    api_version: "batch/v1",
    name: "Job",
    plural: "jobs",
};

pub struct Job;

/// How many pods a Job's spec runs at once.
pub fn parallelism(spec: &Value) -> u32 {
    spec["parallelism"]
        .count()
        .unwrap_or(1)
        .min(spec["completions"].count().unwrap_or(u32::MAX))
}

/// Whether all of its pods start together.
pub fn runs_at_once(spec: &Value) -> bool {
    spec["completions"]
        .count()
        .is_none_or(|completions| completions == parallelism(spec))
}

/// A limit for each index leaves the other pods and their logs in place when one fails.
pub fn indexed(template: Value, count: u32) -> Value {
    json!({"completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimitPerIndex": 0, "template": template})
}

/// How many container restarts an elastic job gets in all, so that a crash loop ends.
pub fn restart_budget(regroupings: Option<u32>, pods: u32) -> u32 {
    regroupings.unwrap_or(3).clamp(1, 100).saturating_mul(pods)
}

/// Checks the Job spec at `at`.
pub fn validate_spec(object: &Value, at: &str, faults: &mut ValidationErrors) {
    checks::count(object, &format!("{at}/parallelism"), 1, faults);
    checks::one_of(
        object,
        &format!("{at}/completionMode"),
        &["Indexed", "NonIndexed"],
        faults,
    );
    if object.at(at)["completions"]
        .as_i64()
        .is_some_and(|completions| completions < 1)
    {
        checks::count(object, &format!("{at}/completions"), 1, faults);
    }
}

/// Takes over the Job spec at `at`.
pub fn take_over_spec(object: &mut Value, at: &str, overrides: &mut Overrides) {
    if object.at(at)["backoffLimitPerIndex"].is_null() {
        overrides.set(object, &format!("{at}/backoffLimit"), 0, Overrides::RETRIES);
    } else {
        overrides.set(
            object,
            &format!("{at}/backoffLimitPerIndex"),
            0,
            Overrides::RETRIES,
        );
    }
    overrides.set(
        object,
        &format!("{at}/template/spec/restartPolicy"),
        "Never",
        Overrides::RETRIES,
    );
    overrides.remove(
        object,
        &format!("{at}/podFailurePolicy"),
        Overrides::RETRIES,
    );
    overrides.remove(
        object,
        &format!("{at}/ttlSecondsAfterFinished"),
        Overrides::CLEAN_UP,
    );
    for field in ["selector", "manualSelector", "managedBy"] {
        overrides.remove(
            object,
            &format!("{at}/{field}"),
            "each run has pods of its own",
        );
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
        let template = Layout::without_token(role.template.clone());
        Ok(if role.replicas == 1 {
            json!({"template": template})
        } else {
            indexed(template, role.replicas)
        })
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        validate_spec(object, "/spec", faults);
        if object.at("/spec/completionMode") == "Indexed"
            && object.at("/spec/completions").is_null()
        {
            faults.add("spec.completions", "is required for an Indexed Job");
        }
        checks::pod_sets(object, &self.pod_sets(object), faults);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        take_over_spec(object, "/spec", overrides);
        if self.completion(object).pods == Some(1) {
            object.make("/spec/template/metadata/labels")[TASK_LABEL] = "main".into();
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let role = object.at("/spec/template/metadata/labels")[ROLE_LABEL]
            .as_str()
            .unwrap_or("main");
        vec![PodSet::at(
            object,
            role,
            parallelism(&object["spec"]),
            "/spec/template".to_owned(),
        )]
    }

    fn completion(&self, object: &Value) -> Completion {
        let pods = Some(parallelism(&object["spec"])).filter(|_| runs_at_once(&object["spec"]));
        // Where a manifest has several containers it means all of them to finish, and the Job's status tells that.
        let has_one_container = object.at("/spec/template/spec/containers").items().len() == 1;
        Completion {
            pods,
            leaders: pods
                .filter(|_| has_one_container)
                .map(|pods| Leaders::first("main", pods)),
            gang: true,
            ..Default::default()
        }
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("batch.kubernetes.io/job-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        let count = |field: &str| object["status"][field].count().unwrap_or(0);
        let pods_ready = count("ready") > 0
            && count("ready") + count("succeeded") >= parallelism(&object["spec"]);
        let phase = phase_of_conditions(object, "Complete").unwrap_or(if count("ready") > 0 {
            Phase::Running
        } else {
            Phase::Pending
        });
        Status {
            phase,
            active: count("active") + count("terminating") > 0,
            pods_ready,
        }
    }
}
