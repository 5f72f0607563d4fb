//! A job's use of CPU, memory, network, disk and GPUs, from its cluster's Prometheus, or else
//! as the agent has [measured](super::measured) it.

use chrono::{TimeDelta, Utc};
use futures::future::try_join_all;
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::job::Job;
use regatta_model::job::demand::PodDemand;
use regatta_model::job::run::{Run, RunId, Task};
use regatta_model::job::statistics::{Series, Statistics, StatisticsQuery, StatisticsSource};
use regatta_model::page::{Paging, encode_cursor};
use regatta_model::reason::ReasonCode;
use regatta_model::text::{clean, shorten};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::MEMORY;

use super::UsageReports;
use super::metrics::{METRICS, Metric};
use super::prometheus::{self, PodSeries, QueryRange};
use crate::app::{Error, Result};
use crate::db::runs::tasks;
use crate::db::{Connection, clusters, jobs};

const MOST_POINTS: i64 = 1000;
const MOST_TASKS: usize = 256;
const MOST_RUNS: u32 = 1000;
/// Unless the query names a step, it is chosen to give at most this many points.
const DEFAULT_POINTS: i64 = 300;
const SHORTEST_DEFAULT_STEP_SECONDS: i64 = 15;
/// How much of Prometheus's explanation of a failure is shown.
const LONGEST_EXPLANATION: usize = 300;

/// What the pods of one run requested.
pub(super) struct RunRequests {
    /// The job's present sizes, by role.
    pod_sets: Vec<PodDemand>,
    /// The run's memory as a part of the present size. It is below 1 if `retry.memoryFactor` has
    /// raised that size since.
    memory_scale: f64,
}

impl RunRequests {
    /// Gives a task's request in cores or bytes, or `None` if it made none or has an unknown role.
    pub(super) fn of_task(&self, task: &Task, resource: &str) -> Option<f64> {
        let pod_set = self.pod_sets.iter().find(|set| set.role == task.role)?;
        let request = pod_set.requests.get(resource)?;
        if request == Quantity::ZERO {
            return None;
        }
        let amount = request.ratio(Quantity::from_units(1));
        if resource == MEMORY {
            Some(amount * self.memory_scale)
        } else {
            Some(amount)
        }
    }
}

impl UsageReports {
    /// Gives a series for each metric and task of one run. There are none before the run starts.
    pub async fn statistics(
        &self,
        caller: &Caller,
        id: &str,
        query: &StatisticsQuery,
    ) -> Result<Statistics> {
        let job = self.jobs.job(caller, id).await?;
        if let Some(since) = query.since
            && let Some(until) = query.until
            && since > until
        {
            return Err(Error::invalid("since", "must not be after `until`"));
        }
        let attempt = self.chosen_attempt(id, query.run).await?;
        let Some(run) = self.find_run(caller, id, attempt).await? else {
            return Ok(Statistics::default());
        };

        let run_id = RunId {
            job: id.to_owned(),
            attempt,
        };
        let mut connection = self.db.main.acquire().await?;
        let url = prometheus_url(&mut connection, &run.cluster).await?;
        let mut tasks = tasks::of_run(&mut connection, &run_id).await?;
        drop(connection);
        tasks.truncate(MOST_TASKS);
        let requests = self.requests_of_run(caller, &job, attempt).await?;
        let Some(url) = url.filter(|_| query.source != Some(StatisticsSource::Agent)) else {
            let items = match query.source {
                Some(StatisticsSource::Prometheus) => None,
                _ => {
                    self.measured_series(&run_id, &tasks, &requests, query)
                        .await?
                }
            };
            if items.is_none() && query.source != Some(StatisticsSource::Agent) {
                return Err(no_prometheus(&run.cluster));
            }
            return Ok(Statistics {
                items: items.unwrap_or_default(),
                truncated: false,
            });
        };
        if tasks.is_empty() {
            return Ok(Statistics::default());
        }

        let Some(mut range) = wanted_range(query, &run)? else {
            return Ok(Statistics::default());
        };
        let last_point = range.start + TimeDelta::seconds(range.step_seconds * (MOST_POINTS - 1));
        let truncated = range.end > last_point;
        range.end = range.end.min(last_point);

        let mut queries = Vec::new();
        for metric in &METRICS {
            let promql = metric.promql(&run.namespace, &tasks);
            queries.push(prometheus::query_range(&self.http, &url, promql, range));
        }
        let answers = try_join_all(queries)
            .await
            .map_err(|why| prometheus_failed(&run.cluster, &why))?;

        let mut items = Vec::new();
        for (metric, answer) in METRICS.iter().zip(answers) {
            for of_pod in answer {
                if let Some(series) = task_series(of_pod, metric, &tasks, &requests) {
                    items.push(series);
                }
            }
        }
        Ok(Statistics { items, truncated })
    }

