//! The judge's main question: is the run waiting, running or over?

use regatta_model::DateTime;
use regatta_model::job::run::{Outcome, TaskState};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::PodView;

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
    /// Whether the run is over through the failure of a particular container.
    pub fn blames_a_container(&self) -> bool {
        match self {
            Self::Over(outcome) | Self::ApparentlyOver(outcome) => outcome.failure.is_some(),
            Self::Waiting(_) | Self::Running { .. } => false,
        }
    }
}

pub fn assess(evidence: &Evidence<'_>) -> Assessment {
    if let Some(outcome) = ending::certain(evidence) {
        return Assessment::Over(outcome);
    }
    if let Some(outcome) = ending::apparent(evidence) {
        return Assessment::ApparentlyOver(outcome);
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
        reason: running_reason(&pods),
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
