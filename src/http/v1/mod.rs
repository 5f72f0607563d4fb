//! Regatta's own API under `/api/v1`, and the documents that describe it.
//!
//! The OpenAPI document is made from the handlers. Their names, their doc comments and their
//! `#[utoipa::path]` attributes are all published in it, as are the doc comments of parameters.

mod accounts;
mod catalogue;
mod clusters;
mod cohorts;
pub mod document;
mod events;
mod files;
mod grants;
mod health;
mod inside;
pub mod job_schema;
mod job_sets;
mod jobs;
mod logs;
mod notifications;
mod schedules;
mod secrets;
mod submissions;
mod usage;
mod webhooks;
mod windows;

pub use submissions::REPLAYED;
use utoipa_axum::router::OpenApiRouter;

use super::ApiState;

pub const PREFIX: &str = "/api/v1";

/// Gathers every route of this API. What is listed here is both served and documented.
pub fn routes() -> OpenApiRouter<ApiState> {
    let routes = OpenApiRouter::new()
        .merge(submissions::routes())
        .merge(jobs::routes())
        .merge(job_sets::routes())
        .merge(schedules::routes())
        .merge(usage::routes())
        .merge(inside::routes())
        .merge(logs::routes())
        .merge(files::routes())
        .merge(events::routes())
        .merge(catalogue::routes())
        .merge(cohorts::routes())
        .merge(clusters::routes())
        .merge(windows::routes())
        .merge(webhooks::routes())
        .merge(notifications::routes())
        .merge(secrets::routes())
        .merge(grants::routes())
        .merge(accounts::routes())
        .merge(health::routes());
    OpenApiRouter::new().nest(PREFIX, routes)
}
