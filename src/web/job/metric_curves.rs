//! One metric of one or more jobs, as a chart.

use maud::{Markup, html};
use regatta_model::job::metrics::{MetricPoint, MetricSeries};

use crate::web::parts::chart::{self, Curve, Heights, Point, TimeUnit};

/// One job's values of the metric.
pub struct JobSeries<'a> {
    pub job: &'a str,
    pub label: &'a str,
    pub colour: usize,
    pub series: &'a MetricSeries,
}

/// What the horizontal axis counts.
enum Along {
    Step,
    Epoch,
    Time(TimeUnit),
}

impl Along {
    /// Takes steps or epochs if they tell all points of a run apart, and else the time.
    fn choose(all: &[JobSeries<'_>]) -> Self {
        let rises = |along: &Self| {
            all.iter().all(|of_job| {
                let points = &of_job.series.points;
                let place = |point| along.place(point, &points[0]);
                let is_rising = |pair: &[MetricPoint]| {
                    pair[0].run != pair[1].run
                        || along.place(&pair[0], &points[0]) < along.place(&pair[1], &points[0])
                };
                points.iter().all(|point| place(point).is_some())
                    && points.windows(2).all(is_rising)
            })
        };
        [Self::Step, Self::Epoch]
            .into_iter()
            .find(rises)
            .unwrap_or_else(|| {
                let span = |of_job: &JobSeries<'_>| {
                    let points = &of_job.series.points;
                    Some((points.last()?.time - points.first()?.time).as_seconds_f64())
                };
                Self::Time(TimeUnit::for_span(
                    all.iter().filter_map(span).fold(0.0, f64::max),
                ))
            })
    }

    fn place(&self, point: &MetricPoint, first: &MetricPoint) -> Option<f64> {
        match self {
            Self::Step => point.step,
            Self::Epoch => point.epoch,
            Self::Time(unit) => Some((point.time - first.time).as_seconds_f64() / unit.seconds),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Epoch => "epoch",
            Self::Time(unit) => unit.name,
        }
    }
}

pub fn draw(metric: &str, all: &[JobSeries<'_>]) -> Markup {
    if all.iter().all(|of_job| of_job.series.min.is_none()) {
        return html! { p { "It has had no finite value." } };
    }
    let along = Along::choose(all);
    let mut curves = Vec::new();
    for of_job in all {
        let points = &of_job.series.points;
        let place = |point: &MetricPoint| {
            Some(Point {
                x: along.place(point, &points[0])?,
                y: point.value?,
            })
        };
        // The line is broken between runs, and where a value is not finite.
        let stretches = points
            .chunk_by(|one, next| {
                one.run == next.run && one.value.is_some() == next.value.is_some()
            })
            .map(|stretch| stretch.iter().filter_map(place).collect())
            .collect();
        curves.push(Curve {
            key: of_job.job.to_owned(),
            label: of_job.label.to_owned(),
            colour: of_job.colour,
            stretches,
        });
    }
    chart::curves(metric, along.name(), Heights::Plain, &curves)
}
