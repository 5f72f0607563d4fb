//! A job's use of CPU, memory, network, disk and GPUs, from its cluster's Prometheus.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::job::Job;
use regatta_model::job::demand::PodDemand;
use regatta_model::job::run::{Run, RunId, Task};
use regatta_model::job::statistics::{Point, Series, Statistics, StatisticsQuery};
use regatta_model::page::Paging;
use regatta_model::reason::ReasonCode;
use regatta_model::text::{clean, shorten};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY};
use regatta_render::Json;
use serde_json::Value;

use super::UsageReports;
use crate::app::{Error, Result};
use crate::db::runs::tasks;
use crate::db::{clusters, jobs};

const MOST_POINTS: i64 = 1000;
const MOST_TASKS: usize = 256;
const MOST_RUNS: u32 = 1000;
const TIMEOUT: Duration = Duration::from_secs(20);

struct Metric {
    name: &'static str,
    unit: &'static str,
    /// `PODS` selects the run's pods, `OWN` their containers without the sandbox, and `GPUS` the same in DCGM's series.
    query: &'static str,
    /// The resource whose request each value is divided by. Regatta divides by itself, because common set-ups of
    /// Prometheus drop the `container_spec_*` series that tell a container's size.
    share_of: Option<&'static str>,
}

impl Metric {
    const fn plain(name: &'static str, unit: &'static str, query: &'static str) -> Self {
        Self {
            name,
            unit,
            query,
            share_of: None,
        }
    }

    const fn share(name: &'static str, resource: &'static str, query: &'static str) -> Self {
        Self {
            name,
            unit: "ratio",
            query,
            share_of: Some(resource),
        }
    }
}

const WORKING_SET: &str = "sum by (pod) (container_memory_working_set_bytes{OWN})";
/// These use `irate`, since `rate` would read low until a pod is as old as its window.
static METRICS: [Metric; 11] = [
    Metric::share(
        "cpu_usage_rate",
        CPU,
        "sum by (pod) (irate(container_cpu_usage_seconds_total{OWN}[2m]))",
    ),
    Metric::share("memory_usage_rate", MEMORY, WORKING_SET),
    Metric::plain("memory_usage", "bytes", WORKING_SET),
    Metric::plain(
        "net_receive_bytes",
        "bytesPerSecond",
        "sum by (pod) (irate(container_network_receive_bytes_total{PODS}[2m]))",
    ),
    Metric::plain(
        "net_send_bytes",
        "bytesPerSecond",
        "sum by (pod) (irate(container_network_transmit_bytes_total{PODS}[2m]))",
    ),
    Metric::plain(
        "disk_usage",
        "bytes",
        "sum by (pod) (container_fs_usage_bytes{OWN})",
    ),
    Metric::plain(
        "disk_read_rate",
        "bytesPerSecond",
        "sum by (pod) (irate(container_fs_reads_bytes_total{OWN}[2m]))",
    ),
    Metric::plain(
        "disk_write_rate",
        "bytesPerSecond",
        "sum by (pod) (irate(container_fs_writes_bytes_total{OWN}[2m]))",
    ),
    Metric::plain(
        "gpu_util",
        "ratio",
        "avg by (pod) (GPUS(DCGM_FI_DEV_GPU_UTIL)) / 100",
    ),
    Metric::plain(
        "gpu_memory_util",
        "ratio",
        "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) \
         / (sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) + sum by (pod) (GPUS(DCGM_FI_DEV_FB_FREE)))",
    ),
    Metric::plain(
        "gpu_memory_usage",
        "bytes",
        "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) * 1048576",
    ),
];

/// What the pods of one run requested.
struct RunRequests {
    /// The job's present sizes, by role.
    pod_sets: Vec<PodDemand>,
    /// The run's memory as a part of the present size. It is below 1 if `retry.memoryFactor` has raised that since.
    memory_scale: f64,
}

