//! Reads the state of a pod's containers from its spec and status.

use std::collections::HashMap;

use regatta_agent::marks::LastWords;
use regatta_model::DateTime;
use regatta_model::job::run::{Container, ContainerKind, ContainerState};
use regatta_model::text::clean;
use serde_json::Value;

use super::agent;
use crate::json::Json;
use crate::metadata::MAIN_CONTAINER_ANNOTATION;

/// Lists a pod's containers, with the init containers first.
pub fn of_pod(pod: &Value) -> Vec<Container> {
    let mut containers = Vec::new();

    let statuses = by_name(pod.at("/status/initContainerStatuses"));
    for spec in pod.at("/spec/initContainers").items() {
        let kind = if spec["restartPolicy"] == "Always" {
            ContainerKind::Sidecar
        } else {
            ContainerKind::Init
        };
        containers.push(container(spec, kind, &statuses));
    }

    let main = main_name(pod);
    let statuses = by_name(pod.at("/status/containerStatuses"));
    for spec in pod.at("/spec/containers").items() {
        let kind = if Some(&spec["name"]) == main {
            ContainerKind::Main
        } else {
            ContainerKind::Sidecar
        };
        containers.push(container(spec, kind, &statuses));
    }
    containers
}

/// The main container is found by name, since admission webhooks put others in front of it.
fn main_name(pod: &Value) -> Option<&Value> {
    let specs = pod.at("/spec/containers").items();
    let annotated = &pod["metadata"]["annotations"][MAIN_CONTAINER_ANNOTATION];
    // Argo puts a container of its own first, and a container set has no main one.
    let is_argos = pod["metadata"]["labels"]["workflows.argoproj.io/workflow"].is_string();
    let fallback = if is_argos {
        specs.last()
    } else {
        specs.first()
    };
    let main = specs
        .iter()
        .find(|spec| spec["name"] == *annotated)
        .or_else(|| specs.iter().find(|spec| spec["name"] == "main"))
        .or(fallback)?;
    Some(&main["name"])
}

fn by_name(statuses: &Value) -> HashMap<&str, &Value> {
    statuses
        .items()
        .iter()
        .map(|status| (status["name"].text(), status))
        .collect()
}

fn container(spec: &Value, kind: ContainerKind, statuses: &HashMap<&str, &Value>) -> Container {
    let name = spec["name"].text();
    let status = statuses.get(name).copied().unwrap_or(&Value::Null);
    let state = state_of(status);
    let detail = match state {
        ContainerState::Terminated => status.at("/state/terminated"),
        ContainerState::Running => status.at("/state/running"),
        ContainerState::Waiting => status.at("/state/waiting"),
    };
    let previous_start = status.at("/lastState/terminated/startedAt").time();
    Container {
        name: clean(name),
        kind,
        state,
        reason: non_empty_text(&detail["reason"]),
        message: message_of(detail),
        exit_code: integer(&detail["exitCode"]),
        restarts: integer(&status["restartCount"]).unwrap_or(0),
        started_at: detail["startedAt"].time().or(previous_start),
        finished_at: detail["finishedAt"].time(),
    }
}

/// Returns the message of a container's state, without the agent's own lines.
fn message_of(state: &Value) -> Option<String> {
    non_empty_text(&LastWords::of(state["message"].text()).message.into())
}

/// Finds the main container's entry in one of a pod's lists.
fn main_in<'a>(pod: &'a Value, list: &str) -> Option<&'a Value> {
    let name = main_name(pod)?;
    pod.at(list)
        .items()
        .iter()
        .find(|entry| entry["name"] == *name)
}

/// Returns when the program of a pod's main container ended, if an agent has told.
pub fn program_end(pod: &Value) -> Option<DateTime> {
    let status = main_in(pod, "/status/containerStatuses")?;
    let seconds = LastWords::of(status.at("/state/terminated/message").text()).ended_at?;
    DateTime::from_timestamp(seconds.try_into().ok()?, 0)
}

/// What the agent of a pod's main container has counted of its program's output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// The bytes of the latest start, once that has ended.
    pub latest: Option<u64>,
    pub previous: Option<u64>,
}

