//! PaddleFlow's paging, in which `maxKeys` is the size of a page and `marker` is the cursor.

use axum::Json;
use regatta_model::DateTime;
use regatta_model::page::{Page, Paging, decode_cursor, encode_cursor};
use serde_json::{Value, json};

use super::{Call, Code, Failure, Reply, Result};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1000;

/// An item of a list that is sorted and paged in memory.
pub struct ListItem {
    pub sort_key: String,
    pub view: Value,
}

impl ListItem {
    /// Makes an item that sorts by age, the oldest first.
    pub fn by_age(created_at: DateTime, name: &str, view: Value) -> Self {
        Self {
            sort_key: format!("{:020} {name}", created_at.timestamp_micros()),
            view,
        }
    }
}

/// Reads which page a request asks for.
pub fn requested(call: &Call) -> Result<Paging> {
    let limit = match call.query_number::<u32>("maxKeys")? {
        None | Some(0) => DEFAULT_PAGE_SIZE,
        Some(limit) if limit <= MAX_PAGE_SIZE => limit,
        Some(_) => {
            let message = format!("`maxKeys` must be from 1 to {MAX_PAGE_SIZE}.");
            return Err(Failure::new(Code::InvalidUri, message));
        }
    };
    Ok(Paging {
        limit: Some(limit),
        cursor: call.query("marker").map(str::to_owned),
    })
}

/// Replies with a page, whose items go in the field `list_name`.
pub fn reply(call: &Call, list_name: &str, page: Page<Value>) -> Reply {
    let limit = requested(call)?.limit;
    let mut body = json!({"maxKeys": limit, "isTruncated": page.next_cursor.is_some()});
    body[list_name] = Value::Array(page.items);
    if let Some(marker) = page.next_cursor {
        body["nextMarker"] = marker.into();
    }
    Ok(Json(body))
}

/// Sorts the whole of a short list, and replies with the page that the request asks for.
pub fn reply_from_list(call: &Call, list_name: &str, mut items: Vec<ListItem>) -> Reply {
    let paging = requested(call)?;
    if let Some(marker) = &paging.cursor {
        let last_seen: String = decode_cursor("cursor", marker)?;
        items.retain(|item| item.sort_key > last_seen);
    }
    items.sort_by(|a, b| a.sort_key.cmp(&b.sort_key));

    let limit = paging.limit.unwrap_or_default() as usize;
    let mut next_cursor = None;
    if items.len() > limit {
        items.truncate(limit);
        next_cursor = items.last().map(|last| encode_cursor(&last.sort_key));
    }
    let items = items.into_iter().map(|item| item.view).collect();
    reply(call, list_name, Page { items, next_cursor })
}

/// Collects every page of one of the application's lists.
pub async fn all_pages<T, F: Future<Output = crate::app::Result<Page<T>>>>(
    list: impl Fn(Paging) -> F,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut cursor = None;
    loop {
        let paging = Paging {
            limit: Some(MAX_PAGE_SIZE),
            cursor,
        };
        let page = list(paging).await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(items);
        }
    }
}
