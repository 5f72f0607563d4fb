//! Shows a job as PaddleFlow's clients read it, whichever API it was submitted through.
//!
//! A view is built from the job's *origin*, which holds its type, framework, mode and members.
//! `translate` stores an origin with each job from PaddleFlow's API. For any other job, one is
//! derived from the spec.

use regatta_model::job::spec::{Command, JobSpec, Role};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::ReasonCode;
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use super::entity::Entity;
use super::run_view::{self, RunDetails};
use super::translate::JobType;
use super::{amounts, priority, times};

/// Each member repeats the job's labels and annotations. If the copies would be larger than this in
/// all, the members leave the annotations out. That happens only to a job with very many members,
/// whose annotations have grown since it was accepted.
const MAX_REPEATED_BYTES: usize = 4 << 20;

/// The fields of its one member that a single job also shows as its own.
const SINGLE_JOB_FIELDS: [&str; 8] = [
    "flavour", "fs", "extraFS", "args", "env", "image", "command", "port",
];

/// Returns PaddleFlow's status for a job. [`states_with_status`] must agree with this.
pub fn status(job: &Job) -> &'static str {
    match job.state {
        JobState::Suspended => "init",
        JobState::Queued | JobState::Starting => "pending",
        JobState::Running => "running",
        JobState::Stopping => match &job.reason.code {
            ReasonCode::Cancelled => "terminating",
            ReasonCode::Preempted | ReasonCode::Drained | ReasonCode::Suspended => "preempting",
            _ if job.started_at.is_none() => "pending",
            _ => "running",
        },
        JobState::Succeeded => "succeeded",
        JobState::Failed => "failed",
        JobState::Cancelled => "terminated",
    }
}

/// Returns the states in which a job may have this status. An unknown status has none.
pub fn states_with_status(status: &str) -> Vec<JobState> {
    match status {
        "init" => vec![JobState::Suspended],
        "pending" => vec![JobState::Queued, JobState::Starting, JobState::Stopping],
        "running" => vec![JobState::Running, JobState::Stopping],
        "terminating" | "preempting" => vec![JobState::Stopping],
        "succeeded" => vec![JobState::Succeeded],
        "failed" => vec![JobState::Failed],
        "terminated" => vec![JobState::Cancelled],
        _ => Vec::new(),
    }
}

/// Returns the id that the client chose for the job, or else Regatta's.
pub fn id(job: &Job) -> &str {
    job.alias.as_deref().unwrap_or(&job.id)
}

/// Shows a job. Lists leave out its run.
pub fn view(job: &Job, details: Option<&RunDetails>) -> Value {
    let mut origin = match &job.origin {
        Some(origin) => origin.clone(),
        None => derive_origin(&job.spec),
    };
    let job_type = origin["type"].as_str().and_then(JobType::from_name);
    let mode = origin["mode"].take();
    let mut members = origin["members"].take();
    let mut view = common_fields(job);

    if let Some(members) = members.as_array_mut() {
        if job_type == Some(JobType::Single)
            && let Some(member) = members.first()
        {
            for field in SINGLE_JOB_FIELDS {
                view[field] = member[field].clone();
            }
            view["env"]["PF_JOB_MODE"] = mode;
        }
        let cluster = details.map(|details| details.run.cluster.as_str());
        add_job_fields(members, job, cluster);
    }
    if job_type != Some(JobType::Workflow) {
        view["framework"] = origin["framework"].take();
        view["members"] = members;
    }
    if let Some(details) = details {
        run_view::add_runtime(&mut view, job, job_type, details);
    }
    view
}

