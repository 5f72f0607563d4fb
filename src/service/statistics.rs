//! A job's use of CPU, memory, network, disk and GPUs, from its cluster's Prometheus.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use serde_json::Value;

use super::{Error, Result, Service};
use crate::model::DateTime;
use crate::model::access::Caller;
use crate::model::page::Paging;
use crate::model::run::{RunId, Task};
use crate::model::statistics::{Point, Series, Statistics, StatisticsQuery};
use crate::model::text::{clean, shorten};
use crate::runtime::Json;
use crate::store::{clusters, jobs, tasks};

const MOST_POINTS: i64 = 1000;
const MOST_TASKS: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(20);

/// `PODS` selects the run's pods, `OWN` their containers without the sandbox, and `GPUS` the same in DCGM's series.
/// `SHARE` is a container's CPU request, which the kubelet writes as 1024 shares for each core.
/// `rate` would read low until a pod is as old as its window.
const METRICS: [(&str, &str, &str); 11] = [
    ("cpu_usage_rate", "ratio", "sum by (pod) (irate(container_cpu_usage_seconds_total{OWN}[2m])) / SHARE"),
    (
        "memory_usage_rate",
        "ratio",
        "sum by (pod) (container_memory_working_set_bytes{OWN}) / sum by (pod) (container_spec_memory_limit_bytes{OWN})",
    ),
    ("memory_usage", "bytes", "sum by (pod) (container_memory_working_set_bytes{OWN})"),
    ("net_receive_bytes", "bytesPerSecond", "sum by (pod) (irate(container_network_receive_bytes_total{PODS}[2m]))"),
    ("net_send_bytes", "bytesPerSecond", "sum by (pod) (irate(container_network_transmit_bytes_total{PODS}[2m]))"),
    ("disk_usage", "bytes", "sum by (pod) (container_fs_usage_bytes{OWN})"),
    ("disk_read_rate", "bytesPerSecond", "sum by (pod) (irate(container_fs_reads_bytes_total{OWN}[2m]))"),
    ("disk_write_rate", "bytesPerSecond", "sum by (pod) (irate(container_fs_writes_bytes_total{OWN}[2m]))"),
    ("gpu_util", "ratio", "avg by (pod) (GPUS(DCGM_FI_DEV_GPU_UTIL)) / 100"),
    (
        "gpu_memory_util",
        "ratio",
        "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) / (sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) + sum by (pod) (GPUS(DCGM_FI_DEV_FB_FREE)))",
    ),
    ("gpu_memory_usage", "bytes", "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) * 1048576"),
];

