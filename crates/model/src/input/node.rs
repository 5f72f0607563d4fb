//! The tree that JSON, YAML and query strings are all read into.

use serde_json::Value;

use crate::units::size::Size;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// JSON's `null`.
    Null,
    /// An unquoted scalar as it was written. Its type depends on who reads it.
    Plain(String),
    /// A quoted or block scalar.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        match self {
            Node::Null => true,
            Node::Plain(text) => matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
            _ => false,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Node::Plain(text) | Node::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Node::Map(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Node::Map(entries) = self else { return None };
        let index = entries.iter().position(|(name, _)| name == key)?;
        Some(entries.remove(index).1)
    }

    /// Its `bytes` are those of its keys and scalars alone.
    pub fn size(&self) -> Size {
        let own = Size { maps: 0, values: 1, bytes: 0 };
        match self {
            Node::Null => own,
            Node::Plain(text) | Node::Text(text) => Size { bytes: text.len(), ..own },
            Node::List(items) => items.iter().map(Node::size).fold(own, Size::plus),
            Node::Map(entries) => {
                let keys = entries.iter().map(|(key, _)| key.len()).sum();
                let own = Size { maps: usize::from(!entries.is_empty()), bytes: keys, ..own };
                entries.iter().map(|(_, value)| value.size()).fold(own, Size::plus)
            }
        }
    }

    /// Applies a JSON merge patch (RFC 7386): maps merge, null removes, anything else replaces.
    pub fn merge(&mut self, patch: Node) {
        let Node::Map(changes) = patch else {
            *self = patch;
            return;
        };
        let mut merged: std::collections::BTreeMap<_, _> = match std::mem::replace(self, Node::Null) {
            Node::Map(entries) => entries.into_iter().collect(),
            _ => Default::default(),
        };
        for (key, change) in changes {
            if change.is_null() {
                merged.remove(&key);
            } else {
                merged.entry(key).or_insert(Node::Null).merge(change);
            }
        }
        *self = Node::Map(merged.into_iter().collect());
    }
}

impl From<&Value> for Node {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Node::Null,
            Value::Bool(_) | Value::Number(_) => Node::Plain(value.to_string()),
            Value::String(text) => Node::Text(text.clone()),
            Value::Array(items) => Node::List(items.iter().map(Node::from).collect()),
            Value::Object(entries) => Node::Map(entries.iter().map(|(k, v)| (k.clone(), v.into())).collect()),
        }
    }
}
