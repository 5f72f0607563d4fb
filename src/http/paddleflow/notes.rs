//! Notes are annotations that keep those of PaddleFlow's settings for which Regatta has no field.

use regatta_model::StringMap;
use serde::de::DeserializeOwned;

/// Returns the key of the annotation that holds a setting.
pub fn key(setting: &str) -> String {
    format!("paddleflow/{setting}")
}

/// Reads a note that holds JSON. One that is missing or unreadable gives the default.
pub fn read_json<T: DeserializeOwned + Default>(annotations: &StringMap, setting: &str) -> T {
    match annotations.get(&key(setting)) {
        Some(text) => serde_json::from_str(text).unwrap_or_default(),
        None => T::default(),
    }
}
