//! Why an operation was refused or failed.

use std::fmt;
use std::sync::Arc;

use regatta_model::problem::{FieldError, ValidationErrors};
use regatta_model::text::quoted;

use crate::db;

pub type Result<T> = std::result::Result<T, Error>;

/// The text of a variant is for the caller. The exceptions are the two with a [`Cause`], whose text
/// is for the log.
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
    Unavailable(Cause),
    /// Something that the server depends on, such as the issuer of single sign-on, cannot be used.
    #[error("{0}")]
    Upstream(&'static str),
    /// The same request would fail in the same way again.
    #[error("{0}")]
    Internal(Cause),
}

/// The error behind a failure, with the chain of its own causes. It can be cloned, because requests
/// that shared a statement share its error.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl fmt::Display for Cause {
    /// Writes the whole chain. Some errors repeat their source in their own text, and that is
    /// written once.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        let mut next = self.0.source();
        while let Some(source) = next {
            let own = source.to_string();
            if !text.contains(&own) {
                text = format!("{text}: {own}");
            }
            next = source.source();
        }
        f.write_str(&text)
    }
}

impl Error {
    /// Makes a failure that may pass, from an error or a message.
    pub fn unavailable(cause: impl Into<AnyError>) -> Self {
        Self::Unavailable(Cause(cause.into().into()))
    }

    /// Makes a failure that would happen again, from an error or a message.
    pub fn internal(cause: impl Into<AnyError>) -> Self {
        Self::Internal(Cause(cause.into().into()))
    }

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

    /// Refuses to delete something, because of what `detail` says still needs it.
    pub fn in_use(detail: impl Into<String>) -> Self {
        Self::Conflict {
            code: "in_use",
            detail: detail.into(),
        }
    }

    /// Converts a database error, and gives `instead` if it is the violation of a foreign key.
    pub fn on_broken_reference(error: db::Error, instead: impl FnOnce() -> Self) -> Self {
        if db::is_broken_reference(&error) {
            instead()
        } else {
            error.into()
        }
    }

    /// Whether the same call would fail in the same way again, so that repeating it is pointless.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::Internal(_) | Self::NotFound(_) | Self::Invalid(_) | Self::Conflict { .. }
        )
    }
}

impl From<db::Error> for Error {
    fn from(error: db::Error) -> Self {
        db::writes::note_error(&error);
        if db::is_transient(&error) {
            Self::unavailable(error)
        } else {
            Self::internal(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_each_of_its_causes_once() {
        let chain = anyhow::anyhow!("connection reset")
            .context("cannot read: connection reset")
            .context("no jobs");
        let deep = anyhow::anyhow!("disk error").context("cannot write");
        assert_eq!(
            Error::internal(chain).to_string(),
            "no jobs: cannot read: connection reset"
        );
        assert_eq!(
            Error::unavailable(deep).to_string(),
            "cannot write: disk error"
        );
    }
}
