//! The routes for looking inside a job.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use regatta_model::auth::Caller;
use regatta_model::job::Job;
use regatta_model::job::efficiency::{Efficiency, EfficiencyQuery};
use regatta_model::job::metrics::{Metrics, SetMetrics, SetMetricsQuery};
use regatta_model::session::SessionQuery;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::{App, Error};
use crate::http::extract::{Name, bearer_token};
use crate::http::problem::ApiResult;
use crate::http::query::Query;
use crate::http::sockets::{Handshake, Upgrade};
use crate::http::{ApiState, response};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(open_session))
        .routes(routes!(release_job))
        .routes(routes!(get_efficiency))
        .routes(routes!(get_metrics))
        .routes(routes!(get_job_set_metrics))
}

/// Open a WebSocket into one of a job's pods, for a command, a copy or ports
///
/// Only the job's owner and administrators may, and only with a bearer token. The client's first message is a
/// `SessionRequest`. It may then send `SessionInput`, and gets `SessionEvent`s. Its binary messages are the command's
/// input. The server's begin with the byte 1 for stdout or 2 for stderr. No message may be longer than 256 KiB.
#[utoipa::path(
    get,
    path = "/jobs/{id}/session",
    tag = "jobs",
    params(("id" = String, Path), SessionQuery),
    responses((status = 101, description = "The WebSocket is open."))
)]
async fn open_session(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<SessionQuery>,
    headers: HeaderMap,
    upgrade: Upgrade,
) -> ApiResult<Response> {
    // A browser lets a page of any origin open a WebSocket with our cookie.
    bearer_token(&headers)
        .map_err(|_| Error::Forbidden("A cookie opens no session. Send a token.".to_owned()))?;
    let target = api
        .app
        .sessions
        .target(&caller, &id, params.task.as_deref())
        .await?;
    let handshake = Handshake::of(upgrade)?;
    let session = api.app.sessions.open(caller, target).await?;
    Ok(handshake.accept(async move |user| {
        session
            .serve(user, &api.app.auth, &api.options.shutdown)
            .await
    }))
}

/// End the hold of a failed run, so that its job fails or retries as it would have
#[utoipa::path(
    post,
    path = "/jobs/{id}/release",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = Job))
)]
async fn release_job(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Response> {
    response::json(app.jobs.release_job(&caller, &id).await?).await
}

/// Get what a job's tasks have used, beside what they asked for
#[utoipa::path(
    get,
    path = "/jobs/{id}/efficiency",
    tag = "jobs",
    params(("id" = String, Path), EfficiencyQuery),
    responses((status = 200, body = Efficiency))
)]
async fn get_efficiency(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params, .. }: Query<EfficiencyQuery>,
) -> ApiResult<Json<Efficiency>> {
    Ok(Json(app.usage.efficiency(&caller, &id, params.run).await?))
}

/// Get the metrics that a job has printed, over all its runs
#[utoipa::path(
    get,
    path = "/jobs/{id}/metrics",
    tag = "jobs",
    params(("id" = String, Path)),
    responses((status = 200, body = Metrics))
)]
async fn get_metrics(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Json<Metrics>> {
    Ok(Json(app.jobs.metrics(&caller, &id).await?))
}

/// Compare a set's jobs by their parameters and their latest metrics
#[utoipa::path(
    get,
    path = "/jobsets/{name}/metrics",
    tag = "job sets",
    params(("name" = String, Path), SetMetricsQuery),
    responses((status = 200, body = SetMetrics))
)]
async fn get_job_set_metrics(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { params, .. }: Query<SetMetricsQuery>,
) -> ApiResult<Json<SetMetrics>> {
    Ok(Json(
        app.jobs.metrics_of_set(&caller, &name, &params).await?,
    ))
}
