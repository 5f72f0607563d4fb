//! Reads what users send, in two steps: [`parse`] turns bytes into a [`Document`] tree, and
//! [`decode`] turns the tree into a type.
//!
//! The tree keeps each unquoted scalar as it was written, so that the field it lands in decides
//! what it means: `3.10` and `no` stay text in `env`, and `"4"` is a number in `replicas`.

mod decode;
mod document;
mod json;
mod path;
mod short_form;
#[cfg(test)]
mod tests;
mod yaml;

use std::borrow::Cow;
use std::collections::HashSet;

pub use decode::decode;
pub use document::Document;
pub(crate) use short_form::with_short_form;

use crate::problem::{FieldError, join_path};
use crate::text::{printable, shorten};

/// How deep lists and maps may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values one body may hold, with aliases expanded.
const MAX_VALUES: usize = 1_000_000;

/// The bytes that one value takes while it is parsed. They cover its place in its parent, a first
/// list of that parent's children, and its text.
const MEMORY_OF_VALUE: usize = 128;
/// How many bytes of a key a syntax error repeats.
const LONGEST_SHOWN_KEY: usize = 200;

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

/// Estimates the most memory that [`parse`] takes for these bytes, so that the caller can reserve
/// it first.
pub fn memory_needed(bytes: &[u8]) -> usize {
    // Nearly every value comes after one of these characters, so counting them counts the values.
    let separators = memchr::memchr3_iter(b',', b':', b'[', bytes).count()
        + memchr::memchr2_iter(b'-', b'?', bytes).count();
    let may_have_anchors = memchr::memchr(b'&', bytes).is_some();
    let copied = if may_have_anchors && let Ok(text) = to_text(bytes) {
        yaml::copies(&text)
    } else {
        yaml::Copies::default()
    };
    let values = separators.saturating_add(copied.values).min(MAX_VALUES);
    2 * bytes.len() + copied.bytes + values * MEMORY_OF_VALUE
}

/// Parses JSON or YAML, whatever the content type claims, into its non-empty documents.
pub fn parse(bytes: &[u8]) -> Result<Vec<Document>, SyntaxError> {
    let text = to_text(bytes)?;
    if let Some(offset) = text.find('\0') {
        let line = line_at(text.as_bytes(), offset);
        return Err(syntax_error(format!(
            "line {line} holds a NUL byte; remove it"
        )));
    }
    let mut documents = match json::parse(&text) {
        Some(parsed) => vec![parsed?],
        None => yaml::parse(&text)?,
    };
    for document in &documents {
        check(document)?;
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Parses a body that must hold at most one document. An empty body reads as an empty map.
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
pub fn to_text(bytes: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes).map(Cow::Owned),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes).map(Cow::Owned),
        // Without a mark, UTF-16 shows by the zero byte beside each ASCII character.
        [1..=127, 0, _, 0, ..] => from_utf16(bytes, u16::from_le_bytes).map(Cow::Owned),
        [0, 1..=127, 0, _, ..] => from_utf16(bytes, u16::from_be_bytes).map(Cow::Owned),
        [0xef, 0xbb, 0xbf, rest @ ..] => from_utf8(rest).map(Cow::Borrowed),
        _ => from_utf8(bytes).map(Cow::Borrowed),
    }
}

fn from_utf16(bytes: &[u8], read_unit: fn([u8; 2]) -> u16) -> Result<String, SyntaxError> {
    let (pairs, leftover) = bytes.as_chunks::<2>();
    let units = pairs.iter().copied().map(read_unit);
    let decoded: Result<String, _> = char::decode_utf16(units).collect();
    match decoded {
        Ok(text) if leftover.is_empty() => Ok(text),
        _ => Err(syntax_error(
            "the text is not valid UTF-16; save it as UTF-8",
        )),
    }
}

fn from_utf8(bytes: &[u8]) -> Result<&str, SyntaxError> {
    std::str::from_utf8(bytes).map_err(|error| {
        let line = line_at(bytes, error.valid_up_to());
        syntax_error(format!(
            "line {line} is not valid UTF-8; save the file as UTF-8"
        ))
    })
}

/// Returns the number, from 1, of the line that holds the byte at `offset`.
fn line_at(bytes: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &bytes[..offset]).count() + 1
}

/// Refuses what both formats can spell but nothing can store: an escaped NUL, or one key twice.
pub fn check(document: &Document) -> Result<(), SyntaxError> {
    match document {
        Document::Plain(text) | Document::Text(text) if text.contains('\0') => {
            Err(syntax_error("holds a NUL character; remove it"))
        }
        Document::List(items) => check_list(items),
        Document::Map(entries) => check_map(entries),
        _ => Ok(()),
    }
}

fn check_list(items: &[Document]) -> Result<(), SyntaxError> {
    for (index, item) in items.iter().enumerate() {
        check(item).map_err(|error| nest_under(&format!("[{index}]"), error))?;
    }
    Ok(())
}

fn check_map(entries: &[(String, Document)]) -> Result<(), SyntaxError> {
    let mut seen = HashSet::with_capacity(entries.len());
    for (key, value) in entries {
        let checked = if key.contains('\0') {
            Err(syntax_error("the key holds a NUL character; remove it"))
        } else if !seen.insert(key) {
            Err(syntax_error("duplicate key; keep one"))
        } else {
            check(value)
        };
        if let Err(error) = checked {
            let shown_key = printable(&shorten(key, LONGEST_SHOWN_KEY));
            return Err(nest_under(&shown_key, error));
        }
    }
    Ok(())
}

/// Puts `step` before the path of an error that was found in a child.
fn nest_under(step: &str, error: SyntaxError) -> SyntaxError {
    SyntaxError {
        field: join_path(step, &error.field),
        message: error.message,
    }
}
