//! Accepting a job: finding its errors, its charge, and what it needs of a cluster.

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::demand::{Demand, PodDemand, Requirement};
use regatta_model::job::run::RunId;
use regatta_model::job::spec::{Command, JobSpec, Topology};
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::Queue;
use regatta_model::queue::volume::Volume;
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::context::{Context, Purpose};
use crate::json::Json;
use crate::pod::request;
use crate::policy::{Inspector, kueue};
use crate::workload::{PodSet, Rendered, RenderedPodSet};
use crate::{frameworks, kinds, limits, manifest, pipeline};

/// What the server keeps of a job that it accepts.
#[derive(Clone)]
pub struct Plan {
    /// The sum of the requests of all the job's pods, which is what the job is charged.
    pub requests: Resources,
    pub demand: Demand,
    pub warnings: Vec<String>,
    /// These wait for [`Plan::charge_devices`].
    pub(crate) claims: Vec<Claim>,
    /// How many pods of each set are charged, which can be more than have to fit at the start.
    pub(crate) pod_counts: Vec<u32>,
}

/// One entry of a pod's `resourceClaims`.
#[derive(Clone)]
pub(crate) enum Claim {
    Template {
        pod_set: usize,
        name: String,
    },
    /// It shares an existing claim, or its pods are only decided on at run time.
    Opaque,
}

/// Checks a job by rendering it, and charges it for the pods that come out.
///
/// `registered` lists every registered volume, including those that the queue may not use.
pub fn plan(
    spec: &JobSpec,
    queue: &Queue,
    run_settings: &RunSettings,
    registered: &[Volume],
) -> Result<Plan, ValidationErrors> {
    limits::check_job(spec)?;
    let findings = Inspector::new(queue, registered).inspect(spec);
    let mut errors = findings.errors;
    errors.nest("", kueue::check_labels(&spec.labels));
    let annotations = json!(spec.annotations);
    errors.nest("annotations", kueue::check_topology(&annotations));
    let Some(mut demand) = errors.take("", demand_for_kinds(spec)) else {
        return Err(errors);
    };
    let Some(rendered) = errors.take("", render_sample(spec, &demand, run_settings)) else {
        return Err(errors);
    };

    demand.needs_agent = rendered.field_needing_agent.is_some();
    demand.needs_new_executor |= spec.setup.is_some() || spec.checkpoints;
    demand.pool.clone_from(&spec.pool);
    let starts_together = rendered
        .workloads
        .iter()
        .filter_map(kinds::of)
        .all(|runtime| runtime.starts_together());
    let mut requests = Resources::default();
    let mut pods = 0_u64;
    for RenderedPodSet { set, template } in &rendered.pod_sets {
        let mut needed = pod_demand(set, template);
        requests.add(&needed.requests.times(set.count));
        pods += u64::from(set.count);
        if !starts_together {
            needed.count = needed.count.min(1);
        }
        demand.pod_sets.push(needed);
    }
    let shared_topology = take_shared_topology(&mut demand.pod_sets);
    demand.topology = spec.topology.clone().or(shared_topology);

    errors.take("", limits::check_pod_count(spec, pods));
    if requests.iter().any(|(_, amount)| !amount.is_in_range()) {
        errors.add("resources", "the total over all pods is too large");
    }
    let is_too_large = |object: &Value| json_bytes(object) > limits::MAX_OBJECT_BYTES;
    if rendered.workloads.iter().any(is_too_large) {
        errors.nest("", limits::object_too_large(limits::whole_job(spec)));
    }
    errors.into_result()?;
    Ok(Plan {
        requests,
        demand,
        claims: claims_of(&rendered, findings.claims),
        pod_counts: rendered.pod_sets.iter().map(|it| it.set.count).collect(),
        warnings: rendered.warnings,
    })
}

/// Lists the claims of a job, in which the user has written so many.
fn claims_of(rendered: &Rendered, written: usize) -> Vec<Claim> {
    let mut claims = Vec::new();
    for (pod_set, set) in rendered.pod_sets.iter().enumerate() {
        for claim in set.template.at("/spec/resourceClaims").items() {
            claims.push(match claim["resourceClaimTemplateName"].as_str() {
                Some(name) if rendered.completion.spawned.is_none() => Claim::Template {
                    pod_set,
                    name: name.to_owned(),
                },
                _ => Claim::Opaque,
            });
        }
    }
    if claims.len() < written {
        claims.push(Claim::Opaque);
    }
    claims
}

/// Returns the part of a job's demand that says which kinds a cluster must serve.
fn demand_for_kinds(spec: &JobSpec) -> Result<Demand, ValidationErrors> {
    match &spec.manifest {
        Some(manifest) => manifest::demand(manifest),
        None => frameworks::demand(spec),
    }
}

