//! Makes a run's outcome say so if its outputs or checkpoints were not all stored.

use regatta_agent::NOT_STORED;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::reason::ReasonCode;

use crate::cache::Objects;

/// The agent has left the cause in its container's status. A job that has lost its results is not
/// run again, since a limit would only be passed once more.
pub fn account_for_results(mut outcome: Outcome, objects: &Objects) -> Outcome {
    let loss = objects.pods().find_map(|pod| {
        let message = pod
            .main()?
            .message
            .as_ref()
            .filter(|message| message.starts_with(NOT_STORED))?;
        Some(format!("In task {}, {message}.", pod.task.name))
    });
    let Some(loss) = loss else {
        return outcome;
    };
    if outcome.verdict == Verdict::Succeeded {
        let message = format!("Its program has succeeded. {loss}");
        return Outcome::new(Verdict::Aborted, ReasonCode::NotStored, message);
    }
    if !outcome.reason.message.contains(NOT_STORED) {
        outcome.reason.message += &format!(" {loss}");
    }
    outcome
}
