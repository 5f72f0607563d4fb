//! Accounts, tokens, grants, secrets and the audit trail.

pub mod audit;
pub mod grants;
pub mod login_attempts;
pub mod secrets;
pub mod tokens;
pub mod users;
