//! Answers that can be large.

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

use super::problem::Answer;
use crate::app::shared::memory::{self, Reservation};
use crate::app::{App, Error, Listing, Result};

/// Writes JSON, on another thread if the request has reserved much.
pub async fn json(value: impl Serialize + Send + 'static) -> Answer<Response> {
    Ok(memory::compute(move || Json(value).into_response()).await?)
}

/// A page of jobs. One that is too large to hold at once is sent a slice at a time, as the client reads it.
pub async fn job_page(app: Arc<App>, user: String, mut listing: Listing) -> Answer<Response> {
    let first_jobs = app.jobs.load_slice(&mut listing).await?;
    if listing.is_finished() {
        return json(Page {
            items: first_jobs,
            next_cursor: listing.next_cursor,
        })
        .await;
    }
    let first_items = memory::compute(move || as_items(&first_jobs)).await?;
    let first_items = memory::exchange_for(first_items);
    let chunks = async_stream::try_stream! {
        yield Bytes::from_static(b"{\"items\":[");
        // Jobs that have been deleted since they were found are missing, so a slice can be empty.
        let mut has_items = !first_items.is_empty();
        yield first_items;
        while !listing.is_finished() {
            let items = next_items(&app, &user, &mut listing).await?;
            if has_items && !items.is_empty() {
                yield Bytes::from_static(b",");
            }
            has_items |= !items.is_empty();
            yield items;
        }
        yield Bytes::from(format!("],\"nextCursor\":{}}}", serde_json::json!(listing.next_cursor)));
    };
    let chunks =
        chunks.inspect_err(|error: &Error| tracing::warn!(%error, "a list of jobs was broken off"));
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        Body::from_stream(chunks),
    )
        .into_response())
}

/// It is too late to answer that the server is busy, so this waits for memory as long as the client does.
async fn next_items(app: &Arc<App>, user: &str, listing: &mut Listing) -> Result<Bytes> {
    loop {
        let load = async {
            let jobs = app.jobs.load_slice(listing).await?;
            Ok(memory::exchange_for(
                memory::compute(move || as_items(&jobs)).await?,
            ))
        };
        match Reservation::for_user(app.memory.clone(), user)
            .scope(load)
            .await
        {
            Err(Error::Busy) => {}
            outcome => return outcome,
        }
    }
}

/// The jobs as a JSON list without its brackets.
fn as_items(jobs: &[Job]) -> Bytes {
    let list = Bytes::from(serde_json::to_vec(jobs).expect("our own types serialise"));
    list.slice(1..list.len() - 1)
}
