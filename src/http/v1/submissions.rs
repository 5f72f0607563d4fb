//! The routes that make jobs.

use axum::extract::State;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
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

use crate::app::Submitted;
use crate::app::shared::memory;
use crate::http::extract::{BATCH_LIMIT, Documents, Name, OneDocument};
use crate::http::problem::{Answer, ApiError};
use crate::http::query::Query;
use crate::http::{ApiState, PREFIX, response};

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
    fn apply_to(&self, mut submission: Submission) -> Submission {
        for job in &mut submission.jobs {
            job.queue = self.queue.clone().or(job.queue.take());
        }
        submission
    }
}

/// Submit a job
#[utoipa::path(post, path = "/jobs", tag = "jobs", request_body = JobSpec,
    params(SubmitOptions, ("Idempotency-Key" = Option<String>, Header, description = "Makes the request safe to repeat.")),
    responses((status = 201, description = "The job.", body = Job), (status = 200, description = "A dry run.", body = DryRun)))]
async fn submit_job(
    State(api): State<ApiState>,
    caller: Caller,
    Query(options, _): Query<SubmitOptions>,
    headers: HeaderMap,
    Documents(documents): Documents,
) -> Answer<Response> {
    let submission = options.apply_to(decode(documents, Submission::single).await?);
    if options.dry_run {
        return response::json(api.app.jobs.dry_run(&caller, submission).await?).await;
    }
    created(
        api.app
            .jobs
            .submit(&caller, submission, idempotency_key(&headers)?)
            .await?,
    )
    .await
}

/// Submit up to 10,000 jobs, all or none
///
/// The body may also be a list of jobs, or a YAML file with a job in each document.
#[utoipa::path(post, path = "/jobs/batch", tag = "jobs", request_body = Batch,
    params(SubmitOptions, ("Idempotency-Key" = Option<String>, Header, description = "Makes the request safe to repeat.")),
    responses((status = 201, description = "The jobs.", body = SubmittedBatch), (status = 200, description = "A dry run.", body = DryRun)))]
async fn submit_batch(
    State(api): State<ApiState>,
    caller: Caller,
    Query(options, _): Query<SubmitOptions>,
    headers: HeaderMap,
    Documents(documents): Documents<BATCH_LIMIT>,
) -> Answer<Response> {
    let submission = options.apply_to(decode(documents, Submission::batch).await?);
    if options.dry_run {
        return response::json(api.app.jobs.dry_run(&caller, submission).await?).await;
    }
    created_batch(
        api.app
            .jobs
            .submit(&caller, submission, idempotency_key(&headers)?)
            .await?,
    )
    .await
}

/// Submit a job again as a new one
///
/// The body, which may be empty, is merged into the job's spec: maps merge, and null removes a field.
#[utoipa::path(post, path = "/jobs/{id}/rerun", tag = "jobs",
    request_body(content = Option<Object>, example = json!({"resources": {"memory": "32Gi"}})),
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header, description = "Makes the request safe to repeat.")),
    responses((status = 201, description = "The new job.", body = Job)))]
async fn rerun_job(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
    headers: HeaderMap,
    OneDocument(overrides): OneDocument,
) -> Answer<Response> {
    created(
        api.app
            .jobs
            .rerun(&caller, &id, overrides, idempotency_key(&headers)?)
            .await?,
    )
    .await
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, ValidationErrors> {
    headers
        .get("idempotency-key")
        .map(|key| {
            key.to_str()
                .map_err(|_| ValidationErrors::of("Idempotency-Key", "must be ASCII"))
        })
        .transpose()
}

async fn decode(
    documents: Vec<Document>,
    decoder: fn(&[Document]) -> Result<Submission, ValidationErrors>,
) -> Answer<Submission> {
    let (needed, documents) =
        memory::compute(move || (Submission::memory_needed(&documents), documents)).await?;
    memory::reserve(needed?).await?;
    Ok(memory::compute(move || decoder(&documents)).await??)
}

async fn created(Submitted { jobs, replayed }: Submitted) -> Answer<Response> {
    let job = jobs
        .into_iter()
        .next()
        .ok_or_else(|| ApiError::internal("a submission made no job"))?;
    let location = [(header::LOCATION, format!("{PREFIX}/jobs/{}", job.id))];
    let body = response::json(job).await?;
    Ok((
        StatusCode::CREATED,
        location,
        AppendHeaders(replayed.then_some((REPLAYED, "true"))),
        body,
    )
        .into_response())
}

pub async fn created_batch(Submitted { jobs, replayed }: Submitted) -> Answer<Response> {
    let body = response::json(SubmittedBatch { items: jobs }).await?;
    Ok((
        StatusCode::CREATED,
        AppendHeaders(replayed.then_some((REPLAYED, "true"))),
        body,
    )
        .into_response())
}
