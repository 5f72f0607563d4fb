//! Patching and paging what is known by its name, such as queues, pools and clusters.

use regatta_model::input::{Document, decode};
use regatta_model::page::{Page, Paging};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::app::{Error, Result};

/// Applies a merge patch to something whose name cannot change.
pub fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: Document) -> Result<T> {
    let mut node = Document::from(&json!(old));
    let name = node
        .get("name")
        .and_then(Document::as_str)
        .map(str::to_owned);
    node.merge(patch);
    if node.get("name").and_then(Document::as_str) != name.as_deref() {
        return Err(Error::invalid("name", "cannot be changed"));
    }
    Ok(decode(&node)?)
}

/// Pages a list that is short enough to read whole.
pub fn page_by_name<T>(
    mut all: Vec<T>,
    paging: &Paging,
    name: fn(&T) -> &String,
) -> Result<Page<T>> {
    let window = paging.window::<String>()?;
    all.retain(|item| Some(name(item)) > window.after.as_ref());
    all.sort_by(|a, b| name(a).cmp(name(b)));
    Ok(window.page(all, |item| name(item).clone()))
}
