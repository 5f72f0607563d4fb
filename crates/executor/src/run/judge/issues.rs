//! What to do about pods that do not start, do not end, or are cut off: the cluster's checks, then the defaults.

use regatta_model::DateTime;
use regatta_model::cluster::{CheckAction, PodIssues};
use regatta_model::job::run::{ContainerState, Outcome, TaskState, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use regatta_render::PodView;

use super::{Evidence, Patience, Wait};

/// How long a wait may go on, and how the run ends if it does.
pub struct Limit {
    /// Tells one trouble from another, so that each has its own clock.
    pub key: String,
    pub grace: Period,
    pub outcome: Outcome,
}

/// `None` for a wait that may last for ever. `is_ours` is false where another system, or the queue's `readyTimeout`,
/// decides how long pods may lack nodes.
pub fn limit(
    wait: &Wait,
    evidence: &Evidence<'_>,
    rules: &PodIssues,
    is_ours: bool,
) -> Option<Limit> {
    let mut code = wait.reason.code.clone();
    let (key, grace, verdict, detail) = match (first_check(evidence, rules), wait.patience) {
        (Some((index, text)), _) => {
            let check = &rules.checks[index];
            let detail = if wait
                .reason
                .message
                .contains(text.split_once(": ").map_or("", |(_, message)| message))
            {
                String::new()
            } else {
                format!(" ({text})")
            };
            (
                format!("check {index}"),
                check.after.unwrap_or(Period::seconds(0)),
                verdict_of(check.action)?,
                detail,
            )
        }
        (None, patience) => {
            let (grace, verdict) = match patience {
                Patience::None => (Period::seconds(0), Verdict::Aborted),
                Patience::Start => (rules.start_grace, Verdict::Aborted),
                Patience::Mount => (rules.mount_grace, Verdict::Aborted),
                Patience::Node => (rules.mount_grace, Verdict::Interrupted),
                Patience::Scheduling if is_ours => (rules.scheduling_grace, Verdict::Returned),
                Patience::Scheduling | Patience::Endless => return None,
            };
            if code == ReasonCode::Creating {
                code = match patience {
                    Patience::Node => ReasonCode::NodeSilent,
                    _ if evidence.objects.pods.is_empty() => ReasonCode::PodsMissing,
                    _ => ReasonCode::Unschedulable,
                };
            }
            (code.to_string(), grace, verdict, String::new())
        }
    };
    let lead = if grace.0.is_zero() {
        "It cannot start.".to_owned()
    } else {
        format!("It could not start within {grace}.")
    };
    let outcome = Outcome::new(
        verdict,
        code,
        format!("{lead} {}{detail}", wait.reason.message),
    );
    Some(Limit {
        key,
        grace,
        outcome: Outcome {
            failure: wait.culprit.clone(),
            node: wait.node.clone(),
            ..outcome
        },
    })
}

fn verdict_of(action: CheckAction) -> Option<Verdict> {
    match action {
        CheckAction::Wait => None,
        CheckAction::Retry => Some(Verdict::Interrupted),
        CheckAction::Fail => Some(Verdict::Aborted),
    }
}

/// The first check that matches, with the text that it matched.
fn first_check(evidence: &Evidence<'_>, rules: &PodIssues) -> Option<(usize, String)> {
    rules.checks.iter().enumerate().find_map(|(index, check)| {
        let events = evidence.warnings.iter().map(|warning| {
            (
                &check.event,
                format!("{}: {}", warning.reason, warning.message),
            )
        });
        let pending = evidence
            .objects
            .pods()
            .filter(|pod| pod.task.state == TaskState::Pending);
        let waiting = pending
            .flat_map(|pod| &pod.task.containers)
            .filter(|container| container.state == ContainerState::Waiting);
        let waiting = waiting.filter_map(|container| {
            Some((
                &check.waiting,
                format!(
                    "{}: {}",
                    container.reason.as_ref()?,
                    container.message.as_deref().unwrap_or_default()
                ),
            ))
        });
        let (_, text) = events.chain(waiting).find(|(pattern, text)| {
            pattern
                .as_ref()
                .is_some_and(|pattern| pattern.matches(text))
        })?;
        Some((index, text))
    })
}

/// Lets the cluster's checks say whose fault a failure is.
pub fn reconsider(mut outcome: Outcome, rules: &PodIssues) -> Outcome {
    let matching = rules.checks.iter().find(|check| {
        check
            .failure
            .as_ref()
            .is_some_and(|pattern| pattern.matches(&outcome.reason.message))
    });
    let is_failure = [Verdict::Failed, Verdict::Interrupted].contains(&outcome.verdict);
    if let Some(verdict) = matching
        .filter(|_| is_failure)
        .and_then(|check| verdict_of(check.action))
    {
        if (outcome.verdict, verdict) == (Verdict::Failed, Verdict::Interrupted) {
            outcome.reason.code = ReasonCode::KnownFault;
        }
        outcome.verdict = verdict;
    }
    outcome
}

/// A pod that its node may never report on again.
pub struct Silence {
    pub reason: Reason,
    /// When it is given up on.
    pub until: DateTime,
    pub outcome: Outcome,
}

pub fn silence(
    pod: &PodView,
    unreachable_since: Option<DateTime>,
    rules: &PodIssues,
) -> Option<Silence> {
    let (task, node) = (
        &pod.task.name,
        pod.task.node.as_ref().filter(|_| pod.is_live())?,
    );
    let overdue = pod
        .gone_by
        .map(|time| time + rules.terminating_grace.as_delta());
    let (reason, until, code, message) = match unreachable_since {
        Some(since) => (
            Reason::new(
                ReasonCode::NodeUnreachable,
                format!(
                    "Node {node} of task {task} is unreachable. It is given up on after {}.",
                    rules.node_loss_grace
                ),
            ),
            overdue
                .into_iter()
                .fold(since + rules.node_loss_grace.as_delta(), DateTime::min),
            ReasonCode::NodeLost,
            format!("Node {node} of task {task} was lost. The program may still be running there."),
        ),
        None => (
            Reason::new(
                ReasonCode::Terminating,
                format!("The pod of task {task} is being deleted, and not by Regatta."),
            ),
            overdue?,
            ReasonCode::StuckTerminating,
            format!(
                "The pod of task {task} was deleted, and node {node} has not confirmed its end."
            ),
        ),
    };
    Some(Silence {
        reason,
        until,
        outcome: Outcome {
            node: Some(node.clone()),
            ..Outcome::new(Verdict::Interrupted, code, message)
        },
    })
}
