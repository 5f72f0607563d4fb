//! What a pod's status says, in a form small enough to keep for every pod.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::run::{Container, ContainerKind, ContainerState, RunId, Task, TaskState};
use regatta_model::text::clean;
use regatta_model::units::resources::Resources;
use serde_json::Value;

use super::{containers, request};
use crate::json::Json;
use crate::metadata::{
    self, COMPLETION_INDEX_LABEL, FIRST_INDEX_LABEL, RAY_INDEX_LABEL, REPLICA_INDEX_LABEL,
    ROLE_LABEL, STOPPED_ANNOTATION, TASK_LABEL,
};

/// The labels in which controllers put a pod's index.
const INDEX_LABELS: [&str; 4] = [
    COMPLETION_INDEX_LABEL,
    REPLICA_INDEX_LABEL,
    RAY_INDEX_LABEL,
    "spark-exec-id",
];
/// Kubernetes gives this grace period to a pod that names none.
pub const DEFAULT_GRACE_SECONDS: u64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct PodView {
    pub task: Task,
    /// The pod's phase is final, so no container will run again.
    pub ended: bool,
    /// The pod no longer exists in the cluster.
    pub removed: bool,
    pub deleting: bool,
    /// When a pod that is being deleted should be gone.
    pub gone_by: Option<DateTime>,
    /// The pod is being deleted, and the cluster no longer waits for its node.
    pub is_written_off: bool,
    /// Why the pod as a whole failed.
    pub failure: Option<PodFailure>,
    pub disruption: Option<Disruption>,
    /// Regatta has asked the kubelet to stop the pod.
    pub is_stopped: bool,
    /// The kubelet may kill a container for a probe or a hook, which only an event then shows.
    pub has_deadly_checks: bool,
    pub kill: Option<Kill>,
    /// The kubelet may end the pod for a limit of time or disk, which only its final phase shows.
    has_own_limits: bool,
    /// The pod's other `containers`, if it has any, have all exited 0 by themselves.
    have_helpers_finished: bool,
    /// How each container that the kubelet starts again has ended the last time.
    pub last_ends: Vec<Container>,
    /// The first failure of an init or main container, even if the kubelet has started it again.
    pub first_crash: Option<Container>,
    /// The name of the init container or sidecar that the later containers wait for.
    pub held_up_by: Option<String>,
    /// The UID of the Job or other object that has made the pod.
    pub controller: Option<String>,
    /// The pod has no controller any more.
    pub is_orphan: bool,
    /// The Kubernetes scheduler's words for why no node takes the pod.
    pub unschedulable: Option<String>,
    /// The pod's volumes and network are in place.
    pub has_sandbox: bool,
    /// The pod's node has reported on its containers.
    pub is_acknowledged: bool,
    /// The memory limit of each container that has one, by the container's name.
    pub memory_limits: BTreeMap<String, String>,
    /// Whether the kubelet starts a failed container again.
    pub restarts_in_place: bool,
    pub requests: Resources,
    pub grace_seconds: u64,
    /// Only a pod whose agent marks its output has these.
    pub totals: Option<containers::Totals>,
    /// An agent keeps the main container alive after this time, to see logs and results stored.
    program_end: Option<DateTime>,
    /// Records which of the job's labels and annotations the pod has. See [`metadata::update`].
    pub stamp: String,
}

/// Kubernetes' account of a pod's failure. Either part may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFailure {
    pub reason: String,
    pub message: String,
}

impl PodFailure {
    pub fn is_deadline(&self) -> bool {
        self.reason == "DeadlineExceeded"
    }

    /// Tells whether the pod has used more disk than its own limit, as opposed to its node's.
    pub fn is_out_of_disk(&self) -> bool {
        self.reason == "Evicted"
            && self.message.contains("exceed")
            && self.message.contains("limit")
    }
}

/// The kubelet has killed a container for a probe or a hook, whatever the exit code says.
#[derive(Clone, Debug, PartialEq)]
pub struct Kill {
    pub container: String,
    /// Says what has failed, such as `liveness probe`.
    pub check: &'static str,
    pub time: DateTime,
}

