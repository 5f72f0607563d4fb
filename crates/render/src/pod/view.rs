//! What a pod's status says, in a form small enough to keep for every pod.

use std::collections::{BTreeMap, HashMap};

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::run::{Container, ContainerKind, ContainerState, RunId, Task, TaskState};
use regatta_model::text::clean;
use regatta_model::units::resources::Resources;
use serde_json::Value;

use super::request;
use crate::Json;
use crate::metadata::{self, FIRST_INDEX_LABEL, MAIN_CONTAINER_ANNOTATION, ROLE_LABEL, TASK_LABEL};

const INDEX_LABELS: [&str; 3] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "spark-exec-id",
];

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub task: Task,
    /// Its phase is final, so no container will run again.
    pub ended: bool,
    pub removed: bool,
    pub deleting: bool,
    /// When a pod that is being deleted should be gone.
    pub gone_by: Option<DateTime>,
    /// It is being deleted, and the cluster no longer waits for its node.
    pub is_written_off: bool,
    /// Why the pod as a whole failed, as Kubernetes' reason and message.
    pub failure: Option<(String, String)>,
    pub disruption: Option<Disruption>,
    /// The scheduler's words for why no node takes it.
    pub unschedulable: Option<String>,
    /// Its volumes and network are in place.
    pub has_sandbox: bool,
    /// Its node has reported on its containers.
    pub is_acknowledged: bool,
    /// By container.
    pub memory_limits: BTreeMap<String, String>,
    /// Whether the kubelet starts a failed container again.
    pub restarts_in_place: bool,
    pub requests: Resources,
    pub grace_seconds: u64,
    pub stamp: String,
}

/// Something outside the program has begun to end the pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    pub time: DateTime,
    /// Kubernetes' account of an eviction, preemption or node failure. None for a plain deletion.
    pub cause: Option<String>,
}

impl PodView {
    pub fn of(pod: &Value, run: &RunId) -> Self {
        let (labels, status) = (pod.at("/metadata/labels"), &pod["status"]);
        let name = clean(pod.at("/metadata/name").text());
        let role = [ROLE_LABEL, "jobset.sigs.k8s.io/replicatedjob-name"]
            .iter()
            .find_map(|label| labels[label].as_str());
        let role = clean(role.unwrap_or("main"));
        let number = |label: &str| labels[label].text().parse::<u32>().ok();
        let index = INDEX_LABELS
            .into_iter()
            .find_map(number)
            .map(|index| index.saturating_add(number(FIRST_INDEX_LABEL).unwrap_or(0)));
        let task_name = match (
            labels[TASK_LABEL].as_str(),
            index,
            number("jobset.sigs.k8s.io/job-index").filter(|job| *job > 0),
        ) {
            (Some(task), ..) => clean(task),
            (None, Some(index), Some(job)) => format!("{role}-{job}-{index}"),
            (None, Some(index), None) => format!("{role}-{index}"),
            (None, None, _) => match name.strip_prefix(&run.object_name()) {
                Some(rest) if rest.contains(&role) || role == "step" && !rest.is_empty() => {
                    rest.trim_start_matches('-').to_owned()
                }
                Some(rest) => format!("{role}{rest}"),
                None => name.clone(),
            },
        };
        let containers = containers(pod);
        let main = containers
            .iter()
            .find(|container| container.kind == ContainerKind::Main);
        let conditions = status["conditions"].items();
        let unscheduled = conditions
            .iter()
            .find(|entry| entry["type"] == "PodScheduled" && entry["status"] == "False");
        let specs = || {
            pod.at("/spec/initContainers")
                .items()
                .iter()
                .chain(pod.at("/spec/containers").items())
        };
        let limit = |spec: &Value| {
            Some((
                clean(spec["name"].text()),
                clean(spec.at("/resources/limits/memory").as_str()?),
            ))
        };
        let mut view = Self {
            ended: matches!(status["phase"].text(), "Succeeded" | "Failed"),
            removed: false,
            deleting: !pod.at("/metadata/deletionTimestamp").is_null(),
            gone_by: pod.at("/metadata/deletionTimestamp").time(),
            is_written_off: pod.at("/metadata/deletionGracePeriodSeconds") == 0,
            failure: (status["phase"] == "Failed").then(|| {
                (
                    clean(status["reason"].text()),
                    clean(status["message"].text()),
                )
            }),
            disruption: disruption(pod).filter(|found| {
                main.and_then(|main| main.finished_at)
                    .is_none_or(|end| end >= found.time)
            }),
            unschedulable: unscheduled
                .map(|entry| clean(entry["message"].as_str().unwrap_or(entry["reason"].text()))),
            has_sandbox: pod.condition("PodReadyToStartContainers").is_some(),
            is_acknowledged: !status["containerStatuses"].is_null(),
            memory_limits: specs().filter_map(limit).collect(),
            restarts_in_place: matches!(
                pod.at("/spec/restartPolicy").text(),
                "OnFailure" | "Always"
            ),
            requests: request::of_pod(&pod["spec"]),
            grace_seconds: pod
                .at("/spec/terminationGracePeriodSeconds")
                .as_u64()
                .unwrap_or(30),
            stamp: metadata::stamp_of(pod),
            task: Task {
                name: task_name,
                attempt: run.attempt,
                role,
                index,
                pod: name,
                uid: clean(pod.at("/metadata/uid").text()),
                node: pod.at("/spec/nodeName").as_str().map(clean),
                state: TaskState::Pending,
                message: String::new(),
                exit_code: main.and_then(|main| main.exit_code),
                started_at: main.and_then(|main| main.started_at),
                finished_at: main.and_then(|main| main.finished_at),
                containers,
            },
        };
        view.summarise();
        view
    }

