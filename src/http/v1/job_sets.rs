//! The routes for job sets.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use regatta_model::auth::Caller;
use regatta_model::job::SubmittedBatch;
use regatta_model::job::set::{JobSet, JobSetPatch};
use regatta_model::page::{Page, Paging};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::submissions;
use crate::app::{App, SetName};
use crate::http::ApiState;
use crate::http::extract::{Body, Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(list_job_sets))
        .routes(routes!(get_job_set, update_job_set))
        .routes(routes!(cancel_job_set))
        .routes(routes!(rerun_job_set))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Owner {
    /// The default is the caller.
    owner: Option<String>,
}

impl Owner {
    fn set_named<'a>(&'a self, name: &'a str) -> SetName<'a> {
        SetName {
            owner: self.owner.as_deref(),
            name,
        }
    }
}

/// List one owner's job sets
#[utoipa::path(
    get,
    path = "/jobsets",
    tag = "job sets",
    params(Owner, Paging),
    responses((status = 200, body = Page<JobSet>))
)]
async fn list_job_sets(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, paging }: Query<Owner, Paging>,
) -> ApiResult<Json<Page<JobSet>>> {
    let page = app
        .jobs
        .list_job_sets(&caller, params.owner.as_deref(), &paging)
        .await?;
    Ok(Json(page))
}

/// Count a set's jobs by state
///
/// To watch a set, follow `/events` with `jobSet` and `owner`.
#[utoipa::path(
    get,
    path = "/jobsets/{name}",
    tag = "job sets",
    params(("name" = String, Path), Owner),
    responses((status = 200, body = JobSet))
)]
async fn get_job_set(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { params, .. }: Query<Owner>,
) -> ApiResult<Json<JobSet>> {
    let job_set = app.jobs.job_set(&caller, params.set_named(&name)).await?;
    Ok(Json(job_set))
}

/// Change the priority of a set's jobs
#[utoipa::path(
    patch,
    path = "/jobsets/{name}",
    tag = "job sets",
    params(("name" = String, Path), Owner),
    request_body = JobSetPatch,
    responses((status = 200, body = JobSet))
)]
async fn update_job_set(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { params, .. }: Query<Owner>,
    Body(patch): Body<JobSetPatch>,
) -> ApiResult<Json<JobSet>> {
    let job_set = app
        .jobs
        .update_job_set(&caller, params.set_named(&name), patch)
        .await?;
    Ok(Json(job_set))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Cancellation {
    /// The default is the caller.
    owner: Option<String>,
    /// Cancel only the array that the job with this id is in, with the reruns of its jobs.
    array: Option<String>,
    /// Why, in up to 256 characters. It becomes part of each job's reason.
    reason: Option<String>,
}

/// Cancel a set's jobs
#[utoipa::path(
    post,
    path = "/jobsets/{name}/cancel",
    tag = "job sets",
    params(("name" = String, Path), Cancellation),
    responses((status = 200, body = JobSet))
)]
async fn cancel_job_set(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { params, .. }: Query<Cancellation>,
) -> ApiResult<Json<JobSet>> {
    let set = SetName {
        owner: params.owner.as_deref(),
        name: &name,
    };
    let job_set = app
        .jobs
        .cancel_job_set(
            &caller,
            set,
            params.array.as_deref(),
            params.reason.as_deref(),
        )
        .await?;
    Ok(Json(job_set))
}

/// Rerun the failed jobs of one of the caller's sets
///
/// A job that has been rerun within the set is left out. The body is merged into each job's spec.
#[utoipa::path(
    post,
    path = "/jobsets/{name}/rerun",
    tag = "job sets",
    request_body(content = Option<Object>, example = json!({"resources": {"memory": "32Gi"}})),
    params(
        ("name" = String, Path),
        (
            "Idempotency-Key" = Option<String>,
            Header,
            description = "Makes the request safe to repeat."
        )
    ),
    responses((status = 201, description = "The new jobs.", body = SubmittedBatch))
)]
async fn rerun_job_set(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    headers: HeaderMap,
    OneDocument(overrides): OneDocument,
) -> ApiResult<Response> {
    let key = submissions::idempotency_key(&headers)?;
    let submitted = app
        .jobs
        .rerun_job_set(&caller, &name, overrides, key)
        .await?;
    submissions::created_batch(submitted).await
}
