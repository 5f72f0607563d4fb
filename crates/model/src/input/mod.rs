//! Reads what users send: bytes to a [`Document`] tree, and the tree to a type.
//!
//! The tree keeps each unquoted scalar as it was written, so that the field it lands in decides what it means:
//! `3.10` and `no` stay text in `env`, and `"4"` is a number in `replicas`.

mod decode;
mod document;
mod json;
#[cfg(test)]
mod tests;
mod yaml;

use std::borrow::Cow;

pub use decode::decode;
pub use document::Document;

use crate::problem::{FieldError, join_path};

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values one body may hold, with aliases expanded.
const MAX_VALUES: usize = 1_000_000;

/// What a value takes while it is parsed: its place in its parent, a first list of that parent's children, and its text.
const MEMORY_OF_VALUE: usize = 128;

/// Why a body could not be read at all.
pub type SyntaxError = FieldError;

fn syntax_error(message: impl Into<String>) -> SyntaxError {
    SyntaxError {
        field: String::new(),
        message: message.into(),
    }
}

fn too_deep() -> SyntaxError {
    syntax_error(format!(
        "lists and maps are nested more than {MAX_DEPTH} deep; flatten the document"
    ))
}

fn too_many_values() -> SyntaxError {
    syntax_error(format!(
        "the document holds more than {MAX_VALUES} values; send it in parts"
    ))
}

/// About the most memory that [`parse`] takes for these bytes.
pub fn memory_needed(bytes: &[u8]) -> usize {
    // Nearly every value comes after one of these.
    let separators = memchr::memchr3_iter(b',', b':', b'[', bytes).count()
        + memchr::memchr2_iter(b'-', b'?', bytes).count();
    let has_anchors = memchr::memchr(b'&', bytes).is_some();
    let copied = if has_anchors {
        to_text(bytes)
            .map(|text| yaml::copies(&text))
            .unwrap_or_default()
    } else {
        yaml::Copies::default()
    };
    let values = separators.saturating_add(copied.values).min(MAX_VALUES);
    2 * bytes.len() + copied.bytes + values * MEMORY_OF_VALUE
}

/// Parses JSON or YAML, whatever the content type claims, into its non-empty documents.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, SyntaxError> {
    let text = to_text(bytes)?;
    if let Some(at) = text.find('\0') {
        let line = text[..at].matches('\n').count() + 1;
        return Err(syntax_error(format!(
            "line {line} holds a NUL byte; remove it"
        )));
    }
    let documents = match json::parse(&text) {
        Some(document) => vec![document?],
        None => yaml::parse(&text)?,
    };
    documents.iter().try_for_each(check)?;
    Ok(documents
        .into_iter()
        .filter(|document| !document.is_null())
        .collect())
}

/// Like [`parse`], for a body of one document. An empty body reads as an empty map.
pub fn parse_one(bytes: &[u8]) -> Result<Document, SyntaxError> {
    let mut documents = parse(bytes)?;
    match documents.len() {
        0 | 1 => Ok(documents.pop().unwrap_or(Document::Map(Vec::new()))),
        count => Err(syntax_error(format!(
            "the body holds {count} YAML documents; send one"
        ))),
    }
}

/// Decodes UTF-8 or UTF-16, with or without a byte order mark.
fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let text =
            char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        let text = text.ok().filter(|_| rest.is_empty());
        text.map(Cow::Owned)
            .ok_or_else(|| syntax_error("the text is not valid UTF-16; save it as UTF-8"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=127, 0, _, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=127, 0, _, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => std::str::from_utf8(rest)
            .map(Cow::Borrowed)
            .map_err(|error| {
                let line = rest[..error.valid_up_to()]
                    .iter()
                    .filter(|byte| **byte == b'\n')
                    .count()
                    + 1;
                syntax_error(format!(
                    "line {line} is not valid UTF-8; save the file as UTF-8"
                ))
            }),
    }
}

/// Refuses what both formats can spell but nothing can store: an escaped NUL, or one key twice.
pub fn check(node: &Document) -> Result<(), SyntaxError> {
    let under = |step: &str, error: SyntaxError| SyntaxError {
        field: join_path(step, &error.field),
        ..error
    };
    match node {
        Document::Plain(text) | Document::Text(text) if text.contains('\0') => {
            Err(syntax_error("holds a NUL character; remove it"))
        }
        Document::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            check(item).map_err(|error| under(&format!("[{index}]"), error))
        }),
        Document::Map(entries) => {
            let mut seen = std::collections::HashSet::with_capacity(entries.len());
            entries.iter().try_for_each(|(key, value)| {
                let checked = if key.contains('\0') {
                    Err(syntax_error("the key holds a NUL character; remove it"))
                } else if !seen.insert(key) {
                    Err(syntax_error("duplicate key; keep one"))
                } else {
                    check(value)
                };
                checked.map_err(|error| {
                    under(
                        &crate::text::printable(&crate::text::shorten(key, 200)),
                        error,
                    )
                })
            })
        }
        _ => Ok(()),
    }
}
