//! Why a run has not started, and how much patience that reason deserves.

use regatta_model::job::Failure;
use regatta_model::job::run::{Container, ContainerKind, ContainerState};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::{Phase, PodView, kinds};

use super::evidence::Evidence;
use super::failure::blame;
use super::refusal::{self, Refusal};
use crate::backend::Warning;
use crate::cache::LOCAL_UID;

/// A sidecar that has been restarted this often is not expected to start, even while it runs.
const RESTARTS_OF_A_LOOP: i32 = 3;

/// Which grace a wait gets. The variants are ordered from the most pressing to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    /// The pod can never start.
    None,
    /// Someone may yet push the image or make the Secret.
    Start,
    /// Volumes can be slow to attach.
    Mount,
    /// The pod's node is at fault, and another may do better.
    Node,
    /// The cluster may be adding a node.
    Scheduling,
    /// The wait is not an error, as with a slow pull, a long download or a namespace's quota.
    Endless,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: Reason,
    pub patience: Patience,
    /// The container to blame if the wait ends the run.
    pub culprit: Option<Failure>,
    /// The node of the pod that waits.
    pub node: Option<String>,
}

impl Wait {
    fn new(patience: Patience, code: ReasonCode, message: impl AsRef<str>) -> Self {
        Self {
            reason: Reason::new(code, message),
            patience,
            culprit: None,
            node: None,
        }
    }
}

/// Returns the most pressing of the reasons why pods are pending or missing.
pub fn explain(evidence: &Evidence<'_>) -> Wait {
    if !evidence.has_pods() {
        if let Some(wait) = for_kueue(evidence) {
            return wait;
        }
        if let Some(wait) = for_operator(evidence) {
            return wait;
        }
    }
    let mut waits = Vec::new();
    for pod in evidence.pending_pods() {
        let mut wait = of_pending_pod(pod, evidence);
        wait.node = pod.task.node.clone();
        waits.push(wait);
    }
    match waits.into_iter().min_by_key(|wait| wait.patience) {
        Some(most_pressing) => most_pressing,
        None => for_missing_pods(evidence),
    }
}

/// Returns the wait of a run that Kueue has not admitted.
fn for_kueue(evidence: &Evidence<'_>) -> Option<Wait> {
    let queue = evidence.kueue?;
    let is_held_back = evidence.objects.workloads().any(|workload| {
        !workload.is_noticed || workload.is_suspended || workload.status.phase == Phase::Suspended
    });
    if !is_held_back {
        return None;
    }
    let ending = match evidence.warnings.last() {
        Some(warning) => format!(": {}", warning.message),
        None => ".".to_owned(),
    };
    let message = format!("Waiting for Kueue to admit it from the LocalQueue {queue}{ending}");
    Some(Wait::new(Patience::Endless, ReasonCode::Kueue, message))
}

/// Returns the wait of a run whose operator has not written any status.
fn for_operator(evidence: &Evidence<'_>) -> Option<Wait> {
    let operator = evidence
        .objects
        .workloads()
        .filter(|workload| !workload.is_noticed)
        .filter_map(|workload| kinds::find(&workload.object.api_version, &workload.object.kind))
        .find_map(|runtime| runtime.operator())?;
    let advice = match evidence.warnings.last() {
        Some(warning) => warning.message.as_str(),
        None => "Check that it is running.",
    };
    let message = format!("Waiting for {operator} to take it up. {advice}");
    Some(Wait::new(
        Patience::Start,
        ReasonCode::OperatorSilent,
        message,
    ))
}

/// Returns the wait of a run that has no pending pod, but lacks some.
fn for_missing_pods(evidence: &Evidence<'_>) -> Wait {
    let Some(Warning { message, .. }) = evidence.warnings.last() else {
        let patience = if !evidence.has_pods() && evidence.completion.pods.is_some() {
            Patience::Scheduling
        } else {
            Patience::Endless
        };
        return Wait::new(
            patience,
            ReasonCode::Creating,
            "Its pods are being created.",
        );
    };
    let refused = format!("The cluster refuses its pods: {message}");
    match refusal::of_event(message, evidence.rules) {
        Refusal::Fatal => Wait::new(Patience::None, ReasonCode::PodRefused, refused),
        Refusal::Doubtful => Wait::new(Patience::Start, ReasonCode::PodRefused, refused),
        Refusal::Quota => Wait::new(
            Patience::Endless,
            ReasonCode::NamespaceQuota,
            format!("Waiting for the namespace's quota: {message}"),
        ),
        Refusal::Recoverable => Wait::new(
            Patience::Scheduling,
            ReasonCode::PodsMissing,
            format!("Its pods have not been created: {message}"),
        ),
    }
}

