//! A job as PaddleFlow's clients read it, whichever API it came through.

use regatta_model::job::run::{Container, ContainerKind, ContainerState, Run, Task, TaskState};
use regatta_model::job::spec::{Command, Role};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::ReasonCode;
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use super::words::{id_of, priority_name, spell, their_name, time};

/// Each member repeats the job's labels and annotations. Past this size in all it leaves the annotations out. Only
/// a job with very many members gets there, when its annotations grow after it was accepted.
const MOST_REPEATED_BYTES: usize = 4 << 20;

pub fn status(job: &Job) -> &'static str {
    match (job.state, &job.reason.code) {
        (JobState::Suspended, _) => "init",
        (JobState::Queued | JobState::Starting, _) => "pending",
        (JobState::Stopping, ReasonCode::Cancelled) => "terminating",
        (
            JobState::Stopping,
            ReasonCode::Preempted | ReasonCode::Drained | ReasonCode::Suspended,
        ) => "preempting",
        (JobState::Stopping, _) if job.started_at.is_none() => "pending",
        (JobState::Running | JobState::Stopping, _) => "running",
        (JobState::Succeeded, _) => "succeeded",
        (JobState::Failed, _) => "failed",
        (JobState::Cancelled, _) => "terminated",
    }
}

/// The states in which a job may have this status.
pub fn states(status: &str) -> Vec<JobState> {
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

pub fn id(job: &Job) -> &str {
    job.alias.as_deref().unwrap_or(&job.id)
}

fn no_flavour() -> Value {
    json!({"name": "", "cpu": "", "mem": ""})
}

/// What a job from Regatta's own API would have been.
fn derived_origin(job: &Job) -> Value {
    let (spec, framework) = (
        &job.spec,
        job.spec.framework.as_deref().unwrap_or("standalone"),
    );
    let member = |role: &str, own: &Role| {
        let (mut resources, mut env) = (own.resources.clone(), spec.env.clone());
        resources.fill_from(&spec.resources);
        env.extend(own.env.clone());
        let command = match own.command.as_ref().or(spec.command.as_ref()) {
            Some(Command::Shell(line)) => line.clone(),
            Some(Command::Argv(words)) => {
                shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
            }
            None => String::new(),
        };
        let mut flavour = spell(&resources, "");
        flavour["name"] = own
            .flavour
            .as_deref()
            .or(spec.flavour.as_deref())
            .unwrap_or_default()
            .into();
        let mounts = spec
            .volumes
            .iter()
            .map(|mount| json!({"name": mount.name, "type": "", "mountPath": mount.path, "readOnly": mount.read_only}));
        json!({
            "name": "",
            "role": match role { "ps" => "pserver", "chief" | "launcher" | "head" => "master", other => other },
            "replicas": own.replicas.or(spec.replicas).unwrap_or(1),
            "image": own.image.as_deref().or(spec.image.as_deref()).unwrap_or_default(),
            "command": command,
            "args": [],
            "env": env,
            "port": 0,
            "flavour": flavour,
            "limitFlavour": no_flavour(),
            "fs": {"name": "", "type": ""},
            "extraFS": Vec::from_iter(mounts),
        })
    };
    let mut members = Vec::from_iter(spec.roles.iter().map(|(role, own)| member(role, own)));
    members.extend(
        members
            .is_empty()
            .then(|| member("worker", &Role::default())),
    );
    let is_single =
        framework == "standalone" && spec.image.is_some() && spec.replicas.unwrap_or(1) == 1;
    json!({"type": if is_single { "single" } else { "distributed" }, "framework": framework, "mode": "", "members": members})
}

pub fn job(job: &Job, run: Option<&Run>, tasks: &[Task]) -> Value {
    let mut origin = job.origin.clone().unwrap_or_else(|| derived_origin(job));
    let (queue, priority, kind) = (
        their_name("queue", &job.queue),
        priority_name(job.priority.0),
        origin["type"].take(),
    );
    let mut view = json!({
        "id": id(job),
        "name": job.spec.name.as_deref().unwrap_or_default(),
        "UserName": job.owner,
        "labels": job.labels,
        "annotations": job.annotations,
        "schedulingPolicy": {"queue": queue, "priority": priority},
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
        "acceptTime": time(job.created_at),
        "startTime": time(job.started_at),
        "finishTime": time(job.finished_at),
    });
    let mode = origin["mode"].take();
    let member_count = origin["members"].as_array().map_or(0, Vec::len);
    let repeated_bytes = member_count * (json_bytes(&job.labels) + json_bytes(&job.annotations));
    let members_annotations =
        Some(&job.annotations).filter(|_| repeated_bytes <= MOST_REPEATED_BYTES);
    for member in origin["members"].as_array_mut().into_iter().flatten() {
        if kind == "single" {
            [
                "flavour", "fs", "extraFS", "args", "env", "image", "command", "port",
            ]
            .iter()
            .for_each(|key| view[key] = member[key].clone());
            view["env"]["PF_JOB_MODE"] = mode.clone();
        }
        let cluster = run
            .map(|run| id_of("cluster", &run.cluster))
            .unwrap_or_default();
        let shared = json!({"id": id(job), "priority": priority, "clusterID": cluster, "queueID": id_of("queue", &job.queue), "queueName": queue,
            "kindGroupVersion": {"kind": "", "group": "", "apiVersion": ""}, "labels": job.labels, "annotations": members_annotations});
        shared
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| member[key] = value.clone());
    }
    if kind != "workflow" {
        (view["framework"], view["members"]) =
            (origin["framework"].take(), origin["members"].take());
    }
    let Some(run) = run else { return view };
    // Without an operator, a master that is like its workers is the first pod of their Job.
    let is_merged = job.spec.roles.contains_key("master")
        && job.spec.framework.as_deref() == Some("pytorch")
        && run.objects.len() == 1
        && run.objects[0].kind == "Job";
    let mut tasks =
        tasks.iter().map(
            |own| match own.index.filter(|_| is_merged && own.role == "worker") {
                Some(0) => task(
                    &Task {
                        role: "master".to_owned(),
                        ..own.clone()
                    },
                    &run.namespace,
                ),
                Some(index) => task(
                    &Task {
                        index: Some(index - 1),
                        ..own.clone()
                    },
                    &run.namespace,
                ),
                None => task(own, &run.namespace),
            },
        );
    let object = run.objects.first().map(|object| {
        let status = json!({"phase": status(job), "message": job.reason.message}).to_string();
        json!({"name": object.name, "namespace": run.namespace, "id": object.uid, "status": status})
    });
    match (kind.as_str(), object) {
        (Some("single"), _) => tasks
            .next_back()
            .into_iter()
            .for_each(|task| view["runtime"] = task),
        (Some("workflow"), Some(mut object)) => {
            let node = |task: Value| json!({"name": task["name"], "namespace": task["namespace"], "id": task["id"], "status": task["status"], "runtimes": [task]});
            object["nodes"] = tasks.map(node).collect();
            view["workflowRuntime"] = object;
        }
        (_, Some(mut object)) => {
            object["runtimes"] = tasks.collect();
            view["distributedRuntime"] = object;
        }
        (_, None) => {}
    }
    view
}

