//! The stream of all jobs' events.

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
use crate::http::problem::Answer;
use crate::http::query::Query;
use crate::http::{ApiState, streaming};

/// A follower that stops reading holds one chunk beside its connection's buffer.
const EVENTS_PER_CHUNK: usize = 64;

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
#[utoipa::path(get, path = "/events", tag = "jobs",
    params(JobFilter, Resume, ("Last-Event-ID" = Option<String>, Header, description = "The same as `cursor`.")),
    responses((status = 200, description = "Server-sent events.", body = Event, content_type = "text/event-stream")))]
async fn follow_events(
    State(api): State<ApiState>,
    caller: Caller,
    Query(filter, resume): Query<JobFilter, Resume>,
    headers: HeaderMap,
) -> Answer<Response> {
    let cursor = streaming::resume_point(&headers, resume.cursor);
    let (mut reader, heartbeat) = (
        api.app
            .events
            .follow_events(&caller, filter, cursor.as_deref())
            .await?,
        api.options.heartbeat,
    );
    let chunks = async_stream::try_stream! {
        let mut events: Vec<Arc<FeedEntry>> = Vec::new();
        loop {
            let mut out = Vec::new();
            for entry in events {
                streaming::write_event(&mut out, &encode_cursor(entry.position), &entry.json);
            }
            if out.is_empty() {
                // With the id, a client that has seen no event yet can still resume without missing one.
                out = [format!("id: {}\n", reader.cursor()).as_bytes(), streaming::HEARTBEAT].concat();
            }
            yield out;
            events = reader.next(heartbeat, EVENTS_PER_CHUNK).await?;
        }
    };
    Ok(streaming::respond(
        api,
        caller,
        streaming::EVENT_STREAM,
        chunks,
    ))
}
