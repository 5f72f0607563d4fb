//! The route that streams the events of all jobs.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use regatta_model::auth::Caller;
use regatta_model::job::JobFilter;
use regatta_model::job::event::Event;
use regatta_model::page::encode_cursor;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::FeedEntry;
use crate::http::ApiState;
use crate::http::problem::ApiResult;
use crate::http::query::Query;
use crate::http::streaming::{self, EVENT_STREAM};

/// A follower that stops reading keeps this many events alive.
const EVENTS_AT_ONCE: usize = 64;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(follow_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resume {
    /// Go on after the event with this id. Without one, the stream starts now.
    cursor: Option<String>,
}

/// Follow the events of all jobs that the caller may see
///
/// `state` matches the state after an event. Heartbeats carry an id too. An id that is too old gets 410.
#[utoipa::path(
    get,
    path = "/events",
    tag = "jobs",
    params(
        JobFilter,
        Resume,
        ("Last-Event-ID" = Option<String>, Header, description = "The same as `cursor`.")
    ),
    responses(
        (
            status = 200,
            description = "Server-sent events.",
            body = Event,
            content_type = "text/event-stream"
        )
    )
)]
async fn follow_events(
    State(api): State<ApiState>,
    caller: Caller,
    Query {
        params: filter,
        paging: resume,
    }: Query<JobFilter, Resume>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let cursor = streaming::resume_point(&headers, resume.cursor);
    let mut reader = api
        .app
        .events
        .follow_events(&caller, filter, cursor.as_deref())
        .await?;
    let heartbeat = api.options.heartbeat;
    let chunks = async_stream::try_stream! {
        // The stream begins with a heartbeat, so that the client gets a cursor at once.
        let mut events: Vec<Arc<FeedEntry>> = Vec::new();
        loop {
            if events.is_empty() {
                let mut chunk = Vec::new();
                streaming::write_heartbeat(&mut chunk, &reader.cursor());
                yield chunk;
            }
            // A connection buffers 16 chunks, so with one event in each, it holds little.
            for event in events {
                let mut chunk = Vec::new();
                streaming::write_event(&mut chunk, &encode_cursor(event.position), &event.json);
                yield chunk;
            }
            events = reader.next(heartbeat, EVENTS_AT_ONCE).await?;
        }
    };
    Ok(streaming::respond(api, caller, EVENT_STREAM, chunks))
}