fn promql(template: &str, namespace: &str, tasks: &[Task]) -> String {
    let mut query = template.replace("SHARE", "(sum by (pod) (container_spec_cpu_shares{OWN}) / 1024)");
    for series in ["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE"] {
        // Where Prometheus adds the exporter's own pod, the job's moves to `exported_pod`.
        let either =
            format!(r#"{series}{{PODS}} or label_replace({series}{{EXPORTED}}, "pod", "$1", "exported_pod", "(.*)")"#);
        query = query.replace(&format!("GPUS({series})"), &either);
    }
    // A JSON string is also a PromQL string.
    let pods = Value::from(Vec::from_iter(tasks.iter().map(|task| regex::escape(&task.pod))).join("|"));
    let selector = |prefix| format!("{prefix}namespace={},{prefix}pod=~{pods}", Value::from(namespace));
    let query = query.replace("OWN", r#"PODS,container!="",container!="POD""#);
    query.replace("EXPORTED", &selector("exported_")).replace("PODS", &selector(""))
}

impl Service {
    pub async fn statistics(&self, caller: &Caller, id: &str, query: &StatisticsQuery) -> Result<Statistics> {
        self.job(caller, id).await?;
        if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::invalid("since", "must not be after `until`"));
        }
        let latest = jobs::standing(&mut *self.store.main.acquire().await?, id).await?.map_or(0, |job| job.attempts);
        let attempt = query.run.unwrap_or(latest);
        if query.run.is_some() && !(1..=latest).contains(&attempt) {
            return Err(Error::invalid("run", format!("the job has had {latest} runs")));
        }
        let paging = Paging { limit: Some(1), cursor: Some(crate::model::page::encode_cursor(attempt - 1)) };
        let Some(run) = self.runs(caller, id, &paging).await?.items.pop() else { return Ok(Statistics::default()) };
        let mut db = self.store.main.acquire().await?;
        let url =
            clusters::named(&mut db, Some(&run.cluster)).await?.pop().and_then(|cluster| cluster.settings.prometheus);
        let url = url.ok_or_else(|| Error::Conflict {
            code: "no_prometheus",
            detail: format!("Statistics come from Prometheus, and cluster {} names none. An administrator can set its `prometheus`.", run.cluster),
        })?;
        let mut tasks = tasks::of_run(&mut db, &RunId { job: id.to_owned(), attempt }).await?;
        drop(db);
        tasks.truncate(MOST_TASKS);
        let Some(started_at) = run.started_at.filter(|_| !tasks.is_empty()) else { return Ok(Statistics::default()) };
        let ended_at = run.finished_at.unwrap_or_else(Utc::now);
        let (since, until) =
            (query.since.unwrap_or(started_at).max(started_at), query.until.unwrap_or(ended_at).min(ended_at));
        if since > until {
            return Ok(Statistics::default());
        }
        let step = query
            .step
            .map_or_else(|| ((until - since).num_seconds() / 300 + 1).max(15), |step| step.as_delta().num_seconds());
        if step < 1 {
            return Err(Error::invalid("step", "must be at least 1s"));
        }
        let last = since + TimeDelta::seconds(step * (MOST_POINTS - 1));
        let range = [("start", since.timestamp()), ("end", until.min(last).timestamp()), ("step", step)];
        let ask = |(metric, unit, template): (&'static str, &'static str, &'static str)| {
            let (tasks, query) = (&tasks, promql(template, &run.namespace, &tasks));
            let answer = self.ask_prometheus(&url, query, range);
            async move {
                answer.await.map(|results| {
                    Vec::from_iter(results.items().iter().filter_map(|result| series(result, metric, unit, tasks)))
                })
            }
        };
        let found = futures::future::try_join_all(METRICS.map(ask)).await.map_err(|why| Error::Conflict {
            code: "prometheus_failed",
            detail: format!(
                "The Prometheus of cluster {} gave no statistics: {}",
                run.cluster,
                shorten(&clean(&why), 300)
            ),
        })?;
        Ok(Statistics { items: found.into_iter().flatten().collect(), truncated: until > last })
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
        let request = self.http()?.post(format!("{}/api/v1/query_range", url.trim_end_matches('/'))).timeout(TIMEOUT);
        let response = request.header("content-type", "application/x-www-form-urlencoded").body(form).send().await;
        let response = response.map_err(|error| anyhow::Error::from(error).root_cause().to_string())?;
        let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        match answer["status"].text() {
            "success" => Ok(answer.remove("/data/result").unwrap_or_default()),
            _ => Err(format!("it answered {status}. {}", answer["error"].text())),
        }
    }
}

fn series(result: &Value, metric: &str, unit: &str, tasks: &[Task]) -> Option<Series> {
    let task = tasks.iter().find(|task| result["metric"]["pod"] == task.pod)?;
    let point = |pair: &Value| {
        let value = pair[1].text().parse::<f64>().ok().filter(|value| value.is_finite())?;
        Some(Point { time: DateTime::from_timestamp(pair[0].as_f64()? as i64, 0)?, value })
    };
    let points: Vec<_> = result["values"].items().iter().filter_map(point).collect();
    (!points.is_empty()).then(|| Series {
        task: task.name.clone(),
        pod: task.pod.clone(),
        metric: metric.to_owned(),
        unit: unit.to_owned(),
        points,
    })
}