/// Something outside the program has begun to end the pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Disruption {
    pub time: DateTime,
    /// Kubernetes' account of an eviction, preemption or node failure. A plain deletion has none.
    pub cause: Option<String>,
}

impl PodView {
    pub fn of(pod: &Value, run: &RunId) -> Self {
        let status = &pod["status"];
        let task = task_of(pod, run);
        // A disruption does not matter if the main container had already ended.
        let disruption = disruption_of(pod)
            .filter(|disruption| task.finished_at.is_none_or(|end| end >= disruption.time));
        let deletion_time = pod.at("/metadata/deletionTimestamp");
        let restart_policy = pod.at("/spec/restartPolicy").text();
        let grace_seconds = pod.at("/spec/terminationGracePeriodSeconds").as_u64();
        let mut view = Self {
            last_ends: containers::last_ends(pod, &task.containers),
            task,
            is_stopped: !pod["metadata"]["annotations"][STOPPED_ANNOTATION].is_null(),
            has_deadly_checks: containers::has_deadly_checks(pod),
            kill: None,
            has_own_limits: has_own_limits(&pod["spec"]),
            have_helpers_finished: have_helpers_finished(pod),
            first_crash: None,
            held_up_by: containers::holding_up(pod),
            controller: controller_of(pod),
            is_orphan: controller_of(pod).is_none(),
            ended: matches!(status["phase"].text(), "Succeeded" | "Failed"),
            removed: false,
            deleting: !deletion_time.is_null(),
            gone_by: deletion_time.time(),
            is_written_off: pod.at("/metadata/deletionGracePeriodSeconds") == 0,
            failure: None,
            disruption,
            unschedulable: why_unschedulable(pod),
            has_sandbox: pod.condition("PodReadyToStartContainers").is_some(),
            is_acknowledged: !status["containerStatuses"].is_null(),
            memory_limits: memory_limits(pod),
            restarts_in_place: matches!(restart_policy, "OnFailure" | "Always"),
            requests: request::of_pod(&pod["spec"]),
            grace_seconds: grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS),
            totals: containers::totals(pod),
            program_end: containers::program_end(pod),
            stamp: metadata::stamp_of(pod),
        };
        if status["phase"] == "Failed" {
            let reason = clean(status["reason"].text());
            let message = clean(status["message"].text());
            view.failure = Some(PodFailure { reason, message });
        }
        let mut ends = view.last_ends.iter().chain(&view.task.containers);
        view.first_crash = ends.find(|end| containers::has_failed(end)).cloned();
        view.summarise();
        view
    }

    /// Makes the view of a pod that is known only from an earlier report.
    pub fn remembered(task: Task) -> Self {
        let ended = matches!(task.state, TaskState::Succeeded | TaskState::Failed);
        let mut view = Self {
            task,
            ended,
            removed: false,
            deleting: false,
            gone_by: None,
            is_written_off: false,
            failure: None,
            disruption: None,
            is_stopped: false,
            has_deadly_checks: false,
            kill: None,
            has_own_limits: false,
            have_helpers_finished: false,
            last_ends: Vec::new(),
            first_crash: None,
            held_up_by: None,
            controller: None,
            is_orphan: true,
            unschedulable: None,
            has_sandbox: false,
            is_acknowledged: false,
            memory_limits: BTreeMap::new(),
            restarts_in_place: false,
            requests: Resources::default(),
            grace_seconds: 0,
            totals: None,
            program_end: None,
            stamp: String::new(),
        };
        view.mark_removed();
        view
    }

    /// Keeps what an earlier view of the same pod knew better.
    pub fn follow(&mut self, earlier: &Self) {
        // Kubernetes' times count whole seconds, and a deletion's time moves. So only the order of
        // the views tells whether the disruption came before the main container's end.
        let main_had_ended = earlier.main_state() == Some(ContainerState::Terminated);
        if earlier.deleting || main_had_ended {
            let newer_cause = self.disruption.take().and_then(|newer| newer.cause);
            if let Some(older) = &earlier.disruption {
                self.disruption = Some(Disruption {
                    time: older.time,
                    cause: older.cause.clone().or(newer_cause),
                });
            }
        }
        // When the kubelet has lost a container, it makes up a status for it.
        let containers = self.task.containers.iter_mut();
        for (newer, older) in containers.zip(&earlier.task.containers) {
            let is_made_up = newer.reason.as_deref() == Some("ContainerStatusUnknown");
            if is_made_up && older.state != ContainerState::Running {
                newer.clone_from(older);
            }
        }
        self.removed = earlier.removed;
        self.kill.clone_from(&earlier.kill);
        self.first_crash = earlier.first_crash.clone().or(self.first_crash.take());
        self.controller = earlier.controller.clone().or(self.controller.take());
        // A program that was seen to finish has finished, whatever befalls its pod afterwards.
        self.task.completed = earlier.task.completed && !self.restarts_in_place;
        self.task.exit_code = self.main().and_then(|main| main.exit_code);
        self.task.started_at = self.task.started_at.or(earlier.task.started_at);
        self.summarise();
    }

    /// Takes in an event of the kubelet's, unless it is about an earlier start of the container.
    pub fn note_kill(&mut self, kill: Kill) {
        // The kubelet writes the same event when it stops a container for one of these causes.
        if self.is_stopped || self.disruption.is_some() || self.has_passed_own_limit() {
            return;
        }
        self.kill = Some(kill);
        if self.killed_container().is_some() {
            self.task.completed = false;
            self.summarise();
        } else {
            self.kill = None;
        }
    }

    /// Returns the container that has ended because the kubelet killed it.
    pub fn killed_container(&self) -> Option<&Container> {
        let kill = self.kill.as_ref()?;
        self.task.containers.iter().find(|container| {
            container.name == kill.container
                && container.state == ContainerState::Terminated
                && container.started_at.is_none_or(|start| start <= kill.time)
        })
    }

    /// Tells whether the kubelet has ended the pod for passing a limit that the pod itself sets.
    pub fn has_passed_own_limit(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| {
            failure.is_out_of_disk() || (failure.is_deadline() && !self.is_stopped)
        })
    }

    /// Makes this the view that the pod would have had, if its agent had not held the container.
    pub fn assume_failure(&mut self, exit_code: i32, time: DateTime, is_out_of_memory: bool) {
        let mut containers = self.task.containers.iter_mut();
        let Some(main) = containers.find(|container| container.kind == ContainerKind::Main) else {
            return;
        };
        main.state = ContainerState::Terminated;
        main.reason = Some(
            if is_out_of_memory {
                "OOMKilled"
            } else {
                "Error"
            }
            .to_owned(),
        );
        main.exit_code = Some(exit_code);
        main.finished_at = Some(time);
        self.first_crash.get_or_insert_with(|| main.clone());
        self.task.exit_code = Some(exit_code);
        self.task.finished_at = Some(time);
        // No limit of the pod's has ended the program, since the container still runs.
        self.has_own_limits = false;
        self.summarise();
    }

    pub fn mark_removed(&mut self) {
        self.removed = true;
        if !self.ended {
            self.summarise();
        }
    }

    pub fn main(&self) -> Option<&Container> {
        find_main(&self.task.containers)
    }

    /// Returns when the program of one of the pod's containers ended.
    pub fn end_of(&self, container: &Container) -> Option<DateTime> {
        let container_end = container.finished_at?;
        let program_end = self
            .program_end
            .filter(|_| container.kind == ContainerKind::Main);
        Some(program_end.map_or(container_end, |end| end.min(container_end)))
    }

    /// Tells whether the program may have ended, though its agent keeps the container running.
    pub fn may_linger(&self) -> bool {
        self.totals.is_some()
            && self.is_live()
            && self.main_state() == Some(ContainerState::Running)
    }

    /// Tells whether some container may be running, now or later.
    pub fn is_live(&self) -> bool {
        !self.ended && !self.removed
    }

    /// Tells whether all containers have ended for good. The pod's phase follows a moment later.
    pub fn has_exited(&self) -> bool {
        let all_terminated = self
            .task
            .containers
            .iter()
            .all(|container| container.state == ContainerState::Terminated);
        self.ended || (all_terminated && !self.restarts_in_place)
    }

    /// Returns the first init or main container that has failed for good.
    pub fn failed_container(&self) -> Option<&Container> {
        if self.restarts_in_place && !self.ended {
            return None;
        }
        self.task
            .containers
            .iter()
            .find(|container| containers::has_failed(container))
    }

    fn main_state(&self) -> Option<ContainerState> {
        self.main().map(|main| main.state)
    }

    /// Derives the task's state and message from the rest of the view.
    fn summarise(&mut self) {
        self.task.state = self.task_state();
        let has_finished =
            self.disruption.is_none() && !self.is_stopped && self.have_helpers_finished;
        self.task.completed =
            self.task.state == TaskState::Succeeded && (self.task.completed || has_finished);
        self.task.message = self.task_message();
    }

    fn task_state(&self) -> TaskState {
        let main_succeeded =
            self.main_state() == Some(ContainerState::Terminated) && self.task.exit_code == Some(0);
        let was_killed = self
            .killed_container()
            .is_some_and(|killed| killed.kind == ContainerKind::Main);
        let was_cut_short = was_killed || (self.has_passed_own_limit() && !self.task.completed);
        if self.awaits_final_phase() {
            TaskState::Running
        } else if self.failed_container().is_some()
            || was_cut_short
            || (self.failure.is_some() && !main_succeeded)
        {
            TaskState::Failed
        } else if main_succeeded || self.ended {
            TaskState::Succeeded
        } else if self.removed {
            TaskState::Removed
        } else if self.task.started_at.is_some() {
            TaskState::Running
        } else {
            TaskState::Pending
        }
    }

    /// When the kubelet ends a pod for a limit, the pod's status says so only a moment after its
    /// containers have ended. Their exit codes alone would mislead.
    fn awaits_final_phase(&self) -> bool {
        let is_in_doubt = self.has_own_limits && !self.is_stopped && !self.task.completed;
        is_in_doubt && self.has_exited() && self.is_live()
    }

    fn task_message(&self) -> String {
        if self.task.state == TaskState::Removed {
            return "the pod was removed before it ended".to_owned();
        }
        let mut parts: Vec<String> = self
            .task
            .containers
            .iter()
            .filter_map(containers::describe)
            .collect();
        if let Some(why) = &self.unschedulable {
            parts.push(format!("no node takes it: {why}"));
        }
        // Regatta stops pods through their deadline, and the job's own reason then says why.
        if let Some(failure) = &self.failure
            && !failure.reason.is_empty()
            && !(failure.is_deadline() && self.is_stopped)
        {
            parts.push(format!("pod {}: {}", failure.reason, failure.message));
        }
        if let Some(kill) = &self.kill {
            parts.push(format!(
                "container {} was killed for its {}",
                kill.container, kill.check
            ));
        }
        if parts.is_empty() {
            "waiting for a node".to_owned()
        } else {
            clean(&parts.join("; "))
        }
    }
}

