//! Charts of curves and of columns.
//!
//! The drawing is SVG that stretches to any width. The labels are HTML around it, so that they keep
//! their size.

use maud::{Markup, html};

/// The width and the height of a drawing, in its own units.
const SIDE: f64 = 1000.0;
const TICKS_WANTED: f64 = 4.0;
/// Larger values are drawn as this one, so that the distance between two is always finite.
const LARGEST: f64 = 1e300;
const MOST_COLUMN_LABELS: usize = 6;
/// The style sheet has this many colours for curves. Further curves are grey.
pub const COLOURS: usize = 10;

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

pub struct Curve {
    /// Pointing at anything with the same `data-curve` brings this curve forward.
    pub key: String,
    pub label: String,
    pub colour: usize,
    /// The line is broken between one stretch and the next.
    pub stretches: Vec<Vec<Point>>,
}

/// What the heights of a chart mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Heights {
    Plain,
    /// The axis goes from 0 to at least 100, where a line is drawn.
    Percent,
}

/// A range with round ends, cut into equal steps of a round size.
#[derive(Debug)]
struct Axis {
    low: f64,
    step: f64,
    steps: u32,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64> + Clone) -> Self {
        let values = values.map(|value| value.clamp(-LARGEST, LARGEST));
        let mut least = values.clone().reduce(f64::min).unwrap_or(0.0);
        let mut most = values.reduce(f64::max).unwrap_or(1.0);
        if most - least <= (most.abs() * 1e-9).max(1.0 / LARGEST) {
            let margin = if most.abs() > 1.0 / LARGEST {
                most.abs() / 10.0
            } else {
                1.0
            };
            most += margin;
            least -= if least == 0.0 { 0.0 } else { margin };
        }
        let rough = (most - least) / TICKS_WANTED;
        let power = 10_f64.powf(rough.log10().floor());
        let factor = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * power * 1.25 >= rough);
        let step = factor.unwrap_or(10.0) * power;
        let low = (least / step).floor() * step;
        let steps = ((most - low) / step - 1e-6).ceil().max(1.0) as u32;
        Self { low, step, steps }
    }

    fn high(&self) -> f64 {
        self.low + self.step * f64::from(self.steps)
    }

    /// Gives a value's distance from the low end, in the drawing's units.
    fn place(&self, value: f64) -> f64 {
        (value.clamp(-LARGEST, LARGEST) - self.low) / (self.high() - self.low) * SIDE
    }

    /// Writes each tick with as many digits as tell it from the next.
    fn labels(&self) -> Vec<String> {
        let largest = self.high().abs().max(self.low.abs());
        let step_exponent = (self.step.log10() + 1e-9).floor();
        let label = |index: u32| {
            let value = self.low + self.step * f64::from(index);
            if value.abs() < self.step / 2.0 {
                "0".to_owned()
            } else if (1e-3..1e6).contains(&largest) {
                format!("{value:.*}", (-step_exponent).max(0.0) as usize)
            } else {
                format!(
                    "{value:.*e}",
                    (largest.log10().floor() - step_exponent).max(0.0) as usize
                )
            }
        };
        (0..=self.steps).map(label).collect()
    }
}

/// Draws curves over each other, the first on top. `along` says what the horizontal axis counts.
pub fn curves(name: &str, along: &str, heights: Heights, curves: &[Curve]) -> Markup {
    let points = curves
        .iter()
        .flat_map(|curve| curve.stretches.iter().flatten());
    let always_covered: &[f64] = match heights {
        Heights::Plain => &[],
        Heights::Percent => &[0.0, 100.0],
    };
    let across = Axis::covering(points.clone().map(|point| point.x));
    let up = Axis::covering(
        points
            .map(|point| point.y)
            .chain(always_covered.iter().copied()),
    );
    let drawing = html! {
        @if heights == Heights::Percent {
            path.whole d={ "M0 " (SIDE - up.place(100.0)) "H" (SIDE) } {}
        }
        @for curve in curves.iter().rev() {
            @let path = path_of(curve, &across, &up);
            g.curve data-curve=(curve.key) data-colour=(curve.colour) {
                title { (curve.label) }
                path.target d=(path) {}
                path d=(path) {}
            }
        }
    };
    let below = html! {
        .ticks.across {
            @for label in across.labels() {
                span { (label) }
            }
        }
        .along { (along) }
    };
    let suffix = if heights == Heights::Percent { "%" } else { "" };
    frame(name, &up, suffix, drawing, below)
}

