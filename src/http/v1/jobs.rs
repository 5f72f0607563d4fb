//! The routes that read and change jobs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use regatta_model::auth::Caller;
use regatta_model::job::event::Event;
use regatta_model::job::explanation::Explanation;
use regatta_model::job::run::{Run, Task};
use regatta_model::job::{DryRun, Job, JobFilter, JobPatch};
use regatta_model::page::{Page, Paging};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::extract::{Body, Name};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};
use crate::http::{ApiState, response};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(get_objects))
        .routes(routes!(list_jobs))
        .routes(routes!(get_job, update_job, delete_job))
        .routes(routes!(cancel_job))
        .routes(routes!(suspend_job))
        .routes(routes!(resume_job))
        .routes(routes!(preempt_job))
        .routes(routes!(explain_job))
        .routes(routes!(list_runs))
        .routes(routes!(list_tasks))
        .routes(routes!(list_events))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Stop a run with `preemptible: false` too. Only the queue's managers may.
    #[param(required = false)]
    force: bool,
}

/// List jobs, newest first
#[utoipa::path(
    get,
    path = "/jobs",
    tag = "jobs",
    params(JobFilter, Paging),
    responses((status = 200, body = Page<Job>))
)]
async fn list_jobs(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, paging }: Query<JobFilter, Paging>,
) -> ApiResult<Response> {
    let listing = app.jobs.find_jobs(&caller, &params, &paging).await?;
    response::job_page(app, caller.name, listing).await
}

/// Get a job
#[utoipa::path(
    get,
    path = "/jobs/{id}",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = Job))
)]
async fn get_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    let job = app.jobs.job(&caller, &id).await?;
    response::json(job).await
}

/// Change a job's priority, labels, annotations, timeout or queue
#[utoipa::path(
    patch,
    path = "/jobs/{id}",
    tag = "jobs",
    params(("id" = String, Path)),
    request_body = JobPatch,
    responses((status = 200, body = Job))
)]
async fn update_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Body(patch): Body<JobPatch>,
) -> ApiResult<Response> {
    let job = app.jobs.update_job(&caller, &id, patch).await?;
    response::json(job).await
}

/// Delete a job that has ended, with its history and log
#[utoipa::path(
    delete,
    path = "/jobs/{id}",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 204))
)]
async fn delete_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<StatusCode> {
    app.jobs.delete_job(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Cause {
    /// Why, in up to 256 characters. It becomes part of the job's reason.
    reason: Option<String>,
}

/// Cancel a job
///
/// It is `stopping` until its pods are gone. A job that has ended stays as it is.
#[utoipa::path(
    post,
    path = "/jobs/{id}/cancel",
    tag = "jobs",
    params(("id" = String, Path), Cause),
    responses((status = 200, body = Job))
)]
async fn cancel_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<Cause>,
) -> ApiResult<Response> {
    let job = app
        .jobs
        .cancel_job_because(&caller, &id, params.reason.as_deref())
        .await?;
    response::json(job).await
}

/// Suspend a job
///
/// Its run, if it has one, is stopped, and its quota is freed once the pods are gone.
#[utoipa::path(
    post,
    path = "/jobs/{id}/suspend",
    tag = "jobs",
    params(("id" = String, Path), Force),
    responses((status = 200, body = Job))
)]
async fn suspend_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<Force>,
) -> ApiResult<Response> {
    let job = app.jobs.suspend_job(&caller, &id, params.force).await?;
    response::json(job).await
}

/// Send a suspended job back to its queue
#[utoipa::path(
    post,
    path = "/jobs/{id}/resume",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = Job))
)]
async fn resume_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    let job = app.jobs.resume_job(&caller, &id).await?;
    response::json(job).await
}

/// Stop a job's run and send it back to its queue, without spending a retry
#[utoipa::path(
    post,
    path = "/jobs/{id}/preempt",
    tag = "jobs",
    params(("id" = String, Path), Force),
    responses((status = 200, body = Job))
)]
async fn preempt_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<Force>,
) -> ApiResult<Response> {
    let job = app.jobs.preempt_job(&caller, &id, params.force).await?;
    response::json(job).await
}

/// Say why a job waits, or why it ended as it did
#[utoipa::path(
    get,
    path = "/jobs/{id}/explain",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = Explanation))
)]
async fn explain_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Json<Explanation>> {
    let explanation = app.scheduling.explain(&caller, &id).await?;
    Ok(Json(explanation))
}

/// List a job's runs
#[utoipa::path(
    get,
    path = "/jobs/{id}/runs",
    tag = "jobs",
    params(("id" = String, Path), Paging),
    responses((status = 200, body = Page<Run>))
)]
async fn list_runs(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Run>>> {
    let page = app.jobs.runs(&caller, &id, &paging).await?;
    Ok(Json(page))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TaskFilter {
    /// Only the tasks of this attempt.
    run: Option<i32>,
}

/// List a job's tasks
#[utoipa::path(
    get,
    path = "/jobs/{id}/tasks",
    tag = "jobs",
    params(("id" = String, Path), TaskFilter, Paging),
    responses((status = 200, body = Page<Task>))
)]
async fn list_tasks(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, paging }: Query<TaskFilter, Paging>,
) -> ApiResult<Json<Page<Task>>> {
    let page = app.jobs.tasks(&caller, &id, params.run, &paging).await?;
    Ok(Json(page))
}

/// List a job's events, oldest first
#[utoipa::path(
    get,
    path = "/jobs/{id}/events",
    tag = "jobs",
    params(("id" = String, Path), Paging),
    responses((status = 200, body = Page<Event>))
)]
async fn list_events(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Event>>> {
    let page = app.jobs.events(&caller, &id, &paging).await?;
    Ok(Json(page))
}

/// Render a job's Kubernetes objects
///
/// They are those of its latest run, by today's settings. Secrets have no values here.
#[utoipa::path(
    get,
    path = "/jobs/{id}/objects",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = DryRun))
)]
async fn get_objects(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    let objects = app.jobs.objects(&caller, &id).await?;
    response::json(objects).await
}