fn find_main(containers: &[Container]) -> Option<&Container> {
    containers
        .iter()
        .find(|container| container.kind == ContainerKind::Main)
}

/// Reads a pod as a task, whose state and message are left for [`PodView::summarise`].
fn task_of(pod: &Value, run: &RunId) -> Task {
    let labels = pod.at("/metadata/labels");
    let pod_name = clean(pod.at("/metadata/name").text());
    let role = role_of(labels);
    let containers = containers::of_pod(pod);
    let main = find_main(&containers);
    Task {
        name: task_name(labels, &role, &pod_name, run),
        attempt: run.attempt,
        role,
        index: index_of(labels),
        pod: pod_name,
        uid: clean(pod.at("/metadata/uid").text()),
        node: pod.at("/spec/nodeName").as_str().map(clean),
        state: TaskState::Pending,
        message: String::new(),
        exit_code: main.and_then(|main| main.exit_code),
        completed: false,
        started_at: main.and_then(|main| main.started_at),
        finished_at: main.and_then(|main| main.finished_at),
        last_output_at: None,
        containers,
    }
}

fn role_of(labels: &Value) -> String {
    let role = labels[ROLE_LABEL]
        .as_str()
        .or(labels["jobset.sigs.k8s.io/replicatedjob-name"].as_str());
    clean(role.unwrap_or("main"))
}

