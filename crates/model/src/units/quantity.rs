//! Kubernetes quantities as exact integers.
//!
//! A quantity counts thousandths of a unit, so that sums of CPU and memory never round. Its
//! arithmetic saturates at both ends.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

use crate::text::quoted;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 6] = ["k", "M", "G", "T", "P", "E"];
/// Kubernetes holds a quantity in 63 bits.
const MAX_MILLIS: u128 = i64::MAX as u128 * 1000;

/// An amount such as `4`, `500m` or `16Gi`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "16Gi")]
pub struct Quantity(u128);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub const fn from_units(units: u64) -> Self {
        Self(units as u128 * 1000)
    }

    /// Returns the amount in whole units, rounded up.
    pub fn units(self) -> u64 {
        u64::try_from(self.0.div_ceil(1000)).unwrap_or(u64::MAX)
    }

    /// Returns how many of `each` fit in this amount. Any number of zeros fit.
    pub fn holds(self, each: Self) -> u32 {
        match self.0.checked_div(each.0) {
            Some(count) => u32::try_from(count).unwrap_or(u32::MAX),
            None => u32::MAX,
        }
    }

    /// Returns this amount as a fraction of `whole`. It takes a single division, so that equal
    /// fractions give equal results.
    pub fn ratio(self, whole: Self) -> f64 {
        self.0 as f64 / whole.0 as f64
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(1000)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference stops at zero.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0.saturating_mul(count.into()))
    }

    /// Whether the text of this amount can be read back. A sum or a product may have grown too
    /// large for that.
    pub fn is_in_range(self) -> bool {
        self.0 <= MAX_MILLIS
    }
}

impl FromStr for Quantity {
    type Err = String;

    /// Anything finer than a thousandth is rounded up, as Kubernetes does for requests.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('-') {
            return Err(format!(
                "{} is negative; give an amount of zero or more",
                quoted(text)
            ));
        }
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let number_end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(number_end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(format!(
                "{} is not a quantity; write it like 4, 500m or 16Gi",
                quoted(text)
            ));
        }
        let Some(scale) = Scale::of_suffix(suffix) else {
            return Err(unknown_suffix(text, number, suffix));
        };
        match to_millis(whole, fraction, scale) {
            Some(millis) if millis <= MAX_MILLIS => Ok(Self(millis)),
            _ => Err(format!(
                "{} is too large or has too many digits; the most is 7Ei",
                quoted(text)
            )),
        }
    }
}

/// What a suffix multiplies its number by.
#[derive(Clone, Copy)]
enum Scale {
    PowerOfTwo(usize),
    PowerOfTen(i32),
}

impl Scale {
    fn of_suffix(suffix: &str) -> Option<Self> {
        if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
            return Some(Self::PowerOfTwo(10 * (index + 1)));
        }
        if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
            return Some(Self::PowerOfTen(3 * (index as i32 + 1)));
        }
        let exponent: i32 = match suffix {
            "" => 0,
            "m" => -3,
            "u" => -6,
            "n" => -9,
            _ => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
        };
        Some(Self::PowerOfTen(exponent))
    }
}

/// Turns the digits before and after the point into thousandths, rounded up. Returns `None` on
/// overflow.
fn to_millis(whole: &str, fraction: &str, scale: Scale) -> Option<u128> {
    // The amount in thousandths is `digits` times ten to the power of `exponent`.
    let fraction = fraction.trim_end_matches('0');
    let mut digits: u128 = format!("0{whole}{fraction}").parse().ok()?;
    let mut exponent = 3 - fraction.len() as i64;
    match scale {
        Scale::PowerOfTwo(power) => digits = digits.checked_mul(1 << power)?,
        Scale::PowerOfTen(power) => exponent += i64::from(power),
    }
    if digits == 0 {
        return Some(0);
    }
    if exponent >= 0 {
        return digits.checked_mul(power_of_ten(exponent)?);
    }
    match power_of_ten(-exponent) {
        Some(divisor) => Some(digits.div_ceil(divisor)),
        // The divisor is larger than any digits, so the amount rounds up to one thousandth.
        None => Some(1),
    }
}

