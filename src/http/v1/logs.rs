//! A job's log as plain text, as server-sent events, or as pages of JSON.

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
use crate::app::{LogReader, Piece};
use crate::http::extract::Name;
use crate::http::problem::Answer;
use crate::http::query::Query;
use crate::http::{ApiState, streaming};

const DEFAULT_RECORDS: u32 = 1000;
const MAX_RECORDS: u32 = 10_000;
/// A page ends early once it holds this much text.
const PAGE_BYTES: usize = 4 << 20;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(get_logs))
}

/// Read a job's log
///
/// `Accept` chooses the form. Plain text is the bytes as printed. The other two give records that can be resumed
/// from, and only their `end` record means that the job has finished. With `follow`, a page of JSON waits for news.
#[utoipa::path(get, path = "/jobs/{id}/logs", tag = "jobs",
    params(("id" = String, Path), LogQuery, ("Last-Event-ID" = Option<String>, Header, description = "The same as `cursor`.")),
    responses((status = 200, content((Page<LogRecord> = "application/json"), (String = "text/plain"), (LogRecord = "text/event-stream")))))]
async fn get_logs(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
    Query(mut query, _): Query<LogQuery>,
    headers: HeaderMap,
) -> Answer<Response> {
    query.cursor = streaming::resume_point(&headers, query.cursor);
    let reader = api.app.logs.read_logs(&caller, &id, &query).await?;
    let accept = headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .unwrap_or_default();
    let forms = [streaming::EVENT_STREAM, "application/json", "text/plain"];
    let first_named = forms
        .into_iter()
        .filter_map(|form| Some((accept.find(form)?, form)))
        .min()
        .filter(|_| !query.download);
    let mut response = match first_named.map(|(_, form)| form) {
        Some(streaming::EVENT_STREAM) => as_events(api, caller, reader),
        Some("application/json") => {
            Json(as_page(reader, &query, api.options.heartbeat).await?).into_response()
        }
        _ => as_text(api, caller, reader),
    };
    // The job was found, so its id is one of ours and safe in a header.
    if let Ok(disposition) = HeaderValue::from_str(&format!("attachment; filename=\"{id}.log\""))
        && query.download
    {
        response
            .headers_mut()
            .insert(header::CONTENT_DISPOSITION, disposition);
    }
    Ok(response)
}

fn as_text(api: ApiState, caller: Caller, mut reader: LogReader) -> Response {
    let patience = api.options.heartbeat;
    let chunks = async_stream::try_stream! {
        let mut plain = PlainText::default();
        while !reader.is_done() {
            let mut out = Vec::new();
            reader.next(patience).await?.iter().for_each(|piece| piece.write_plain(&mut plain, &mut out));
            yield out;
        }
    };
    streaming::respond(api, caller, "text/plain; charset=utf-8", chunks)
}

fn as_events(api: ApiState, caller: Caller, mut reader: LogReader) -> Response {
    let heartbeat = api.options.heartbeat;
    let chunks = async_stream::try_stream! {
        let mut records: Vec<LogRecord> = Vec::new();
        loop {
            let mut out = Vec::new();
            records.iter().chain(reader.end()).for_each(|record| streaming::write_event(&mut out, &record.cursor, record));
            if out.is_empty() {
                out = [format!("id: {}\n", reader.cursor()).as_bytes(), streaming::HEARTBEAT].concat();
            }
            yield out;
            if reader.is_done() {
                break;
            }
            records = reader.next(heartbeat).await?.iter().map(Piece::to_record).collect();
        }
    };
    streaming::respond(api, caller, streaming::EVENT_STREAM, chunks)
}

async fn as_page(
    mut reader: LogReader,
    query: &LogQuery,
    patience: Duration,
) -> Answer<Page<LogRecord>> {
    let limit = query.limit.unwrap_or(DEFAULT_RECORDS);
    if !(1..=MAX_RECORDS).contains(&limit) {
        return Err(
            ValidationErrors::of("limit", format!("must be from 1 to {MAX_RECORDS}")).into(),
        );
    }
    let (mut items, mut bytes) = (Vec::<LogRecord>::new(), 0);
    loop {
        let pieces = reader.next(patience).await?;
        memory::reserve(
            pieces
                .iter()
                .take(limit as usize - items.len())
                .map(Piece::memory_as_record)
                .sum(),
        )
        .await?;
        for piece in &pieces {
            if items.len() >= limit as usize || bytes >= PAGE_BYTES {
                return Ok(Page {
                    next_cursor: items.last().map(|last| last.cursor.clone()),
                    items,
                });
            }
            let record = piece.to_record();
            bytes += record.text.len();
            items.push(record);
        }
        if reader.is_done() && (reader.end().is_none() || items.len() < limit as usize) {
            items.extend(reader.end().cloned());
            return Ok(Page {
                items,
                next_cursor: None,
            });
        }
        if query.follow || pieces.is_empty() {
            return Ok(Page {
                items,
                next_cursor: Some(reader.cursor()),
            });
        }
    }
}
