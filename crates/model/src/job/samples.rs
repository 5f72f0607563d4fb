//! What the agent measures of a task, and the bounded record that is kept of it.

use serde::{Deserialize, Serialize};

use crate::is_default;

/// A curve that passes this many points is merged into about half as many.
const MOST_POINTS: usize = 240;
/// Samples that are further apart than this have a gap between them.
const SLACK_MILLISECONDS: i64 = 5000;

/// What a task's main container has used during a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sample {
    /// In milliseconds since 1970, by the node's clock.
    pub end: i64,
    pub milliseconds: u64,
    pub mean_millicores: u32,
    pub peak_millicores: u32,
    pub peak_memory: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Option<GpuSample>,
}

/// All of a container's GPUs together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GpuSample {
    pub count: u16,
    pub mean_percent: u8,
    pub peak_percent: u8,
    pub peak_memory: u64,
    pub capacity: u64,
}

impl Sample {
    fn start(&self) -> i64 {
        self.end.saturating_sub_unsigned(self.milliseconds)
    }

    /// Takes in the sample that follows. Means are weighted, and peaks are kept.
    fn absorb(&mut self, next: Self) {
        let share = next.milliseconds as f64
            / (self.milliseconds as f64 + next.milliseconds as f64).max(1.0);
        let mean = |first: f64, second: f64| (first + (second - first) * share).round();
        self.end = next.end;
        self.milliseconds = self.milliseconds.saturating_add(next.milliseconds);
        self.mean_millicores =
            mean(self.mean_millicores.into(), next.mean_millicores.into()) as u32;
        self.peak_millicores = self.peak_millicores.max(next.peak_millicores);
        self.peak_memory = self.peak_memory.max(next.peak_memory);
        self.gpus = match (self.gpus, next.gpus) {
            (Some(first), Some(second)) => Some(GpuSample {
                mean_percent: mean(first.mean_percent.into(), second.mean_percent.into()) as u8,
                peak_percent: first.peak_percent.max(second.peak_percent),
                peak_memory: first.peak_memory.max(second.peak_memory),
                ..second
            }),
            (first, second) => first.or(second),
        };
    }
}

/// A task's samples over its whole run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Curve {
    pub points: Vec<Sample>,
    /// A point takes in later samples until it is this long.
    point_milliseconds: u64,
}

impl Curve {
    pub fn add(&mut self, sample: Sample) {
        self.extend_or_push(sample);
        if self.points.len() > MOST_POINTS {
            let lengths = self.points.iter().map(|point| point.milliseconds);
            let whole = lengths.fold(0, u64::saturating_add);
            self.point_milliseconds = whole / (MOST_POINTS as u64 / 2) + 1;
            for point in std::mem::take(&mut self.points) {
                self.extend_or_push(point);
            }
        }
    }

    fn extend_or_push(&mut self, sample: Sample) {
        match self.points.last_mut() {
            Some(last) if last.milliseconds < self.point_milliseconds => last.absorb(sample),
            _ => self.points.push(sample),
        }
    }
}

/// The sums and peaks of all of a task's samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Totals {
    /// The end of the latest sample.
    pub until: i64,
    pub seconds: f64,
    pub core_seconds: f64,
    pub peak_millicores: u32,
    pub byte_seconds: f64,
    pub peak_memory: u64,
    pub gpus: Option<GpuTotals>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GpuTotals {
    pub count: u16,
    /// The time for which there are figures of the GPUs, and how much of it they were busy.
    pub seconds: f64,
    pub busy_seconds: f64,
    pub peak_percent: u8,
    pub peak_memory: u64,
    pub capacity: u64,
    /// Samples show, without a gap, that the GPUs have been idle from this time on.
    pub idle_since: Option<i64>,
}

impl Totals {
    /// GPUs count as idle while their mean use is below `idle_percent`.
    pub fn add(&mut self, sample: Sample, idle_percent: u8) {
        let follows_on = sample.start().saturating_sub(self.until) <= SLACK_MILLISECONDS;
        let seconds = sample.milliseconds as f64 / 1000.0;
        self.until = sample.end;
        self.seconds += seconds;
        self.core_seconds += f64::from(sample.mean_millicores) / 1000.0 * seconds;
        self.peak_millicores = self.peak_millicores.max(sample.peak_millicores);
        self.byte_seconds += sample.peak_memory as f64 * seconds;
        self.peak_memory = self.peak_memory.max(sample.peak_memory);

        let idle_since = self.gpus.as_mut().and_then(|gpus| gpus.idle_since.take());
        let Some(of_sample) = sample.gpus else {
            return;
        };
        let gpus = self.gpus.get_or_insert_default();
        gpus.count = of_sample.count;
        gpus.capacity = of_sample.capacity;
        gpus.seconds += seconds;
        gpus.busy_seconds += f64::from(of_sample.mean_percent) / 100.0 * seconds;
        gpus.peak_percent = gpus.peak_percent.max(of_sample.peak_percent);
        gpus.peak_memory = gpus.peak_memory.max(of_sample.peak_memory);
        if of_sample.mean_percent < idle_percent {
            gpus.idle_since = idle_since.filter(|_| follows_on).or(Some(sample.start()));
        }
    }

    pub fn idle_since(&self) -> Option<i64> {
        self.gpus.as_ref()?.idle_since
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn a_curve_stays_small_and_keeps_its_peaks_and_its_length(
            parts in prop::collection::vec((1..60_000_u64, any::<u32>(), any::<u64>()), 1..2000),
        ) {
            let mut curve = Curve::default();
            let mut totals = Totals::default();
            let mut end = 0;
            for (milliseconds, peak_millicores, peak_memory) in parts.iter().copied() {
                end += milliseconds as i64;
                let sample = Sample { end, milliseconds, peak_millicores, peak_memory, ..Sample::default() };
                curve.add(sample);
                totals.add(sample, 0);
                prop_assert!(curve.points.len() <= MOST_POINTS);
            }
            let points = curve.points.iter();
            prop_assert!(points.len() >= parts.len().min(MOST_POINTS / 4));
            prop_assert_eq!(points.clone().map(|point| point.peak_memory).max(), Some(totals.peak_memory));
            prop_assert_eq!(points.clone().map(|point| point.peak_millicores).max(), Some(totals.peak_millicores));
            prop_assert_eq!(points.map(|point| point.milliseconds).sum::<u64>(), end as u64);
        }
    }

    #[test]
    fn merged_points_have_the_weighted_mean() {
        let sample = |milliseconds, mean_millicores| Sample {
            milliseconds,
            mean_millicores,
            ..Sample::default()
        };
        let mut merged = sample(3000, 1000);
        merged.absorb(sample(1000, 200));
        assert_eq!(merged, sample(4000, 800));
    }
}
