//! Why an operation was refused or failed.

use regatta_model::auth::Role;
use regatta_model::problem::{FieldError, ValidationErrors};
use regatta_model::text::quoted;

use crate::db;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be parsed.
    #[error("{0}")]
    Malformed(FieldError),
    #[error("{0}")]
    Invalid(#[from] ValidationErrors),
    #[error("{0}")]
    Unauthenticated(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{detail}")]
    Conflict { code: &'static str, detail: String },
    #[error("The cursor has expired. List the jobs again, and follow the events from now.")]
    CursorExpired,
    #[error("Too many login attempts. Try again in {seconds} seconds.")]
    Throttled { seconds: i64 },
    /// The request has waited too long for memory or for its turn, and has had no effect.
    #[error("The server is busy with large requests. Try again shortly, or send less at once.")]
    Busy,
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// Some other service is away.
    #[error("{0}")]
    Upstream(&'static str),
    #[error("{0}")]
    Internal(String),
}

impl Error {
    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Self::Invalid(ValidationErrors::of(field, message))
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self::NotFound(format!(
            "There is no {what} {} that you can see.",
            quoted(name)
        ))
    }

    pub fn exists(what: &str, name: &str) -> Self {
        Self::Conflict {
            code: "already_exists",
            detail: format!("The {what} {} already exists.", quoted(name)),
        }
    }

    pub fn needs_role(role: Role, queue: &str) -> Self {
        Self::Forbidden(format!(
            "This needs the role `{role}` on queue {}; ask one of its managers.",
            quoted(queue)
        ))
    }

    /// For a statement that fails because of what refers to a row, or what a row refers to.
    pub fn on_broken_reference(error: db::Error, instead: impl FnOnce() -> Self) -> Self {
        if db::is_broken_reference(&error) {
            instead()
        } else {
            error.into()
        }
    }
}

impl From<db::Error> for Error {
    fn from(error: db::Error) -> Self {
        db::writes::note_error(&error);
        if db::is_transient(&error) {
            Self::Unavailable(error.to_string())
        } else {
            Self::Internal(error.to_string())
        }
    }
}
