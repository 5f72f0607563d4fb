//! JSON as Go decodes it: names in any case, unknown ones passed over, null the same as zero, and types strict.

use regatta_model::StringMap;
use regatta_model::problem::join_path;
use serde_json::{Map, Value};

use super::{Answer, Failure};

#[derive(Clone, Debug, Default)]
pub struct Fields {
    entries: Map<String, Value>,
    path: String,
}

impl Fields {
    pub fn parse(bytes: &[u8]) -> Answer<Self> {
        let malformed = |why: &dyn std::fmt::Display| {
            Failure::of(
                "MalformedJSON",
                format!("The body is not a JSON object: {why}"),
            )
        };
        let value: Value =
            serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))
                .map_err(|error| malformed(&error))?;
        regatta_model::input::check(&(&value).into()).map_err(|fault| malformed(&fault))?;
        match value {
            // The body can be large, so it is not copied.
            Value::Object(entries) => Ok(Self {
                entries,
                path: String::new(),
            }),
            other => Self::of(&other, String::new()),
        }
    }

    fn of(value: &Value, path: String) -> Answer<Self> {
        match value {
            Value::Null => Ok(Self {
                entries: Map::new(),
                path,
            }),
            Value::Object(entries) => Ok(Self {
                entries: entries.clone(),
                path,
            }),
            _ => Err(mistyped(&path, "an object")),
        }
    }

    pub fn path(&self, name: &str) -> String {
        join_path(&self.path, name)
    }

    fn get(&self, name: &str) -> &Value {
        let any_case = || {
            self.entries
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value)
        };
        self.entries
            .get(name)
            .or_else(any_case)
            .unwrap_or(&Value::Null)
    }

    fn typed<T: Default>(
        &self,
        name: &str,
        wanted: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Answer<T> {
        let value = self.get(name);
        if value.is_null() {
            Ok(T::default())
        } else {
            read(value).ok_or_else(|| mistyped(&self.path(name), wanted))
        }
    }

    pub fn text(&self, name: &str) -> Answer<String> {
        self.typed(name, "a string", text)
    }

    /// `None` for the empty string, which means that it is not set.
    pub fn given(&self, name: &str) -> Answer<Option<String>> {
        self.text(name)
            .map(|text| Some(text).filter(|text| !text.is_empty()))
    }

    pub fn number(&self, name: &str) -> Answer<i64> {
        self.typed(name, "a whole number", Value::as_i64)
    }

    pub fn flag(&self, name: &str) -> Answer<bool> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub fn texts(&self, name: &str) -> Answer<Vec<String>> {
        self.typed(name, "a list of strings", |list| {
            list.as_array()?.iter().map(text).collect()
        })
    }

    pub fn map(&self, name: &str) -> Answer<StringMap> {
        self.typed(name, "a map of strings", |map| {
            map.as_object()?
                .iter()
                .map(|(key, value)| Some((key.clone(), text(value)?)))
                .collect()
        })
    }

    pub fn object(&self, name: &str) -> Answer<Self> {
        Self::of(self.get(name), self.path(name))
    }

    /// The length of a list, by which it can be refused before it is read. Anything else has none.
    pub fn length(&self, name: &str) -> usize {
        self.get(name).as_array().map_or(0, Vec::len)
    }

    pub fn objects(&self, name: &str) -> Answer<Vec<Self>> {
        let path = self.path(name);
        match self.get(name) {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| Self::of(item, format!("{path}[{index}]")))
                .collect(),
            _ => Err(mistyped(&path, "a list")),
        }
    }

    /// An object as it is, unless it is empty.
    pub fn raw(&self, name: &str) -> Answer<Option<Value>> {
        Ok(Some(self.object(name)?.entries)
            .filter(|entries| !entries.is_empty())
            .map(Value::Object))
    }
}

fn text(value: &Value) -> Option<String> {
    if value.is_null() {
        Some(String::new())
    } else {
        value.as_str().map(str::to_owned)
    }
}

fn mistyped(path: &str, wanted: &str) -> Failure {
    Failure::of(
        "MalformedJSON",
        format!(
            "{} must be {wanted}.",
            if path.is_empty() { "The body" } else { path }
        ),
    )
}
