//! When to give up on a pod that its node may never report on again.
//!
//! A pod is *silent* while its node is unreachable, and while it is being deleted and its node has
//! not confirmed its end.

use regatta_model::DateTime;
use regatta_model::cluster::PodIssues;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::PodView;

pub struct Silence<'a> {
    pub pod: &'a PodView,
    /// What the run shows while the pod still has time.
    pub reason: Reason,
    /// When the pod is given up on.
    pub until: DateTime,
    /// How the run ends then, if it cannot do without the pod.
    pub outcome: Outcome,
}

impl Silence<'_> {
    pub fn is_overdue(&self, now: DateTime) -> bool {
        self.until <= now
    }
}

/// Returns the pod's silence, if it is silent. `unreachable_since` is about the pod's node.
pub fn of<'a>(
    pod: &'a PodView,
    unreachable_since: Option<DateTime>,
    rules: &PodIssues,
) -> Option<Silence<'a>> {
    if !pod.is_live() {
        return None;
    }
    let task = &pod.task.name;
    let node = pod.task.node.as_deref()?;
    let stuck_at = pod
        .gone_by
        .map(|gone_by| gone_by + rules.terminating_grace.as_delta());

    if let Some(since) = unreachable_since {
        let grace = rules.node_loss_grace;
        let lost_at = since + grace.as_delta();
        let notice =
            format!("Node {node} of task {task} is unreachable. It is given up on after {grace}.");
        let ending =
            format!("Node {node} of task {task} was lost. The program may still be running there.");
        return Some(Silence {
            pod,
            reason: Reason::new(ReasonCode::NodeUnreachable, notice),
            until: stuck_at.map_or(lost_at, |stuck_at| stuck_at.min(lost_at)),
            outcome: interrupted_on(node, ReasonCode::NodeLost, ending),
        });
    }

    let until = stuck_at?;
    let notice = format!("The pod of task {task} is being deleted, and not by Regatta.");
    let ending =
        format!("The pod of task {task} was deleted, and node {node} has not confirmed its end.");
    Some(Silence {
        pod,
        reason: Reason::new(ReasonCode::Terminating, notice),
        until,
        outcome: interrupted_on(node, ReasonCode::StuckTerminating, ending),
    })
}

fn interrupted_on(node: &str, code: ReasonCode, message: String) -> Outcome {
    Outcome {
        node: Some(node.to_owned()),
        ..Outcome::new(Verdict::Interrupted, code, message)
    }
}
