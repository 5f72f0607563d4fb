//! The server's side of the executor protocol.
//!
//! An executor reaches the server through a [`ClusterControl`](control::ClusterControl), which is
//! bound to one cluster. [`fleet`] hands those out, and [`control`] routes each call:
//!
//! | Call | Where it is handled |
//! |---|---|
//! | `claim`, `resign` | [`terms`] |
//! | `lease` | [`leases`], then [`difference`] |
//! | `report` | [`reports`], then [`progress`], and for a last report [`ending`] and [`next_run`] |
//! | `append_logs` | [`log_batches`], then [`readings`], and for samples of GPUs [`idle`] |
//! | `dial_back` | [`dial_back`] |
//! | Those of `FileStore` | [`files`] |
//!
//! Every call is safe to repeat. A call that changes a run checks its fence in the same
//! transaction, so an executor that has been replaced can change nothing.

pub mod control;
mod dial_back;
mod difference;
mod ending;
mod expiry;
mod files;
mod fleet;
mod idle;
mod leases;
mod log_batches;
mod message_parts;
mod next_run;
mod progress;
mod readings;
mod reports;
mod terms;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use leases::run_settings_in_pool;

use crate::app::blobs::Blobs;
use crate::app::logs::Logs;
use crate::app::sessions::Sessions;
use crate::app::shared::signals::Signals;
use crate::app::{Limits, SecretKey};
use crate::db::Db;

#[derive(Clone)]
pub struct Runs {
    pub(super) db: Db,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) installation: Arc<str>,
    pub(super) key: Arc<SecretKey>,
    pub(super) logs: Logs,
    pub(super) blobs: Blobs,
    pub(super) sessions: Sessions,
    pub(super) metric_names: Arc<readings::MetricNames>,
}

impl Runs {
    /// An executor keeps its cluster for this long without renewing its claim.
    pub fn executor_hold(&self) -> Duration {
        self.limits.executor_hold.0
    }
}