fn of_pending_pod(pod: &PodView, evidence: &Evidence<'_>) -> Wait {
    let subject = evidence.subject(pod);
    let containers = &pod.task.containers;
    // Init containers come first, and until they are done the others say only `PodInitializing`.
    for container in containers {
        if let Some(wait) = of_stuck_container(pod, container, evidence) {
            return wait;
        }
    }
    if let Some(wait) = of_helper_that_holds_up(pod, evidence) {
        return wait;
    }
    let running_init = containers.iter().find(|container| {
        container.kind == ContainerKind::Init && container.state == ContainerState::Running
    });
    if let Some(container) = running_init {
        let message = format!("{subject} is running {}.", container.title());
        return Wait::new(Patience::Endless, ReasonCode::Initialising, message);
    }
    if let Some(why) = &pod.unschedulable {
        let message = format!("{subject} is waiting for a node: {why}");
        return Wait::new(Patience::Scheduling, ReasonCode::Unschedulable, message);
    }
    if let Some(wait) = of_failed_setup(pod, evidence) {
        return wait;
    }
    let is_local = pod.task.uid.starts_with(LOCAL_UID);
    match &pod.task.node {
        Some(node) if !is_local && pod.is_acknowledged => Wait::new(
            Patience::Endless,
            ReasonCode::Creating,
            format!("{subject} is starting on node {node}, which may have to pull the image."),
        ),
        Some(node) if !is_local => Wait::new(
            Patience::Node,
            ReasonCode::Creating,
            format!("{subject} is on node {node}, which has not taken it up yet."),
        ),
        _ => Wait::new(
            Patience::Scheduling,
            ReasonCode::Creating,
            format!("{subject} is being started."),
        ),
    }
}

/// What keeps a container from starting.
struct Obstacle {
    patience: Patience,
    code: ReasonCode,
    /// The words that stand between the pod and the container in the message.
    verb: &'static str,
}

impl Obstacle {
    /// Reads the kubelet's reason for a waiting container. Most reasons are not errors.
    fn of(reason: &str) -> Option<Self> {
        match reason {
            "InvalidImageName" | "ErrImageNeverPull" => Some(Self {
                patience: Patience::None,
                code: ReasonCode::ImagePull,
                verb: "cannot get the image of",
            }),
            "ErrImagePull"
            | "ImagePullBackOff"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => Some(Self {
                patience: Patience::Start,
                code: ReasonCode::ImagePull,
                verb: "cannot pull the image of",
            }),
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => {
                Some(Self {
                    patience: Patience::Start,
                    code: ReasonCode::ContainerConfig,
                    verb: "cannot set up",
                })
            }
            _ => None,
        }
    }
}

/// Returns the wait of a pod whose container the kubelet fails to start.
fn of_stuck_container(
    pod: &PodView,
    container: &Container,
    evidence: &Evidence<'_>,
) -> Option<Wait> {
    if container.state != ContainerState::Waiting {
        return None;
    }
    let reason = container.reason.as_deref()?;
    let obstacle = Obstacle::of(reason)?;
    let detail = container.message.as_deref().unwrap_or_default();
    let hint = match latest_warning(evidence.warnings, &["FailedToRetrieveImagePullSecret"]) {
        Some(warning) => format!(" {}", warning.message),
        None => String::new(),
    };
    let message = format!(
        "{} {} {} ({reason}): {detail}{hint}",
        evidence.subject(pod),
        obstacle.verb,
        container.title()
    );
    Some(Wait {
        culprit: Some(blame(pod, container)),
        ..Wait::new(obstacle.patience, obstacle.code, message)
    })
}

/// Returns the wait of a pod whose sidecar has not started, or whose init container keeps failing.
fn of_helper_that_holds_up(pod: &PodView, evidence: &Evidence<'_>) -> Option<Wait> {
    let name = pod.held_up_by.as_ref()?;
    let helper = pod
        .task
        .containers
        .iter()
        .find(|container| container.name == *name)?;
    let is_sidecar = helper.kind == ContainerKind::Sidecar;
    let last_end = match helper.state {
        ContainerState::Terminated => Some(helper),
        // A helper that is running again may be getting on with its work.
        ContainerState::Running if !is_sidecar => return None,
        ContainerState::Running if helper.restarts < RESTARTS_OF_A_LOOP => None,
        _ => pod.last_ends.iter().find(|end| end.name == *name),
    };
    let subject = evidence.subject(pod);
    let title = if is_sidecar {
        format!("sidecar {name}")
    } else {
        helper.title()
    };
    let Some(end) = last_end else {
        let message = format!("{subject} is waiting for its {title} to pass its startup probe.");
        return Some(Wait::new(
            Patience::Endless,
            ReasonCode::Initialising,
            message,
        ));
    };
    let message = format!(
        "{subject} is waiting for its {title}, which keeps ending. It last exited with code {}.",
        end.exit_code.unwrap_or(-1)
    );
    Some(Wait {
        culprit: Some(blame(pod, end)),
        ..Wait::new(Patience::Start, ReasonCode::CrashLoop, message)
    })
}

/// Returns the wait of a pod whose volumes or network its node fails to set up.
fn of_failed_setup(pod: &PodView, evidence: &Evidence<'_>) -> Option<Wait> {
    let mut containers = pod.task.containers.iter();
    let has_any_started = containers.any(|container| container.state != ContainerState::Waiting);
    if has_any_started || pod.has_sandbox {
        return None;
    }
    let subject = evidence.subject(pod);
    let warnings = evidence.warnings;
    if let Some(warning) = latest_warning(warnings, &["FailedMount", "FailedAttachVolume"]) {
        let message = format!("{subject} cannot mount a volume: {}", warning.message);
        return Some(Wait::new(Patience::Mount, ReasonCode::Volume, message));
    }
    let warning = latest_warning(warnings, &["FailedCreatePodSandBox"])?;
    let message = format!(
        "{subject} cannot be set up by its node: {}",
        warning.message
    );
    Some(Wait::new(Patience::Node, ReasonCode::Sandbox, message))
}

fn latest_warning<'a>(warnings: &'a [Warning], reasons: &[&str]) -> Option<&'a Warning> {
    warnings
        .iter()
        .rfind(|warning| reasons.contains(&warning.reason.as_str()))
}
