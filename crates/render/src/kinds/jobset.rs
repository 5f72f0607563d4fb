//! The JobSet, which runs a list of replicated Jobs as one workload.

use regatta_model::job::completion::Completion;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::conditions::phase_of_conditions;
use super::job;
use super::overrides::Overrides;
use super::runtime::Runtime;
use crate::json::{Json, field_of};
use crate::layout::{Layout, without_token};
use crate::metadata;
use crate::policy::{Choices, checks};
use crate::workload::{HostNames, HostPattern, Kind, Phase, PodSet, Status};

pub const KIND: Kind = Kind {
    api_version: "jobset.x-k8s.io/v1alpha2",
    name: "JobSet",
    plural: "jobsets",
};

/// Bounds the name of a replicated Job. A pod's name must hold the run's name, this name, two
/// indexes and a suffix in 63 characters.
const LONGEST_NAME: usize = 24;

const SHAPE: &str = "
    replicatedJobs![]{
        name! groupName replicas:int dependsOn[]{name! status!}
        template!{metadata:metadata spec!:jobSpec}
    }
    coordinator{replicatedJob! jobIndex:int podIndex:int}
    failurePolicy{maxRestarts:int restartStrategy rules:any}
    managedBy
    network{enableDNSHostnames:bool publishNotReadyAddresses:bool subdomain}
    startupPolicy{startupPolicyOrder!}
    successPolicy{operator! targetReplicatedJobs[]}
    suspend:bool ttlSecondsAfterFinished:int
    volumeClaimPolicies[]{retentionPolicy{whenDeleted} templates:any}";

pub struct JobSet;

fn replicated_jobs(object: &Value) -> &[Value] {
    object.at("/spec/replicatedJobs").items()
}

fn job_specs(object: &Value) -> impl Iterator<Item = &Value> {
    let jobs = replicated_jobs(object).iter();
    jobs.map(|replicated| replicated.at("/template/spec"))
}

fn job_spec_pointer(index: usize) -> String {
    format!("/spec/replicatedJobs/{index}/template/spec")
}

/// Lists the JobSet's own claims. The controller gives each pod a volume for each of them.
fn claim_names(object: &Value) -> Choices<'_> {
    let mut claims = Choices::default();
    for policy in object.at("/spec/volumeClaimPolicies").items() {
        for claim in policy["templates"].items() {
            claims.add(claim.at("/metadata/name").text());
        }
    }
    claims
}

/// Checks one replicated Job, which can depend only on the `earlier` ones.
fn validate_job(
    object: &Value,
    index: usize,
    earlier: &Choices<'_>,
    claims: &Choices<'_>,
    errors: &mut ValidationErrors,
) {
    let pointer = format!("/spec/replicatedJobs/{index}");
    let replicated = object.at(&pointer);
    let name = replicated["name"].text();
    if name.len() > LONGEST_NAME || names::dns_label(name).is_err() || earlier.contains(name) {
        let message = format!(
            "must be unique, of up to {LONGEST_NAME} lower-case letters, digits and inner `-`"
        );
        errors.add(format!("{}.name", field_of(&pointer)), message);
    }
    checks::count(object, &format!("{pointer}/replicas"), 0, errors);
    let spec = job_spec_pointer(index);
    job::validate_spec(object, &spec, errors);
    for position in 0..replicated["dependsOn"].items().len() {
        let dependency = format!("{pointer}/dependsOn/{position}/name");
        earlier.check(object, &dependency, errors);
    }
    let template = format!("{spec}/template");
    let of_template = checks::pod_with_volumes(object.at(&template), claims);
    errors.nest(&field_of(&template), of_template);
}

/// Tells whether some pods start only after others.
fn starts_in_turn(object: &Value) -> bool {
    if object.at("/spec/startupPolicy/startupPolicyOrder") == "InOrder" {
        return true;
    }
    replicated_jobs(object).iter().any(|replicated| {
        let has_dependencies = !replicated["dependsOn"].items().is_empty();
        has_dependencies || !job::runs_at_once(replicated.at("/template/spec"))
    })
}

