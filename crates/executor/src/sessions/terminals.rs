//! Lets the driver of an interactive run see whether a session has the run's terminal.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use regatta_model::job::run::RunId;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presence {
    /// No session has come in this term.
    #[default]
    Awaited,
    Attached,
    /// The session broke off at this time.
    Lost(Instant),
    /// The command has ended by itself.
    Finished,
}

#[derive(Default)]
pub struct Terminals(Mutex<HashMap<RunId, Weak<Mutex<Presence>>>>);

/// The run's entry lasts while its driver or its session has one of these.
pub struct TerminalWatch(Arc<Mutex<Presence>>);

/// Dropping this unfinished marks the terminal as lost.
pub struct Attachment(TerminalWatch);

impl Terminals {
    pub fn watch(&self, run: &RunId) -> TerminalWatch {
        let mut by_run = self.0.lock();
        by_run.retain(|_, entry| entry.strong_count() > 0);
        let entry = by_run.get(run).and_then(Weak::upgrade).unwrap_or_default();
        by_run.insert(run.clone(), Arc::downgrade(&entry));
        TerminalWatch(entry)
    }
}

impl TerminalWatch {
    pub fn presence(&self) -> Presence {
        *self.0.lock()
    }

    /// Only the first session gets the terminal.
    pub fn attach(self) -> Option<Attachment> {
        let mut presence = self.0.lock();
        if *presence != Presence::Awaited {
            return None;
        }
        *presence = Presence::Attached;
        drop(presence);
        Some(Attachment(self))
    }
}

impl Attachment {
    pub fn finish(self) {
        *self.0.0.lock() = Presence::Finished;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let mut presence = self.0.0.lock();
        if *presence == Presence::Attached {
            *presence = Presence::Lost(Instant::now());
        }
    }
}
