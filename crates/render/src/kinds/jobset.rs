//! JobSet.

use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::{job, phase_of_conditions};
use crate::checks::Choices;
use crate::contract::field_of;
use crate::frameworks::Layout;
use crate::{Completion, Json, Kind, Overrides, Phase, PodSet, Runtime, Status, checks};

pub const KIND: Kind = Kind {
    api_version: "jobset.x-k8s.io/v1alpha2",
    name: "JobSet",
    plural: "jobsets",
};
/// A pod's name must hold the run's name, this, two indexes and a suffix in 63 characters.
const LONGEST_NAME: usize = 24;

pub struct JobSet;

fn jobs(object: &Value) -> &[Value] {
    object.at("/spec/replicatedJobs").items()
}

fn job_spec(index: usize) -> String {
    format!("/spec/replicatedJobs/{index}/template/spec")
}

/// For the kinds whose status counts Jobs by name.
pub fn status_of_jobs(object: &Value, success: &str, jobs: &Value) -> Status {
    let count = |job: &Value, field: &str| job[field].count().unwrap_or(0);
    let pods_ready = jobs.items().iter().any(|job| count(job, "ready") > 0)
        && jobs
            .items()
            .iter()
            .all(|job| count(job, "ready") >= count(job, "active"));
    let phase = phase_of_conditions(object, success).unwrap_or(if pods_ready {
        Phase::Running
    } else {
        Phase::Pending
    });
    Status {
        phase,
        active: jobs.items().iter().any(|job| count(job, "active") > 0),
        pods_ready,
    }
}

impl Runtime for JobSet {
    fn kind(&self) -> Kind {
        KIND
    }

    fn operator(&self) -> Option<&'static str> {
        Some("the JobSet controller")
    }

    fn shape(&self) -> String {
        "replicatedJobs![]{name! groupName replicas:int dependsOn[]{name! status!} template!{metadata:metadata spec!:jobSpec}}
         coordinator{replicatedJob! jobIndex:int podIndex:int} failurePolicy{maxRestarts:int restartStrategy rules:any} managedBy
         network{enableDNSHostnames:bool publishNotReadyAddresses:bool subdomain} startupPolicy{startupPolicyOrder!}
         successPolicy{operator! targetReplicatedJobs[]} suspend:bool ttlSecondsAfterFinished:int
         volumeClaimPolicies[]{retentionPolicy{whenDeleted} templates:any}"
            .to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let replicated = layout.roles.iter().map(|role| json!({"name": role.name, "template": {"spec": job::indexed(Layout::without_token(role.template.clone()), role.replicas)}}));
        let mut spec = json!({});
        spec["replicatedJobs"] = replicated.collect();
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        // The controller adds a volume for each of the JobSet's own claims.
        let policies = object.at("/spec/volumeClaimPolicies").items().iter();
        let claims: Choices<'_> = policies
            .flat_map(|policy| policy["templates"].items())
            .map(|claim| claim.at("/metadata/name").text())
            .collect();
        // It grows as the Jobs are read, since a Job can depend only on those before it.
        let mut job_names = Choices::default();
        for (index, replicated) in jobs(object).iter().enumerate() {
            if faults.is_full() {
                return;
            }
            let name = replicated["name"].text();
            let at = format!("/spec/replicatedJobs/{index}");
            if name.len() > LONGEST_NAME
                || names::dns_label(name).is_err()
                || job_names.contains(name)
            {
                faults.add(
                    format!("{}.name", field_of(&at)),
                    format!("must be unique, of up to {LONGEST_NAME} lower-case letters, digits and inner `-`"),
                );
            }
            checks::count(object, &format!("{at}/replicas"), 0, faults);
            job::validate_spec(object, &job_spec(index), faults);
            for other in 0..replicated["dependsOn"].items().len() {
                job_names.check(object, &format!("{at}/dependsOn/{other}/name"), faults);
            }
            let of_template =
                checks::pod_with_volumes(replicated.at("/template/spec/template"), &claims);
            faults.nest(
                &format!("{}.template", field_of(&job_spec(index))),
                of_template,
            );
            job_names.add(name);
        }
        for target in 0..object
            .at("/spec/successPolicy/targetReplicatedJobs")
            .items()
            .len()
        {
            job_names.check(
                object,
                &format!("/spec/successPolicy/targetReplicatedJobs/{target}"),
                faults,
            );
        }
        job_names.check(object, "/spec/coordinator/replicatedJob", faults);
    }

    /// JobSet's defaults come from its webhook, so they are written out.
    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.remove(object, "/spec/failurePolicy", Overrides::RETRIES);
        overrides.remove(object, "/spec/ttlSecondsAfterFinished", Overrides::CLEAN_UP);
        object.set_default("/spec/successPolicy/operator", "All");
        object.set_default("/spec/network/enableDNSHostnames", true);
        for index in 0..jobs(object).len() {
            let at = job_spec(index);
            job::take_over_spec(object, &at, overrides);
            object.set_default(&format!("/spec/replicatedJobs/{index}/replicas"), 1);
            object.set_default(&format!("{at}/completionMode"), "Indexed");
            object.set_default(
                &format!("{at}/completions"),
                job::parallelism(object.at(&at)),
            );
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let set = |(index, replicated): (usize, &Value)| {
            let count = replicated["replicas"]
                .count()
                .unwrap_or(1)
                .saturating_mul(job::parallelism(object.at(&job_spec(index))));
            PodSet::at(
                object,
                replicated["name"].text(),
                count,
                format!("{}/template", job_spec(index)),
            )
        };
        jobs(object).iter().enumerate().map(set).collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        let in_turn = object.at("/spec/startupPolicy/startupPolicyOrder") == "InOrder"
            || jobs(object).iter().any(|job| {
                !job["dependsOn"].items().is_empty() || !job::runs_at_once(job.at("/template/spec"))
            });
        let pods = (!in_turn).then(|| {
            self.pod_sets(object)
                .iter()
                .fold(0, |all: u32, set| all.saturating_add(set.count))
        });
        Completion {
            pods,
            gang: true,
            ..Default::default()
        }
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("jobset.sigs.k8s.io/jobset-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        status_of_jobs(
            object,
            "Completed",
            object.at("/status/replicatedJobsStatus"),
        )
    }
}
