//! The web pages.
//!
//! Each page is rendered on the server, from a `PageRequest`. The scripts in `assets/` keep it up
//! to date by fetching it again, and they change things only through `/api/v1`.
//!
//! Attributes tell the scripts what to do. `live.js` explains `data-live`, `actions.js` explains
//! `data-call`, and `forms.js` says how a form becomes a request's body. An element that can come,
//! go or move in a refresh needs an `id`, or it takes over the focus and the scroll position of
//! whichever element stood in its place.

mod account;
mod assets;
mod clusters;
mod error;
mod grants;
mod job;
mod job_list;
mod layout;
mod parts;
mod queues;
mod reference;
mod request;
mod schedules;
mod sets;
mod submit;
mod usage;
mod users;
mod windows;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn_with_state, map_response};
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
        .route("/jobs/{id}", get(job::overview::page))
        .route("/jobs/{id}/log", get(job::log::page))
        .route("/jobs/{id}/charts", get(job::charts::page))
        .route("/jobs/{id}/outputs", get(job::outputs::page))
        .route("/jobs/{id}/spec", get(job::spec::page))
        .route("/submit", get(submit::page))
        .route("/sets", get(sets::list))
        .route("/set", get(sets::results::page))
        .route("/schedules", get(schedules::list))
        .route("/schedules/{name}", get(schedules::page))
        .route("/queues", get(queues::list))
        .route("/queues/{name}", get(queues::detail::page))
        .route("/queues/{name}/settings", get(queues::settings::change))
        .route("/new-queue", get(queues::settings::add))
        .route("/clusters", get(clusters::page))
        .route("/windows", get(windows::page))
        .route("/usage", get(usage::page))
        .route("/users", get(users::list))
        .route("/users/{name}", get(users::page))
        .route("/tokens", get(account::tokens::page))
        .route("/secrets", get(account::secrets::page))
        .route("/notifications", get(account::notifications::page))
        .route("/password", get(account::password::page))
        .route("/terminal", get(account::login::terminal))
        .route("/login", get(account::login::page))
        .route(
            "/docs",
            get(async move |request| reference::page(request, &document())),
        )
        .merge(assets::routes())
        .fallback(error::no_such_page)
        .layer(from_fn_with_state(app.clone(), error::make_page))
        .layer(map_response(add_security_headers))
        .with_state(app)
}

async fn add_security_headers(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        // The Back button must not bring up a page of someone who has logged out.
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    response
}
