//! The web pages.
//!
//! Each page is rendered on the server, from a `PageRequest`. The scripts in `assets/` keep it up
//! to date by fetching it again, and they change things only through `/api/v1`.

mod account;
mod assets;
mod clusters;
mod error;
mod job;
mod job_list;
mod job_overview;
mod job_spec;
mod layout;
mod log;
mod parts;
mod queues;
mod reference;
mod request;
mod submit;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;

use crate::app::App;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'";

/// Returns the routes of all pages and their assets. `document` gives the OpenAPI document.
pub fn pages(app: Arc<App>, document: fn() -> String) -> Router {
    Router::new()
        .route("/", get(job_list::page))
        .route("/jobs/{id}", get(job_overview::page))
        .route("/jobs/{id}/log", get(log::page))
        .route("/jobs/{id}/spec", get(job_spec::page))
        .route("/submit", get(submit::page))
        .route("/queues", get(queues::page))
        .route("/clusters", get(clusters::page))
        .route("/usage", get(usage::page))
        .route("/tokens", get(account::tokens))
        .route("/login", get(account::login))
        .route(
            "/docs",
            get(async move |request| reference::page(request, &document())),
        )
        .merge(assets::routes())
        .route_layer(axum::middleware::map_response(add_security_headers))
        .with_state(app)
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "private, no-cache"),
    ];
    for (name, value) in headers {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}
