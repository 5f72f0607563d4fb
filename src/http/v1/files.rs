//! The routes for sending code, and for getting outputs and checkpoints back.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::storage::bundle::{self, BUNDLE_BYTES};
use regatta_model::storage::{ResultFile, ResultKind, SnapshotAnswer, SnapshotLimits, Tree};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::blobs::{Wanted, check_may_upload};
use crate::app::shared::memory;
use crate::app::{App, Error};
use crate::http::extract::Name;
use crate::http::problem::{ApiError, ApiResult};
use crate::http::query::Query;
use crate::http::upload::{BATCH_LIMIT, blocking_reader, read_body};
use crate::http::{ApiState, response};

/// A parsed tree, with its copy for storing, takes this many times the memory of its JSON.
const TREE_MEMORY_FACTOR: usize = 4;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_snapshot))
        .routes(routes!(upload_archive))
        .routes(routes!(get_snapshot_limits))
        .routes(routes!(upload_blobs))
        .routes(routes!(get_code))
        .routes(routes!(download_code))
        .routes(routes!(list_outputs))
        .routes(routes!(download_output))
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Binary(#[expect(dead_code)] Vec<u8>);

/// Take a snapshot of a folder of code
///
/// The answer lists the blobs that the server lacks. Upload those, and send the same request again.
#[utoipa::path(
    post,
    path = "/snapshots",
    tag = "files",
    request_body = Tree,
    responses((status = 200, body = SnapshotAnswer))
)]
async fn create_snapshot(
    State(app): State<Arc<App>>,
    caller: Caller,
    request: Request,
) -> ApiResult<Response> {
    check_may_upload(&caller)?;
    let body = read_body(request, BATCH_LIMIT).await?;
    memory::reserve(body.len() * TREE_MEMORY_FACTOR).await?;
    let parsed = memory::compute(move || serde_json::from_slice::<Tree>(&body)).await?;
    let tree = parsed.map_err(|error| ApiError::malformed(error.to_string()))?;
    response::json(app.blobs.create_snapshot(&caller, tree).await?).await
}

/// Take a snapshot from a .tar.gz
#[utoipa::path(
    post,
    path = "/snapshots/archive",
    tag = "files",
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, body = SnapshotAnswer))
)]
async fn upload_archive(
    State(app): State<Arc<App>>,
    caller: Caller,
    request: Request,
) -> ApiResult<Json<SnapshotAnswer>> {
    // The margin is for the headers of files that do not compress.
    let limit = app.blobs.snapshot_limits().bytes as usize + BATCH_LIMIT;
    let archive = blocking_reader(request, limit);
    Ok(Json(
        app.blobs
            .create_snapshot_from_archive(&caller, archive)
            .await?,
    ))
}

/// Show how large a snapshot may be
#[utoipa::path(
    get,
    path = "/snapshots/limits",
    tag = "files",
    responses((status = 200, body = SnapshotLimits))
)]
async fn get_snapshot_limits(State(app): State<Arc<App>>, _: Caller) -> Json<SnapshotLimits> {
    Json(app.blobs.snapshot_limits())
}

/// Upload blobs for a snapshot
///
/// The body holds one or more blobs, and at most 1,000,000 bytes. Each blob is its length in four
/// bytes, most significant first, and then its bytes.
#[utoipa::path(
    post,
    path = "/blobs",
    tag = "files",
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 204))
)]
async fn upload_blobs(
    State(app): State<Arc<App>>,
    caller: Caller,
    request: Request,
) -> ApiResult<StatusCode> {
    check_may_upload(&caller)?;
    let body = read_body(request, BUNDLE_BYTES).await?;
    let blobs = bundle::unpack(body.into()).map_err(ApiError::malformed)?;
    app.blobs.upload(&caller, blobs).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a job's code, with its commit
#[utoipa::path(
    get,
    path = "/jobs/{id}/code",
    tag = "files",
    params(("id" = String, Path)),
    responses((status = 200, body = Tree))
)]
async fn get_code(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    response::json(app.blobs.code(&caller, &id).await?).await
}

/// Download a job's code as a tar archive
#[utoipa::path(
    get,
    path = "/jobs/{id}/code/archive",
    tag = "files",
    params(("id" = String, Path)),
    responses((status = 200, body = inline(Binary), content_type = "application/octet-stream"))
)]
async fn download_code(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    attachment(app.blobs.code_archive(&caller, &id).await?).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WhichResults {
    /// `output`, which is the default, or `checkpoint`.
    kind: Option<ResultKind>,
}

/// List a job's outputs or checkpoints
#[utoipa::path(
    get,
    path = "/jobs/{id}/outputs",
    tag = "files",
    params(("id" = String, Path), WhichResults, Paging),
    responses((status = 200, body = Page<ResultFile>))
)]
async fn list_outputs(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, paging }: Query<WhichResults, Paging>,
) -> ApiResult<Response> {
    let kind = params.kind.unwrap_or(ResultKind::Output);
    response::json(app.blobs.results(&caller, &id, kind, &paging).await?).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WhichResult {
    path: String,
    /// Needed only if several tasks have written different files to that path.
    task: Option<String>,
    /// `output`, which is the default, or `checkpoint`.
    kind: Option<ResultKind>,
    /// Leaves out this many bytes, to go on with a download that has broken off.
    offset: Option<u64>,
}

/// Download one output or checkpoint
#[utoipa::path(
    get,
    path = "/jobs/{id}/outputs/content",
    tag = "files",
    params(("id" = String, Path), WhichResult),
    responses((status = 200, body = inline(Binary), content_type = "application/octet-stream"))
)]
async fn download_output(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<WhichResult>,
) -> ApiResult<Response> {
    let kind = params.kind.unwrap_or(ResultKind::Output);
    let offset = params.offset.unwrap_or(0);
    let wanted = Wanted {
        path: &params.path,
        task: params.task.as_deref(),
        offset,
    };
    let content = app.blobs.result_content(&caller, &id, kind, wanted).await?;
    let length = content.file.size.saturating_sub(offset);
    let mut response = attachment(content.bytes).await?;
    response
        .headers_mut()
        .insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

/// Answers with a file that no browser will show as a page. The first bytes are read beforehand, so
/// that an outage gets an error's status and not a broken body.
async fn attachment(mut bytes: BoxStream<'static, Result<Bytes, Error>>) -> ApiResult<Response> {
    let first = bytes.next().await.transpose()?;
    let body = axum::body::Body::from_stream(stream::iter(first.map(Ok)).chain(bytes));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, body).into_response())
}
