//! The executor protocol over HTTP. Only Regatta speaks it, so it is not in the OpenAPI document.
//!
//! A proxy may limit the size of requests. So an executor posts a large message in pieces to `/part/{message}/{number}`,
//! and then makes its call with no body and with the message's id and its count of parts at the end of the path.

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, RequestPartsExt, Router};
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch,
    MESSAGE_BYTES, ProtocolError, Report,
};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::ApiState;
use super::extract::{bearer, off_thread, read};
use super::problem::{Answer, ApiError};
use crate::app::{ClusterControl, Error};

const PART_BYTES: usize = 1 << 20;
/// Larger messages are parsed off the threads that serve requests.
const SMALL_MESSAGE: usize = 64 << 10;

pub fn routes() -> Router<ApiState> {
    let calls = [
        ("/claim", post(claim)),
        ("/resign", post(resign)),
        ("/lease", post(lease)),
        ("/report", post(report)),
        ("/logs", post(append_logs)),
    ];
    let mut router = Router::new().route("/part/{message}/{number}", post(store_part));
    for (path, call) in calls {
        router = router
            .route(path, call.clone())
            .route(&format!("{path}/{{message}}/{{parts}}"), call);
    }
    router
}

impl FromRequestParts<ApiState> for ClusterControl {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Answer<Self> {
        Ok(api
            .app
            .runs
            .authenticate_executor(bearer(&parts.headers)?)
            .await?)
    }
}

fn malformed(error: impl ToString) -> ApiError {
    ApiError::new(
        StatusCode::BAD_REQUEST,
        "malformed_request",
        error.to_string(),
    )
}

/// A message, and the cluster whose executor sent it. Unknown fields are passed over, since the two sides are upgraded
/// at different times.
struct Call<T> {
    control: ClusterControl,
    message: T,
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<ApiState> for Call<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &ApiState) -> Answer<Self> {
        let (mut head, body) = request.into_parts();
        let control = ClusterControl::from_request_parts(&mut head, api).await?;
        let in_parts = head
            .extract::<Option<Path<(Uuid, usize)>>>()
            .await
            .map_err(malformed)?;
        let bytes = match in_parts {
            Some(Path((message, count))) => control.assemble(message, count).await?,
            None => read(Request::from_parts(head, body), MESSAGE_BYTES).await?,
        };
        let is_small = bytes.len() <= SMALL_MESSAGE;
        let parse = move || serde_json::from_slice::<T>(&bytes);
        let parsed = if is_small {
            parse()
        } else {
            off_thread(parse).await?
        };
        Ok(Self {
            control,
            message: parsed.map_err(malformed)?,
        })
    }
}

impl From<ProtocolError> for ApiError {
    fn from(error: ProtocolError) -> Self {
        match error {
            ProtocolError::Fenced => Self::new(StatusCode::CONFLICT, "fenced", error.to_string()),
            ProtocolError::Refused(why) => Self::new(StatusCode::CONFLICT, "executor_refused", why),
            ProtocolError::Rejected(cause) => {
                tracing::error!(cause, "an executor's message was rejected");
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_input", cause)
            }
            ProtocolError::Unavailable(cause) => Error::unavailable(cause).into(),
        }
    }
}

async fn store_part(control: ClusterControl, request: Request) -> Answer<Json<()>> {
    let (mut head, body) = request.into_parts();
    let Path((message, number)) = head
        .extract::<Path<(Uuid, i32)>>()
        .await
        .map_err(malformed)?;
    let bytes = read(Request::from_parts(head, body), PART_BYTES).await?;
    Ok(Json(control.store_part(message, number, &bytes).await?))
}

async fn claim(call: Call<Claim>) -> Answer<Json<Option<ExecutorTerm>>> {
    Ok(Json(call.control.claim(&call.message).await?))
}

async fn resign(call: Call<Fence>) -> Answer<Json<()>> {
    Ok(Json(call.control.resign(call.message).await?))
}

async fn lease(call: Call<(Fence, LeaseRequest)>) -> Answer<Json<LeaseResponse>> {
    let (fence, request) = call.message;
    Ok(Json(call.control.lease(fence, &request).await?))
}

async fn report(call: Call<(Fence, Vec<Report>)>) -> Answer<Json<Vec<Ack>>> {
    let (fence, reports) = call.message;
    Ok(Json(call.control.report(fence, &reports).await?))
}

async fn append_logs(call: Call<(Fence, LogBatch)>) -> Answer<Json<Ack>> {
    let (fence, batch) = call.message;
    Ok(Json(call.control.append_logs(fence, &batch).await?))
}
