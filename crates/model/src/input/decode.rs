//! Decodes a [`Document`] into any type that serde can read.
//!
//! The decoder is lenient about the types of scalars, refuses unknown fields, and reports every
//! error with its path. Serde stops at the first error, so the decoder works in passes: each pass
//! skips the values that failed in earlier ones, and so finds the next error.

use std::cell::RefCell;
use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::Document;
use super::path::{Path, Step, render_steps};
use crate::problem::ValidationErrors;
use crate::text::{list, quoted, unknown};

/// This limit bounds the work for a document that is wrong throughout.
const MAX_PASSES: usize = 20;

/// Reads a `T` from the document, or says what is wrong with each of its fields.
pub fn decode<T: DeserializeOwned>(document: &Document) -> Result<T, ValidationErrors> {
    let mut findings = Findings::default();
    for _ in 0..MAX_PASSES {
        let reader = Reader {
            document,
            path: &Path::Root,
            findings: &findings,
        };
        let error = match T::deserialize(reader) {
            Ok(value) => {
                findings.errors.into_inner().into_result()?;
                return Ok(value);
            }
            Err(error) => error,
        };
        let failed_value = error.path.unwrap_or_default();
        let mut field = failed_value.clone();
        if let Some(name) = error.missing_field {
            field.push(Step::Key(name.to_owned()));
        }
        // A required field that was skipped now seems to be missing, but has its error already.
        if !findings.skipped.contains(&field) {
            let errors = findings.errors.get_mut();
            errors.add(render_steps(&field), error.message);
        }
        // The root cannot be skipped, so another pass would find nothing new.
        if failed_value.is_empty() {
            break;
        }
        findings.skipped.push(failed_value);
    }
    Err(findings.errors.into_inner())
}

/// What the passes over one document have found so far.
#[derive(Default)]
struct Findings {
    errors: RefCell<ValidationErrors>,
    /// The paths of the values that have failed, which later passes leave out.
    skipped: Vec<Vec<Step>>,
}

impl Findings {
    fn add_unknown_field(&self, path: &Path<'_>, key: &str, fields: &[&str]) {
        let mut errors = self.errors.borrow_mut();
        // The search for a suggestion is costly, so it is not made for an error that is dropped.
        if !errors.is_full() {
            let message = if key == "workdir" && fields.contains(&"code") {
                "unknown field `workdir`; to send a folder, write `code`".to_owned()
            } else {
                unknown("field", key, fields)
            };
            errors.add(path.render(), message);
        }
    }

    /// Whether the value at this path has failed in an earlier pass.
    fn skips(&self, path: &Path<'_>) -> bool {
        self.skipped.iter().any(|steps| path.consists_of(steps))
    }
}

/// The error that ends one pass.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    /// The innermost value that the error passes on its way out sets the path.
    path: Option<Vec<Step>>,
    /// The required field that the value at `path` lacks, if that is the error.
    missing_field: Option<&'static str>,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Error {
            message: message.to_string(),
            path: None,
            missing_field: None,
        }
    }

    fn missing_field(name: &'static str) -> Self {
        Error {
            missing_field: Some(name),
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
        let message = match expected.to_string().as_str() {
            "u16" => format!("{given} is out of range; use 0 to {}", u16::MAX),
            "u32" => format!("{given} is out of range; use 0 to {}", u32::MAX),
            _ => format!("{given} is out of range"),
        };
        Self::custom(message)
    }
}

/// The deserializer for one value of the document.
#[derive(Clone, Copy)]
struct Reader<'a> {
    document: &'a Document,
    path: &'a Path<'a>,
    findings: &'a Findings,
}

