//! Keyset paging.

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
    pub fn window<K: std::str::FromStr>(&self) -> Result<Window<K>, ValidationErrors> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(ValidationErrors::of(
                "limit",
                format!("must be from 1 to {MAX_LIMIT}"),
            ));
        }
        let after = self
            .cursor
            .as_deref()
            .map(|cursor| decode_cursor("cursor", cursor))
            .transpose()?;
        Ok(Window {
            after,
            limit: limit as usize,
        })
    }
}

impl<K: ToString> Window<K> {
    /// How many rows to fetch: one more than the page holds shows whether another follows.
    pub fn fetch(&self) -> i64 {
        self.limit as i64 + 1
    }

    pub fn page<T>(&self, mut items: Vec<T>, key: impl Fn(&T) -> K) -> Page<T> {
        let more = items.len() > self.limit;
        items.truncate(self.limit);
        let next_cursor = items
            .last()
            .filter(|_| more)
            .map(|last| encode_cursor(key(last)));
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

pub fn decode_cursor<K: std::str::FromStr>(
    field: &str,
    cursor: &str,
) -> Result<K, ValidationErrors> {
    let bytes = cursor
        .strip_prefix('c')
        .and_then(|digits| hex::decode(digits).ok());
    let text = bytes
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .filter(|text| !text.contains('\0'));
    let key = text.and_then(|text| text.parse().ok());
    key.ok_or_else(|| {
        ValidationErrors::of(
            field,
            "is not a cursor from this route; start again without it",
        )
    })
}