fn task(task: &Task, namespace: &str) -> Value {
    let statuses = |is_init| {
        Vec::from_iter(
            task.containers
                .iter()
                .filter(|container| (container.kind == ContainerKind::Init) == is_init)
                .map(container),
        )
    };
    let phase = match task.state {
        TaskState::Pending => "Pending",
        TaskState::Running => "Running",
        TaskState::Succeeded => "Succeeded",
        TaskState::Failed | TaskState::Removed => "Failed",
    };
    let status = json!({"phase": phase, "message": task.message, "startTime": task.started_at, "initContainerStatuses": statuses(true), "containerStatuses": statuses(false)});
    json!({
        "id": task.uid,
        "name": task.pod,
        "namespace": namespace,
        "status": status.to_string(),
        "nodeName": task.node.as_deref().unwrap_or_default(),
        "role": if ["master", "ps", "chief", "launcher", "head", "driver"].contains(&task.role.as_str()) { "master" } else { "worker" },
        "index": task.index.unwrap_or(0),
    })
}

/// As in a pod's status.
fn container(container: &Container) -> Value {
    let fields = [
        ("reason", json!(container.reason)),
        ("message", json!(container.message)),
        ("exitCode", json!(container.exit_code)),
        ("startedAt", json!(container.started_at)),
        ("finishedAt", json!(container.finished_at)),
    ];
    let detail = serde_json::Map::from_iter(
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.to_owned(), value)),
    );
    json!({"name": container.name, "ready": container.state == ContainerState::Running, "restartCount": container.restarts, "state": {container.state.as_str(): detail}})
}
