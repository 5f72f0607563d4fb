//! Accounts, tokens, grants and secrets, and who may do what.

pub mod accounts;
pub mod authorize;
pub mod callers;
pub mod grants;
pub mod login;
mod retention;
pub mod secrets;
pub mod sso;
pub mod tokens;

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::app::shared::searches::Searches;
use crate::app::{Limits, SecretKey};
use crate::db::Db;

pub struct Auth {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) limits: Arc<Limits>,
    pub(super) key: Arc<SecretKey>,
    pub(super) sso: Option<sso::Issuer>,
    pub(super) callers: callers::Callers,
    /// Has [`HASHES_AT_ONCE`] permits, one for each password that is being hashed.
    pub(super) hashing: Arc<Semaphore>,
}

/// A password hash takes 19 MiB and a core, so few are computed at once.
pub(super) const HASHES_AT_ONCE: usize = 2;
