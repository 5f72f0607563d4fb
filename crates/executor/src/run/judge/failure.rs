//! Why a pod failed, and whose fault it was.

use std::collections::HashMap;

use regatta_model::DateTime;
use regatta_model::job::Failure;
use regatta_model::job::run::{Container, Outcome, TaskState, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_render::PodView;

/// The failure that came first. Statuses count whole seconds: within one, an eviction is likelier to be the cause and
/// a deletion the effect, and of two programs the one that fell silent sooner.
pub fn first(
    pods: &[&PodView],
    among_others: bool,
    last_output: &HashMap<String, i64>,
) -> Option<Outcome> {
    let order = |pod: &PodView| {
        (
            time_of(pod),
            last_output.get(&pod.task.uid).copied().unwrap_or(0),
        )
    };
    let failures = pods.iter().filter_map(|pod| {
        Some((
            order(pod),
            Outcome {
                node: pod.task.node.clone(),
                ..of(pod, among_others)?
            },
        ))
    });
    failures
        .min_by_key(|(order, _)| *order)
        .map(|(_, outcome)| outcome)
}

pub fn time_of(pod: &PodView) -> (DateTime, u8) {
    match (
        &pod.disruption,
        pod.failed_container()
            .and_then(|container| container.finished_at),
    ) {
        (Some(disruption), _) => (
            disruption.time,
            if disruption.cause.is_some() { 0 } else { 2 },
        ),
        (None, time) => (time.unwrap_or(DateTime::MAX_UTC), 1),
    }
}

fn of(pod: &PodView, among_others: bool) -> Option<Outcome> {
    let subject = if among_others {
        format!("Task {}", pod.task.name)
    } else {
        "Its pod".to_owned()
    };
    let interrupted = |code, what: &str| {
        Some(Outcome::new(
            Verdict::Interrupted,
            code,
            format!("{subject} {what}"),
        ))
    };
    let (reason, message) = pod.failure.clone().unwrap_or_default();
    if matches!(pod.task.state, TaskState::Pending | TaskState::Running) {
        // A pod that is marked for disruption may yet be spared.
        return None;
    }
    if reason == "Evicted" && message.contains("exceed") && message.contains("limit") {
        return Some(Outcome::new(
            Verdict::Failed,
            ReasonCode::OutOfDisk,
            format!("{subject} used more disk than it asked for: {message}"),
        ));
    }
    match (&pod.disruption, pod.failed_container()) {
        (Some(disruption), _) => match &disruption.cause {
            Some(cause) => interrupted(
                ReasonCode::Evicted,
                &format!("was stopped by the cluster ({cause})."),
            ),
            None => interrupted(ReasonCode::PodDeleted, "was deleted, and not by Regatta."),
        },
        _ if pod.task.state == TaskState::Removed => {
            interrupted(ReasonCode::PodDeleted, "disappeared before it ended.")
        }
        _ if pod.task.state == TaskState::Succeeded => {
            // Where a manifest's other containers have failed the pod, they are the cause.
            let other = pod
                .task
                .containers
                .iter()
                .find(|container| container.exit_code.is_some_and(|code| code != 0));
            other
                .filter(|_| pod.failure.is_some() && reason.is_empty())
                .map(|container| of_container(pod, container, among_others))
        }
        _ if reason == "DeadlineExceeded" => Some(Outcome::new(
            Verdict::Failed,
            ReasonCode::Timeout,
            format!("{subject} passed its own deadline."),
        )),
        (None, Some(container))
            if reason.is_empty()
                && container.reason.as_deref() != Some("ContainerStatusUnknown") =>
        {
            Some(of_container(pod, container, among_others))
        }
        _ => interrupted(
            ReasonCode::PodLost,
            &format!(
                "was lost by its node ({}).",
                format!("{reason} {message}").trim()
            ),
        ),
    }
}

fn of_container(pod: &PodView, container: &Container, among_others: bool) -> Outcome {
    let (reason, exit_code) = (
        container.reason.as_deref().unwrap_or("Error"),
        container.exit_code.unwrap_or(-1),
    );
    let limit = pod
        .memory_limits
        .get(&container.name)
        .map(|limit| format!(" (its limit is {limit})"))
        .unwrap_or_default();
    let (code, what) = match (reason, exit_code) {
        ("OOMKilled", _) => (
            ReasonCode::OutOfMemory,
            format!(
                "ran out of memory{limit}, with exit code {exit_code}; ask for more in resources.memory"
            ),
        ),
        ("StartError" | "ContainerCannotRun", _) => {
            (ReasonCode::StartError, "could not start".to_owned())
        }
        (_, 137) => (
            ReasonCode::Killed,
            format!("was killed with exit code 137, possibly out of memory{limit}"),
        ),
        _ => (
            ReasonCode::Failed,
            format!("exited with code {exit_code} ({reason})"),
        ),
    };
    let place = if among_others {
        format!("Task {} failed first: its", pod.task.name)
    } else {
        "The".to_owned()
    };
    let detail = container
        .message
        .as_ref()
        .map_or(".".to_owned(), |message| format!(": {message}"));
    let outcome = Outcome::new(
        Verdict::Failed,
        code,
        format!("{place} {} {what}{detail}", container.title()),
    );
    Outcome {
        exit_code: container.exit_code,
        failure: Some(blame(pod, container)),
        ..outcome
    }
}

pub fn blame(pod: &PodView, container: &Container) -> Failure {
    Failure {
        task: pod.task.name.clone(),
        container: container.name.clone(),
        reason: container
            .reason
            .clone()
            .unwrap_or_else(|| "Error".to_owned()),
        exit_code: container.exit_code,
        last_lines: Vec::new(),
    }
}
