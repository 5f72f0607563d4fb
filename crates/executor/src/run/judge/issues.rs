//! Applies a cluster's `podIssues`: how long a pod may fail to start, and whose fault a failure is.
//!
//! The first of the cluster's checks that matches decides. If none does, the built-in graces apply.

use regatta_model::cluster::pattern::Pattern;
use regatta_model::cluster::{CheckAction, PodIssues};
use regatta_model::job::run::{ContainerState, Outcome, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_model::units::duration::Period;

use super::evidence::Evidence;
use super::waiting::{Patience, Wait};

const NO_GRACE: Period = Period::seconds(0);

/// How long a wait may go on, and how the run ends if it goes on longer.
pub struct Limit {
    /// The key tells one issue from another, so that each is timed on its own.
    pub key: String,
    pub grace: Period,
    pub outcome: Outcome,
}

/// Whether `schedulingGrace` limits how long a run's pods may lack nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum SchedulingGrace {
    Applies,
    /// Kueue, Volcano or the queue's `readyTimeout` sets the limit instead.
    Waived,
}

/// One of the cluster's checks that matches the evidence.
struct MatchedCheck {
    /// The check's position in the cluster's list.
    index: usize,
    /// The text that it has matched, as `Reason: message`.
    text: String,
}

/// Returns the limit of a wait, or `None` if the wait may last for ever.
pub fn limit(
    wait: &Wait,
    evidence: &Evidence<'_>,
    rules: &PodIssues,
    scheduling_grace: SchedulingGrace,
) -> Option<Limit> {
    match first_matching_check(evidence, rules) {
        Some(matched) => limit_by_check(wait, &matched, rules),
        None => built_in_limit(wait, evidence, rules, scheduling_grace),
    }
}

fn limit_by_check(wait: &Wait, matched: &MatchedCheck, rules: &PodIssues) -> Option<Limit> {
    let check = &rules.checks[matched.index];
    let verdict = verdict_of(check.action)?;
    let grace = check.after.unwrap_or(NO_GRACE);
    let mut message = give_up_message(wait, grace);
    // What the check has matched is added, unless the wait's own message says it already.
    let (_, matched_message) = matched.text.split_once(": ").unwrap_or_default();
    if !wait.reason.message.contains(matched_message) {
        message += &format!(" ({})", matched.text);
    }
    Some(Limit {
        key: format!("check {}", matched.index),
        grace,
        outcome: give_up(wait, verdict, wait.reason.code.clone(), message),
    })
}

fn built_in_limit(
    wait: &Wait,
    evidence: &Evidence<'_>,
    rules: &PodIssues,
    scheduling_grace: SchedulingGrace,
) -> Option<Limit> {
    let grace = match wait.patience {
        Patience::None => NO_GRACE,
        Patience::Start => rules.start_grace,
        Patience::Mount | Patience::Node => rules.mount_grace,
        Patience::Scheduling if scheduling_grace == SchedulingGrace::Applies => {
            rules.scheduling_grace
        }
        Patience::Scheduling | Patience::Endless => return None,
    };
    let verdict = match wait.patience {
        Patience::Node => Verdict::Interrupted,
        Patience::Scheduling => Verdict::Returned,
        _ => Verdict::Aborted,
    };
    // `creating` describes an ordinary step, so a run that ends in it gets a code for what stalled.
    let code = match &wait.reason.code {
        ReasonCode::Creating if wait.patience == Patience::Node => ReasonCode::NodeSilent,
        ReasonCode::Creating if !evidence.has_pods() => ReasonCode::PodsMissing,
        ReasonCode::Creating => ReasonCode::Unschedulable,
        other => other.clone(),
    };
    Some(Limit {
        key: code.to_string(),
        grace,
        outcome: give_up(wait, verdict, code, give_up_message(wait, grace)),
    })
}

fn give_up_message(wait: &Wait, grace: Period) -> String {
    let why = &wait.reason.message;
    if grace.0.is_zero() {
        format!("It cannot start. {why}")
    } else {
        format!("It could not start within {grace}. {why}")
    }
}

fn give_up(wait: &Wait, verdict: Verdict, code: ReasonCode, message: String) -> Outcome {
    Outcome {
        failure: wait.culprit.clone(),
        node: wait.node.clone(),
        ..Outcome::new(verdict, code, message)
    }
}

fn verdict_of(action: CheckAction) -> Option<Verdict> {
    match action {
        CheckAction::Wait => None,
        CheckAction::Retry => Some(Verdict::Interrupted),
        CheckAction::Fail => Some(Verdict::Aborted),
    }
}

fn first_matching_check(evidence: &Evidence<'_>, rules: &PodIssues) -> Option<MatchedCheck> {
    for (index, check) in rules.checks.iter().enumerate() {
        if let Some(pattern) = &check.event
            && let Some(text) = matching_event(pattern, evidence)
        {
            return Some(MatchedCheck { index, text });
        }
        if let Some(pattern) = &check.waiting
            && let Some(text) = matching_container(pattern, evidence)
        {
            return Some(MatchedCheck { index, text });
        }
    }
    None
}

/// Returns the text of the first warning that matches.
fn matching_event(pattern: &Pattern, evidence: &Evidence<'_>) -> Option<String> {
    evidence
        .warnings
        .iter()
        .map(|warning| format!("{}: {}", warning.reason, warning.message))
        .find(|text| pattern.matches(text))
}

/// Returns the text of the first waiting container of a pending pod that matches.
fn matching_container(pattern: &Pattern, evidence: &Evidence<'_>) -> Option<String> {
    for pod in evidence.pending_pods() {
        for container in &pod.task.containers {
            if container.state == ContainerState::Waiting
                && let Some(reason) = &container.reason
            {
                let message = container.message.as_deref().unwrap_or_default();
                let text = format!("{reason}: {message}");
                if pattern.matches(&text) {
                    return Some(text);
                }
            }
        }
    }
    None
}

/// Lets the cluster's checks say whose fault a failure is.
pub fn reconsider(mut outcome: Outcome, rules: &PodIssues) -> Outcome {
    if !matches!(outcome.verdict, Verdict::Failed | Verdict::Interrupted) {
        return outcome;
    }
    let matching = rules.checks.iter().find(|check| {
        let pattern = check.failure.as_ref();
        pattern.is_some_and(|pattern| pattern.matches(&outcome.reason.message))
    });
    let Some(verdict) = matching.and_then(|check| verdict_of(check.action)) else {
        return outcome;
    };
    if outcome.verdict == Verdict::Failed && verdict == Verdict::Interrupted {
        outcome.reason.code = ReasonCode::KnownFault;
    }
    outcome.verdict = verdict;
    outcome
}