    /// A pod that is known only from an earlier report.
    pub fn remembered(task: Task) -> Self {
        let ended = matches!(task.state, TaskState::Succeeded | TaskState::Failed);
        let (failure, disruption, unschedulable, memory_limits, stamp) = Default::default();
        let mut view = Self {
            task,
            ended,
            removed: false,
            deleting: false,
            gone_by: None,
            is_written_off: false,
            failure,
            disruption,
            unschedulable,
            has_sandbox: false,
            is_acknowledged: false,
            memory_limits,
            restarts_in_place: false,
            requests: Resources::default(),
            grace_seconds: 0,
            stamp,
        };
        view.mark_removed();
        view
    }

    /// Keeps what an earlier view knew better: times count whole seconds, and a deletion's time moves.
    pub fn follow(&mut self, earlier: &Self) {
        if earlier.deleting
            || earlier
                .main()
                .is_some_and(|main| main.state == ContainerState::Terminated)
        {
            let cause = self.disruption.take().and_then(|now| now.cause);
            self.disruption = earlier.disruption.clone().map(|then| Disruption {
                cause: then.cause.or(cause),
                ..then
            });
        }
        // When the kubelet has lost a container, it makes up a status for it.
        for (now, then) in self
            .task
            .containers
            .iter_mut()
            .zip(&earlier.task.containers)
        {
            if now.reason.as_deref() == Some("ContainerStatusUnknown")
                && then.state != ContainerState::Running
            {
                now.clone_from(then);
            }
        }
        self.removed = earlier.removed;
        self.task.exit_code = self.main().and_then(|main| main.exit_code);
        self.task.started_at = self.task.started_at.or(earlier.task.started_at);
        self.summarise();
    }

    pub fn mark_removed(&mut self) {
        self.removed = true;
        if !self.ended {
            self.summarise();
        }
    }

    pub fn main(&self) -> Option<&Container> {
        self.task
            .containers
            .iter()
            .find(|container| container.kind == ContainerKind::Main)
    }

    /// Whether some container may be running, now or later.
    pub fn is_live(&self) -> bool {
        !self.ended && !self.removed
    }

    /// A pod's phase follows the end of its last container by a moment.
    pub fn has_exited(&self) -> bool {
        self.ended
            || (!self.restarts_in_place
                && self
                    .task
                    .containers
                    .iter()
                    .all(|container| container.state == ContainerState::Terminated))
    }

    /// The first init or main container that has failed for good. `OOMKilled` is a failure even with exit code 0.
    pub fn failed_container(&self) -> Option<&Container> {
        let failed = |container: &&Container| {
            container.kind != ContainerKind::Sidecar
                && container.state == ContainerState::Terminated
                && (container.exit_code != Some(0)
                    || container.reason.as_deref() == Some("OOMKilled"))
        };
        self.task
            .containers
            .iter()
            .find(failed)
            .filter(|_| self.ended || !self.restarts_in_place)
    }

