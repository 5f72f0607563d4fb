//! Measures JSON, so that copies that would be too large can be refused before they are made.

use std::io::BufWriter;

use serde::Serialize;
use serde_json::Value;

/// A map takes room for eleven entries as soon as it has one.
const MEMORY_OF_MAP: usize = 640;
/// A value takes its own place, and the smallest allocations for its key and its text.
const MEMORY_OF_VALUE: usize = 96;

/// The most memory that the jobs of one request may take once they are parsed.
pub const MAX_REQUEST_MEMORY: usize = 128 << 20;

/// The size of some JSON. The counts matter as much as the length, since `{"a":1}` takes a hundred
/// times as much room in memory as it does as text.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub maps: usize,
    /// Every map, list and scalar counts as one.
    pub values: usize,
    /// The length of the JSON's text, without spaces.
    pub bytes: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        let mut size = Self {
            bytes: json_bytes(value),
            ..Self::default()
        };
        size.count(value);
        size
    }

    /// Measures anything that can be written as JSON. The length is exact, and the counts err on
    /// the high side.
    pub fn estimate(value: &impl Serialize) -> Self {
        // Without a buffer, each quote and comma would be searched by itself.
        let mut writer = BufWriter::new(Self::default());
        // Writing to a `Size` never fails, so an error means that the value is not JSON.
        match serde_json::to_writer(&mut writer, value) {
            Ok(()) => writer.into_inner().unwrap_or_default(),
            Err(_) => Self::default(),
        }
    }

    /// Measures JSON text without parsing it, so braces and commas inside its strings count too.
    pub fn of_text(text: &[u8]) -> Self {
        let maps = memchr::memchr_iter(b'{', text).count();
        let values = memchr::memchr2_iter(b',', b'[', text).count();
        Self {
            maps,
            values,
            bytes: text.len(),
        }
    }

    fn count(&mut self, value: &Value) {
        self.values += 1;
        match value {
            Value::Array(items) => {
                for item in items {
                    self.count(item);
                }
            }
            Value::Object(fields) => {
                self.maps += 1;
                for field in fields.values() {
                    self.count(field);
                }
            }
            _ => {}
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            maps: self.maps.saturating_add(other.maps),
            values: self.values.saturating_add(other.values),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    pub fn times(self, count: usize) -> Self {
        Self {
            maps: self.maps.saturating_mul(count),
            values: self.values.saturating_mul(count),
            bytes: self.bytes.saturating_mul(count),
        }
    }

    /// Estimates how many bytes the JSON takes as a [`Value`].
    pub fn memory(self) -> usize {
        let of_maps = self.maps.saturating_mul(MEMORY_OF_MAP);
        let of_values = self.values.saturating_mul(MEMORY_OF_VALUE);
        of_maps.saturating_add(of_values).saturating_add(self.bytes)
    }
}

impl std::io::Write for Size {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        *self = self.plus(Self::of_text(text));
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Finds the length of a value's JSON text without holding that text.
pub fn json_bytes(value: &impl Serialize) -> usize {
    let mut counter = ByteCounter { bytes: 0 };
    // Writing to the counter never fails, so an error means that the value is not JSON.
    match serde_json::to_writer(&mut counter, value) {
        Ok(()) => counter.bytes,
        Err(_) => 0,
    }
}

struct ByteCounter {
    bytes: usize,
}

impl std::io::Write for ByteCounter {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        self.bytes += text.len();
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_counts_every_map_value_and_byte() {
        let value = serde_json::json!({"a": [1, "é\n", null], "b": {}});
        assert_eq!(
            Size::of(&value),
            Size {
                maps: 2,
                values: 6,
                bytes: value.to_string().len()
            }
        );
    }
}
