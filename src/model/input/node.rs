//! The tree that JSON, YAML and query strings are all read into.

use serde_json::Value;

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

    /// The JSON that Kubernetes' own tools would make of it: an unquoted scalar has the type that it looks like.
    pub fn to_json(&self) -> Value {
        match self {
            _ if self.is_null() => Value::Null,
            Node::Null => Value::Null,
            Node::Plain(text) => plain_to_json(text),
            Node::Text(text) => Value::String(text.clone()),
            Node::List(items) => items.iter().map(Node::to_json).collect(),
            Node::Map(entries) => entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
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

/// A number that would print differently, such as `3.10` or `1e3`, stays text.
fn plain_to_json(text: &str) -> Value {
    match text {
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => match text.parse::<serde_json::Number>() {
            Ok(number) if number.to_string() == text => Value::Number(number),
            _ => Value::String(text.to_owned()),
        },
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
