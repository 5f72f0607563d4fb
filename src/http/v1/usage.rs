//! The routes for usage reports, and for the statistics of a job's pods.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use regatta_model::auth::Caller;
use regatta_model::job::statistics::{Statistics, StatisticsQuery};
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::usage::{Usage, UsageQuery};
use regatta_model::text::unknown;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Name, accept_header};
use crate::http::problem::ApiResult;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(get_usage))
        .routes(routes!(get_statistics))
}

enum Format {
    Csv,
    Json,
}

impl Format {
    /// The parameter `format` wins over the `Accept` header.
    fn choose(query: &UsageQuery, headers: &HeaderMap) -> Result<Self, ValidationErrors> {
        match query.format.as_deref() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            Some(other) => {
                let message = unknown("format", other, &["json", "csv"]);
                Err(ValidationErrors::of("format", message))
            }
            None if accept_header(headers).contains("text/csv") => Ok(Self::Csv),
            None => Ok(Self::Json),
        }
    }
}

/// Report CPU-, memory- and GPU-hours
#[utoipa::path(
    get,
    path = "/usage",
    tag = "usage",
    params(UsageQuery),
    responses((status = 200, content((Usage = "application/json"), (String = "text/csv"))))
)]
async fn get_usage(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params: query, .. }: Query<UsageQuery>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let format = Format::choose(&query, &headers)?;
    let usage = app.usage.usage(&caller, &query).await?;
    match format {
        Format::Csv => {
            let content_type = [(header::CONTENT_TYPE, "text/csv; charset=utf-8")];
            Ok((content_type, usage.to_csv(query.used)).into_response())
        }
        Format::Json => Ok(Json(usage).into_response()),
    }
}

/// Get what a job's pods have used over time
///
/// The figures come from the Prometheus that the cluster's settings name, or else from the agent. With neither, the
/// answer is 409.
#[utoipa::path(
    get,
    path = "/jobs/{id}/statistics",
    tag = "jobs",
    params(("id" = String, Path), StatisticsQuery),
    responses((status = 200, body = Statistics))
)]
async fn get_statistics(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
    Query { params: query, .. }: Query<StatisticsQuery>,
) -> ApiResult<Json<Statistics>> {
    let statistics = app.usage.statistics(&caller, &id, &query).await?;
    Ok(Json(statistics))
}
