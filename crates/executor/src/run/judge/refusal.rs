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
    Recoverable,
}

/// Rules of a namespace, which hold for a pod whoever makes it.
static OF_NAMESPACE: LazyLock<Pattern> = LazyLock::new(|| {
    "violates PodSecurity|failed quota: .* must specify|usage per (Container|Pod)|limit to request ratio"
        .to_owned()
        .into()
});
static OF_ADMISSION: LazyLock<Pattern> = LazyLock::new(|| {
    "(admission webhook|ValidatingAdmissionPolicy) .* denied"
        .to_owned()
        .into()
});

/// Whether the refusal of a bare pod in a dry run shows that a Job's pods will be refused too.
pub fn dooms_pods(message: &str, rules: &SubmissionRules) -> bool {
    OF_NAMESPACE.matches(message) && by_message(message, rules) == Some(Refusal::Fatal)
}

/// What the message alone settles.
fn by_message(message: &str, rules: &SubmissionRules) -> Option<Refusal> {
    let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(message));
    if any(&rules.recoverable_errors) {
        Some(Refusal::Recoverable)
    } else if any(&rules.fatal_errors)
        || OF_NAMESPACE.matches(message)
        || OF_ADMISSION.matches(message)
    {
        Some(Refusal::Fatal)
    } else {
        message.contains("exceeded quota").then_some(Refusal::Quota)
    }
}

/// Of a call of our own.
pub fn of_call(error: &Error, rules: &SubmissionRules) -> Refusal {
    by_message(&error.to_string(), rules).unwrap_or(match error {
        Error::Invalid(_) => Refusal::Fatal,
        Error::Forbidden(_) | Error::NotFound(_) => Refusal::Doubtful,
        Error::Unavailable(_) | Error::Throttled(_) | Error::AlreadyExists => Refusal::Recoverable,
    })
}

/// Of a controller's attempt to make pods, as an event tells it.
pub fn of_pods(message: &str, rules: &SubmissionRules) -> Refusal {
    let is_refused = ["forbidden", "denied", "invalid"]
        .iter()
        .any(|word| message.contains(word));
    by_message(message, rules).unwrap_or(if is_refused {
        Refusal::Doubtful
    } else {
        Refusal::Recoverable
    })
}
