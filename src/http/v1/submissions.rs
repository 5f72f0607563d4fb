//! The routes that make jobs.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::job::{Batch, DryRun, Job, SubmittedBatch};
use regatta_model::problem::ValidationErrors;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::PREFIX;
use crate::app::shared::memory;
use crate::app::{App, Submitted};
use crate::http::extract::{Documents, Name, OneDocument};
use crate::http::problem::{ApiError, ApiResult};
use crate::http::query::Query;
use crate::http::upload::BATCH_LIMIT;
use crate::http::{ApiState, response};

/// This header marks a response whose jobs were made by an earlier request with the same key.
pub const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(submit_job))
        .routes(routes!(submit_batch))
        .routes(routes!(rerun_job))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default)]
#[into_params(parameter_in = Query)]
struct SubmitOptions {
    /// Store nothing, and answer 200 with the objects that would be created.
    #[param(required = false)]
    dry_run: bool,
    /// Use this queue, whatever the body names.
    queue: Option<String>,
}

impl SubmitOptions {
    fn apply_to(&self, submission: &mut Submission) {
        if let Some(queue) = &self.queue {
            for job in &mut submission.jobs {
                job.queue = Some(queue.clone());
            }
        }
    }
}

/// Submit a job
#[utoipa::path(
    post,
    path = "/jobs",
    tag = "jobs",
    request_body = JobSpec,
    params(
        SubmitOptions,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            description = "Makes the request safe to repeat."
        )
    ),
    responses(
        (status = 201, description = "The job.", body = Job),
        (status = 200, description = "A dry run.", body = DryRun)
    )
)]
async fn submit_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, .. }: Query<SubmitOptions>,
    headers: HeaderMap,
    Documents(documents): Documents,
) -> ApiResult<Response> {
    let mut submission = decode(documents, Submission::single).await?;
    params.apply_to(&mut submission);
    if params.dry_run {
        let dry_run = app.jobs.dry_run(&caller, submission).await?;
        return response::json(dry_run).await;
    }
    let key = idempotency_key(&headers)?;
    let submitted = app.jobs.submit(&caller, submission, key).await?;
    created_job(submitted).await
}

/// Submit up to 10,000 jobs, all or none
///
/// The body may also be a list of jobs, or a YAML file with a job in each document.
#[utoipa::path(
    post,
    path = "/jobs/batch",
    tag = "jobs",
    request_body = Batch,
    params(
        SubmitOptions,
        (
            "Idempotency-Key" = Option<String>,
            Header,
            description = "Makes the request safe to repeat."
        )
    ),
    responses(
        (status = 201, description = "The jobs.", body = SubmittedBatch),
        (status = 200, description = "A dry run.", body = DryRun)
    )
)]
async fn submit_batch(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, .. }: Query<SubmitOptions>,
    headers: HeaderMap,
    Documents(documents): Documents<BATCH_LIMIT>,
) -> ApiResult<Response> {
    let mut submission = decode(documents, Submission::batch).await?;
    params.apply_to(&mut submission);
    if params.dry_run {
        let dry_run = app.jobs.dry_run(&caller, submission).await?;
        return response::json(dry_run).await;
    }
    let key = idempotency_key(&headers)?;
    let submitted = app.jobs.submit(&caller, submission, key).await?;
    created_batch(submitted).await
}

/// Submit a job again as a new one
///
/// The body, which may be empty, is merged into the job's spec: maps merge, and null removes a field.
#[utoipa::path(
    post,
    path = "/jobs/{id}/rerun",
    tag = "jobs",
    request_body(content = Option<Object>, example = json!({"resources": {"memory": "32Gi"}})),
    params(
        ("id" = String, Path),
        (
            "Idempotency-Key" = Option<String>,
            Header,
            description = "Makes the request safe to repeat."
        )
    ),
    responses((status = 201, description = "The new job.", body = Job))
)]
async fn rerun_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    headers: HeaderMap,
    OneDocument(overrides): OneDocument,
) -> ApiResult<Response> {
    let key = idempotency_key(&headers)?;
    let submitted = app.jobs.rerun(&caller, &id, overrides, key).await?;
    created_job(submitted).await
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, ValidationErrors> {
    let Some(value) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    match value.to_str() {
        Ok(key) => Ok(Some(key)),
        Err(_) => Err(ValidationErrors::of("Idempotency-Key", "must be ASCII")),
    }
}

/// Reserves the memory that decoding the documents takes, and then decodes them.
async fn decode(
    documents: Vec<Document>,
    decoder: fn(&[Document]) -> Result<Submission, ValidationErrors>,
) -> ApiResult<Submission> {
    let (needed, documents) =
        memory::compute(move || (Submission::memory_needed(&documents), documents)).await?;
    memory::reserve(needed?).await?;
    Ok(memory::compute(move || decoder(&documents)).await??)
}

async fn created_job(submitted: Submitted) -> ApiResult<Response> {
    let Some(job) = submitted.jobs.into_iter().next() else {
        return Err(ApiError::internal("a submission made no job"));
    };
    let location = [(header::LOCATION, format!("{PREFIX}/jobs/{}", job.id))];
    let body = response::json(job).await?;
    let mut response = (StatusCode::CREATED, location, body).into_response();
    if submitted.replayed {
        mark_as_replayed(&mut response);
    }
    Ok(response)
}

pub async fn created_batch(submitted: Submitted) -> ApiResult<Response> {
    let items = submitted.jobs;
    let body = response::json(SubmittedBatch { items }).await?;
    let mut response = (StatusCode::CREATED, body).into_response();
    if submitted.replayed {
        mark_as_replayed(&mut response);
    }
    Ok(response)
}

fn mark_as_replayed(response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert(REPLAYED, HeaderValue::from_static("true"));
}
