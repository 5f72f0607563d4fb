//! Shows a job's run and its pods, which PaddleFlow calls the job's *runtime*.
//!
//! Each `status` here is a string that holds JSON, as in PaddleFlow.

use regatta_model::job::Job;
use regatta_model::job::run::{Container, ContainerKind, ContainerState, Run, Task, TaskState};
use serde_json::{Map, Value, json};

use super::job_view;
use super::translate::JobType;

/// Regatta's roles whose pods PaddleFlow shows as `master`. All others are shown as `worker`.
const MASTER_ROLES: [&str; 6] = ["master", "ps", "chief", "launcher", "head", "driver"];

/// One run of a job, with its tasks.
pub struct RunDetails {
    pub run: Run,
    pub tasks: Vec<Task>,
}

/// Adds the runtime to a job's view. Each type of job has it in a different field and shape.
pub fn add_runtime(view: &mut Value, job: &Job, job_type: Option<JobType>, details: &RunDetails) {
    let RunDetails { run, tasks } = details;
    if job_type == Some(JobType::Single) {
        if let Some(task) = tasks.last() {
            view["runtime"] = pod_view(job, run, task);
        }
        return;
    }
    let Some(object) = run.objects.first() else {
        return;
    };
    let status = json!({"phase": job_view::status(job), "message": job.reason.message});
    let mut runtime = json!({
        "name": object.name,
        "namespace": run.namespace,
        "id": object.uid,
        "status": status.to_string(),
    });
    let pods = tasks.iter().map(|task| pod_view(job, run, task));
    if job_type == Some(JobType::Workflow) {
        runtime["nodes"] = pods.map(workflow_node).collect();
        view["workflowRuntime"] = runtime;
    } else {
        runtime["runtimes"] = pods.collect();
        view["distributedRuntime"] = runtime;
    }
}

/// Shows a pod as a step of a workflow.
fn workflow_node(pod: Value) -> Value {
    json!({
        "name": pod["name"],
        "namespace": pod["namespace"],
        "id": pod["id"],
        "status": pod["status"],
        "runtimes": [pod],
    })
}

fn pod_view(job: &Job, run: &Run, task: &Task) -> Value {
    let mut is_master = MASTER_ROLES.contains(&task.role.as_str());
    let mut index = task.index.unwrap_or(0);
    if task.role == "worker" && is_master_among_workers(job, run) {
        is_master = task.index == Some(0);
        index = index.saturating_sub(1);
    }
    json!({
        "id": task.uid,
        "name": task.pod,
        "namespace": run.namespace,
        "status": pod_status(task).to_string(),
        "nodeName": task.node.as_deref().unwrap_or_default(),
        "role": if is_master { "master" } else { "worker" },
        "index": index,
    })
}

/// Without an operator, a PyTorch master that is like its workers runs as the first pod of their
/// Job. The view undoes that, and shows the roles and indexes that the user asked for.
fn is_master_among_workers(job: &Job, run: &Run) -> bool {
    job.spec.roles.contains_key("master")
        && job.spec.framework.as_deref() == Some("pytorch")
        && run.objects.len() == 1
        && run.objects[0].kind == "Job"
}

/// Rebuilds the `status` that Kubernetes had for a task's pod.
fn pod_status(task: &Task) -> Value {
    let phase = match task.state {
        TaskState::Pending => "Pending",
        TaskState::Running => "Running",
        TaskState::Succeeded => "Succeeded",
        TaskState::Failed | TaskState::Removed => "Failed",
    };
    let mut init_containers = Vec::new();
    let mut containers = Vec::new();
    for container in &task.containers {
        let status = container_status(container);
        if container.kind == ContainerKind::Init {
            init_containers.push(status);
        } else {
            containers.push(status);
        }
    }
    json!({
        "phase": phase,
        "message": task.message,
        "startTime": task.started_at,
        "initContainerStatuses": init_containers,
        "containerStatuses": containers,
    })
}

fn container_status(container: &Container) -> Value {
    let mut details = Map::new();
    details.insert("reason".to_owned(), json!(container.reason));
    details.insert("message".to_owned(), json!(container.message));
    details.insert("exitCode".to_owned(), json!(container.exit_code));
    details.insert("startedAt".to_owned(), json!(container.started_at));
    details.insert("finishedAt".to_owned(), json!(container.finished_at));
    details.retain(|_, value| !value.is_null());
    json!({
        "name": container.name,
        "ready": container.state == ContainerState::Running,
        "restartCount": container.restarts,
        "state": {container.state.as_str(): details},
    })
}
