//! Regatta's types, their validation, and the executor protocol.
//!
//! This crate does no I/O and depends on no other crate of Regatta. [`job`], [`queue`], [`cluster`]
//! and [`auth`] hold the things that the API deals in, [`input`] reads them from what users send,
//! and [`protocol`] defines what executors and the server say to each other.
//!
//! The doc comments of types that derive `ToSchema` or `IntoParams` are published in the OpenAPI
//! document, so they are written for the API's users.

pub mod auth;
pub mod cluster;
#[cfg(feature = "postgres")]
mod columns;
pub mod health;
pub mod input;
pub mod job;
pub mod names;
pub mod notification;
pub mod page;
pub mod problem;
pub mod protocol;
pub mod queue;
pub mod reason;
pub mod schedule;
pub mod session;
pub mod storage;
pub mod text;
pub mod units;
pub mod webhook;

/// The alias has this name because utoipa recognises a time by it.
pub type DateTime = chrono::DateTime<chrono::Utc>;

/// The type of labels, annotations and environment variables.
pub type StringMap = std::collections::BTreeMap<String, String>;

/// Declares an enum that has the same word per variant in JSON, SQL and messages.
#[macro_export]
macro_rules! word_enum {
    (
        $(#[$meta:meta])*
        $name:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $word:tt),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|known| known.as_str() == word);
                known.ok_or_else(|| $crate::text::unknown("value", word, &[$($word),+]))
            }
        }
    };
}

/// Lets `skip_serializing_if` leave out a field that has its default value.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Returns the settings for property tests. The seed is fixed, so that a run can be repeated.
#[cfg(any(test, feature = "testing"))]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(20_261_225),
        failure_persistence: None,
        ..Default::default()
    }
}
