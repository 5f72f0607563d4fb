//! Patching and paging what is known by its name, such as queues, pools and clusters.

use regatta_model::input::{Document, decode};
use regatta_model::page::{Page, Paging};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::app::{Error, Result};

/// Applies a merge patch to something whose name cannot change.
pub fn patched<T: Serialize + DeserializeOwned>(old: &T, patch: Document) -> Result<T> {
    let mut document = Document::from(&json!(old));
    let old_name = name_in(&document).map(str::to_owned);
    document.merge(patch);
    if name_in(&document) != old_name.as_deref() {
        return Err(Error::invalid("name", "cannot be changed"));
    }
    Ok(decode(&document)?)
}

fn name_in(document: &Document) -> Option<&str> {
    document.get("name").and_then(Document::as_str)
}

/// Pages a list that is short enough to read whole.
pub fn page_by_name<T>(
    mut all: Vec<T>,
    paging: &Paging,
    name: fn(&T) -> &String,
) -> Result<Page<T>> {
    let window = paging.window::<String>()?;
    if let Some(after) = &window.after {
        all.retain(|item| name(item) > after);
    }
    all.sort_by(|a, b| name(a).cmp(name(b)));
    Ok(window.page(all, |item| name(item).clone()))
}
