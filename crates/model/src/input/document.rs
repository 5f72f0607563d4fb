//! The tree that JSON, YAML and query strings are all read into.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::units::size::Size;

/// A parsed value whose scalars have no type yet. A map keeps its entries in the order written.
#[derive(Clone, Debug, PartialEq)]
pub enum Document {
    /// JSON's `null`.
    Null,
    /// An unquoted scalar as it was written. Its type depends on who reads it.
    Plain(String),
    /// A quoted or block scalar.
    Text(String),
    List(Vec<Document>),
    Map(Vec<(String, Document)>),
}

impl Document {
    /// Whether this is null in any of the spellings that JSON and YAML have for it.
    pub fn is_null(&self) -> bool {
        match self {
            Document::Null => true,
            Document::Plain(text) => matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
            _ => false,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Document::Plain(text) | Document::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Document> {
        let Document::Map(entries) = self else {
            return None;
        };
        entries
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Document> {
        let Document::Map(entries) = self else {
            return None;
        };
        let index = entries.iter().position(|(name, _)| name == key)?;
        let (_, value) = entries.remove(index);
        Some(value)
    }

    /// Measures the tree. The `bytes` of the result count only keys and scalars, not punctuation.
    pub fn size(&self) -> Size {
        let mut size = Size {
            values: 1,
            ..Size::default()
        };
        match self {
            Document::Null => {}
            Document::Plain(text) | Document::Text(text) => size.bytes = text.len(),
            Document::List(items) => {
                for item in items {
                    size = size.plus(item.size());
                }
            }
            Document::Map(entries) => {
                // An empty map allocates nothing, so it is not counted.
                size.maps = usize::from(!entries.is_empty());
                for (key, value) in entries {
                    size.bytes += key.len();
                    size = size.plus(value.size());
                }
            }
        }
        size
    }

    /// Applies a JSON merge patch (RFC 7386): maps merge, null removes, anything else replaces.
    pub fn merge(&mut self, patch: Document) {
        let Document::Map(changes) = patch else {
            *self = patch;
            return;
        };
        let mut merged: BTreeMap<String, Document> = match std::mem::replace(self, Document::Null) {
            Document::Map(entries) => entries.into_iter().collect(),
            _ => BTreeMap::new(),
        };
        for (key, change) in changes {
            if change.is_null() {
                merged.remove(&key);
            } else {
                merged.entry(key).or_insert(Document::Null).merge(change);
            }
        }
        *self = Document::Map(merged.into_iter().collect());
    }
}

impl From<&Value> for Document {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Document::Null,
            Value::Bool(_) | Value::Number(_) => Document::Plain(value.to_string()),
            Value::String(text) => Document::Text(text.clone()),
            Value::Array(items) => Document::List(items.iter().map(Document::from).collect()),
            Value::Object(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, value)| (key.clone(), Document::from(value)));
                Document::Map(entries.collect())
            }
        }
    }
}
