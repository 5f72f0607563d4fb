//! The executor protocol over HTTP. Only Regatta speaks it, so it is not in the OpenAPI document.
//!
//! A proxy may limit the size of requests. So an executor posts a large message in parts to
//! `/part/{message}/{number}`. It then makes its call with no body, and with the message's id and
//! its count of parts at the end of the path.

use axum::extract::{FromRequest, FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, RequestPartsExt, Router};
use bytes::Bytes;
use regatta_model::protocol::files::{Commit, FileStore, Provisions, TaskRef, Wishes};
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch,
    MESSAGE_BYTES, ProtocolError, Report,
};
use regatta_model::storage::{Digest, ResultKind, bundle};
use regatta_session::DialBack;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::ApiState;
use super::extract::bearer_token;
use super::problem::{ApiError, ApiResult};
use super::sockets::{Handshake, Upgrade};
use super::upload::read_body;
use crate::app::{ClusterControl, Error};

const MAX_PART_BYTES: usize = 1 << 20;
/// Larger messages are parsed off the threads that serve requests.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;

pub fn routes() -> Router<ApiState> {
    let calls = [
        ("/claim", post(claim)),
        ("/resign", post(resign)),
        ("/lease", post(lease)),
        ("/report", post(report)),
        ("/logs", post(append_logs)),
        ("/provisions", post(provisions)),
        ("/read-blobs", post(read_blobs)),
        ("/write-blobs", post(write_blobs)),
        ("/wishes", post(wishes)),
        ("/commit", post(commit)),
    ];
    let mut router = Router::new()
        .route("/part/{message}/{number}", post(store_part))
        .route("/session/{id}/{fence}", get(dial_back));
    for (path, call) in calls {
        router = router
            .route(path, call.clone())
            .route(&format!("{path}/{{message}}/{{parts}}"), call);
    }
    router
}

impl FromRequestParts<ApiState> for ClusterControl {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let token = bearer_token(&parts.headers)?;
        Ok(api.app.runs.authenticate_executor(token).await?)
    }
}

fn malformed(error: impl ToString) -> ApiError {
    ApiError::malformed(error.to_string())
}

/// A message, and the cluster whose executor sent it.
struct Call<T> {
    control: ClusterControl,
    message: T,
}

/// A message that has not been parsed.
struct RawCall {
    control: ClusterControl,
    bytes: Vec<u8>,
}

impl<T: DeserializeOwned + Send + 'static> FromRequest<ApiState> for Call<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &ApiState) -> ApiResult<Self> {
        let RawCall { control, bytes } = RawCall::from_request(request, api).await?;
        let message = parse_message(bytes).await?;
        Ok(Self { control, message })
    }
}

impl FromRequest<ApiState> for RawCall {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &ApiState) -> ApiResult<Self> {
        let (mut head, body) = request.into_parts();
        let control = ClusterControl::from_request_parts(&mut head, api).await?;
        // The path is `None` for a call that has its message in its body.
        let path = head.extract::<Option<Path<(Uuid, usize)>>>().await;
        let bytes = match path.map_err(malformed)? {
            Some(Path((id, part_count))) => control.assemble(id, part_count).await?,
            None => read_body(Request::from_parts(head, body), MESSAGE_BYTES).await?,
        };
        Ok(Self { control, bytes })
    }
}

/// Unknown fields are ignored, because servers and executors are upgraded at different times.
async fn parse_message<T: DeserializeOwned + Send + 'static>(bytes: Vec<u8>) -> ApiResult<T> {
    if bytes.len() <= SMALL_MESSAGE_BYTES {
        return serde_json::from_slice(&bytes).map_err(malformed);
    }
    let parsed = tokio::task::spawn_blocking(move || serde_json::from_slice::<T>(&bytes))
        .await
        .map_err(|error| ApiError::internal(&error.to_string()))?;
    parsed.map_err(malformed)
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

async fn store_part(control: ClusterControl, request: Request) -> ApiResult<Json<()>> {
    let (mut head, body) = request.into_parts();
    let path = head.extract::<Path<(Uuid, i32)>>().await;
    let Path((id, number)) = path.map_err(malformed)?;
    let bytes = read_body(Request::from_parts(head, body), MAX_PART_BYTES).await?;
    Ok(Json(control.store_part(id, number, &bytes).await?))
}

async fn claim(call: Call<Claim>) -> ApiResult<Json<Option<ExecutorTerm>>> {
    Ok(Json(call.control.claim(&call.message).await?))
}

async fn resign(call: Call<Fence>) -> ApiResult<Json<()>> {
    Ok(Json(call.control.resign(call.message).await?))
}

async fn lease(call: Call<(Fence, LeaseRequest)>) -> ApiResult<Json<LeaseResponse>> {
    let (fence, request) = call.message;
    Ok(Json(call.control.lease(fence, &request).await?))
}

async fn report(call: Call<(Fence, Vec<Report>)>) -> ApiResult<Json<Vec<Ack>>> {
    let (fence, reports) = call.message;
    Ok(Json(call.control.report(fence, &reports).await?))
}

async fn append_logs(call: Call<(Fence, LogBatch)>) -> ApiResult<Json<Ack>> {
    let (fence, batch) = call.message;
    Ok(Json(call.control.append_logs(fence, &batch).await?))
}

async fn provisions(call: Call<TaskRef>) -> ApiResult<Json<Provisions>> {
    Ok(Json(call.control.provisions(&call.message).await?))
}

async fn read_blobs(call: Call<(TaskRef, Vec<Digest>)>) -> ApiResult<Bytes> {
    let (task, digests) = call.message;
    Ok(bundle::pack(
        &call.control.read_blobs(&task, &digests).await?,
    ))
}

/// The message is a line of JSON that names the task, and then a bundle.
async fn write_blobs(call: RawCall) -> ApiResult<Json<Vec<Digest>>> {
    let body = Bytes::from(call.bytes);
    let end = memchr::memchr(b'\n', &body).ok_or_else(|| malformed("the task is missing"))?;
    let task = serde_json::from_slice(&body[..end]).map_err(malformed)?;
    let blobs = bundle::unpack(body.slice(end + 1..)).map_err(malformed)?;
    Ok(Json(call.control.write_blobs(&task, &blobs).await?))
}

async fn wishes(call: Call<(TaskRef, ResultKind)>) -> ApiResult<Json<Wishes>> {
    let (task, kind) = call.message;
    Ok(Json(call.control.wishes(&task, kind).await?))
}

async fn commit(call: Call<(TaskRef, Commit)>) -> ApiResult<Json<()>> {
    let (task, commit) = call.message;
    Ok(Json(call.control.commit(&task, &commit).await?))
}

async fn dial_back(
    control: ClusterControl,
    Path((session, fence)): Path<(Uuid, Fence)>,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let handshake = Handshake::of(upgrade)?;
    Ok(handshake.join(control.dial_back(fence, session).await?))
}

/// Takes an executor's call from the replica that it has reached, for a session that is held here.
pub async fn pass_on_session(
    State(api): State<ApiState>,
    headers: HeaderMap,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    let ticket = bearer_token(&headers)?;
    let handshake = Handshake::of(upgrade)?;
    let to_user = api.app.sessions.redeem(ticket);
    Ok(handshake.join(to_user.ok_or(Error::Unauthenticated(
        "No session waits here with this ticket.",
    ))?))
}
