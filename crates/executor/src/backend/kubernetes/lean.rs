//! Reads the API server's JSON without `managedFields`, which nothing here needs and which makes up
//! half of a pod.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// Parses an object, a list of objects, or an event of a watch.
pub fn parse(json: &[u8]) -> serde_json::Result<Value> {
    let Lean(value) = serde_json::from_slice::<Lean>(json)?;
    Ok(value)
}

/// A JSON value whose `managedFields` were skipped while it was read.
struct Lean(Value);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LeanVisitor).map(Self)
    }
}

/// This visitor accepts every type of JSON, since a custom resource can hold anything under any
/// name.
struct LeanVisitor;

impl<'de> Visitor<'de> for LeanVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let value = match key.as_str() {
                "managedFields" => {
                    fields.next_value::<IgnoredAny>()?;
                    continue;
                }
                // Only these fields lead to an object's own metadata. All others are kept whole.
                "object" | "items" | "metadata" => fields.next_value::<Lean>()?.0,
                _ => fields.next_value::<Value>()?,
            };
            kept.insert(key, value);
        }
        Ok(Value::Object(kept))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Lean(item)) = list.next_element::<Lean>()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(sent: Value) -> Value {
        parse(sent.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn only_the_managed_fields_of_objects_are_left_out() {
        let users_own = json!({"managedFields": "x", "items": "y"});
        let lean = json!({
            "metadata": {"labels": users_own},
            "spec": users_own,
            "items": [true, -1, 1, 0.5, "z"],
        });
        let mut whole = lean.clone();
        whole["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {}}}]);

        assert_eq!(parsed(whole.clone()), lean);
        assert_eq!(
            parsed(json!({"type": "ADDED", "object": whole})),
            json!({"type": "ADDED", "object": lean})
        );
        assert_eq!(
            parsed(json!({"items": [whole, whole]})),
            json!({"items": [lean, lean]})
        );
        assert_eq!(parsed(json!({"items": null})), json!({"items": null}));
    }
}
