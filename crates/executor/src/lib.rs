//! Runs the leased runs of one cluster and reports what happens.
//!
//! An executor keeps nothing that the cluster and the server cannot give back, so it can be killed
//! at any moment and a successor carries on. Its modules are layered, and each uses only those
//! that come after it here:
//!
//! - `executor` claims the cluster, and serves it for as long as it holds the term.
//! - `term` exchanges leases with the server and starts a driver for each run.
//! - `sweeper` removes the objects of runs that have ended.
//! - `run` holds the driver, which takes one run from its lease to its end.
//! - `sessions` leads users into pods, and `transfer` speaks to the pods' agents.
//! - `logs` and `reporter` send a run's output and its progress to the server.
//! - `retry` and `contact` decide when a failed call is repeated, and when it is given up on.
//! - `backend` talks to the cluster, and `cache` holds what the cluster last said.
//! - `options`, `clock` and `timers` depend on nothing else.

mod backend;
mod cache;
mod clock;
mod contact;
mod deltas;
mod executor;
#[cfg(test)]
mod fixtures;
mod logs;
mod options;
mod reporter;
mod retry;
mod run;
mod sessions;
mod sweeper;
mod term;
mod timers;
mod transfer;

pub use backend::Backend;
pub use backend::kubernetes::{Kubernetes, Source};
pub use backend::local::Local;
pub use executor::Executor;
pub use options::Options;
