//! The judge's main question: is the run waiting, running or over?

use regatta_model::DateTime;
use regatta_model::job::run::{ContainerKind, ContainerState, Outcome, TaskState, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::{Phase, PodView};

use super::evidence::Evidence;
use super::waiting::Wait;
use super::{ending, waiting};

#[derive(Debug, PartialEq)]
pub enum Assessment {
    Waiting(Wait),
    Running {
        /// When the first pod started, if any has been seen to.
        since: Option<DateTime>,
        reason: Reason,
        /// What holds up the pods that have not started, if there are any.
        straggler: Option<Wait>,
    },
    /// The run's pods prove that it is over.
    Over(Outcome),
    /// The run seems over. The watch on pods may be behind, so a direct read has to confirm it.
    ApparentlyOver(Outcome),
}

impl Assessment {
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over(_) | Self::ApparentlyOver(_))
    }
    /// Whether the run has had a setback that its controller may have caused. No controller evicts.
    pub fn may_be_controllers_doing(&self) -> bool {
        match self {
            Self::Over(outcome) | Self::ApparentlyOver(outcome) => {
                matches!(outcome.verdict, Verdict::Failed | Verdict::Interrupted)
                    && outcome.reason.code != ReasonCode::Evicted
            }
            Self::Waiting(_) | Self::Running { .. } => false,
        }
    }

    /// Whether the run is over through the failure of a particular container.
    pub fn blames_a_container(&self) -> bool {
        match self {
            Self::Over(outcome) | Self::ApparentlyOver(outcome) => outcome.failure.is_some(),
            Self::Waiting(_) | Self::Running { .. } => false,
        }
    }
}

pub fn assess(evidence: &Evidence<'_>) -> Assessment {
    if let Some(ending) = ending::of(evidence) {
        return ending;
    }
    let pods: Vec<&PodView> = evidence.objects.pods().collect();
    if !has_started(evidence, &pods) {
        return Assessment::Waiting(waiting::explain(evidence));
    }
    let straggler = if evidence.pending_pods().is_empty() {
        None
    } else {
        Some(waiting::explain(evidence))
    };
    Assessment::Running {
        since: pods.iter().filter_map(|pod| pod.task.started_at).min(),
        reason: lingering_helper(evidence)
            .or_else(|| unready_cluster(evidence))
            .unwrap_or_else(|| running_reason(&pods)),
        straggler,
    }
}

/// An operator may call its job ready as soon as the leader runs, so the pods decide wherever there
/// are some to count.
fn has_started(evidence: &Evidence<'_>, pods: &[&PodView]) -> bool {
    if pods.is_empty() {
        return evidence
            .objects
            .workloads()
            .any(|workload| workload.status.pods_ready && workload.object.kind != "Job");
    }
    let started = pods
        .iter()
        .filter(|pod| pod.task.started_at.is_some())
        .count();
    match evidence.completion.pods {
        Some(expected) => started >= expected as usize,
        None => started > 0,
    }
}

/// Names a container that keeps the run going although every main container has finished.
fn lingering_helper(evidence: &Evidence<'_>) -> Option<Reason> {
    let mut pods = evidence.objects.pods();
    let is_work_done = pods
        .clone()
        .all(|pod| pod.task.state == TaskState::Succeeded);
    if !evidence.completion.gang || !is_work_done {
        return None;
    }
    let pod = pods.find(|pod| pod.is_live() && !pod.has_exited())?;
    let helper = pod.task.containers.iter().find(|container| {
        container.kind == ContainerKind::Sidecar && container.state == ContainerState::Running
    })?;
    let message = format!(
        "{} has finished its {}, but its {} is still running. A manifest's `mainContainer` ends \
         such helpers.",
        evidence.subject(pod),
        pod.main()?.title(),
        helper.title()
    );
    Some(Reason::new(ReasonCode::Running, message))
}

/// Explains a run whose pods are up, while its operator has not yet given them the program.
fn unready_cluster(evidence: &Evidence<'_>) -> Option<Reason> {
    evidence.completion.vital_role.as_ref()?;
    let is_pending = evidence.workloads().next()?.status.phase == Phase::Pending;
    let message = "Its cluster is starting. The entry point is submitted once all pods are ready.";
    is_pending.then(|| Reason::new(ReasonCode::Running, message))
}

fn running_reason(pods: &[&PodView]) -> Reason {
    let message = match pods {
        [] => "Running.".to_owned(),
        [pod] => {
            let node = pod.task.node.as_deref().unwrap_or("unknown");
            format!("Running on node {node}.")
        }
        _ => {
            let running = pods
                .iter()
                .filter(|pod| pod.task.state == TaskState::Running)
                .count();
            format!("{running} of {} tasks are running.", pods.len())
        }
    };
    Reason::new(ReasonCode::Running, message)
}