/// Returns a pod's index within its role.
fn index_of(labels: &Value) -> Option<u32> {
    let index = INDEX_LABELS
        .into_iter()
        .find_map(|label| number_in(labels, label));
    let first_index = number_in(labels, FIRST_INDEX_LABEL);
    match index {
        Some(index) => Some(index.saturating_add(first_index.unwrap_or(0))),
        None => first_index,
    }
}

fn number_in(labels: &Value, label: &str) -> Option<u32> {
    labels[label].text().parse().ok()
}

/// Names a task after its role and index, such as `worker-3`, or else after its pod.
fn task_name(labels: &Value, role: &str, pod_name: &str, run: &RunId) -> String {
    if let Some(name) = labels[TASK_LABEL].as_str() {
        return clean(name);
    }
    if let Some(index) = index_of(labels) {
        if let Some(host) = number_in(labels, "ray.io/replica-host-index") {
            return format!("{role}-{index}-{host}");
        }
        return match number_in(labels, "jobset.sigs.k8s.io/job-index") {
            Some(job) if job > 0 => format!("{role}-{job}-{index}"),
            _ => format!("{role}-{index}"),
        };
    }
    let Some(suffix) = pod_name.strip_prefix(&run.object_name()) else {
        return pod_name.to_owned();
    };
    // Argo names a pod after its step, which says more than the role `step` does.
    let names_step = role == "step" && !suffix.is_empty();
    if suffix.contains(role) || names_step {
        suffix.trim_start_matches('-').to_owned()
    } else {
        format!("{role}{suffix}")
    }
}

