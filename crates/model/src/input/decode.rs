//! A serde deserializer over the tree that is lenient about scalar types, refuses unknown fields, and reports every
//! fault with its path.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::Document;
use crate::problem::{LONGEST_FIELD, ValidationErrors, join_path};
use crate::text::{list, quoted, shorten, unknown};

/// serde stops at the first fault, so decoding starts again without the faulty value, at most this often.
const MAX_PASSES: usize = 20;

pub fn decode<T: DeserializeOwned>(node: &Document) -> Result<T, ValidationErrors> {
    let mut pass = Pass::default();
    for _ in 0..MAX_PASSES {
        let error = match T::deserialize(Reader {
            node,
            path: &Path::Root,
            pass: &pass,
        }) {
            Ok(value) => return pass.faults.into_inner().into_result().map(|()| value),
            Err(error) => error,
        };
        let steps = error.path.unwrap_or_default();
        let mut field = steps.clone();
        field.extend(error.missing.map(|name| Step::Key(name.to_owned())));
        if !pass.skipped.contains(&field) {
            pass.faults.get_mut().add(render(&field), error.message);
        }
        if steps.is_empty() {
            break;
        }
        pass.skipped.push(steps);
    }
    Err(pass.faults.into_inner())
}

#[derive(Default)]
struct Pass {
    faults: RefCell<ValidationErrors>,
    skipped: Vec<Vec<Step>>,
}

impl Pass {
    fn skips(&self, path: &Path<'_>) -> bool {
        self.skipped.iter().any(|steps| path.consists_of(steps))
    }
}

enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

/// One step of a path that outlives the pass in which it was found.
#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
}

impl Step {
    fn append_to(&self, parent: &str) -> String {
        match self {
            Step::Key(key) => append_key(parent, key),
            Step::Index(index) => format!("{parent}[{index}]"),
        }
    }
}

/// A key can be as long as the body, and would otherwise be copied for every fault below it.
fn append_key(parent: &str, key: &str) -> String {
    join_path(parent, &shorten(key, LONGEST_FIELD))
}

fn render(steps: &[Step]) -> String {
    steps
        .iter()
        .fold(String::new(), |parent, step| step.append_to(&parent))
}

impl Path<'_> {
    fn render(&self) -> String {
        match self {
            Path::Root => String::new(),
            Path::Key(parent, key) => append_key(&parent.render(), key),
            Path::Index(parent, index) => format!("{}[{index}]", parent.render()),
        }
    }

    fn steps(&self) -> Vec<Step> {
        let (parent, last) = match self {
            Path::Root => return Vec::new(),
            Path::Key(parent, key) => (parent, Step::Key((*key).to_owned())),
            Path::Index(parent, index) => (parent, Step::Index(*index)),
        };
        let mut steps = parent.steps();
        steps.push(last);
        steps
    }

    /// Whether it consists of exactly these steps. This is asked of every value, so it compares from the end, where
    /// neighbours differ.
    fn consists_of(&self, steps: &[Step]) -> bool {
        match (self, steps) {
            (Path::Root, []) => true,
            (Path::Key(parent, key), [rest @ .., Step::Key(last)]) => {
                *key == last.as_str() && parent.consists_of(rest)
            }
            (Path::Index(parent, index), [rest @ .., Step::Index(last)]) => {
                index == last && parent.consists_of(rest)
            }
            _ => false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    /// Set by the innermost value that the error passes on its way out.
    path: Option<Vec<Step>>,
    missing: Option<&'static str>,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Error {
            message: message.to_string(),
            path: None,
            missing: None,
        }
    }

    fn missing_field(name: &'static str) -> Self {
        Error {
            missing: Some(name),
            ..Self::custom("is required")
        }
    }

    fn unknown_variant(given: &str, known: &'static [&'static str]) -> Self {
        Self::custom(unknown("value", given, known))
    }

    // The value is left out, since it may be a secret in the wrong place.
    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::custom(format!("must be {expected}"))
    }

    fn invalid_value(given: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::custom(match expected.to_string().as_str() {
            "u16" => format!("{given} is out of range; use 0 to {}", u16::MAX),
            "u32" => format!("{given} is out of range; use 0 to {}", u32::MAX),
            _ => format!("{given} is out of range"),
        })
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Document,
    path: &'a Path<'a>,
    pass: &'a Pass,
}

impl<'a> Reader<'a> {
    fn scalar(self, wanted: &str) -> Result<&'a str, Error> {
        self.node.as_str().ok_or_else(|| self.mismatch(wanted))
    }

    fn mismatch(self, wanted: &str) -> Error {
        let found = match self.node {
            Document::List(_) => "a list",
            Document::Map(_) if wanted == "text" => "a map (quote text that holds `: `)",
            Document::Map(_) => "a map",
            node if node.is_null() => "null",
            _ => "a single value",
        };
        de::Error::custom(format!("must be {wanted}, not {found}"))
    }

    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|error| Error {
            path: error.path.or_else(|| Some(self.path.steps())),
            ..error
        })
    }

    fn entries(self, fields: Option<&'static [&'static str]>) -> Result<Entries<'a>, Error> {
        let Document::Map(entries) = self.node else {
            let keys = fields.map_or("keys and values".to_owned(), |fields| {
                list(fields.iter().copied().take(4))
            });
            return Err(self.mismatch(&format!("a map of {keys}")));
        };
        Ok(Entries {
            parent: self,
            rest: entries.iter(),
            fields,
            current: None,
        })
    }
}