impl RunRequests {
    /// In cores or bytes. It is `None` if the task's pod requested none of the resource, or has an unknown role.
    fn of_task(&self, task: &Task, resource: &str) -> Option<f64> {
        let pod_set = self
            .pod_sets
            .iter()
            .find(|pod_set| pod_set.role == task.role)?;
        let request = pod_set
            .requests
            .get(resource)
            .filter(|request| *request != Quantity::ZERO)?;
        let scale = if resource == MEMORY {
            self.memory_scale
        } else {
            1.0
        };
        Some(request.ratio(Quantity::from_units(1)) * scale)
    }
}

fn ran_out_of_memory(run: &Run) -> bool {
    run.outcome
        .as_ref()
        .is_some_and(|outcome| outcome.reason.code == ReasonCode::OutOfMemory)
}

fn promql(template: &str, namespace: &str, tasks: &[Task]) -> String {
    let mut query = template.to_owned();
    for series in [
        "DCGM_FI_DEV_GPU_UTIL",
        "DCGM_FI_DEV_FB_USED",
        "DCGM_FI_DEV_FB_FREE",
    ] {
        // Where Prometheus adds the exporter's own pod, the job's moves to `exported_pod`.
        let either = format!(
            r#"{series}{{PODS}} or label_replace({series}{{EXPORTED}}, "pod", "$1", "exported_pod", "(.*)")"#
        );
        query = query.replace(&format!("GPUS({series})"), &either);
    }
    // A JSON string is also a PromQL string.
    let pods =
        Value::from(Vec::from_iter(tasks.iter().map(|task| regex::escape(&task.pod))).join("|"));
    let selector = |prefix| {
        format!(
            "{prefix}namespace={},{prefix}pod=~{pods}",
            Value::from(namespace)
        )
    };
    let query = query.replace("OWN", r#"PODS,container!="",container!="POD""#);
    query
        .replace("EXPORTED", &selector("exported_"))
        .replace("PODS", &selector(""))
}

impl UsageReports {
    pub async fn statistics(
        &self,
        caller: &Caller,
        id: &str,
        query: &StatisticsQuery,
    ) -> Result<Statistics> {
        let job = self.jobs.job(caller, id).await?;
        if query
            .since
            .zip(query.until)
            .is_some_and(|(since, until)| since > until)
        {
            return Err(Error::invalid("since", "must not be after `until`"));
        }
        let latest = jobs::standing(&mut *self.db.main.acquire().await?, id)
            .await?
            .map_or(0, |job| job.attempts);
        let attempt = query.run.unwrap_or(latest);
        if query.run.is_some() && !(1..=latest).contains(&attempt) {
            return Err(Error::invalid(
                "run",
                format!("the job has had {latest} runs"),
            ));
        }
        let paging = Paging {
            limit: Some(1),
            cursor: Some(regatta_model::page::encode_cursor(attempt - 1)),
        };
        let Some(run) = self.jobs.runs(caller, id, &paging).await?.items.pop() else {
            return Ok(Statistics::default());
        };
        let mut connection = self.db.main.acquire().await?;
        let url = clusters::named(&mut connection, Some(&run.cluster))
            .await?
            .pop()
            .and_then(|cluster| cluster.settings.prometheus);
        let url = url.ok_or_else(|| Error::Conflict {
            code: "no_prometheus",
            detail: format!("Statistics come from Prometheus, and cluster {} names none. An administrator can set its `prometheus`.", run.cluster),
        })?;
        let mut tasks = tasks::of_run(
            &mut connection,
            &RunId {
                job: id.to_owned(),
                attempt,
            },
        )
        .await?;
        drop(connection);
        let requests = self.requests_of_run(caller, &job, attempt).await?;
        tasks.truncate(MOST_TASKS);
        let Some(started_at) = run.started_at.filter(|_| !tasks.is_empty()) else {
            return Ok(Statistics::default());
        };
        let ended_at = run.finished_at.unwrap_or_else(Utc::now);
        let (since, until) = (
            query.since.unwrap_or(started_at).max(started_at),
            query.until.unwrap_or(ended_at).min(ended_at),
        );
        if since > until {
            return Ok(Statistics::default());
        }
        let step = query.step.map_or_else(
            || ((until - since).num_seconds() / 300 + 1).max(15),
            |step| step.as_delta().num_seconds(),
        );
        if step < 1 {
            return Err(Error::invalid("step", "must be at least 1s"));
        }
        let last = since + TimeDelta::seconds(step * (MOST_POINTS - 1));
        let range = [
            ("start", since.timestamp()),
            ("end", until.min(last).timestamp()),
            ("step", step),
        ];
        let mut asking = Vec::new();
        for metric in &METRICS {
            asking.push(self.ask_prometheus(
                &url,
                promql(metric.query, &run.namespace, &tasks),
                range,
            ));
        }
        let answers =
            futures::future::try_join_all(asking)
                .await
                .map_err(|why| Error::Conflict {
                    code: "prometheus_failed",
                    detail: format!(
                        "The Prometheus of cluster {} gave no statistics: {}",
                        run.cluster,
                        shorten(&clean(&why), 300)
                    ),
                })?;
        let mut items = Vec::new();
        for (metric, results) in METRICS.iter().zip(&answers) {
            items.extend(
                results
                    .items()
                    .iter()
                    .filter_map(|result| series(result, metric, &tasks, &requests)),
            );
        }
        Ok(Statistics {
            items,
            truncated: until > last,
        })
    }

    async fn requests_of_run(
        &self,
        caller: &Caller,
        job: &Job,
        attempt: i32,
    ) -> Result<RunRequests> {
        let sizing = jobs::sizing(&mut *self.db.main.acquire().await?, &job.id).await?;
        let mut memory_scale = 1.0;
        if let Some(step) = job
            .spec
            .retry
            .memory_factor
            .filter(|_| sizing.memory_factor > 1.0)
        {
            let runs = self
                .jobs
                .runs(
                    caller,
                    &job.id,
                    &Paging {
                        limit: Some(MOST_RUNS),
                        cursor: None,
                    },
                )
                .await?;
            let raises = runs
                .items
                .iter()
                .filter(|run| run.attempt < attempt && ran_out_of_memory(run))
                .count();
            // A raise that did not fit the quota or the nodes was not made.
            memory_scale = (step.powf(raises as f64) / sizing.memory_factor).min(1.0);
        }
        Ok(RunRequests {
            pod_sets: sizing.demand.pod_sets,
            memory_scale,
        })
    }

    async fn ask_prometheus(
        &self,
        url: &str,
        query: String,
        range: [(&str, i64); 3],
    ) -> std::result::Result<Value, String> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", &query)
            .extend_pairs(range.map(|(name, value)| (name, value.to_string())))
            .finish();
        let request = self
            .http
            .client()?
            .post(format!("{}/api/v1/query_range", url.trim_end_matches('/')))
            .timeout(TIMEOUT);
        let response = request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .send()
            .await;
        let response =
            response.map_err(|error| anyhow::Error::from(error).root_cause().to_string())?;
        let (status, mut answer) = (
            response.status(),
            response.json::<Value>().await.unwrap_or_default(),
        );
        match answer["status"].text() {
            "success" => Ok(answer.remove("/data/result").unwrap_or_default()),
            _ => Err(format!("it answered {status}. {}", answer["error"].text())),
        }
    }
}

fn series(
    result: &Value,
    metric: &Metric,
    tasks: &[Task],
    requests: &RunRequests,
) -> Option<Series> {
    let task = tasks
        .iter()
        .find(|task| result["metric"]["pod"] == task.pod)?;
    let divisor = match metric.share_of {
        Some(resource) => requests.of_task(task, resource)?,
        None => 1.0,
    };
    let point = |pair: &Value| {
        let value = pair[1]
            .text()
            .parse::<f64>()
            .ok()
            .filter(|value| value.is_finite())?;
        Some(Point {
            time: DateTime::from_timestamp(pair[0].as_f64()? as i64, 0)?,
            value: value / divisor,
        })
    };
    let points: Vec<_> = result["values"].items().iter().filter_map(point).collect();
    (!points.is_empty()).then(|| Series {
        task: task.name.clone(),
        pod: task.pod.clone(),
        metric: metric.name.to_owned(),
        unit: metric.unit.to_owned(),
        points,
    })
}
