//! Curves that fit in a cell of a table.

use std::ops::RangeInclusive;

const WIDTH: usize = 40;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// What a character shows where it stands for several values.
#[derive(Clone, Copy)]
pub enum Merge {
    Mean,
    Peak,
}

/// Draws values between the ends of `scale`. A value that is not a number shows as `?`.
pub fn draw(values: &[f64], scale: RangeInclusive<f64>, merge: Merge) -> String {
    let height = (scale.end() - scale.start()).max(f64::MIN_POSITIVE);
    let width = values.len().min(WIDTH);
    let bar = |place: usize| {
        let some = &values[place * values.len() / width..(place + 1) * values.len() / width];
        let value = match merge {
            Merge::Mean => some.iter().sum::<f64>() / some.len() as f64,
            Merge::Peak => some.iter().copied().fold(f64::MIN, f64::max),
        };
        let level = ((value - scale.start()) / height * BARS.len() as f64) as usize;
        if value.is_nan() {
            '?'
        } else {
            BARS[level.min(BARS.len() - 1)]
        }
    };
    (0..width).map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_fits_and_keeps_a_short_peak() {
        assert_eq!(draw(&[], 0.0..=1.0, Merge::Mean), "");
        assert_eq!(
            draw(&[0.0, 0.5, 2.0, f64::NAN], 0.0..=1.0, Merge::Mean),
            "▁▅█?"
        );
        let mut values = [0.0; 400];
        values[399] = 1.0;
        assert_eq!(draw(&values, 0.0..=1.0, Merge::Peak), "▁".repeat(39) + "█");
    }
}