impl<'a> Reader<'a> {
    /// Returns the text of a scalar. `wanted` says what the field takes, for the error.
    fn scalar(self, wanted: &str) -> Result<&'a str, Error> {
        self.document.as_str().ok_or_else(|| self.mismatch(wanted))
    }

    fn mismatch(self, wanted: &str) -> Error {
        let found = match self.document {
            Document::List(_) => "a list",
            Document::Map(_) if wanted == "text" => "a map (quote text that holds `: `)",
            Document::Map(_) => "a map",
            document if document.is_null() => "null",
            _ => "a single value",
        };
        de::Error::custom(format!("must be {wanted}, not {found}"))
    }

    /// Reads the value, and gives its path to an error that has none yet.
    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self).map_err(|mut error| {
            if error.path.is_none() {
                error.path = Some(self.path.steps());
            }
            error
        })
    }

    fn entries(self, fields: Option<&'static [&'static str]>) -> Result<Entries<'a>, Error> {
        let Document::Map(entries) = self.document else {
            let keys = match fields {
                Some(fields) => list(fields.iter().copied().take(4)),
                None => "keys and values".to_owned(),
            };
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
fn parse_integer(text: &str) -> Option<i64> {
    let text = text.trim();
    let text = text.strip_suffix(".0").unwrap_or(text);
    if let Some(octal) = text.strip_prefix("0o") {
        return i64::from_str_radix(octal, 8).ok();
    }
    match text.strip_prefix('0') {
        Some(octal) if octal.len() >= 3 => i64::from_str_radix(octal, 8).ok(),
        _ => text.parse().ok(),
    }
}

/// Visits an unquoted scalar for a reader that takes any type. The scalar becomes a boolean or a
/// number only if printing that yields the same text, so that nothing is lost.
fn visit_plain<'de, V: Visitor<'de>>(text: &str, visitor: V) -> Result<V::Value, Error> {
    if let Ok(flag) = text.parse::<bool>() {
        return visitor.visit_bool(flag);
    }
    if let Ok(number) = text.parse::<serde_json::Number>() {
        let printed = number.to_string();
        if printed == text {
            if let Some(whole) = number.as_i64() {
                return visitor.visit_i64(whole);
            }
            if number.is_f64() {
                return visitor.visit_f64(number.as_f64().unwrap_or_default());
            }
        }
    }
    visitor.visit_str(text)
}

/// Implements each of the deserializer's methods on the left by calling the one on the right.
macro_rules! forward {
    ($($method:ident)+ => $target:ident) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        })+
    };
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.document {
            Document::List(_) => self.deserialize_seq(visitor),
            Document::Map(_) => self.deserialize_map(visitor),
            Document::Text(text) => visitor.visit_str(text),
            Document::Plain(text) if !self.document.is_null() => visit_plain(text, visitor),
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
        match parse_integer(text) {
            Some(number) => visitor.visit_i64(number),
            None => {
                let message = format!("{} is not a whole number", quoted(text));
                Err(de::Error::custom(message))
            }
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.scalar("a number")?;
        match text.trim().parse::<f64>() {
            Ok(number) if number.is_finite() => visitor.visit_f64(number),
            _ => {
                let message = format!("{} is not a number", quoted(text));
                Err(de::Error::custom(message))
            }
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.scalar("text")?;
        // chrono's own errors, such as "premature end of input", do not say what is wanted.
        if std::any::type_name::<V::Value>().starts_with("chrono::") {
            return visitor.visit_str(text).map_err(|_: Error| {
                serde::de::Error::custom("must be a time with its zone, like 2026-01-31T12:00:00Z")
            });
        }
        visitor.visit_str(text)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.document.is_null() {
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
        let items = match self.document {
            Document::List(items) => items.as_slice(),
            Document::Plain(_) | Document::Text(_) => std::slice::from_ref(self.document),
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
    serde::forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct tuple tuple_struct ignored_any
    }
}

/// Hands serde the items of a list, without those that have failed in an earlier pass.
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
        let findings = self.parent.findings;
        for (index, document) in self.rest.by_ref() {
            let path = Path::Index(self.parent.path, index);
            if findings.skips(&path) {
                continue;
            }
            let reader = Reader {
                document,
                path: &path,
                findings,
            };
            return reader.read(seed).map(Some);
        }
        Ok(None)
    }
}

/// Hands serde the entries of a map, without those that have failed in an earlier pass.
struct Entries<'a> {
    parent: Reader<'a>,
    rest: std::slice::Iter<'a, (String, Document)>,
    /// The fields of the struct that is being read, or `None` for a map with free keys.
    fields: Option<&'static [&'static str]>,
    /// The entry whose key serde has just read.
    current: Option<&'a (String, Document)>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let findings = self.parent.findings;
        self.current = None;
        for entry in self.rest.by_ref() {
            let (key, value) = entry;
            let path = Path::Key(self.parent.path, key);
            if let Some(fields) = self.fields {
                if !fields.contains(&key.as_str()) {
                    findings.add_unknown_field(&path, key, fields);
                    continue;
                }
                // A field that is null counts as left out, and so gets its default.
                if value.is_null() {
                    continue;
                }
            }
            if findings.skips(&path) {
                continue;
            }
            self.current = Some(entry);
            return seed.deserialize(StrDeserializer::new(key)).map(Some);
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let Some((key, document)) = self.current else {
            return Err(de::Error::custom("a value without a key"));
        };
        let path = Path::Key(self.parent.path, key);
        let reader = Reader {
            document,
            path: &path,
            findings: self.parent.findings,
        };
        reader.read(seed)
    }
}
