//! Lenient access to Kubernetes objects that are held as JSON.
//!
//! An object may be a user's manifest, so a value that is missing or of another type reads as
//! empty.

use regatta_model::DateTime;
use serde_json::{Map, Value};

pub trait Json {
    /// Returns the value at a JSON pointer, or null.
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self) -> &str;

    fn items(&self) -> &[Value];

    /// Returns the items of the list at a JSON pointer, without making a list that is missing.
    fn items_at_mut(&mut self, pointer: &str) -> &mut [Value];

    /// Returns the keys and values of a map.
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;

    fn count(&self) -> Option<u32>;

    fn time(&self) -> Option<DateTime>;

    /// Returns the value at a JSON pointer, and makes it and its parents where they are missing.
    fn make(&mut self, pointer: &str) -> &mut Value;

    /// Appends to a list. Any other value is replaced by a list of this one item.
    fn push(&mut self, item: Value);

    /// Takes out the field at a JSON pointer, and returns it unless it was null.
    fn remove(&mut self, pointer: &str) -> Option<Value>;

    /// Sets the field at a JSON pointer unless it has a value.
    fn set_default(&mut self, pointer: &str, value: impl Into<Value>);

    /// Returns the entry of `status.conditions` that has this type, if it is true.
    fn condition(&self, kind: &str) -> Option<&Value>;

    /// Applies a JSON merge patch. A null in the patch removes its field, so merging is also the
    /// way to write fields from `Option`s without leaving nulls behind.
    fn merge(&mut self, patch: &Value);
}

impl Json for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn items_at_mut(&mut self, pointer: &str) -> &mut [Value] {
        match self.pointer_mut(pointer) {
            Some(Value::Array(items)) => items.as_mut_slice(),
            _ => &mut [],
        }
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn count(&self) -> Option<u32> {
        self.as_u64()?.try_into().ok()
    }

    fn time(&self) -> Option<DateTime> {
        let time: DateTime = self.as_str()?.parse().ok()?;
        // Kubernetes writes the start of 1970 for a container that never started.
        (time.timestamp() > 0).then_some(time)
    }

    fn make(&mut self, pointer: &str) -> &mut Value {
        let mut value = self;
        for step in pointer.split('/').skip(1) {
            value = make_child(value, step);
        }
        value
    }

    fn push(&mut self, item: Value) {
        match self {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }

    fn remove(&mut self, pointer: &str) -> Option<Value> {
        let (parent, key) = pointer.rsplit_once('/')?;
        let fields = self.pointer_mut(parent)?.as_object_mut()?;
        let removed = fields.remove(&key.replace("~1", "/"));
        removed.filter(|value| !value.is_null())
    }

    fn set_default(&mut self, pointer: &str, value: impl Into<Value>) {
        if self.at(pointer).is_null() {
            *self.make(pointer) = value.into();
        }
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self.at("/status/conditions")
            .items()
            .iter()
            .find(|entry| entry["type"] == kind && entry["status"] == "True")
    }

    fn merge(&mut self, patch: &Value) {
        let Value::Object(changes) = patch else {
            self.clone_from(patch);
            return;
        };
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        for (key, change) in changes {
            if !change.is_null() {
                self[key].merge(change);
            } else if let Some(fields) = self.as_object_mut() {
                fields.remove(key);
            }
        }
    }
}

/// Follows one step of a JSON pointer. A step that names no existing item of a list names a field.
fn make_child<'a>(parent: &'a mut Value, step: &str) -> &'a mut Value {
    if let Ok(index) = step.parse::<usize>()
        && index < parent.items().len()
    {
        return &mut parent[index];
    }
    if !parent.is_object() {
        *parent = Value::Object(Map::new());
    }
    let key = step.replace("~1", "/").replace("~0", "~");
    &mut parent[key]
}

/// Writes a JSON pointer as the path that a message shows: `/a/0/b` becomes `a[0].b`.
pub fn field_of(pointer: &str) -> String {
    let mut path = String::new();
    for step in pointer.split('/').skip(1) {
        if step.parse::<usize>().is_ok() {
            path.push_str(&format!("[{step}]"));
        } else {
            path.push('.');
            path.push_str(&step.replace("~1", "/"));
        }
    }
    path.trim_start_matches('.').to_owned()
}
