//! Accounts, tokens, grants and secrets, and who may do what.

pub mod accounts;
pub mod callers;
pub mod grants;
pub mod login;
pub mod secrets;
pub mod sso;
pub mod tokens;
