//! The executor protocol over HTTP. Only Regatta speaks it, so it is not in the OpenAPI document.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use serde::de::DeserializeOwned;

use super::App;
use super::extract::{bearer, read};
use super::problem::{Answer, Refusal};
use crate::model::protocol::{
    Ack, Claim, ControlPlane, Fence, LeaseRequest, LeaseResponse, LogBatch, ProtocolError, Report, Tenure,
};
use crate::service::{ClusterControl, Error};

/// The nodes of a large cluster come to megabytes.
const LIMIT: usize = 64 << 20;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/claim", post(claim))
        .route("/resign", post(resign))
        .route("/lease", post(lease))
        .route("/report", post(report))
        .route("/logs", post(append_logs))
}

impl FromRequestParts<App> for ClusterControl {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Answer<Self> {
        Ok(app.service.authenticate_executor(bearer(&parts.headers)?).await?)
    }
}

/// Unknown fields are passed over, since the two sides are upgraded at different times.
struct Message<T>(T);

impl<T: DeserializeOwned> FromRequest<App> for Message<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &App) -> Answer<Self> {
        let parsed = serde_json::from_slice(&read(request, LIMIT).await?);
        parsed.map(Self).map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, "malformed_request", error.to_string()))
    }
}

impl From<ProtocolError> for Refusal {
    fn from(error: ProtocolError) -> Self {
        match error {
            ProtocolError::Fenced => Self::new(StatusCode::CONFLICT, "fenced", error.to_string()),
            ProtocolError::Refused(why) => Self::new(StatusCode::CONFLICT, "executor_refused", why),
            ProtocolError::Unavailable(cause) => Error::Unavailable(cause).into(),
        }
    }
}

async fn claim(control: ClusterControl, Message(claim): Message<Claim>) -> Answer<Json<Option<Tenure>>> {
    Ok(Json(control.claim(&claim).await?))
}

async fn resign(control: ClusterControl, Message(fence): Message<Fence>) -> Answer<Json<()>> {
    Ok(Json(control.resign(fence).await?))
}

async fn lease(
    control: ClusterControl,
    Message((fence, request)): Message<(Fence, LeaseRequest)>,
) -> Answer<Json<LeaseResponse>> {
    Ok(Json(control.lease(fence, &request).await?))
}

async fn report(
    control: ClusterControl,
    Message((fence, reports)): Message<(Fence, Vec<Report>)>,
) -> Answer<Json<Vec<Ack>>> {
    Ok(Json(control.report(fence, &reports).await?))
}

async fn append_logs(
    control: ClusterControl,
    Message((fence, batch)): Message<(Fence, LogBatch)>,
) -> Answer<Json<Ack>> {
    Ok(Json(control.append_logs(fence, &batch).await?))
}
