//! The route for usage reports.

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

use crate::http::ApiState;
use crate::http::extract::Name;
use crate::http::problem::Answer;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(get_usage))
        .routes(routes!(get_statistics))
}

/// Report CPU-, memory- and GPU-hours
#[utoipa::path(get, path = "/usage", tag = "usage", params(UsageQuery),
    responses((status = 200, content((Usage = "application/json"), (String = "text/csv")))))]
async fn get_usage(
    State(api): State<ApiState>,
    caller: Caller,
    Query(query, _): Query<UsageQuery>,
    headers: HeaderMap,
) -> Answer<Response> {
    let as_csv = match query.format.as_deref() {
        None => headers
            .get(header::ACCEPT)
            .and_then(|accept| accept.to_str().ok())
            .is_some_and(|accept| accept.contains("text/csv")),
        Some(format @ ("csv" | "json")) => format == "csv",
        Some(other) => {
            return Err(
                ValidationErrors::of("format", unknown("format", other, &["json", "csv"])).into(),
            );
        }
    };
    let usage = api.app.usage.usage(&caller, &query).await?;
    Ok(if as_csv {
        (
            [(header::CONTENT_TYPE, "text/csv; charset=utf-8")],
            usage.to_csv(),
        )
            .into_response()
    } else {
        Json(usage).into_response()
    })
}

/// Get what a job's pods have used over time
///
/// The figures come from the Prometheus that the cluster's settings name. Without one, the answer is 409.
#[utoipa::path(get, path = "/jobs/{id}/statistics", tag = "jobs", params(("id" = String, Path), StatisticsQuery), responses((status = 200, body = Statistics)))]
async fn get_statistics(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
    Query(query, _): Query<StatisticsQuery>,
) -> Answer<Json<Statistics>> {
    Ok(Json(api.app.usage.statistics(&caller, &id, &query).await?))
}
