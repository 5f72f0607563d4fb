//! A JSON object, read as Go's decoder reads it into a struct.
//!
//! PaddleFlow's clients rely on these rules. Names match in any case, unknown names are ignored,
//! and a null or missing field has its type's zero value. A value of the wrong type is an error.

use std::fmt::Display;

use regatta_model::problem::join_path;
use regatta_model::{StringMap, input};
use serde_json::{Map, Value};

use super::{Code, Failure, Result};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Debug, Default)]
pub struct Fields {
    entries: Map<String, Value>,
    /// Where this object is in the body, for error messages. It is empty for the body itself.
    path: String,
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let value: Value = serde_json::from_slice(bytes).map_err(malformed)?;
        input::check(&(&value).into()).map_err(malformed)?;
        match value {
            // The body can be large, so it is not copied.
            Value::Object(entries) => Ok(Self {
                entries,
                path: String::new(),
            }),
            other => Self::from_value(&other, String::new()),
        }
    }

    fn from_value(value: &Value, path: String) -> Result<Self> {
        let entries = match value {
            Value::Null => Map::new(),
            Value::Object(entries) => entries.clone(),
            _ => return Err(wrong_type(&path, "an object")),
        };
        Ok(Self { entries, path })
    }

    /// Returns the full path of a field, such as `members[0].port`.
    pub fn path(&self, name: &str) -> String {
        join_path(&self.path, name)
    }

    /// Looks a field up. An exact match wins over one that differs in case.
    fn get(&self, name: &str) -> &Value {
        if let Some(value) = self.entries.get(name) {
            return value;
        }
        for (key, value) in &self.entries {
            if key.eq_ignore_ascii_case(name) {
                return value;
            }
        }
        &Value::Null
    }

    /// Reads a field with `convert`, which returns `None` if the value is not of the type
    /// that `expected` describes.
    fn typed<T: Default>(
        &self,
        name: &str,
        expected: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<T> {
        let value = self.get(name);
        if value.is_null() {
            return Ok(T::default());
        }
        convert(value).ok_or_else(|| wrong_type(&self.path(name), expected))
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.typed(name, "a string", as_text)
    }

    /// Returns `None` for the empty string, which is how Go says that a string is not set.
    pub fn optional_text(&self, name: &str) -> Result<Option<String>> {
        let text = self.text(name)?;
        Ok(if text.is_empty() { None } else { Some(text) })
    }

    pub fn number(&self, name: &str) -> Result<i64> {
        self.typed(name, "a whole number", Value::as_i64)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        self.typed(name, "a list of strings", as_texts)
    }

    pub fn map(&self, name: &str) -> Result<StringMap> {
        self.typed(name, "a map of strings", as_string_map)
    }

    pub fn object(&self, name: &str) -> Result<Self> {
        Self::from_value(self.get(name), self.path(name))
    }

    /// Returns the length of a list, so that a long one can be refused before it is read. It is
    /// zero for anything that is not a list.
    pub fn list_length(&self, name: &str) -> usize {
        self.get(name).as_array().map_or(0, Vec::len)
    }

    pub fn objects(&self, name: &str) -> Result<Vec<Self>> {
        let path = self.path(name);
        match self.get(name) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| Self::from_value(item, format!("{path}[{index}]")))
                .collect(),
            _ => Err(wrong_type(&path, "a list")),
        }
    }

    /// Returns an object as plain JSON, or `None` if it is empty.
    pub fn raw_object(&self, name: &str) -> Result<Option<Value>> {
        let entries = self.object(name)?.entries;
        if entries.is_empty() {
            return Ok(None);
        }
        Ok(Some(Value::Object(entries)))
    }
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        _ => None,
    }
}

fn as_texts(value: &Value) -> Option<Vec<String>> {
    value.as_array()?.iter().map(as_text).collect()
}

fn as_string_map(value: &Value) -> Option<StringMap> {
    let mut map = StringMap::new();
    for (key, value) in value.as_object()? {
        map.insert(key.clone(), as_text(value)?);
    }
    Some(map)
}

fn malformed(error: impl Display) -> Failure {
    let message = format!("The body is not a JSON object: {error}");
    Failure::new(Code::MalformedJson, message)
}

fn wrong_type(path: &str, expected: &str) -> Failure {
    let subject = if path.is_empty() { "The body" } else { path };
    let message = format!("{subject} must be {expected}.");
    Failure::new(Code::MalformedJson, message)
}
