//! Parses JSON into a [`Document`].
//!
//! Values are taken raw, one level at a time, so that a number keeps its digits and a repeated key
//! is seen.

use std::fmt;

use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Document, MAX_DEPTH, MAX_VALUES, SyntaxError, syntax_error, too_deep, too_many_values,
};

/// Returns `None` when the text is not JSON, so that the caller can try it as YAML.
pub fn parse(text: &str) -> Option<Result<Document, SyntaxError>> {
    let raw: &RawValue = serde_json::from_str(text).ok()?;
    let mut values_left = MAX_VALUES;
    Some(convert(raw, 0, &mut values_left))
}

fn convert(raw: &RawValue, depth: usize, values_left: &mut usize) -> Result<Document, SyntaxError> {
    let text = raw.get();
    match text.as_bytes().first() {
        Some(b'{' | b'[') if depth >= MAX_DEPTH => Err(too_deep()),
        Some(b'{') => {
            let children = read_children(text, values_left)?;
            let mut entries = Vec::with_capacity(children.len());
            for child in children {
                let value = convert(child.value, depth + 1, values_left)?;
                entries.push((child.key, value));
            }
            Ok(Document::Map(entries))
        }
        Some(b'[') => {
            let children = read_children(text, values_left)?;
            let mut items = Vec::with_capacity(children.len());
            for child in children {
                items.push(convert(child.value, depth + 1, values_left)?);
            }
            Ok(Document::List(items))
        }
        Some(b'"') => serde_json::from_str(text)
            .map(Document::Text)
            .map_err(invalid_json),
        Some(b'n') => Ok(Document::Null),
        _ => Ok(Document::Plain(text.to_owned())),
    }
}

fn invalid_json(error: serde_json::Error) -> SyntaxError {
    syntax_error(format!("invalid JSON: {error}"))
}

/// An entry of a map or an item of a list, whose value has not been parsed yet.
struct Child<'de> {
    /// The key is empty for an item of a list.
    key: String,
    value: &'de RawValue,
}

/// Reads one level of a map or a list, and counts each child against `values_left`.
fn read_children<'de>(
    text: &'de str,
    values_left: &mut usize,
) -> Result<Vec<Child<'de>>, SyntaxError> {
    let visitor = ChildrenVisitor {
        values_left: &mut *values_left,
    };
    let children = serde_json::Deserializer::from_str(text).deserialize_any(visitor);
    // The text is known to be JSON, so the only failures are too many values and a key with a
    // broken escape.
    match children {
        Ok(children) => Ok(children),
        Err(_) if *values_left == 0 => Err(too_many_values()),
        Err(error) => Err(invalid_json(error)),
    }
}

struct ChildrenVisitor<'a> {
    values_left: &'a mut usize,
}

impl ChildrenVisitor<'_> {
    fn count_value<E: de::Error>(&mut self) -> Result<(), E> {
        if *self.values_left == 0 {
            return Err(E::custom("too many values"));
        }
        *self.values_left -= 1;
        Ok(())
    }
}

impl<'de> Visitor<'de> for ChildrenVisitor<'_> {
    type Value = Vec<Child<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut children = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &'de RawValue>()? {
            self.count_value::<A::Error>()?;
            children.push(Child { key, value });
        }
        Ok(children)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut children = Vec::new();
        while let Some(value) = list.next_element::<&'de RawValue>()? {
            self.count_value::<A::Error>()?;
            children.push(Child {
                key: String::new(),
                value,
            });
        }
        Ok(children)
    }
}
