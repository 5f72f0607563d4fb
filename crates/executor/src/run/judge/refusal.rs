//! Tells the cluster's refusals that will pass from those that will not.

use std::sync::LazyLock;

use regatta_model::cluster::SubmissionRules;
use regatta_model::cluster::pattern::Pattern;

use crate::backend::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// It is the job itself that is refused.
    Fatal,
    /// A namespace, an account or a permission is missing, and may be on its way.
    Doubtful,
    /// The namespace's quota is used up for now.
    Quota,
    /// The cluster is in trouble, and the job is not at fault.
    Recoverable,
}

/// Matches a refusal by one of a namespace's rules, which hold for a pod whoever makes it.
static NAMESPACE_RULE: LazyLock<Pattern> = LazyLock::new(|| {
    let pattern = "violates PodSecurity|failed quota: .* must specify|usage per (Container|Pod)|\
                   limit to request ratio";
    Pattern::from(pattern.to_owned())
});

/// Matches a refusal by an admission webhook or policy.
static ADMISSION_RULE: LazyLock<Pattern> = LazyLock::new(|| {
    let pattern = "(admission webhook|ValidatingAdmissionPolicy) .* denied";
    Pattern::from(pattern.to_owned())
});

/// Whether the refusal of a bare pod in a dry run shows that a Job's pods will be refused too.
pub fn dooms_pods(message: &str, rules: &SubmissionRules) -> bool {
    NAMESPACE_RULE.matches(message) && by_message(message, rules) == Some(Refusal::Fatal)
}

/// Classifies the error of one of the executor's own calls.
pub fn of_call(error: &Error, rules: &SubmissionRules) -> Refusal {
    if let Some(refusal) = by_message(&error.to_string(), rules) {
        return refusal;
    }
    match error {
        Error::Invalid(_) => Refusal::Fatal,
        Error::Forbidden(_) | Error::NotFound(_) => Refusal::Doubtful,
        Error::Unavailable(_) | Error::Throttled(_) | Error::AlreadyExists => Refusal::Recoverable,
    }
}

/// Classifies a controller's failure to make pods, from the message of its event.
pub fn of_event(message: &str, rules: &SubmissionRules) -> Refusal {
    if let Some(refusal) = by_message(message, rules) {
        return refusal;
    }
    let is_refused = ["forbidden", "denied", "invalid"]
        .iter()
        .any(|word| message.contains(word));
    if is_refused {
        Refusal::Doubtful
    } else {
        Refusal::Recoverable
    }
}

/// Returns what the message alone settles. The cluster's patterns come before the built-in ones.
fn by_message(message: &str, rules: &SubmissionRules) -> Option<Refusal> {
    if any_matches(&rules.recoverable_errors, message) {
        Some(Refusal::Recoverable)
    } else if any_matches(&rules.fatal_errors, message)
        || NAMESPACE_RULE.matches(message)
        || ADMISSION_RULE.matches(message)
    {
        Some(Refusal::Fatal)
    } else if message.contains("exceeded quota") {
        Some(Refusal::Quota)
    } else {
        None
    }
}

fn any_matches(patterns: &[Pattern], message: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(message))
}
