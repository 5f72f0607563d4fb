//! The driver, which takes one run from its lease to its end.
//!
//! # Terms
//!
//! - A *workload* is an object that makes pods, such as a Job. It is created *held back*
//!   (suspended), is *recorded* when the server has stored its UID, and is then *released*.
//! - The *orders* are what the server wants of the run now, above all whether it has to stop.
//! - The *view* is what the watch has said of the run's objects. It may be behind, so a *direct
//!   read* asks the cluster itself.
//! - The *judge* reads the run's state from its objects. It does no I/O and reads no clock.
//!
//! # Phases
//!
//! `phases.rs` holds every transition, and each phase has a file of its own.
//!
//! ```text
//! nothing recorded:    Launch --+
//!                               +--> Release --> Observe --> (Hold) --> TearDown --> Done
//! workloads recorded:  Adopt  --+
//! ```
//!
//! A run that has to stop goes from any phase to `TearDown`, and an obsolete one to `Done`.
//!
//! # Invariants
//!
//! - A run starts at most once. Only recorded UIDs are released, and recording is fenced, so an
//!   executor that has been replaced can still create an object but can never get it released.
//! - A successor can pick up any phase from the lease and the cluster alone.
//! - A limit ends a run, and an object counts as gone, only after a direct read.
//! - A run stops in this order: no controller can make a new pod, the pods stop, their logs are
//!   stored, and only then are the pods deleted.
//! - A controller's verdict, and a pod's own, outrank what exit codes and deletions suggest.
//! - Wall time comes from the context's clock and elapsed time from Tokio, so tests control both.
//!
//! # Failure cases
//!
//! - The server is away: the driver waits for the answer to its report, and the pods go on.
//! - The cluster refuses a call: `retries.rs` decides whether to wait, and for how long.
//! - The cluster keeps refusing to remove pods: the run ends as `left_running`, and is not retried.
//! - The logs cannot be stored in time: the run ends all the same, with its logs marked incomplete.
//! - The driver panics: the run is leased again, but only a few times.

mod adopt;
mod context;
mod controllers;
mod crashes;
mod driver;
mod hold;
mod judge;
mod kills;
mod kueue;
mod labels;
mod launch;
mod observe;
mod orders;
mod peers;
mod phases;
mod release;
mod render;
mod results;
mod retries;
mod spawned;
mod stall;
mod submitter;
mod tear_down;
#[cfg(test)]
mod tests;
mod unseen;
mod warnings;

pub use context::TermContext;
pub use crashes::{Crashes, drive_guarded};
pub use orders::Orders;
pub use submitter::Submitter;