fn path_of(curve: &Curve, across: &Axis, up: &Axis) -> String {
    let mut path = String::new();
    for stretch in &curve.stretches {
        for (index, point) in stretch.iter().enumerate() {
            let command = if index == 0 { 'M' } else { 'L' };
            path += &format!(
                "{command}{:.0} {:.0}",
                across.place(point.x),
                SIDE - up.place(point.y)
            );
        }
        // A line of no length has round ends, so a lone point shows as a dot.
        if stretch.len() == 1 {
            path += "h0";
        }
    }
    path
}

pub fn swatch(colour: usize) -> Markup {
    html! { span.swatch data-colour=(colour) {} }
}

pub struct Column {
    pub label: String,
    /// Shown when it is pointed at.
    pub description: String,
    pub height: f64,
    /// The height of a darker column within it.
    pub inner_height: f64,
}

pub fn columns(name: &str, columns: &[Column]) -> Markup {
    let heights = columns
        .iter()
        .map(|column| column.height.max(column.inner_height));
    let up = Axis::covering(heights.chain([0.0]));
    let width = SIDE / columns.len() as f64;
    let drawing = html! {
        @for (index, column) in columns.iter().enumerate() {
            @let left = width * (index as f64 + 0.1);
            g.column {
                title { (column.description) }
                rect.target x=(left) width=(width * 0.8) height=(SIDE) {}
                @for (class, height) in [("outer", column.height), ("inner", column.inner_height)] {
                    rect class=(class) x=(left) width=(width * 0.8) y=(SIDE - up.place(height))
                        height=(up.place(height)) {}
                }
            }
        }
    };
    let columns_per_label = columns.len().div_ceil(MOST_COLUMN_LABELS);
    let below = html! {
        .ticks.across.centred {
            @for (index, column) in columns.iter().enumerate() {
                span {
                    @if index % columns_per_label == 0 { (column.label) }
                }
            }
        }
    };
    frame(name, &up, "", drawing, below)
}

fn frame(name: &str, up: &Axis, suffix: &str, drawing: Markup, below: Markup) -> Markup {
    html! {
        .chart {
            .ticks.up {
                @for label in up.labels() {
                    span { (label) (suffix) }
                }
            }
            svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" role="img" aria-label=(name) {
                @for index in 0..=up.steps {
                    path.grid d={ "M0 " (SIDE * f64::from(index) / f64::from(up.steps)) "H" (SIDE) } {}
                }
                (drawing)
            }
            (below)
        }
    }
}

/// The unit of an axis of time.
pub struct TimeUnit {
    pub name: &'static str,
    pub seconds: f64,
}

impl TimeUnit {
    pub fn for_span(span: f64) -> Self {
        let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
        let fitting = units.into_iter().find(|(_, seconds)| span >= 3.0 * seconds);
        let (name, seconds) = fitting.unwrap_or(("seconds", 1.0));
        Self { name, seconds }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ticks_are_round() {
        let labels = |values: [f64; 2]| Axis::covering(values.into_iter()).labels().join(" ");
        assert_eq!(labels([0.23, 0.97]), "0.2 0.4 0.6 0.8 1.0");
        assert_eq!(labels([0.0, 100.0]), "0 20 40 60 80 100");
        assert_eq!(labels([1e-5, 3e-4]), "0 1e-4 2e-4 3e-4");
        assert_eq!(labels([0.0, 0.0]), "0 0.2 0.4 0.6 0.8 1.0");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_finite_values_lie_within_a_few_distinct_ticks(values in prop::collection::vec(any::<f64>(), 1..4)) {
            let axis = Axis::covering(values.iter().copied());
            for value in values {
                prop_assert!((-0.5..=SIDE + 0.5).contains(&axis.place(value)), "{axis:?}");
            }
            let labels = axis.labels();
            prop_assert!(labels.len() <= 8 && labels.windows(2).all(|pair| pair[0] != pair[1]), "{labels:?}");
        }
    }
}