/// Renders a made-up run of the job, for a made-up cluster that serves every kind the job can use.
fn render_sample(
    spec: &JobSpec,
    demand: &Demand,
    run_settings: &RunSettings,
) -> Result<Rendered, ValidationErrors> {
    let run = RunId {
        job: "j00000000000".to_owned(),
        attempt: 1,
    };
    let mut info = ClusterInfo {
        kinds: demand.kinds.clone(),
        ..Default::default()
    };
    if spec.field_needing_agent().is_some() || demand.needs_agent {
        info.assume_agent();
    }
    let context = Context {
        run: &run,
        owner: "",
        installation: "",
        cluster: "",
        info: &info,
        namespace: "default",
        run_settings,
        secret_values: None,
        peer_key: None,
    };
    pipeline::render_within_limits(spec, &context, Purpose::Planning)
}

/// Takes a topology that every pod set has off those sets. It then holds for the whole gang,
/// however the roles are later split into objects.
fn take_shared_topology(sets: &mut [PodDemand]) -> Option<Topology> {
    let shared = sets.first()?.topology.clone()?;
    let is_shared = sets
        .iter()
        .all(|set| set.topology.as_ref() == Some(&shared));
    if !is_shared {
        return None;
    }
    for set in sets {
        set.topology = None;
    }
    Some(shared)
}

fn pod_demand(set: &PodSet, template: &Value) -> PodDemand {
    let mut requests = match &set.requests {
        Some(requests) => requests.clone(),
        None => request::of_pod(&template["spec"]),
    };
    requests.raise_to(&set.injected);
    PodDemand {
        role: set.role.clone(),
        count: set.count,
        requests,
        devices: Resources::default(),
        node_selector: read_or_default(template.at("/spec/nodeSelector")),
        affinity: required_affinity(template),
        tolerations: read_or_default(template.at("/spec/tolerations")),
        topology: topology(template),
    }
}

/// Returns the requirements of each term of a template's required node affinity.
fn required_affinity(template: &Value) -> Vec<Vec<Requirement>> {
    let terms = template
        .at("/spec/affinity/nodeAffinity")
        .at("/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms");
    let mut affinity = Vec::new();
    for term in terms.items() {
        let mut requirements: Vec<Requirement> = read_or_default(&term["matchExpressions"]);
        let on_fields: Vec<Requirement> = read_or_default(&term["matchFields"]);
        requirements.extend(on_fields);
        affinity.push(requirements);
    }
    affinity
}

fn topology(template: &Value) -> Option<Topology> {
    let annotations = template.at("/metadata/annotations");
    let required: Option<String> = read_or_default(&annotations[kueue::REQUIRED_TOPOLOGY]);
    let preferred: Option<String> = read_or_default(&annotations[kueue::PREFERRED_TOPOLOGY]);
    if required.is_none() && preferred.is_none() {
        return None;
    }
    Some(Topology {
        required,
        preferred,
    })
}

fn read_or_default<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

/// Strips a job of what its plan does not depend on, so that jobs with the same key can share one
/// plan. Only a job of a single container has a key.
pub fn plan_cache_key(spec: &JobSpec) -> Option<JobSpec> {
    let is_single_container = spec.framework.is_none()
        && spec.manifest.is_none()
        && spec.pod_template.is_none()
        && spec.roles.is_empty()
        && spec.init_containers.is_empty()
        && spec.sidecars.is_empty()
        && spec.files.is_empty();
    if !is_single_container {
        return None;
    }
    let mut key = JobSpec {
        name: None,
        job_set: None,
        depends_on: Vec::new(),
        not_before: None,
        notify: None,
        ..spec.clone()
    };
    // Registered volumes are open to queues by name, so the queue matters to a job that mounts one.
    if !spec.mounts_volumes() {
        key.queue = None;
    }
    match &mut key.command {
        Some(Command::Shell(text)) => text.clear(),
        Some(Command::Argv(words)) => words.clear(),
        None => {}
    }
    for value in key.env.values_mut() {
        value.clear();
    }
    key.labels.retain(|label, _| label.contains('/'));
    Some(key)
}

/// Tells whether jobs with one cache key get the same plan in both queues.
pub fn plans_alike(one: &Queue, other: &Queue) -> bool {
    one.pod_policy == other.pod_policy && one.kueue == other.kueue && one.volcano == other.volcano
}

/// How far a job has come when it is changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobStage {
    Waiting,
    PastWaiting,
}

/// Checks a change to a job's labels and annotations.
///
/// Kueue reads some of them when it admits a job, and refuses to have them changed afterwards.
pub fn check_update(old: &JobSpec, new: &JobSpec, stage: JobStage) -> Result<(), ValidationErrors> {
    let mut errors = kueue::check_labels(&new.labels);
    for label in kueue::ADMISSION_LABELS {
        if stage == JobStage::PastWaiting && old.labels.get(label) != new.labels.get(label) {
            let message = "can change only while the job waits";
            errors.add(format!("labels.{label}"), message);
        }
    }
    for key in [kueue::REQUIRED_TOPOLOGY, kueue::PREFERRED_TOPOLOGY] {
        if new.annotations.get(key) != old.annotations.get(key) {
            let message = "cannot change; rerun the job with another";
            errors.add(format!("annotations.{key}"), message);
        }
    }
    if new.annotations != old.annotations {
        let annotations = json!(new.annotations);
        errors.nest("annotations", kueue::check_topology(&annotations));
    }
    errors.into_result()
}
