//! JSON to a tree. Values are taken raw, so that a number keeps its digits and a repeated key is seen.

use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    Document, MAX_DEPTH, MAX_VALUES, SyntaxError, syntax_error, too_deep, too_many_values,
};

/// `None` when the text is not JSON, and may be YAML.
pub fn parse(text: &str) -> Option<Result<Document, SyntaxError>> {
    let raw: &RawValue = serde_json::from_str(text).ok()?;
    let mut budget = MAX_VALUES;
    Some(convert(raw, 0, &mut budget))
}

fn convert(raw: &RawValue, depth: usize, budget: &mut usize) -> Result<Document, SyntaxError> {
    let text = raw.get();
    let invalid = |error: serde_json::Error| syntax_error(format!("invalid JSON: {error}"));
    match text.as_bytes().first() {
        Some(b'{' | b'[') if depth >= MAX_DEPTH => Err(too_deep()),
        Some(opening @ (b'{' | b'[')) => {
            // The text is known to be JSON, so only the budget, or a key with a broken escape, can fail here.
            let children = serde_json::Deserializer::from_str(text)
                .deserialize_any(Children {
                    budget: &mut *budget,
                })
                .map_err(|error| {
                    if *budget == 0 {
                        too_many_values()
                    } else {
                        invalid(error)
                    }
                })?;
            let children = children
                .into_iter()
                .map(|(key, raw)| Ok((key, convert(raw, depth + 1, budget)?)));
            Ok(if *opening == b'{' {
                Document::Map(children.collect::<Result<_, _>>()?)
            } else {
                Document::List(
                    children
                        .map(|child| child.map(|(_, node)| node))
                        .collect::<Result<_, _>>()?,
                )
            })
        }
        Some(b'"') => serde_json::from_str(text)
            .map(Document::Text)
            .map_err(invalid),
        Some(b'n') => Ok(Document::Null),
        _ => Ok(Document::Plain(text.to_owned())),
    }
}

/// Reads one level of a map or list. List items get an empty key.
struct Children<'a> {
    budget: &'a mut usize,
}

impl Children<'_> {
    fn collect<'de, E: de::Error>(
        self,
        mut next: impl FnMut() -> Result<Option<(String, &'de RawValue)>, E>,
    ) -> Result<Vec<(String, &'de RawValue)>, E> {
        let mut children = Vec::new();
        while let Some(child) = next()? {
            *self.budget = self
                .budget
                .checked_sub(1)
                .ok_or_else(|| E::custom("too many values"))?;
            children.push(child);
        }
        Ok(children)
    }
}

impl<'de> Visitor<'de> for Children<'_> {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        self.collect(|| map.next_entry())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        self.collect(|| Ok(list.next_element()?.map(|raw| (String::new(), raw))))
    }
}
