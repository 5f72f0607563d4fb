//! The fields of a job that can be written in more than one way.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::is_default;
use crate::text::{quoted, unknown};

/// Implements the methods of a visitor that takes any scalar as its text, and passes that to
/// `$make`. No spelling is lost, because the decoder types only a scalar that prints the same
/// again.
macro_rules! visit_scalars_as_text {
    ($make:expr) => {
        fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
            $make(text.to_owned()).map_err(|message: String| E::custom(message))
        }

        fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
            self.visit_str(&value.to_string())
        }

        fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
            self.visit_str(&value.to_string())
        }

        fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
            self.visit_str(&value.to_string())
        }

        fn visit_f64<E: de::Error>(self, value: f64) -> Result<Self::Value, E> {
            self.visit_str(&serde_json::json!(value).to_string())
        }
    };
}

/// A string runs under `/bin/sh -e`. A list is the program and its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Command {
    Shell(String),
    Argv(Vec<String>),
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CommandVisitor)
    }
}

struct CommandVisitor;

impl<'de> Visitor<'de> for CommandVisitor {
    type Value = Command;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a shell command or a list of arguments (quote a command that holds `: `)")
    }

    visit_scalars_as_text!(|text| Ok(Command::Shell(text)));

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Command, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Command::Argv)
    }
}

/// Higher runs first. Input may also be `very-low`, `low`, `normal`, `high` or `very-high`: -200 to 200.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct Priority(pub i32);

const NAMED_PRIORITIES: [(&str, Priority); 5] = [
    ("very-low", Priority(-200)),
    ("low", Priority(-100)),
    ("normal", Priority(0)),
    ("high", Priority(100)),
    ("very-high", Priority(200)),
];

impl FromStr for Priority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.trim().to_lowercase().replace(['_', ' '], "-");
        for (name, priority) in NAMED_PRIORITIES {
            if name == word {
                return Ok(priority);
            }
        }
        if let Ok(number) = word.parse() {
            return Ok(Self(number));
        }
        if word.parse::<f64>().is_ok() {
            return Err(format!(
                "{} is not a whole number from {} to {}",
                quoted(text),
                i32::MIN,
                i32::MAX
            ));
        }
        let names = NAMED_PRIORITIES.map(|(name, _)| name);
        Err(unknown("priority", text, &names))
    }
}

impl<'de> Deserialize<'de> for Priority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PriorityVisitor)
    }
}

struct PriorityVisitor;

impl Visitor<'_> for PriorityVisitor {
    type Value = Priority;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number or a name such as `high`")
    }

    visit_scalars_as_text!(|text: String| text.parse());
}

/// A file's content, as `text` or `base64`. Input may also be the text alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct File {
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub base64: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(required = false)]
    pub executable: bool,
}

impl File {
    /// Keeps the content as text if it can be stored as text, and as base64 otherwise.
    pub fn from_bytes(bytes: Vec<u8>, executable: bool) -> Self {
        let mut file = Self {
            executable,
            ..Self::default()
        };
        match String::from_utf8(bytes) {
            // PostgreSQL refuses NUL in text.
            Ok(text) if text.contains('\0') => file.base64 = Some(STANDARD.encode(text)),
            Ok(text) => file.text = Some(text),
            Err(error) => file.base64 = Some(STANDARD.encode(error.as_bytes())),
        }
        file
    }

    /// Returns the content, or a message for the user that says why there is none.
    pub fn bytes(&self) -> Result<Vec<u8>, String> {
        match (&self.text, &self.base64) {
            (Some(text), None) => Ok(text.clone().into_bytes()),
            (None, Some(encoded)) => {
                let unwrapped: String = encoded.split_ascii_whitespace().collect();
                STANDARD
                    .decode(unwrapped)
                    .map_err(|_| "`base64` is not valid base64; encode the file again".to_owned())
            }
            _ => Err("give the content as either `text` or `base64`".to_owned()),
        }
    }
}

impl<'de> Deserialize<'de> for File {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FileVisitor)
    }
}

struct FileVisitor;

impl<'de> Visitor<'de> for FileVisitor {
    type Value = File;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the file's text, or a map with `text` or `base64`")
    }

    visit_scalars_as_text!(|text| Ok(File {
        text: Some(text),
        ..File::default()
    }));

    /// A path without a value makes an empty file.
    fn visit_unit<E: de::Error>(self) -> Result<File, E> {
        self.visit_str("")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<File, A::Error> {
        let mut file = File::default();
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "text" => file.text = map.next_value()?,
                "base64" => file.base64 = map.next_value()?,
                "executable" => {
                    let executable: Option<bool> = map.next_value()?;
                    file.executable = executable.unwrap_or(false);
                }
                _ => {
                    let message = unknown("field", &key, &["text", "base64", "executable"]);
                    return Err(de::Error::custom(message));
                }
            }
        }
        Ok(file)
    }
}