fn controller_of(pod: &Value) -> Option<String> {
    let mut owners = pod.at("/metadata/ownerReferences").items().iter();
    let controller = owners.find(|owner| owner["controller"] == true)?;
    Some(controller["uid"].text().to_owned())
}

fn have_helpers_finished(pod: &Value) -> bool {
    if pod.at("/spec/containers").items().len() == 1 {
        return true;
    }
    pod.at("/status/phase") == "Succeeded" && disruption_of(pod).is_none()
}

/// Tells whether a pod has a deadline, or a limit on the disk that it may fill.
fn has_own_limits(spec: &Value) -> bool {
    let limits_disk = |container: &Value| {
        let limit = container.at("/resources/limits/ephemeral-storage");
        !limit.is_null()
    };
    let is_limited_folder = |volume: &Value| {
        !volume.at("/emptyDir/sizeLimit").is_null() && volume.at("/emptyDir/medium") != "Memory"
    };
    !spec["activeDeadlineSeconds"].is_null()
        || spec["containers"].items().iter().any(limits_disk)
        || spec["volumes"].items().iter().any(is_limited_folder)
}

fn why_unschedulable(pod: &Value) -> Option<String> {
    let condition = pod
        .at("/status/conditions")
        .items()
        .iter()
        .find(|entry| entry["type"] == "PodScheduled" && entry["status"] == "False")?;
    let reason = condition["reason"].text();
    Some(clean(condition["message"].as_str().unwrap_or(reason)))
}

fn memory_limits(pod: &Value) -> BTreeMap<String, String> {
    let mut limits = BTreeMap::new();
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.at(list).items() {
            if let Some(limit) = container.at("/resources/limits/memory").as_str() {
                limits.insert(clean(container["name"].text()), clean(limit));
            }
        }
    }
    limits
}

fn disruption_of(pod: &Value) -> Option<Disruption> {
    if let Some(condition) = pod.condition("DisruptionTarget") {
        let reason = condition["reason"].text();
        let message = condition["message"].text();
        return Some(Disruption {
            time: condition["lastTransitionTime"].time().unwrap_or_default(),
            cause: Some(clean(&format!("{reason}: {message}"))),
        });
    }
    // The deletion's timestamp is the end of the grace period, so the deletion began before it.
    let gone_by = pod.at("/metadata/deletionTimestamp").time()?;
    let grace_seconds = pod.at("/metadata/deletionGracePeriodSeconds").as_i64();
    let grace = TimeDelta::try_seconds(grace_seconds.unwrap_or(0))?;
    Some(Disruption {
        time: gone_by.checked_sub_signed(grace)?,
        cause: None,
    })
}
