//! The HTTP API. It translates, and has no rules of its own.

mod executor;
mod extract;
mod metrics;
mod middleware;
mod operations;
mod paddleflow;
mod problem;
mod query;
mod response;
mod sessions;
mod streaming;
pub mod v1;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use problem::ApiError;
use tokio_util::sync::CancellationToken;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use utoipa_axum::router::OpenApiRouter;
pub use v1::document::document;
pub use v1::job_schema::job_schema;

use crate::app::App;

const PREFIX: &str = "/api/v1";
const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub struct Options {
    /// Origins whose pages may call the API. `*` allows all.
    pub cors_origins: Vec<HeaderValue>,
    /// Take the client's address from the proxy's `X-Forwarded-For`.
    pub trust_forwarded_for: bool,
    pub heartbeat: Duration,
    /// As browsers reach the server, with no slash at the end.
    pub public_url: String,
    /// Ends streams and fails the readiness check.
    pub shutdown: CancellationToken,
}

#[derive(Clone)]
pub struct ApiState {
    app: Arc<App>,
    options: Arc<Options>,
    metrics: Arc<metrics::Metrics>,
}

fn routes() -> OpenApiRouter<ApiState> {
    let parts = [
        v1::submissions::routes,
        v1::jobs::routes,
        v1::job_sets::routes,
        v1::usage::routes,
        v1::logs::routes,
        v1::events::routes,
        v1::catalogue::routes,
        v1::clusters::routes,
        v1::webhooks::routes,
        v1::secrets::routes,
        v1::grants::routes,
        v1::accounts::routes,
        operations::documented_routes,
    ];
    OpenApiRouter::new().nest(
        PREFIX,
        parts
            .iter()
            .fold(OpenApiRouter::new(), |all, part| all.merge(part())),
    )
}

pub fn router(app: Arc<App>, options: Options, pages: Router) -> Router {
    let cors = cors(&options.cors_origins);
    let api = ApiState {
        app,
        options: Arc::new(options),
        metrics: Arc::default(),
    };
    let router = Router::from(routes())
        .nest(&format!("{PREFIX}/executor"), executor::routes())
        .nest(paddleflow::PREFIX, paddleflow::routes())
        .merge(operations::routes())
        .merge(sessions::routes())
        .merge(pages.with_state(()))
        .fallback(async || {
            ApiError::new(
                StatusCode::NOT_FOUND,
                "no_such_route",
                "There is no such route. See /openapi.json.",
            )
        })
        .method_not_allowed_fallback(async |method: Method| {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                format!("This route does not take {method}."),
            )
        });
    let router = if api.options.cors_origins.is_empty() {
        router
    } else {
        router.layer(cors)
    };
    router
        .layer(from_fn_with_state(api.clone(), middleware::every_request))
        .with_state(api)
}

fn cors(origins: &[HeaderValue]) -> CorsLayer {
    let allowed = if origins.iter().any(|origin| origin == "*") {
        AllowOrigin::any()
    } else {
        AllowOrigin::list(origins.to_vec())
    };
    CorsLayer::new()
        .allow_origin(allowed)
        .allow_methods([Method::GET, Method::POST, Method::PATCH, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            REQUEST_ID,
            v1::submissions::REPLAYED,
            header::LOCATION,
            header::RETRY_AFTER,
            header::CONTENT_DISPOSITION,
        ])
        .max_age(Duration::from_secs(3600))
}