/// Reads the status of a kind that lists counts for each replicated Job, as `jobs` does. `success`
/// is the type of the kind's condition for success.
pub fn status_of_jobs(object: &Value, success: &str, jobs: &Value) -> Status {
    let jobs = jobs.items();
    let ready = |job: &Value| job["ready"].count().unwrap_or(0);
    let active = |job: &Value| job["active"].count().unwrap_or(0);
    let some_are_ready = jobs.iter().any(|job| ready(job) > 0);
    let pods_ready = some_are_ready && jobs.iter().all(|job| ready(job) >= active(job));
    let ongoing = if pods_ready {
        Phase::Running
    } else {
        Phase::Pending
    };
    Status {
        phase: phase_of_conditions(object, &[success]).unwrap_or(ongoing),
        active: jobs.iter().any(|job| active(job) > 0),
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
        SHAPE.to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut jobs = Vec::new();
        for role in &layout.roles {
            let job_spec = job::indexed(without_token(role.template.clone()), role.replicas);
            jobs.push(json!({"name": role.name, "template": {"spec": job_spec}}));
        }
        // The Jobs are moved into place, since `json!` would copy them.
        let mut spec = json!({});
        spec["replicatedJobs"] = Value::Array(jobs);
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        let claims = claim_names(object);
        let mut job_names = Choices::default();
        for (index, replicated) in replicated_jobs(object).iter().enumerate() {
            if errors.is_full() {
                return;
            }
            validate_job(object, index, &job_names, &claims, errors);
            job_names.add(replicated["name"].text());
        }
        let targets = "/spec/successPolicy/targetReplicatedJobs";
        for index in 0..object.at(targets).items().len() {
            job_names.check(object, &format!("{targets}/{index}"), errors);
        }
        job_names.check(object, "/spec/coordinator/replicatedJob", errors);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.remove(object, "/spec/failurePolicy", Overrides::RETRIES);
        overrides.remove(object, "/spec/ttlSecondsAfterFinished", Overrides::CLEAN_UP);
        let why = "each run has a Service of its own";
        overrides.remove(object, "/spec/network/subdomain", why);
        for index in 0..replicated_jobs(object).len() {
            let spec = job_spec_pointer(index);
            job::take_over_spec(object, &spec, overrides);
            object.set_default(&format!("/spec/replicatedJobs/{index}/replicas"), 1);
            object.set_default(&format!("{spec}/completionMode"), "Indexed");
            let parallelism = job::parallelism(object.at(&spec));
            object.set_default(&format!("{spec}/completions"), parallelism);
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let mut sets = Vec::new();
        for (index, replicated) in replicated_jobs(object).iter().enumerate() {
            let spec = job_spec_pointer(index);
            let jobs = replicated["replicas"].count().unwrap_or(1);
            let count = jobs.saturating_mul(job::parallelism(object.at(&spec)));
            let role = replicated["name"].text();
            sets.push(PodSet::at(object, role, count, format!("{spec}/template")));
        }
        sets
    }

    fn completion(&self, object: &Value) -> Completion {
        let pods = if starts_in_turn(object) {
            None
        } else {
            let sets = self.pod_sets(object);
            let counts = sets.iter().map(|set| set.count);
            Some(counts.fold(0, u32::saturating_add))
        };
        let has_success_policy = !object.at("/spec/successPolicy").is_null();
        Completion {
            pods,
            gang: true,
            awaits_verdict: has_success_policy || job_specs(object).any(job::may_end_pods),
            ..Default::default()
        }
    }

    fn tolerates_failures(&self, manifest: &Value) -> bool {
        job_specs(manifest).any(job::tolerates_failures)
    }

    fn host_names(&self, manifest: &Value) -> HostNames {
        let sets = self.pod_sets(manifest);
        let patterns = sets.iter().map(|set| HostPattern::of_role(&set.role, 2));
        let subdomain = manifest.at("/spec/network/subdomain").as_str();
        let service = subdomain.or(manifest.at("/metadata/name").as_str());
        HostNames {
            pods: patterns.collect(),
            service: service.map(str::to_owned),
        }
    }

    fn takes_agent(&self) -> bool {
        true
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("jobset.sigs.k8s.io/jobset-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        let jobs = object.at("/status/replicatedJobsStatus");
        status_of_jobs(object, "Completed", jobs)
    }

    /// A JobSet's status does not say why one of its Jobs has ended. So a Job that may end its own
    /// pods gets the run's labels, by which the executor sees its verdict.
    fn finish(&self, object: &mut Value, _errors: &mut ValidationErrors) {
        let run_labels = metadata::adoption(object);
        for replicated in object.items_at_mut("/spec/replicatedJobs") {
            if job::may_end_pods(replicated.at("/template/spec")) {
                replicated["template"].merge(&run_labels);
            }
        }
    }
}
