//! Reads the API server's JSON without `managedFields`, which nothing here needs and which is half of a pod.

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// An object, a list of them, or a watch's event.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).map(|Lean(value)| value)
}

struct Lean(Value);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Trimmer).map(Self)
    }
}

struct Trimmer;

/// A custom resource can hold anything under any name.
macro_rules! keep {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Trimmer {
    type Value = Value;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("JSON")
    }

    keep!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .map(|item| item.map(|Lean(value)| value))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match key.as_str() {
                "managedFields" => fields.next_value::<IgnoredAny>().map(|_| None)?,
                "object" | "items" | "metadata" => Some(fields.next_value::<Lean>()?.0),
                _ => Some(fields.next_value()?),
            };
            kept.extend(value.map(|value| (key, value)));
        }
        Ok(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_managed_fields_of_objects_are_left_out() {
        let own = json!({"managedFields": "x", "items": "y"});
        let lean =
            json!({"metadata": {"labels": own}, "spec": own, "items": [true, -1, 1, 0.5, "z"]});
        let mut whole = lean.clone();
        whole["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {}}}]);
        let wrappers: [fn(&Value) -> Value; 4] = [
            Value::clone,
            |object| json!({"type": "ADDED", "object": object}),
            |object| json!({"items": [object, object]}),
            |_| json!({"items": null}),
        ];
        for wrap in wrappers {
            assert_eq!(
                parse(wrap(&whole).to_string().as_bytes()).unwrap(),
                wrap(&lean)
            );
        }
    }
}
