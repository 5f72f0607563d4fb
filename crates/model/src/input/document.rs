//! The tree that JSON, YAML and query strings are all read into.

use serde_json::Value;

use crate::units::size::Size;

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
        Some(entries.remove(index).1)
    }

    /// Its `bytes` are those of its keys and scalars alone.
    pub fn size(&self) -> Size {
        let own = Size {
            maps: 0,
            values: 1,
            bytes: 0,
        };
        match self {
            Document::Null => own,
            Document::Plain(text) | Document::Text(text) => Size {
                bytes: text.len(),
                ..own
            },
            Document::List(items) => items.iter().map(Document::size).fold(own, Size::plus),
            Document::Map(entries) => {
                let keys = entries.iter().map(|(key, _)| key.len()).sum();
                let own = Size {
                    maps: usize::from(!entries.is_empty()),
                    bytes: keys,
                    ..own
                };
                entries
                    .iter()
                    .map(|(_, value)| value.size())
                    .fold(own, Size::plus)
            }
        }
    }

    /// Applies a JSON merge patch (RFC 7386): maps merge, null removes, anything else replaces.
    pub fn merge(&mut self, patch: Document) {
        let Document::Map(changes) = patch else {
            *self = patch;
            return;
        };
        let mut merged: std::collections::BTreeMap<_, _> =
            match std::mem::replace(self, Document::Null) {
                Document::Map(entries) => entries.into_iter().collect(),
                _ => Default::default(),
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
                Document::Map(entries.iter().map(|(k, v)| (k.clone(), v.into())).collect())
            }
        }
    }
}
