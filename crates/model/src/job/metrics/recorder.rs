//! Keeps a bounded series of one metric over all runs of a job.

use serde::{Deserialize, Serialize};

use super::{MetricPoint, MetricSeries};

const MOST_POINTS: usize = 200;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recorder {
    task: String,
    /// The latest point stands apart, since a progress bar that is drawn again replaces it.
    latest: MetricPoint,
    points: Vec<MetricPoint>,
    /// One in this many points is kept.
    stride: u64,
    /// How many points have been passed over since the last that was kept.
    passed_over: u64,
    min: Option<f64>,
    max: Option<f64>,
}

impl MetricPoint {
    fn has_place(&self) -> bool {
        self.epoch.is_some() || self.step.is_some()
    }

    /// Tells whether a later run does this point's work again, as it does from a checkpoint.
    fn is_redone_from(&self, first: &Self) -> bool {
        first.has_place() && (self.epoch, self.step) >= (first.epoch, first.step)
    }
}

impl Recorder {
    pub fn new(task: &str, first: MetricPoint) -> Self {
        Self {
            task: task.to_owned(),
            latest: first,
            points: Vec::new(),
            stride: 1,
            passed_over: 0,
            min: first.value,
            max: first.value,
        }
    }

    pub fn add(&mut self, task: &str, point: MetricPoint) {
        if point.run != self.latest.run {
            self.keep_latest();
            self.points.retain(|old| !old.is_redone_from(&point));
            self.go_on_with(task, point);
        } else if task < self.task.as_str() {
            self.points.retain(|old| old.run != point.run);
            self.go_on_with(task, point);
        } else if task != self.task {
            return;
        } else if !point.has_place()
            || (point.epoch, point.step) != (self.latest.epoch, self.latest.step)
        {
            self.keep_latest();
        }
        self.latest = point;
        self.min = either(self.min, point.value, f64::min);
        self.max = either(self.max, point.value, f64::max);
    }

    fn go_on_with(&mut self, task: &str, first: MetricPoint) {
        if self.points.is_empty() {
            *self = Self::new(task, first);
        }
        task.clone_into(&mut self.task);
    }

    fn keep_latest(&mut self) {
        self.passed_over += 1;
        if self.passed_over < self.stride && !self.points.is_empty() {
            return;
        }
        self.passed_over = 0;
        self.points.push(self.latest);
        if self.points.len() > MOST_POINTS {
            self.points = self.points.iter().copied().step_by(2).collect();
            self.stride *= 2;
        }
    }

    pub fn latest(&self) -> Option<f64> {
        self.latest.value
    }

    pub fn into_series(mut self, name: String) -> MetricSeries {
        self.points.push(self.latest);
        MetricSeries {
            name,
            task: self.task,
            points: self.points,
            min: self.min,
            max: self.max,
        }
    }
}

fn either(one: Option<f64>, other: Option<f64>, choose: fn(f64, f64) -> f64) -> Option<f64> {
    one.into_iter().chain(other).reduce(choose)
}
