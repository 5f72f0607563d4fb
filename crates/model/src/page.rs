//! Keyset paging for lists.
//!
//! A cursor holds the key of a page's last item, and the next page starts after that key. So items
//! that come or go between two requests do not shift the pages.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::problem::ValidationErrors;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `cursor` for the next page. Null on the last.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// Items per page: 100 unless given, and at most 1000.
    pub limit: Option<u32>,
    /// The `nextCursor` of the previous page.
    pub cursor: Option<String>,
}

/// A checked request for the items that follow a key.
pub struct Window<K> {
    pub after: Option<K>,
    limit: usize,
}

impl Paging {
    /// Checks the limit and decodes the cursor.
    pub fn window<K: FromStr>(&self) -> Result<Window<K>, ValidationErrors> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(ValidationErrors::of(
                "limit",
                format!("must be from 1 to {MAX_LIMIT}"),
            ));
        }
        let after = match &self.cursor {
            Some(cursor) => Some(decode_cursor("cursor", cursor)?),
            None => None,
        };
        Ok(Window {
            after,
            limit: limit as usize,
        })
    }
}

impl<K: ToString> Window<K> {
    /// Returns how many rows to fetch. One more than the page holds shows whether another page
    /// follows.
    pub fn fetch_limit(&self) -> i64 {
        self.limit as i64 + 1
    }

    /// Makes a page of the fetched rows, with a cursor if there were more than it holds.
    pub fn page<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let mut next_cursor = None;
        if items.len() > self.limit {
            items.truncate(self.limit);
            next_cursor = items.last().map(|last| encode_cursor(key(last)));
        }
        Page { items, next_cursor }
    }
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page {
            items: self.items.into_iter().map(convert).collect(),
            next_cursor: self.next_cursor,
        }
    }
}

/// Cursors are opaque, so that their content can change.
pub fn encode_cursor(key: impl ToString) -> String {
    format!("c{}", hex::encode(key.to_string()))
}

/// Reads the key in a cursor. An error is reported under the name `field`.
pub fn decode_cursor<K: FromStr>(field: &str, cursor: &str) -> Result<K, ValidationErrors> {
    parse_cursor(cursor).ok_or_else(|| {
        ValidationErrors::of(
            field,
            "is not a cursor from this route; start again without it",
        )
    })
}

fn parse_cursor<K: FromStr>(cursor: &str) -> Option<K> {
    let digits = cursor.strip_prefix('c')?;
    let bytes = hex::decode(digits).ok()?;
    let key = String::from_utf8(bytes).ok()?;
    // The key goes into a query, and PostgreSQL refuses NUL.
    if key.contains('\0') {
        return None;
    }
    key.parse().ok()
}
