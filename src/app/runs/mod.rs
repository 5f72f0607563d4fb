//! The server's side of the executor protocol.

pub mod control;
pub mod ending;
pub mod expiry;
pub mod fleet;
pub mod message_parts;
pub mod reports;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::app::logs::Logs;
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
}

impl Runs {
    /// An executor keeps its cluster for this long without renewing its claim.
    pub fn executor_hold(&self) -> std::time::Duration {
        self.limits.executor_hold.0
    }
}