    fn summarise(&mut self) {
        let main_state = self.main().map(|main| main.state);
        let main_succeeded =
            main_state == Some(ContainerState::Terminated) && self.task.exit_code == Some(0);
        self.task.state =
            if self.failed_container().is_some() || (self.failure.is_some() && !main_succeeded) {
                TaskState::Failed
            } else if main_succeeded || self.ended {
                TaskState::Succeeded
            } else if self.removed {
                TaskState::Removed
            } else if self.task.started_at.is_some() {
                TaskState::Running
            } else {
                TaskState::Pending
            };
        let mut parts: Vec<_> = self.task.containers.iter().filter_map(describe).collect();
        parts.extend(
            self.unschedulable
                .iter()
                .map(|why| format!("no node takes it: {why}")),
        );
        // Regatta stops pods through their deadline, and the job's own reason says why.
        let failure = self
            .failure
            .iter()
            .filter(|(reason, _)| !reason.is_empty() && reason != "DeadlineExceeded");
        parts.extend(failure.map(|(reason, message)| format!("pod {reason}: {message}")));
        if self.task.state == TaskState::Removed {
            parts = vec!["the pod was removed before it ended".to_owned()];
        }
        self.task.message = if parts.is_empty() {
            "waiting for a node".to_owned()
        } else {
            clean(&parts.join("; "))
        };
    }
}

fn describe(container: &Container) -> Option<String> {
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
    let detail = container
        .message
        .as_ref()
        .map(|message| format!(": {message}"))
        .unwrap_or_default();
    Some(format!("{} {state}{detail}", container.title()))
}

fn disruption(pod: &Value) -> Option<Disruption> {
    if let Some(condition) = pod.condition("DisruptionTarget") {
        let cause = clean(&format!(
            "{}: {}",
            condition["reason"].text(),
            condition["message"].text()
        ));
        return Some(Disruption {
            time: condition["lastTransitionTime"].time().unwrap_or_default(),
            cause: Some(cause),
        });
    }
    let grace = TimeDelta::try_seconds(
        pod.at("/metadata/deletionGracePeriodSeconds")
            .as_i64()
            .unwrap_or(0),
    )?;
    Some(Disruption {
        time: pod
            .at("/metadata/deletionTimestamp")
            .time()?
            .checked_sub_signed(grace)?,
        cause: None,
    })
}

/// Init containers first. The main one is found by name, since admission webhooks put others in front of it.
fn containers(pod: &Value) -> Vec<Container> {
    let (inits, others) = (
        pod.at("/spec/initContainers").items(),
        pod.at("/spec/containers").items(),
    );
    let wanted = &pod["metadata"]["annotations"][MAIN_CONTAINER_ANNOTATION];
    let named = |name: &Value| others.iter().find(|spec| spec["name"] == *name);
    let main = named(wanted)
        .or(named(&"main".into()))
        .or(others.first())
        .map(|spec| &spec["name"]);
    let init_statuses = by_name(pod.at("/status/initContainerStatuses"));
    let other_statuses = by_name(pod.at("/status/containerStatuses"));
    let inits = inits.iter().map(|spec| {
        let kind = if spec["restartPolicy"] == "Always" {
            ContainerKind::Sidecar
        } else {
            ContainerKind::Init
        };
        container(spec, kind, &init_statuses)
    });
    let others = others.iter().map(|spec| {
        let kind = if Some(&spec["name"]) == main {
            ContainerKind::Main
        } else {
            ContainerKind::Sidecar
        };
        container(spec, kind, &other_statuses)
    });
    inits.chain(others).collect()
}

fn by_name(statuses: &Value) -> HashMap<&str, &Value> {
    statuses
        .items()
        .iter()
        .map(|status| (status["name"].text(), status))
        .collect()
}

fn container(spec: &Value, kind: ContainerKind, statuses: &HashMap<&str, &Value>) -> Container {
    let status = statuses
        .get(spec["name"].text())
        .copied()
        .unwrap_or(&Value::Null);
    let (state, detail) = [
        (ContainerState::Terminated, "terminated"),
        (ContainerState::Running, "running"),
    ]
    .into_iter()
    .map(|(state, field)| (state, &status["state"][field]))
    .find(|(_, detail)| detail.is_object())
    .unwrap_or((ContainerState::Waiting, &status["state"]["waiting"]));
    let text = |field: &str| Some(clean(detail[field].text())).filter(|text| !text.is_empty());
    let number = |value: &Value| value.as_i64().and_then(|number| i32::try_from(number).ok());
    Container {
        name: clean(spec["name"].text()),
        kind,
        state,
        reason: text("reason"),
        message: text("message"),
        exit_code: number(&detail["exitCode"]),
        restarts: number(&status["restartCount"]).unwrap_or(0),
        started_at: detail["startedAt"]
            .time()
            .or_else(|| status.at("/lastState/terminated/startedAt").time()),
        finished_at: detail["finishedAt"].time(),
    }
}
