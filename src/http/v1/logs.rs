//! The route for a job's log, which it gives as plain text, server-sent events or pages of JSON.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use regatta_model::auth::Caller;
use regatta_model::job::log::{LogQuery, LogRecord, PlainText};
use regatta_model::page::Page;
use regatta_model::problem::ValidationErrors;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::shared::memory;
use crate::app::{Error, LogReader, Piece};
use crate::http::extract::{Name, accept_header};
use crate::http::problem::ApiResult;
use crate::http::query::Query;
use crate::http::{ApiState, streaming};

const DEFAULT_RECORDS: u32 = 1000;
const MAX_RECORDS: u32 = 10_000;
/// A page ends early once it holds this much text.
const MAX_PAGE_BYTES: usize = 4 << 20;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(get_logs))
}

#[derive(Clone, Copy)]
enum Format {
    Events,
    Json,
    Text,
}

impl Format {
    const ALL: [Self; 3] = [Self::Events, Self::Json, Self::Text];

    fn media_type(self) -> &'static str {
        match self {
            Self::Events => streaming::EVENT_STREAM,
            Self::Json => "application/json",
            Self::Text => "text/plain",
        }
    }

    /// Chooses the format that `Accept` names first. A download is always text.
    fn choose(query: &LogQuery, headers: &HeaderMap) -> Self {
        if query.download {
            return Self::Text;
        }
        let accept = accept_header(headers);
        Self::ALL
            .into_iter()
            .filter(|format| accept.contains(format.media_type()))
            .min_by_key(|format| accept.find(format.media_type()))
            .unwrap_or(Self::Text)
    }
}

/// Read a job's log
///
/// `Accept` chooses the form. Plain text is the bytes as printed. The other two give records that can be resumed
/// from, and only their `end` record means that the job has finished. With `follow`, a page of JSON waits for news.
#[utoipa::path(
    get,
    path = "/jobs/{id}/logs",
    tag = "jobs",
    params(
        ("id" = String, Path),
        LogQuery,
        ("Last-Event-ID" = Option<String>, Header, description = "The same as `cursor`.")
    ),
    responses(
        (
            status = 200,
            content(
                (Page<LogRecord> = "application/json"),
                (String = "text/plain"),
                (LogRecord = "text/event-stream")
            )
        )
    )
)]
async fn get_logs(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
    Query { mut params, .. }: Query<LogQuery>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    params.cursor = streaming::resume_point(&headers, params.cursor);
    let reader = api.app.logs.read_logs(&caller, &id, &params).await?;
    let mut response = match Format::choose(&params, &headers) {
        Format::Events => as_events(api, caller, reader),
        Format::Json => {
            let waiting = as_page(reader, &params, api.options.heartbeat);
            let page = if params.follow {
                let page = api.options.shutdown.run_until_cancelled(waiting).await;
                page.ok_or_else(|| Error::unavailable("the server is shutting down"))??
            } else {
                waiting.await?
            };
            Json(page).into_response()
        }
        Format::Text => as_text(api, caller, reader).await?,
    };
    if params.download {
        // The job was found, so its id is one of ours and safe in a header.
        let disposition = format!("attachment; filename=\"{id}.log\"");
        if let Ok(value) = HeaderValue::from_str(&disposition) {
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_DISPOSITION, value);
        }
    }
    Ok(response)
}

async fn as_text(api: ApiState, caller: Caller, mut reader: LogReader) -> ApiResult<Response> {
    let timeout = api.options.heartbeat;
    // The first read comes before the answer, so that an outage gets a status and not a broken body.
    let mut pieces = reader.read().await?;
    let chunks = async_stream::try_stream! {
        let mut plain = PlainText::default();
        loop {
            let mut chunk = Vec::new();
            for piece in pieces {
                piece.write_plain(&mut plain, &mut chunk);
            }
            yield chunk;
            if reader.is_done() {
                break;
            }
            pieces = reader.next(timeout).await?;
        }
    };
    Ok(streaming::respond(
        api,
        caller,
        "text/plain; charset=utf-8",
        chunks,
    ))
}

fn as_events(api: ApiState, caller: Caller, mut reader: LogReader) -> Response {
    let heartbeat = api.options.heartbeat;
    let chunks = async_stream::try_stream! {
        // The first chunk is sent before anything is read, so that the client gets a cursor at
        // once.
        let mut records: Vec<LogRecord> = Vec::new();
        loop {
            let mut chunk = Vec::new();
            for record in records.iter().chain(reader.end()) {
                streaming::write_event(&mut chunk, &record.cursor, record);
            }
            if chunk.is_empty() {
                streaming::write_heartbeat(&mut chunk, &reader.cursor());
            }
            yield chunk;
            if reader.is_done() {
                break;
            }
            records = reader.next(heartbeat).await?.iter().map(Piece::to_record).collect();
        }
    };
    streaming::respond(api, caller, streaming::EVENT_STREAM, chunks)
}

/// Reads one page of records. With `follow`, it waits up to `timeout` for the first of them.
async fn as_page(
    mut reader: LogReader,
    query: &LogQuery,
    timeout: Duration,
) -> ApiResult<Page<LogRecord>> {
    let limit = page_limit(query)?;
    let mut items: Vec<LogRecord> = Vec::new();
    let mut bytes = 0;
    loop {
        let pieces = reader.next(timeout).await?;
        let room = limit - items.len();
        let needed: usize = pieces.iter().take(room).map(Piece::memory_as_record).sum();
        memory::reserve(needed).await?;

        for piece in &pieces {
            if items.len() >= limit || bytes >= MAX_PAGE_BYTES {
                let next_cursor = items.last().map(|last| last.cursor.clone());
                return Ok(Page { items, next_cursor });
            }
            let record = piece.to_record();
            bytes += record.text.len();
            items.push(record);
        }
        // The `end` record counts against the limit, so after a full page it comes in the next.
        let end_fits = reader.end().is_none() || items.len() < limit;
        if reader.is_done() && end_fits {
            if let Some(end) = reader.end() {
                items.push(end.clone());
            }
            return Ok(Page {
                items,
                next_cursor: None,
            });
        }
        if query.follow || pieces.is_empty() {
            let next_cursor = Some(reader.cursor());
            return Ok(Page { items, next_cursor });
        }
    }
}

fn page_limit(query: &LogQuery) -> Result<usize, ValidationErrors> {
    let limit = query.limit.unwrap_or(DEFAULT_RECORDS);
    if !(1..=MAX_RECORDS).contains(&limit) {
        let message = format!("must be from 1 to {MAX_RECORDS}");
        return Err(ValidationErrors::of("limit", message));
    }
    Ok(limit as usize)
}