    pub(super) async fn chosen_attempt(&self, id: &str, wanted: Option<i32>) -> Result<i32> {
        let mut connection = self.db.main.acquire().await?;
        let status = jobs::status(&mut connection, id).await?;
        let latest = status.map_or(0, |job| job.attempts);
        match wanted {
            None => Ok(latest),
            Some(attempt) if (1..=latest).contains(&attempt) => Ok(attempt),
            Some(_) => {
                let message = format!("the job has had {latest} runs");
                Err(Error::invalid("run", message))
            }
        }
    }

    async fn find_run(&self, caller: &Caller, id: &str, attempt: i32) -> Result<Option<Run>> {
        // Runs are paged by attempt, so this page holds just the wanted one.
        let paging = Paging {
            limit: Some(1),
            cursor: Some(encode_cursor(attempt - 1)),
        };
        let mut page = self.jobs.runs(caller, id, &paging).await?;
        Ok(page.items.pop())
    }

    /// Only a job's present size is stored, so that of an earlier run is worked out from how often
    /// the job had run out of memory by then.
    pub(super) async fn requests_of_run(
        &self,
        caller: &Caller,
        job: &Job,
        attempt: i32,
    ) -> Result<RunRequests> {
        let sizing = jobs::sizing(&mut *self.db.main.acquire().await?, &job.id).await?;
        let mut memory_scale = 1.0;
        if let Some(factor) = job.spec.retry.memory_factor
            && sizing.memory_factor > 1.0
        {
            let paging = Paging {
                limit: Some(MOST_RUNS),
                cursor: None,
            };
            let runs = self.jobs.runs(caller, &job.id, &paging).await?;
            let raises = runs
                .items
                .iter()
                .filter(|run| run.attempt < attempt && ran_out_of_memory(run))
                .count();
            // A raise that did not fit the quota or the nodes was not made.
            memory_scale = (factor.powf(raises as f64) / sizing.memory_factor).min(1.0);
        }
        Ok(RunRequests {
            pod_sets: sizing.demand.pod_sets,
            memory_scale,
        })
    }
}

fn ran_out_of_memory(run: &Run) -> bool {
    run.outcome
        .as_ref()
        .is_some_and(|outcome| outcome.reason.code == ReasonCode::OutOfMemory)
}

async fn prometheus_url(connection: &mut Connection, cluster: &str) -> Result<Option<String>> {
    let row = clusters::named(connection, Some(cluster)).await?.pop();
    Ok(row.and_then(|row| row.settings.prometheus))
}

fn no_prometheus(cluster: &str) -> Error {
    Error::Conflict {
        code: "no_prometheus",
        detail: format!(
            "This run has not been measured: it has only just started, was over in a moment, or has no agent. Cluster \
             {cluster} has no other source, unless an administrator sets its `prometheus`."
        ),
    }
}

fn prometheus_failed(cluster: &str, why: &str) -> Error {
    let why = shorten(&clean(why), LONGEST_EXPLANATION);
    Error::Conflict {
        code: "prometheus_failed",
        detail: format!("The Prometheus of cluster {cluster} gave no statistics: {why}"),
    }
}

/// Gives the part of the query's times during which the run was running, if there is any.
fn wanted_range(query: &StatisticsQuery, run: &Run) -> Result<Option<QueryRange>> {
    let Some(started_at) = run.started_at else {
        return Ok(None);
    };
    let ended_at = run.finished_at.unwrap_or_else(Utc::now);
    let start = query.since.unwrap_or(started_at).max(started_at);
    let end = query.until.unwrap_or(ended_at).min(ended_at);
    if start > end {
        return Ok(None);
    }
    let step_seconds = match query.step {
        Some(step) => step.as_delta().num_seconds(),
        None => default_step_seconds(start, end),
    };
    if step_seconds < 1 {
        return Err(Error::invalid("step", "must be at least 1s"));
    }
    Ok(Some(QueryRange {
        start,
        end,
        step_seconds,
    }))
}

fn default_step_seconds(start: DateTime, end: DateTime) -> i64 {
    let step = (end - start).num_seconds() / DEFAULT_POINTS + 1;
    step.max(SHORTEST_DEFAULT_STEP_SECONDS)
}

/// Turns a pod's series into its task's. There is none without points, or for a share of a resource
/// that the task did not request.
fn task_series(
    of_pod: PodSeries,
    metric: &Metric,
    tasks: &[Task],
    requests: &RunRequests,
) -> Option<Series> {
    let PodSeries { pod, mut points } = of_pod;
    if points.is_empty() {
        return None;
    }
    let task = tasks.iter().find(|task| task.pod == pod)?;
    if let Some(resource) = metric.share_of {
        let request = requests.of_task(task, resource)?;
        for point in &mut points {
            point.value /= request;
        }
    }
    Some(Series {
        task: task.name.clone(),
        pod,
        metric: metric.name.to_owned(),
        unit: metric.unit.to_owned(),
        points,
    })
}
