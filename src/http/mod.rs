//! The HTTP API. It translates requests into calls of the application, and has no rules of its own.
//!
//! There are three APIs: Regatta's own in `v1`, the protocol of remote executors in `executor`, and
//! PaddleFlow's in `paddleflow`. `sessions` has the routes that give browsers their cookies, and
//! `operations` those for probes and monitoring.
//!
//! Every request passes through `middleware`. A handler takes its input from the extractors in
//! `extract` and `query`, and reports an error as a `problem`.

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
mod sockets;
mod streaming;
mod upload;
mod v1;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRef, Request};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use problem::ApiError;
use tokio_util::sync::CancellationToken;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use tower_service::Service;
pub use v1::document::document;
pub use v1::job_schema::job_schema;

use crate::app::App;
use crate::app::sessions::PEER_PATH;
use crate::app::shared::turns::Turns;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const SOCKET_VIEWS_AT_ONCE: usize = 2;

pub struct Options {
    /// The origins whose pages may call the API. `*` allows all.
    pub cors_origins: Vec<HeaderValue>,
    /// Whether to take the client's address from the proxy's `X-Forwarded-For`.
    pub trust_forwarded_for: bool,
    /// How often an idle stream sends a heartbeat, and checks its caller's token again.
    pub heartbeat: Duration,
    /// The URL at which browsers reach the server, with no slash at the end.
    pub public_url: String,
    /// Cancelling this ends streams and fails the readiness check.
    pub shutdown: CancellationToken,
}

/// The router's state. A handler that needs only the application takes `State<Arc<App>>`.
#[derive(Clone)]
pub struct ApiState {
    app: Arc<App>,
    options: Arc<Options>,
    metrics: Arc<metrics::Metrics>,
    /// PaddleFlow's WebSockets all hear of a change at once, so they take turns to load the job.
    socket_views: Arc<Turns>,
}

impl FromRef<ApiState> for Arc<App> {
    fn from_ref(api: &ApiState) -> Self {
        api.app.clone()
    }
}

/// Builds the router for everything that the server serves, including the web `pages`.
pub fn router(app: Arc<App>, options: Options, pages: Router) -> Router {
    let api = ApiState {
        app,
        options: Arc::new(options),
        metrics: Arc::default(),
        socket_views: Arc::new(Turns::new(SOCKET_VIEWS_AT_ONCE)),
    };
    let mut router = Router::from(v1::routes())
        .nest(&format!("{}/executor", v1::PREFIX), executor::routes())
        .nest(paddleflow::PREFIX, paddleflow::routes())
        .route(PEER_PATH, get(executor::pass_on_session))
        .merge(operations::routes())
        .merge(sessions::routes())
        .merge(pages.clone().with_state(()))
        .fallback(async move |request| no_such_route(pages, request).await)
        .method_not_allowed_fallback(method_not_allowed);
    if !api.options.cors_origins.is_empty() {
        router = router.layer(cors(&api.options.cors_origins));
    }
    router
        .layer(from_fn_with_state(api.clone(), middleware::every_request))
        .with_state(api)
}

/// A browser gets the answer from `pages`, so that its user has a way on.
async fn no_such_route(mut pages: Router, request: Request) -> Response {
    let is_browser = extract::accept_header(request.headers()).contains("text/html");
    if is_browser && !request.uri().path().starts_with("/api/") {
        return pages.call(request).await.into_response();
    }
    let detail = "There is no such route. See /openapi.json.";
    ApiError::new(StatusCode::NOT_FOUND, "no_such_route", detail).into_response()
}

async fn method_not_allowed(method: Method) -> ApiError {
    let detail = format!("This route does not take {method}.");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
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
            v1::REPLAYED,
            header::LOCATION,
            header::RETRY_AFTER,
            header::CONTENT_DISPOSITION,
        ])
        .max_age(Duration::from_secs(3600))
}
