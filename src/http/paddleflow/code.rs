//! PaddleFlow's error codes, and the HTTP status that goes with each.

use axum::http::StatusCode;
use serde::Serialize;

/// Clients match on these names, so each is serialised exactly as PaddleFlow spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Code {
    AccessDenied,
    ActionNotAllowed,
    AuthFailed,
    AuthIllegalUser,
    AuthInvalidToken,
    AuthWithoutToken,
    ClusterNameNotFound,
    ClusterNotFound,
    DuplicatedName,
    FlavourInvalidField,
    FlavourNameEmpty,
    FlavourNotFound,
    GrantAlreadyExist,
    GrantNotFound,
    GrantResourceTypeNotFound,
    GrantRootActionNotSupport,
    InternalError,
    InvalidArguments,
    InvalidClusterCredential,
    InvalidClusterProperties,
    InvalidClusterStatus,
    InvalidComputeResource,
    #[serde(rename = "InvalidHTTPRequest")]
    InvalidHttpRequest,
    InvalidMarker,
    InvalidNamePattern,
    #[serde(rename = "InvalidURI")]
    InvalidUri,
    JobCreateFailed,
    JobNotFound,
    #[serde(rename = "MalformedJSON")]
    MalformedJson,
    MethodNotAllowed,
    NamespaceNotFound,
    OnlyRootAllowed,
    PathNotFound,
    QueueIsInUse,
    QueueNameDuplicated,
    QueueNameNotFound,
    QueueQuotaTypeIsNotSupported,
    QueueUpdateFailed,
    RecordNotFound,
    RequiredFieldEmpty,
    UserNameDuplicated,
    UserNotExist,
    UserPasswordWeak,
}

impl Code {
    /// Returns the status that PaddleFlow sends with this code. It is 400 for most, even for some
    /// whose names end in `NotFound`.
    pub fn status(self) -> StatusCode {
        match self {
            Self::AccessDenied
            | Self::ActionNotAllowed
            | Self::OnlyRootAllowed
            | Self::QueueNameDuplicated
            | Self::UserNameDuplicated => StatusCode::FORBIDDEN,
            Self::FlavourNotFound
            | Self::JobNotFound
            | Self::PathNotFound
            | Self::RecordNotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    /// Picks a code for an error of which only the status is known.
    pub fn for_status(status: StatusCode) -> Self {
        match status.as_u16() {
            404 => Self::PathNotFound,
            405 => Self::MethodNotAllowed,
            429 | 500.. => Self::InternalError,
            _ => Self::InvalidHttpRequest,
        }
    }
}
