//! Lets a field that is a map also be written as its most important value alone.

/// Implements serde's traits for a type that may also be written in a short form, which is anything
/// but a map. `$expand` turns the short form into the map that it stands for.
///
/// The type must have `#[serde(remote = "Self")]`. Serde then derives inherent functions in place
/// of the traits, and these implementations call them.
macro_rules! with_short_form {
    ($name:ident, $expand:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Long($name);

                impl<'de> serde::Deserialize<'de> for Long {
                    fn deserialize<D: serde::Deserializer<'de>>(
                        deserializer: D,
                    ) -> Result<Self, D::Error> {
                        $name::deserialize(deserializer).map(Long)
                    }
                }

                let given = serde_json::Value::deserialize(deserializer)?;
                let long = if given.is_object() {
                    given
                } else {
                    $expand(given)
                };
                $crate::input::decode(&$crate::input::Document::from(&long))
                    .map(|Long(value)| value)
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

pub(crate) use with_short_form;
