//! The web pages. They are rendered here, and their scripts change things only through `/api/v1`.

mod account;
mod clusters;
mod job;
mod job_list;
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

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 9] = [
    (
        "style.css",
        "text/css; charset=utf-8",
        include_str!("assets/style.css"),
    ),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("page.js", SCRIPT, include_str!("assets/page.js")),
    ("live.js", SCRIPT, include_str!("assets/live.js")),
    ("actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("submit.js", SCRIPT, include_str!("assets/submit.js")),
    ("terminal.js", SCRIPT, include_str!("assets/terminal.js")),
    ("viewer.js", SCRIPT, include_str!("assets/viewer.js")),
];

/// `document` gives the OpenAPI document.
pub fn pages(app: Arc<App>, document: fn() -> String) -> Router {
    let router = Router::new()
        .route("/", get(job_list::page))
        .route("/jobs/{id}", get(job::overview))
        .route("/jobs/{id}/log", get(log::page))
        .route("/jobs/{id}/spec", get(job::spec))
        .route("/submit", get(submit::page))
        .route("/queues", get(queues::page))
        .route("/clusters", get(clusters::page))
        .route("/usage", get(usage::page))
        .route("/tokens", get(account::tokens))
        .route("/login", get(account::login))
        .route(
            "/docs",
            get(async move |visit| reference::page(visit, &document())),
        );
    let router = ASSETS.iter().fold(router, |router, &(name, kind, text)| {
        router.route(
            &format!("/assets/{name}"),
            get(async move || ([(header::CONTENT_TYPE, kind)], text)),
        )
    });
    router
        .route_layer(axum::middleware::map_response(protect))
        .with_state(app)
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "private, no-cache"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