/// Returns `None` unless the agent marks the output of the pod's main container.
pub fn totals(pod: &Value) -> Option<Totals> {
    if !agent::marks_output(main_in(pod, "/spec/containers")?) {
        return None;
    }
    let status = main_in(pod, "/status/containerStatuses").unwrap_or(&Value::Null);
    let total_of =
        |state: &str| LastWords::of(status[state].at("/terminated/message").text()).printed;
    Some(match state_of(status) {
        // Until a container has been restarted, its latest start is its last state.
        ContainerState::Waiting => Totals {
            latest: total_of("lastState"),
            previous: None,
        },
        _ => Totals {
            latest: total_of("state"),
            previous: total_of("lastState"),
        },
    })
}

/// Returns how each container that has been restarted, or waits to be, ended the last time.
pub fn last_ends(pod: &Value, containers: &[Container]) -> Vec<Container> {
    let mut statuses = by_name(pod.at("/status/initContainerStatuses"));
    statuses.extend(by_name(pod.at("/status/containerStatuses")));
    let mut ends = Vec::new();
    for current in containers {
        let Some(status) = statuses.get(current.name.as_str()) else {
            continue;
        };
        let end = status.at("/lastState/terminated");
        if end.is_object() && end["reason"] != "ContainerStatusUnknown" {
            ends.push(Container {
                state: ContainerState::Terminated,
                reason: non_empty_text(&end["reason"]),
                message: message_of(end),
                exit_code: integer(&end["exitCode"]),
                started_at: end["startedAt"].time(),
                finished_at: end["finishedAt"].time(),
                ..current.clone()
            });
        }
    }
    ends
}

/// Returns the init container or sidecar that the containers after it are waiting for.
pub fn holding_up(pod: &Value) -> Option<String> {
    let statuses = pod.at("/status/initContainerStatuses").items();
    let has_begun = |status: &&Value| {
        state_of(status) != ContainerState::Waiting
            || status.at("/lastState/terminated").is_object()
    };
    let latest = statuses.iter().rfind(has_begun)?;
    let mut specs = pod.at("/spec/initContainers").items().iter();
    let spec = specs.find(|spec| spec["name"] == latest["name"])?;
    let lets_others_start = if spec["restartPolicy"] == "Always" {
        latest["started"] == true
    } else {
        latest.at("/state/terminated/exitCode") == 0
    };
    (!lets_others_start).then(|| clean(latest["name"].text()))
}

/// Tells whether the kubelet kills one of a pod's containers if a probe or a hook fails.
pub fn has_deadly_checks(pod: &Value) -> bool {
    let checks = ["/livenessProbe", "/startupProbe", "/lifecycle/postStart"];
    let mut specs = pod.at("/spec/containers").items().iter();
    specs.any(|spec| checks.iter().any(|check| spec.at(check).is_object()))
}

fn state_of(status: &Value) -> ContainerState {
    if status.at("/state/terminated").is_object() {
        ContainerState::Terminated
    } else if status.at("/state/running").is_object() {
        ContainerState::Running
    } else {
        ContainerState::Waiting
    }
}

fn non_empty_text(value: &Value) -> Option<String> {
    let text = clean(value.text());
    (!text.is_empty()).then_some(text)
}

fn integer(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}

/// Says what a container is doing, unless that is not worth telling.
pub fn describe(container: &Container) -> Option<String> {
    let state = match (container.state, container.exit_code) {
        (ContainerState::Waiting, _) => format!("is waiting ({})", container.reason.as_ref()?),
        (ContainerState::Running, _) => "is running".to_owned(),
        (_, Some(0)) if container.kind == ContainerKind::Init => return None,
        (_, code) => format!(
            "exited with code {} ({})",
            code.unwrap_or(-1),
            container.reason.as_deref().unwrap_or("no reason given")
        ),
    };
    let title = container.title();
    Some(match &container.message {
        Some(message) => format!("{title} {state}: {message}"),
        None => format!("{title} {state}"),
    })
}

/// Tells whether an init or main container has ended badly. `OOMKilled` is a failure even with exit
/// code 0.
pub fn has_failed(container: &Container) -> bool {
    let was_oom_killed = container.reason.as_deref() == Some("OOMKilled");
    container.kind != ContainerKind::Sidecar
        && container.state == ContainerState::Terminated
        && (container.exit_code != Some(0) || was_oom_killed)
}
