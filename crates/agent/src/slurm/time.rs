//! Slurm's way to write a time limit.

use std::time::Duration;

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. It returns `None` for no limit.
pub fn limit(text: &str) -> Result<Option<Duration>, String> {
    if ["unlimited", "infinite", "-1"].contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }
    match seconds(text) {
        Some(0) => Ok(None),
        Some(seconds) => Ok(Some(Duration::from_secs(seconds))),
        None => Err("is not a time; write minutes, HH:MM:SS or DAYS-HH:MM:SS".to_owned()),
    }
}

fn seconds(text: &str) -> Option<u64> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match parts.len() {
        1 | 2 if days.is_none() => &[60, 1],
        1..=3 => &[3600, 60, 1],
        _ => return None,
    };
    let of_clock: u64 = parts
        .iter()
        .zip(units)
        .map(|(part, unit)| part * unit)
        .sum();
    Some(days.unwrap_or(0) * 86_400 + of_clock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_minutes_and_after_days_it_is_hours() {
        for (text, seconds) in [
            ("90", 5400),
            ("1:30", 90),
            ("100:00:01", 360_001),
            ("2-3", 183_600),
            ("0-0:5", 300),
            ("1-0:0:1", 86_401),
        ] {
            assert_eq!(limit(text), Ok(Some(Duration::from_secs(seconds))));
        }
        assert_eq!(limit("0"), Ok(None));
        assert_eq!(limit("UNLIMITED"), Ok(None));
        for broken in ["", "1h", "1:2:3:4", "1-", "-5", "1.5"] {
            assert!(limit(broken).is_err(), "{broken}");
        }
    }
}
