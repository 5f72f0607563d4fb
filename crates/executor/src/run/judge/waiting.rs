//! Why a run has not started, and how long that may go on.

use regatta_model::job::Failure;
use regatta_model::job::run::{ContainerKind, ContainerState, TaskState};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::{Phase, PodView, kinds};

use super::Evidence;
use super::failure::blame;
use super::refusal::{self, Refusal};
use crate::backend::Warning;
use crate::cache::{LOCAL_UID, WorkloadView};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Patience {
    /// It can never work.
    None,
    /// Someone may yet push the image or make the Secret.
    Start,
    /// Volumes can be slow to attach.
    Mount,
    /// Its node is at fault, and another may do better.
    Node,
    /// The cluster may be adding a node.
    Scheduling,
    /// It is not an error: a slow pull, a long download, a namespace's quota.
    Endless,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub reason: Reason,
    pub patience: Patience,
    pub culprit: Option<Failure>,
    /// Of the pod that it is about.
    pub node: Option<String>,
}

fn wait(patience: Patience, code: ReasonCode, message: impl AsRef<str>) -> Wait {
    Wait {
        reason: Reason::new(code, message),
        patience,
        culprit: None,
        node: None,
    }
}

/// The most pressing of the reasons why pods are pending or missing.
pub fn explain(pods: &[&PodView], evidence: &Evidence<'_>) -> Wait {
    let (warnings, workloads) = (evidence.warnings, || evidence.objects.workloads());
    if let Some(queue) = evidence.kueue.filter(|_| {
        pods.is_empty()
            && workloads().any(|view| !view.is_noticed || view.status.phase == Phase::Suspended)
    }) {
        let why = warnings
            .last()
            .map(|warning| format!(": {}", warning.message))
            .unwrap_or(".".to_owned());
        return wait(
            Patience::Endless,
            ReasonCode::Kueue,
            format!("Waiting for Kueue to admit it from the LocalQueue {queue}{why}"),
        );
    }
    let operator =
        |view: &WorkloadView| kinds::find(&view.object.api_version, &view.object.kind)?.operator();
    if let Some(operator) = workloads()
        .filter(|view| !view.is_noticed && pods.is_empty())
        .find_map(operator)
    {
        let why = warnings
            .last()
            .map_or("Check that it is running.", |warning| &warning.message);
        return wait(
            Patience::Start,
            ReasonCode::OperatorSilent,
            format!("Waiting for {operator} to take it up. {why}"),
        );
    }
    let pending = pods
        .iter()
        .filter(|pod| pod.task.state == TaskState::Pending);
    let of_pods = pending
        .map(|pod| Wait {
            node: pod.task.node.clone(),
            ..of_pod(pod, pods.len() > 1, warnings)
        })
        .min_by_key(|wait| wait.patience);
    of_pods.unwrap_or_else(|| match warnings.last() {
        Some(Warning { message, .. }) => {
            let refused = |patience| {
                wait(
                    patience,
                    ReasonCode::PodRefused,
                    format!("The cluster refuses its pods: {message}"),
                )
            };
            match refusal::of_pods(message, evidence.rules) {
                Refusal::Quota => wait(
                    Patience::Endless,
                    ReasonCode::NamespaceQuota,
                    format!("Waiting for the namespace's quota: {message}"),
                ),
                Refusal::Fatal => refused(Patience::None),
                Refusal::Doubtful => refused(Patience::Start),
                Refusal::Recoverable => wait(
                    Patience::Scheduling,
                    ReasonCode::PodsMissing,
                    format!("Its pods have not been created: {message}"),
                ),
            }
        }
        None if pods.is_empty() && evidence.completion.pods.is_some() => wait(
            Patience::Scheduling,
            ReasonCode::Creating,
            "Its pods are being created.",
        ),
        None => wait(
            Patience::Endless,
            ReasonCode::Creating,
            "Its pods are being created.",
        ),
    })
}

fn of_pod(pod: &PodView, among_others: bool, warnings: &[Warning]) -> Wait {
    let subject = if among_others {
        format!("Task {}", pod.task.name)
    } else {
        "Its pod".to_owned()
    };
    let warning = |reasons: &[&str]| {
        warnings
            .iter()
            .rfind(|warning| reasons.contains(&warning.reason.as_str()))
    };
    // Init containers come first, and until they are done the others say only `PodInitializing`.
    for container in pod
        .task
        .containers
        .iter()
        .filter(|container| container.state == ContainerState::Waiting)
    {
        let reason = container.reason.as_deref().unwrap_or_default();
        let (patience, code, what) = match reason {
            "InvalidImageName" | "ErrImageNeverPull" => (
                Patience::None,
                ReasonCode::ImagePull,
                "cannot get the image of",
            ),
            "ErrImagePull"
            | "ImagePullBackOff"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => (
                Patience::Start,
                ReasonCode::ImagePull,
                "cannot pull the image of",
            ),
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => (
                Patience::Start,
                ReasonCode::ContainerConfig,
                "cannot set up",
            ),
            _ => continue,
        };
        let detail = container.message.as_deref().unwrap_or_default();
        let hint = warning(&["FailedToRetrieveImagePullSecret"])
            .map(|found| format!(" {}", found.message))
            .unwrap_or_default();
        let message = format!(
            "{subject} {what} {} ({reason}): {detail}{hint}",
            container.title()
        );
        return Wait {
            culprit: Some(blame(pod, container)),
            ..wait(patience, code, message)
        };
    }
    let initialising = pod.task.containers.iter().find(|container| {
        container.kind == ContainerKind::Init && container.state == ContainerState::Running
    });
    let is_set_up = pod
        .task
        .containers
        .iter()
        .any(|container| container.state != ContainerState::Waiting)
        || pod.has_sandbox;
    if let Some(container) = initialising {
        wait(
            Patience::Endless,
            ReasonCode::Initialising,
            format!("{subject} is running {}.", container.title()),
        )
    } else if let Some(why) = &pod.unschedulable {
        wait(
            Patience::Scheduling,
            ReasonCode::Unschedulable,
            format!("{subject} is waiting for a node: {why}"),
        )
    } else if let Some(found) =
        warning(&["FailedMount", "FailedAttachVolume"]).filter(|_| !is_set_up)
    {
        wait(
            Patience::Mount,
            ReasonCode::Volume,
            format!("{subject} cannot mount a volume: {}", found.message),
        )
    } else if let Some(found) = warning(&["FailedCreatePodSandBox"]).filter(|_| !is_set_up) {
        wait(
            Patience::Node,
            ReasonCode::Sandbox,
            format!("{subject} cannot be set up by its node: {}", found.message),
        )
    } else if let Some(node) = pod
        .task
        .node
        .as_ref()
        .filter(|_| !pod.task.uid.starts_with(LOCAL_UID))
    {
        match pod.is_acknowledged {
            true => wait(
                Patience::Endless,
                ReasonCode::Creating,
                format!("{subject} is starting on node {node}, which may have to pull the image."),
            ),
            false => wait(
                Patience::Node,
                ReasonCode::Creating,
                format!("{subject} is on node {node}, which has not taken it up yet."),
            ),
        }
    } else {
        wait(
            Patience::Scheduling,
            ReasonCode::Creating,
            format!("{subject} is being started."),
        )
    }
}
