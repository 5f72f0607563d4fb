//! JSON responses that can be large, and so must stay within the server's memory budget.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::TryStreamExt;
use regatta_model::job::Job;
use regatta_model::page::Page;
use serde::Serialize;
use serde_json::json;

use super::problem::ApiResult;
use crate::app::shared::memory::{self, Reservation};
use crate::app::{App, Error, Listing, Result};

/// Writes JSON, on another thread if the request has reserved much memory.
pub async fn json(value: impl Serialize + Send + 'static) -> ApiResult<Response> {
    Ok(memory::compute(move || Json(value).into_response()).await?)
}

/// Sends a page of jobs. A page that is too large to hold at once is loaded and sent a slice at a
/// time, as the client reads it.
pub async fn job_page(app: Arc<App>, user: String, mut listing: Listing) -> ApiResult<Response> {
    let first_jobs = app.jobs.load_slice(&mut listing).await?;
    if listing.is_finished() {
        let page = Page {
            items: first_jobs,
            next_cursor: listing.next_cursor,
        };
        return json(page).await;
    }
    let first_items = serialise_slice(first_jobs).await?;
    let chunks = async_stream::try_stream! {
        yield Bytes::from_static(b"{\"items\":[");
        // Jobs that have been deleted since they were found are missing, so a slice can be empty.
        let mut has_items = !first_items.is_empty();
        yield first_items;
        while !listing.is_finished() {
            let items = next_slice(&app, &user, &mut listing).await?;
            if has_items && !items.is_empty() {
                yield Bytes::from_static(b",");
            }
            has_items |= !items.is_empty();
            yield items;
        }
        yield Bytes::from(format!("],\"nextCursor\":{}}}", json!(listing.next_cursor)));
    };
    let chunks = chunks.inspect_err(|error: &Error| {
        tracing::warn!(%error, "a list of jobs was broken off");
    });
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// Loads and serialises the next slice. It is too late to answer that the server is busy, so this
/// waits for memory for as long as the client does.
async fn next_slice(app: &App, user: &str, listing: &mut Listing) -> Result<Bytes> {
    loop {
        let load = async {
            let jobs = app.jobs.load_slice(listing).await?;
            serialise_slice(jobs).await
        };
        let reservation = Reservation::for_user(app.memory.clone(), user);
        match reservation.scope(load).await {
            Err(Error::Busy) => {}
            outcome => return outcome,
        }
    }
}

/// Writes jobs as a JSON list without its brackets. The bytes count against the memory budget until
/// they have been sent.
async fn serialise_slice(jobs: Vec<Job>) -> Result<Bytes> {
    let items = memory::compute(move || {
        let list = Bytes::from(serde_json::to_vec(&jobs).expect("our own types serialise"));
        list.slice(1..list.len() - 1)
    })
    .await?;
    Ok(memory::exchange_for(items))
}