/// Returns the fields that every job has. Those that only a single job fills are empty here.
fn common_fields(job: &Job) -> Value {
    json!({
        "id": id(job),
        "name": job.spec.name.as_deref().unwrap_or_default(),
        "UserName": job.owner,
        "labels": job.labels,
        "annotations": job.annotations,
        "schedulingPolicy": {
            "queue": Entity::Queue.paddleflow_name(&job.queue),
            "priority": priority::nearest_name(job.priority),
        },
        "flavour": no_flavour(),
        "limitFlavour": no_flavour(),
        "fs": {"name": "", "type": ""},
        "extraFS": null,
        "args": null,
        "env": null,
        "image": "",
        "command": "",
        "port": 0,
        "extensionTemplate": null,
        "status": status(job),
        "message": job.reason.message,
        "acceptTime": times::format(job.created_at),
        "startTime": times::format(job.started_at),
        "finishTime": times::format(job.finished_at),
    })
}

/// Repeats in each member what belongs to the whole job. The origin lacks this, as it can change.
fn add_job_fields(members: &mut [Value], job: &Job, cluster: Option<&str>) {
    let repeated_bytes = members.len() * (json_bytes(&job.labels) + json_bytes(&job.annotations));
    let annotations = if repeated_bytes <= MAX_REPEATED_BYTES {
        json!(job.annotations)
    } else {
        Value::Null
    };
    let cluster_id = cluster.map(|name| Entity::Cluster.id(name));
    for member in members {
        member["id"] = id(job).into();
        member["priority"] = priority::nearest_name(job.priority).into();
        member["clusterID"] = cluster_id.as_deref().unwrap_or_default().into();
        member["queueID"] = Entity::Queue.id(&job.queue).into();
        member["queueName"] = Entity::Queue.paddleflow_name(&job.queue).into();
        member["kindGroupVersion"] = json!({"kind": "", "group": "", "apiVersion": ""});
        member["labels"] = json!(job.labels);
        member["annotations"] = annotations.clone();
    }
}

fn no_flavour() -> Value {
    json!({"name": "", "cpu": "", "mem": ""})
}

/// Works out the origin that a job from Regatta's own API would have had.
fn derive_origin(spec: &JobSpec) -> Value {
    let mut members = Vec::new();
    for (name, role) in &spec.roles {
        members.push(derive_member(spec, name, role));
    }
    if members.is_empty() {
        members.push(derive_member(spec, "worker", &Role::default()));
    }
    let framework = spec.framework.as_deref().unwrap_or("standalone");
    let is_one_pod = spec.image.is_some() && spec.replicas.unwrap_or(1) == 1;
    let job_type = if framework == "standalone" && is_one_pod {
        JobType::Single
    } else {
        JobType::Distributed
    };
    json!({"type": job_type.name(), "framework": framework, "mode": "", "members": members})
}

/// Shows a role as a member. What the role does not set comes from the spec.
fn derive_member(spec: &JobSpec, role_name: &str, role: &Role) -> Value {
    let paddleflow_role = match role_name {
        "ps" => "pserver",
        "chief" | "launcher" | "head" => "master",
        other => other,
    };
    let command = match role.command.as_ref().or(spec.command.as_ref()) {
        Some(Command::Shell(script)) => script.clone(),
        Some(Command::Argv(words)) => {
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        }
        None => String::new(),
    };
    let mut env = spec.env.clone();
    env.extend(role.env.clone());

    let mut resources = role.resources.clone();
    resources.fill_from(&spec.resources);
    let flavour_name = role.flavour.as_deref().or(spec.flavour.as_deref());
    let mut flavour = amounts::flavour_view(&resources);
    flavour["name"] = flavour_name.unwrap_or_default().into();

    let mut mounts = Vec::new();
    for mount in &spec.volumes {
        mounts.push(json!({
            "name": mount.name,
            "type": "",
            "mountPath": mount.path,
            "readOnly": mount.read_only,
        }));
    }
    json!({
        "name": "",
        "role": paddleflow_role,
        "replicas": role.replicas.or(spec.replicas).unwrap_or(1),
        "image": role.image.as_deref().or(spec.image.as_deref()).unwrap_or_default(),
        "command": command,
        "args": [],
        "env": env,
        "port": 0,
        "flavour": flavour,
        "limitFlavour": no_flavour(),
        "fs": {"name": "", "type": ""},
        "extraFS": mounts,
    })
}