/// Reads integers as Kubernetes' YAML does, where `0644` is octal.
fn integer(text: &str) -> Option<i64> {
    let text = text.trim();
    let text = text.strip_suffix(".0").unwrap_or(text);
    match text
        .strip_prefix("0o")
        .or_else(|| text.strip_prefix('0').filter(|rest| rest.len() >= 3))
    {
        Some(octal) => i64::from_str_radix(octal, 8).ok(),
        None => text.parse().ok(),
    }
}

macro_rules! forward {
    ($($method:ident)+ => $target:ident) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        })+
    };
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    /// Gives a scalar a type only where printing it again yields the same text, so that nothing is lost.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node {
            Document::List(_) => self.deserialize_seq(visitor),
            Document::Map(_) => self.deserialize_map(visitor),
            Document::Text(text) => visitor.visit_str(text),
            Document::Plain(text) if !self.node.is_null() => {
                let number = text
                    .parse::<serde_json::Number>()
                    .ok()
                    .filter(|number| number.to_string() == *text);
                match (
                    text.parse(),
                    number.as_ref().and_then(|n| n.as_i64()),
                    number.filter(|n| n.is_f64()),
                ) {
                    (Ok(flag), ..) => visitor.visit_bool(flag),
                    (_, Some(whole), _) => visitor.visit_i64(whole),
                    (.., Some(fraction)) => {
                        visitor.visit_f64(fraction.as_f64().unwrap_or_default())
                    }
                    _ => visitor.visit_str(text),
                }
            }
            _ => visitor.visit_unit(),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar("true or false")?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "0" => visitor.visit_bool(false),
            other => Err(de::Error::custom(format!(
                "{} is not true or false",
                quoted(other)
            ))),
        }
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.scalar("a whole number")?;
        let not_whole = || de::Error::custom(format!("{} is not a whole number", quoted(text)));
        visitor.visit_i64(integer(text).ok_or_else::<Error, _>(not_whole)?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.scalar("a number")?;
        let number = text
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite());
        let not_a_number = || de::Error::custom(format!("{} is not a number", quoted(text)));
        visitor.visit_f64(number.ok_or_else::<Error, _>(not_a_number)?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.scalar("text")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.node.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// A single value stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.node {
            Document::List(items) => items.as_slice(),
            Document::Plain(_) | Document::Text(_) => std::slice::from_ref(self.node),
            _ => return Err(self.mismatch("a list")),
        };
        visitor.visit_seq(Items {
            parent: self,
            rest: items.iter().enumerate(),
        })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(None)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(Some(fields))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(self.scalar("a word")?))
    }

    forward!(deserialize_i8 deserialize_i16 deserialize_i32 => deserialize_i64);
    forward!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_i64);
    forward!(deserialize_f32 => deserialize_f64);
    forward!(deserialize_string deserialize_char deserialize_identifier => deserialize_str);
    serde::forward_to_deserialize_any!(bytes byte_buf unit unit_struct tuple tuple_struct ignored_any);
}

struct Items<'a> {
    parent: Reader<'a>,
    rest: std::iter::Enumerate<std::slice::Iter<'a, Document>>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Reader { path, pass, .. } = self.parent;
        let next = self
            .rest
            .find(|(index, _)| !pass.skips(&Path::Index(path, *index)));
        next.map(|(index, node)| {
            Reader {
                node,
                path: &Path::Index(path, index),
                pass,
            }
            .read(seed)
        })
        .transpose()
    }
}

struct Entries<'a> {
    parent: Reader<'a>,
    rest: std::slice::Iter<'a, (String, Document)>,
    /// The fields of a struct; `None` for a map with free keys.
    fields: Option<&'static [&'static str]>,
    current: Option<&'a (String, Document)>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Reader { path, pass, .. } = self.parent;
        self.current = self.rest.find(|(key, value)| {
            let path = Path::Key(path, key);
            match self.fields {
                Some(fields) if !fields.contains(&key.as_str()) => {
                    let mut faults = pass.faults.borrow_mut();
                    if !faults.is_full() {
                        faults.add(path.render(), unknown("field", key, fields));
                    }
                    false
                }
                Some(_) if value.is_null() => false,
                _ => !pass.skips(&path),
            }
        });
        self.current
            .map(|(key, _)| seed.deserialize(StrDeserializer::new(key)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (key, node) = self
            .current
            .ok_or_else::<Error, _>(|| de::Error::custom("a value without a key"))?;
        Reader {
            node,
            path: &Path::Key(self.parent.path, key),
            pass: self.parent.pass,
        }
        .read(seed)
    }
}
