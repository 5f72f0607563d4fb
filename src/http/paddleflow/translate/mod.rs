//! Translates a PaddleFlow job into a Regatta job.
//!
//! A PaddleFlow job consists of *members*. Each member is a group of equal pods with a role, such
//! as `pserver` or `worker`. A single job is its own only member, and a workflow job has none.
//!
//! [`job`] goes through these steps:
//!
//! 1. It reads the members, and looks up their flavours and file systems (`members`, `mounts`).
//! 2. It finds Regatta's name for each member's role (`framework`).
//! 3. It gathers what PaddleFlow sets for each member and Regatta for the whole job.
//! 4. If the request has an `extensionTemplate`, it lays the members over that Kubernetes object,
//!    which becomes the job's manifest (`templates`). Otherwise each member becomes a role of the
//!    job's spec (`roles`, with `single`, `ray` and `spark` for what is special to those).
//!
//! The translation loses detail, so the members are also stored as the job's *origin*, from which
//! `job_view` shows them again. Nothing here does I/O.

mod framework;
mod members;
mod mounts;
mod ray;
mod roles;
mod single;
mod spark;
mod templates;

use std::collections::HashSet;

use framework::Framework;
use members::Member;
use regatta_model::job::Provenance;
use regatta_model::job::spec::{JobSpec, MAX_REPLICAS, Priority};
use regatta_model::queue::Flavour;
use regatta_model::queue::volume::Volume;
use regatta_model::text::quoted;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};

use super::entity::Entity;
use super::fields::Fields;
use super::{Code, Failure, Result, priority};

/// This many retries stand in for a pod that restarts without end.
const ENDLESS_RETRIES: u16 = 100;

/// PaddleFlow's types of job, each of which is posted to a path of that name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobType {
    Single,
    Distributed,
    Workflow,
}

impl JobType {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Single, Self::Distributed, Self::Workflow]
            .into_iter()
            .find(|job_type| job_type.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Distributed => "distributed",
            Self::Workflow => "workflow",
        }
    }
}

/// What the translation needs to know beside the request.
pub struct Context {
    pub flavours: Vec<Flavour>,
    /// The volumes that the user may mount.
    pub volumes: Vec<Volume>,
    pub user: String,
    /// The namespace of the job's queue.
    pub namespace: String,
}

pub struct Translation {
    pub spec: JobSpec,
    pub provenance: Provenance,
}

/// A member with Regatta's name for its role.
pub struct NamedMember {
    role_name: String,
    member: Member,
}

pub fn job(job_type: JobType, fields: &Fields, context: &Context) -> Result<Translation> {
    let policy = fields.object("schedulingPolicy")?;
    let template = fields.raw_object("extensionTemplate")?;
    let mut spec = JobSpec {
        name: fields.optional_text("name")?,
        queue: Some(Entity::Queue.regatta_name(&policy.text("queue")?)),
        priority: priority::read(&policy)?.unwrap_or(Priority(0)),
        labels: fields.map("labels")?,
        annotations: fields.map("annotations")?,
        ..JobSpec::default()
    };

    let framework;
    let members;
    match job_type {
        JobType::Single => {
            mounts::check_count(std::slice::from_ref(fields))?;
            framework = Framework::Standalone;
            members = vec![Member::read_single(fields, context)?];
        }
        JobType::Distributed => {
            let framework_name = fields.text("framework")?;
            members = read_members(fields, context, spec.queue())?;
            framework = Framework::of_distributed_job(&framework_name)?;
        }
        JobType::Workflow => {
            if template.is_none() {
                return refuse("A workflow job needs an Argo Workflow in `extensionTemplate`.");
            }
            framework = Framework::Workflow;
            members = Vec::new();
        }
    }
    let members = name_roles(framework, members)?;

    spec.volumes = mounts::merge(&members)?;
    if members
        .iter()
        .any(|named| named.member.restarts_on_failure())
    {
        spec.retry.limit = ENDLESS_RETRIES;
        spec.retry.backoff = Some(Period::seconds(10));
    }

    if let Some(template) = template {
        spec.manifest = Some(templates::overlay(template, framework, &members)?);
    } else if members.is_empty() {
        return refuse("A distributed job needs `members` or an `extensionTemplate`.");
    } else {
        roles::add_to_spec(&mut spec, framework, &members)?;
    }

    let provenance = Provenance {
        alias: fields.optional_text("id")?,
        origin: Some(origin(job_type, framework, &members)),
    };
    Ok(Translation { spec, provenance })
}

/// Reads the members of a distributed job that is submitted to `queue`.
fn read_members(fields: &Fields, context: &Context, queue: &str) -> Result<Vec<Member>> {
    if fields.list_length("members") > MAX_REPLICAS as usize {
        return refuse(format!(
            "A job can have {MAX_REPLICAS} pods, and so no more `members` than that."
        ));
    }
    let listed = fields.objects("members")?;
    mounts::check_count(&listed)?;

    let mut members = Vec::new();
    for member in &listed {
        check_member_policy(&member.object("schedulingPolicy")?, queue)?;
        members.push(Member::read_distributed(member, context)?);
    }
    Ok(members)
}

/// A member's own scheduling policy has no effect, but it must be valid and agree with the job's.
fn check_member_policy(policy: &Fields, job_queue: &str) -> Result<()> {
    priority::read(policy)?;
    if let Some(queue) = policy.optional_text("queue")?
        && Entity::Queue.regatta_name(&queue) != job_queue
    {
        let path = policy.path("queue");
        return refuse(format!("{path} must be empty or the job's own queue."));
    }
    Ok(())
}

fn name_roles(framework: Framework, members: Vec<Member>) -> Result<Vec<NamedMember>> {
    let mut named = Vec::new();
    let mut taken = HashSet::new();
    for (index, member) in members.into_iter().enumerate() {
        let Some(role_name) = framework.role_name(&member.role) else {
            return refuse(format!(
                "members[{index}].role is {}, and {} has {}.",
                quoted(&member.role),
                framework.name(),
                framework.paddleflow_roles().join(", ")
            ));
        };
        // Ray alone can have several groups of workers, each with a name of its own.
        let role_name = if framework == Framework::Ray && role_name == "worker" {
            ray::worker_group_name(&member, index)
        } else {
            role_name.to_owned()
        };
        if !taken.insert(role_name.clone()) {
            return refuse(format!(
                "members[{index}] repeats the role of an earlier member; give one member all of \
                 its replicas."
            ));
        }
        named.push(NamedMember { role_name, member });
    }
    Ok(named)
}

/// Records the job as PaddleFlow shows it.
fn origin(job_type: JobType, framework: Framework, members: &[NamedMember]) -> Value {
    let has_only_workers = members.iter().all(|named| named.member.role == "worker");
    let mode = match framework {
        Framework::Paddle | Framework::PyTorch | Framework::TensorFlow => {
            if has_only_workers {
                "Collective"
            } else {
                "PS"
            }
        }
        _ => "",
    };
    let members: Vec<Value> = members.iter().map(|named| named.member.view()).collect();
    json!({
        "type": job_type.name(),
        "framework": framework.name(),
        "mode": mode,
        "members": members,
    })
}

/// Turns words into a container's `command` or `args`. Each `$` is doubled, so that the kubelet
/// expands nothing in them.
fn literal_words(words: &[String]) -> Value {
    words.iter().map(|word| word.replace('$', "$$")).collect()
}

/// Refuses the job.
fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Failure::new(Code::JobCreateFailed, message))
}
