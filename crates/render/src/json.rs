//! Lenient access to Kubernetes objects held as JSON: what is missing or of another type reads as empty.

use regatta_model::DateTime;
use serde_json::Value;

pub trait Json {
    /// The value at a JSON pointer, or null.
    fn at(&self, pointer: &str) -> &Value;
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> Option<u32>;
    fn time(&self) -> Option<DateTime>;
    /// The value at a JSON pointer, made along with its parents where missing.
    fn make(&mut self, pointer: &str) -> &mut Value;
    fn push(&mut self, item: Value);
    /// Takes out the field at a JSON pointer.
    fn remove(&mut self, pointer: &str) -> Option<Value>;
    /// Sets the field at a JSON pointer unless it has a value.
    fn set_default(&mut self, pointer: &str, value: impl Into<Value>);
    /// The entry of `status.conditions` of this type, if it is true.
    fn condition(&self, kind: &str) -> Option<&Value>;
    /// Applies a JSON merge patch.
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

    fn count(&self) -> Option<u32> {
        self.as_u64().and_then(|count| count.try_into().ok())
    }

    fn time(&self) -> Option<DateTime> {
        // Kubernetes writes the start of 1970 for a container that never started.
        self.as_str()?
            .parse::<DateTime>()
            .ok()
            .filter(|time| time.timestamp() > 0)
    }

    fn make(&mut self, pointer: &str) -> &mut Value {
        pointer
            .split('/')
            .skip(1)
            .fold(self, |value, step| match step.parse::<usize>() {
                Ok(index) if index < value.items().len() => &mut value[index],
                _ => {
                    if !value.is_object() {
                        *value = Value::Object(Default::default());
                    }
                    &mut value[step.replace("~1", "/").replace("~0", "~")]
                }
            })
    }

    fn push(&mut self, item: Value) {
        match self {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }

    fn remove(&mut self, pointer: &str) -> Option<Value> {
        let (parent, key) = pointer.rsplit_once('/')?;
        self.pointer_mut(parent)?
            .as_object_mut()?
            .remove(&key.replace("~1", "/"))
            .filter(|value| !value.is_null())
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
            return self.clone_from(patch);
        };
        if !self.is_object() {
            *self = Value::Object(Default::default());
        }
        for (key, change) in changes {
            match self.as_object_mut() {
                Some(fields) if change.is_null() => drop(fields.remove(key)),
                _ => self[key].merge(change),
            }
        }
    }
}