fn power_of_ten(exponent: i64) -> Option<u128> {
    10u128.checked_pow(u32::try_from(exponent).ok()?)
}

/// Words the error for a suffix such as `GB`, and suggests the binary one with the same initial.
fn unknown_suffix(text: &str, number: &str, suffix: &str) -> String {
    let initial = suffix.trim().chars().next().map(|c| c.to_ascii_uppercase());
    let similar = BINARY.iter().find(|known| known.chars().next() == initial);
    let hint = match similar {
        Some(similar) => format!("did you mean {}?", quoted(&format!("{number}{similar}"))),
        None => "use m, k, M, G, T, Ki, Mi, Gi or Ti".to_owned(),
    };
    format!("{} has an unknown unit; {hint}", quoted(text))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_whole() {
            return write!(f, "{}m", self.0);
        }
        let units = self.0 / 1000;
        // Counts of CPUs and devices read best without a suffix.
        if units < 100_000 {
            return write!(f, "{units}");
        }
        // Any other amount gets the largest suffix that divides it exactly.
        let mut best_size = 1;
        let mut best_suffix = "";
        for (base, suffixes) in [(1024u128, BINARY), (1000u128, DECIMAL)] {
            for (power, suffix) in (1u32..).zip(suffixes) {
                let size = base.pow(power);
                if size > best_size && units.is_multiple_of(size) {
                    best_size = size;
                    best_suffix = suffix;
                }
            }
        }
        write!(f, "{}{best_suffix}", units / best_size)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .trim()
            .parse()
            .map_err(de::Error::custom)
    }
}

/// Writes a measured number of bytes briefly, in the units that a request takes.
pub fn readable_bytes(bytes: f64) -> String {
    let mebibytes = bytes / f64::from(1 << 20);
    if mebibytes < 1024.0 {
        format!("{mebibytes:.0}Mi")
    } else {
        format!("{:.1}Gi", mebibytes / 1024.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_whole_grammar_is_read_exactly() {
        for (text, millis) in [
            ("0.5Gi", 536_870_912_000),
            ("1e3", 1_000_000),
            ("1E+3", 1_000_000),
            ("1G", 1_000_000_000_000),
            ("512m", 512),
            (".1", 100),
            ("1.", 1000),
            ("+2", 2000),
            ("1n", 1),
            ("1e-999", 1),
            ("0e999", 0),
            ("1E", 1_000_000_000_000_000_000_000),
            ("1Ei", (1 << 60) * 1000),
            ("8049668096500m", 8_049_668_096_500),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(millis)), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_quantity_never_becomes_zero() {
        for text in [
            "",
            ".",
            "Gi",
            "1.2.3",
            "-1",
            "1e",
            "1e1.5",
            "8Ei",
            "1e99",
            "1,5",
            "NaN",
            "1e99999999999",
        ] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
        assert_eq!(
            "6GiB".parse::<Quantity>().unwrap_err(),
            "`6GiB` has an unknown unit; did you mean `6Gi`?"
        );
    }

    #[test]
    fn sums_are_exact_and_print_in_the_largest_unit() {
        let amount = |text: &str| text.parse::<Quantity>().unwrap();
        assert_eq!(amount("1Gi").plus(amount("1G")).units(), 2_073_741_824);
        assert_eq!(amount("0.5Gi"), amount("512Mi"));
        let printed = ["0.5Gi", "1e9", "0.25", "1024"].map(|text| amount(text).to_string());
        assert_eq!(printed, ["512Mi", "1G", "250m", "1024"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printing_and_reading_is_lossless(
            value in 0..1u128 << 30,
            twos in 0..30u32,
            tens in 0..4u32,
        ) {
            let quantity = Quantity((value << twos) * 10u128.pow(tens));
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }

        #[test]
        fn whatever_is_accepted_is_in_range(
            text in "[-+]?[0-9]{0,42}(\\.[0-9]{0,42})?([eE]-?[0-9]{1,3}|[KMGE]i|[numkMGE])?",
        ) {
            prop_assert!(text.parse::<Quantity>().ok().is_none_or(Quantity::is_in_range));
        }
    }
}
