//! batch/v1 Job.

use serde_json::{Value, json};

use crate::runtime::{Json, Kind, Phase, PodSet, Runtime, Status};

pub const KIND: Kind = Kind { api_version: "batch/v1", name: "Job", plural: "jobs" };

pub struct Job;

/// How many pods a Job's spec runs at once.
pub fn parallelism(spec: &Value) -> u32 {
    spec["parallelism"].count().unwrap_or(1).min(spec["completions"].count().unwrap_or(u32::MAX))
}

impl Runtime for Job {
    fn kind(&self) -> Kind {
        KIND
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let main_container = object.at("/spec/template/spec/containers/0/name").text().to_owned();
        vec![PodSet {
            role: "main".to_owned(),
            count: parallelism(&object["spec"]),
            template: "/spec/template".to_owned(),
            main_container,
        }]
    }

    fn suspension(&self, suspended: bool) -> Value {
        json!({"spec": {"suspend": suspended}})
    }

    fn status(&self, object: &Value) -> Status {
        let count = |field: &str| object["status"][field].count().unwrap_or(0);
        let pods_ready = count("ready") > 0 && count("ready") + count("succeeded") >= parallelism(&object["spec"]);
        let phase = if object.condition("Complete").is_some() {
            Phase::Succeeded
        } else if let Some(failed) = object.condition("Failed") {
            Phase::Failed(failed["message"].as_str().unwrap_or(failed["reason"].text()).to_owned())
        } else if object.condition("Suspended").is_some() {
            Phase::Suspended
        } else if count("ready") > 0 {
            Phase::Running
        } else {
            Phase::Pending
        };
        Status { phase, active: count("active") + count("terminating") > 0, pods_ready }
    }
}
