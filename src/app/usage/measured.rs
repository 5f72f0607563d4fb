//! What the agent has measured of a run, as series and as used against requested.

use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::job::efficiency::{Efficiency, TaskEfficiency};
use regatta_model::job::run::{RunId, Task};
use regatta_model::job::samples::Sample;
use regatta_model::job::statistics::{Point, Series, StatisticsQuery};
use regatta_model::units::resources::{CPU, MEMORY};

use super::UsageReports;
use super::statistics::RunRequests;
use crate::app::Result;
use crate::db::runs::{samples, tasks};

impl UsageReports {
    pub async fn efficiency(
        &self,
        caller: &Caller,
        id: &str,
        attempt: Option<i32>,
    ) -> Result<Efficiency> {
        let job = self.jobs.job(caller, id).await?;
        let run = RunId {
            job: id.to_owned(),
            attempt: self.chosen_attempt(id, attempt).await?,
        };
        let requests = self.requests_of_run(caller, &job, run.attempt).await?;
        let mut connection = self.db.main.acquire().await?;
        let rows = samples::totals_of_run(&mut connection, &run).await?;
        let by_uid: std::collections::HashMap<_, _> = rows
            .into_iter()
            .map(|row| (row.pod_uid, row.totals.0))
            .collect();
        let mut measured = Vec::new();
        for task in tasks::of_run(&mut connection, &run).await? {
            if let Some(totals) = by_uid.get(&task.uid) {
                let cores = requests.of_task(&task, CPU);
                let bytes = requests.of_task(&task, MEMORY);
                measured.push(TaskEfficiency::new(task.name, totals, cores, bytes));
            }
        }
        Ok(Efficiency::of(measured))
    }

    /// Returns `None` if none of the tasks has been measured.
    pub(super) async fn measured_series(
        &self,
        run: &RunId,
        tasks: &[Task],
        requests: &RunRequests,
        query: &StatisticsQuery,
    ) -> Result<Option<Vec<Series>>> {
        let mut connection = self.db.main.acquire().await?;
        let mut items: Option<Vec<Series>> = None;
        for task in tasks {
            let Some(mut measured) = samples::of_pod(&mut connection, run, &task.uid).await? else {
                continue;
            };
            measured.curve.points.retain(|sample| {
                let time = end_of(sample);
                query.since.is_none_or(|since| time >= since)
                    && query.until.is_none_or(|until| time <= until)
            });
            items
                .get_or_insert_default()
                .extend(series_of(task, &measured.curve.points, requests));
        }
        Ok(items)
    }
}

fn end_of(sample: &Sample) -> DateTime {
    DateTime::from_timestamp_millis(sample.end).unwrap_or_default()
}

/// The metrics have the names and units of those that come from Prometheus.
fn series_of(task: &Task, samples: &[Sample], requests: &RunRequests) -> Vec<Series> {
    let cores = requests.of_task(task, CPU);
    let bytes = requests.of_task(task, MEMORY);
    let series = |metric: &str, unit: &str, value: &dyn Fn(&Sample) -> Option<f64>| Series {
        task: task.name.clone(),
        pod: task.pod.clone(),
        metric: metric.to_owned(),
        unit: unit.to_owned(),
        points: samples
            .iter()
            .filter_map(|sample| {
                Some(Point {
                    time: end_of(sample),
                    value: value(sample)?,
                })
            })
            .collect(),
    };
    let mut all = vec![
        series("cpu_usage_rate", "ratio", &|sample| {
            Some(f64::from(sample.mean_millicores) / 1000.0 / cores?)
        }),
        series("memory_usage_rate", "ratio", &|sample| {
            Some(sample.peak_memory as f64 / bytes?)
        }),
        series("memory_usage", "bytes", &|sample| {
            Some(sample.peak_memory as f64)
        }),
        series("gpu_util", "ratio", &|sample| {
            Some(f64::from(sample.gpus?.mean_percent) / 100.0)
        }),
        series("gpu_memory_util", "ratio", &|sample| {
            sample
                .gpus
                .map(|gpus| gpus.peak_memory as f64 / gpus.capacity.max(1) as f64)
        }),
        series("gpu_memory_usage", "bytes", &|sample| {
            Some(sample.gpus?.peak_memory as f64)
        }),
    ];
    all.retain(|series| !series.points.is_empty());
    all
}
