//! Notices a run in which nothing happens any more, and an interactive run that has no terminal.
//!
//! Silent logs only raise a suspicion, since a cut link looks the same. A run has stalled only if
//! each of its agents has answered, and has said that its program is silent too.

use std::collections::HashMap;
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::job::run::{Outcome, TaskState, Verdict};
use regatta_model::job::spec::{Stall, StallAction};
use regatta_model::reason::{Reason, ReasonCode};
use tokio::time::{Instant, timeout};

use super::driver::{Driver, Halt};
use crate::cache::Objects;
use crate::contact::Contact;
use crate::sessions::Presence;

const PROBE_DEADLINE: Duration = Duration::from_secs(60);
/// A silence is looked at this many times before it is long enough.
pub const LOOKS_PER_STALL: u32 = 5;
/// An interactive run waits this long for its session.
const LONGEST_UNATTACHED: Duration = Duration::from_secs(120);
/// A session also breaks when its pod ends, and that cause gets this long to show.
const AFTER_LOSS: Duration = Duration::from_secs(2);

/// A time that has passed only when it has both on the clock and in the server's answered time.
/// While the server is away, neither logs nor sessions can move.
#[derive(Clone, Copy)]
struct Due {
    time: Instant,
    answered: Duration,
}

impl Due {
    fn after(length: Duration, contact: &Contact) -> Self {
        Self {
            time: Instant::now() + length,
            answered: contact.answered_time() + length,
        }
    }

    fn has_passed(self, contact: &Contact) -> bool {
        Instant::now() >= self.time && contact.answered_time() >= self.answered
    }
}

#[derive(Default)]
pub struct Liveness {
    /// When each pod had last printed at the last look, by its UID.
    printed: HashMap<String, i64>,
    /// When the agents are asked next, or when the wait for a terminal is over.
    due: Option<Due>,
    warning: Option<Reason>,
}

impl Driver {
    /// Halts a run that has stalled, or returns the warning for one that is only to be warned.
    pub(super) async fn check_stall(
        &self,
        stall: Stall,
        objects: &Objects,
        state: &mut Liveness,
    ) -> Result<Option<Reason>, Halt> {
        let contact = &self.context.contact;
        let after = stall.after.0;
        let printed = self.shipper.last_output();
        if printed != state.printed {
            *state = Liveness {
                printed,
                ..Liveness::default()
            };
        }
        let due = *state.due.get_or_insert_with(|| Due::after(after, contact));
        if !due.has_passed(contact) {
            return Ok(state.warning.clone());
        }

        let mut orders = self.orders.clone();
        let has_checkpoints = orders.borrow().has_checkpoints;
        let probe = timeout(
            PROBE_DEADLINE,
            self.attendants.shortest_silence(has_checkpoints),
        );
        let silence = tokio::select! {
            answer = probe => answer.ok().flatten(),
            Ok(()) = orders.changed() => None,
        };
        state.due = Some(Due::after(after / LOOKS_PER_STALL, contact));
        let Some(silence) = silence else {
            return Ok(state.warning.clone());
        };
        if silence < after {
            state.due = Some(Due::after(after - silence, contact));
            state.warning = None;
            return Ok(None);
        }

        let message = describe_stall(stall, objects, &state.printed);
        let verdict = match stall.action {
            StallAction::Warn => {
                state.warning = Some(Reason::new(ReasonCode::Stalled, message));
                return Ok(state.warning.clone());
            }
            StallAction::Retry => Verdict::Interrupted,
            StallAction::Fail => Verdict::Aborted,
        };
        // The driver judges once more after a direct read, and the agents are then asked again.
        state.due = Some(due);
        Err(Outcome::new(verdict, ReasonCode::Stalled, message).into())
    }

    /// Halts an interactive run that has lost its terminal, or has not got one.
    pub(super) fn check_terminal(
        &self,
        presence: Presence,
        state: &mut Liveness,
    ) -> Result<(), Halt> {
        let contact = &self.context.contact;
        let due = state
            .due
            .get_or_insert_with(|| Due::after(LONGEST_UNATTACHED, contact));
        let message = match presence {
            _ if self.attendants.has_ended_program() => return Ok(()),
            Presence::Lost(time) if time.elapsed() >= AFTER_LOSS => "Its terminal was closed.",
            Presence::Awaited if due.has_passed(contact) => {
                "It is interactive, and had no terminal for two minutes."
            }
            _ => return Ok(()),
        };
        Err(Outcome::new(Verdict::Cancelled, ReasonCode::TerminalClosed, message).into())
    }
}

fn describe_stall(stall: Stall, objects: &Objects, printed: &HashMap<String, i64>) -> String {
    let running = objects
        .pods()
        .filter(|pod| pod.task.state == TaskState::Running);
    let last_outputs = running.map(|pod| {
        (
            printed.get(&pod.task.uid).copied().unwrap_or(0),
            &pod.task.name,
        )
    });
    let has_several = objects.pods.len() > 1;
    let detail = match last_outputs.min() {
        None => String::new(),
        Some((0, task)) => format!(" Task {task} has printed nothing at all."),
        Some((time, task)) => {
            let time = DateTime::from_timestamp_nanos(time).format("%F %T UTC");
            let turn = if has_several { " first," } else { "" };
            format!(" Task {task} fell silent{turn} at {time}.")
        }
    };
    format!(
        "It has stalled: for {} no task has printed, and no output or checkpoint has changed.{detail}",
        stall.after
    )
}
