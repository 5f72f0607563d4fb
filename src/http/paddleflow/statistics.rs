//! The routes for what jobs have used, and for *card time*, which is PaddleFlow's GPU-hours.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use regatta_model::job::statistics::StatisticsQuery;
use regatta_model::queue::usage::GpuUse;
use regatta_model::units::duration::Period;
use serde::Serialize;
use serde_json::{Value, json};

use super::entity::Entity;
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result, jobs, queues, times};
use crate::app::shared::memory;

const DEFAULT_STEP_SECONDS: u32 = 60;
/// A job's card time takes about this much as a row, as a view and as text together.
const BYTES_PER_CARD_TIME: usize = 768;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Metric {
    name: String,
    unit: String,
}

/// Gives the mean of each metric over all of a job's pods and all of its time.
pub async fn averages(call: Call) -> Reply {
    let job = jobs::find(&call, &call.name).await?;
    let query = StatisticsQuery::default();
    let usage = &call.app.usage;
    let statistics = usage.statistics(&call.caller, &job.id, &query).await?;

    let mut values_by_metric: BTreeMap<Metric, Vec<f64>> = BTreeMap::new();
    for series in statistics.items {
        let metric = Metric {
            name: series.metric,
            unit: series.unit,
        };
        let values = values_by_metric.entry(metric).or_default();
        values.extend(series.points.iter().map(|point| point.value));
    }
    let mut means = BTreeMap::new();
    for (metric, values) in values_by_metric {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let text = match metric.unit.as_str() {
            "ratio" => format!("{:.2}%", mean * 100.0),
            "bytes" => format!("{mean:.2}(Bytes)"),
            _ => format!("{mean:.2}(B/s)"),
        };
        means.insert(metric.name, text);
    }
    Ok(Json(json!({"metricsInfo": means})))
}

/// Gives each metric of each of a job's pods over time.
pub async fn detail(call: Call) -> Reply {
    let job = jobs::find(&call, &call.name).await?;
    let step_seconds = match call.query_number::<u32>("step")? {
        None | Some(0) => DEFAULT_STEP_SECONDS,
        Some(seconds) => seconds,
    };
    let query = StatisticsQuery {
        source: None,
        run: None,
        since: call.query_unix_time("start")?,
        until: call.query_unix_time("end")?,
        step: Some(Period::seconds(step_seconds.into())),
    };
    let usage = &call.app.usage;
    let statistics = usage.statistics(&call.caller, &job.id, &query).await?;

    let mut series_by_pod: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for series in statistics.items {
        let values: Vec<Value> = series
            .points
            .iter()
            .map(|point| json!([point.time.timestamp(), point.value]))
            .collect();
        let view = json!({"metric": series.metric, "values": values});
        series_by_pod.entry(series.pod).or_default().push(view);
    }
    let pods: Vec<Value> = series_by_pod
        .into_iter()
        .map(|(pod, series)| json!({"taskName": pod, "taskInfo": series}))
        .collect();
    Ok(Json(
        json!({"result": pods, "truncated": statistics.truncated}),
    ))
}

pub async fn card_time(Posted { call, fields }: Posted) -> Result<Response> {
    let queue_names = fields.texts("queueNames")?;
    let start = fields.text("startTime")?;
    let end = fields.text("endTime")?;
    report_card_time(&call, &queue_names, &start, &end).await
}

pub async fn card_time_of_queue(call: Call) -> Result<Response> {
    let queue_names = std::slice::from_ref(&call.name);
    let start = call.query("startTime").unwrap_or_default();
    let end = call.query("endTime").unwrap_or_default();
    report_card_time(&call, queue_names, start, end).await
}

/// Reports card time by queue, user and job. Queues that the caller cannot see are left out.
async fn report_card_time(
    call: &Call,
    queue_names: &[String],
    start: &str,
    end: &str,
) -> Result<Response> {
    let start = times::parse("startTime", start, Code::InvalidArguments)?.and_utc();
    let end = times::parse("endTime", end, Code::InvalidArguments)?.and_utc();
    if start >= end {
        let message = "`startTime` must be before `endTime`.";
        return Err(Failure::new(Code::InvalidArguments, message));
    }
    let wanted: Vec<String> = queue_names
        .iter()
        .map(|name| Entity::Queue.regatta_name(name))
        .collect();
    let mut reported = Vec::new();
    for queue in queues::visible(call).await? {
        if wanted.contains(&queue.name) {
            reported.push(queue.name);
        }
    }
    let usage = &call.app.usage;
    let all_jobs = usage.gpu_use(&call.caller, &reported, start..end).await?;
    memory::reserve(BYTES_PER_CARD_TIME * all_jobs.len()).await?;
    let write = move || {
        let data = reported
            .iter()
            .map(|queue| queue_card_time(queue, &all_jobs))
            .collect();
        Json(CardTimeReport { data }).into_response()
    };
    Ok(memory::compute(write).await?)
}

/// A report can hold 100,000 jobs, which would take several times the memory as JSON values.
#[derive(Serialize)]
struct CardTimeReport<'a> {
    data: Vec<QueueCardTime<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueCardTime<'a> {
    card_time: f64,
    detail: Vec<UserCardTime<'a>>,
    device_type: &'static str,
    queue_name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct UserCardTime<'a> {
    job_count: usize,
    job_info_list: Vec<JobCardTime<'a>>,
    total_card_time: f64,
    user_name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobCardTime<'a> {
    card_time: f64,
    create_time: String,
    device_count: u64,
    finish_time: String,
    job_id: &'a str,
    start_time: String,
}

/// `all_jobs` must be sorted by queue, and then by owner.
fn queue_card_time<'a>(queue: &str, all_jobs: &'a [GpuUse]) -> QueueCardTime<'a> {
    let jobs = all_jobs
        .chunk_by(|a, b| a.queue == b.queue)
        .find(|jobs| jobs[0].queue == queue)
        .unwrap_or_default();
    let users = jobs
        .chunk_by(|a, b| a.owner == b.owner)
        .map(user_card_time)
        .collect();
    QueueCardTime {
        card_time: total_hours(jobs),
        detail: users,
        device_type: "nvidia.com/gpu",
        queue_name: Entity::Queue.paddleflow_name(queue),
    }
}

/// `jobs` are those of one user, and there is at least one.
fn user_card_time(jobs: &[GpuUse]) -> UserCardTime<'_> {
    UserCardTime {
        job_count: jobs.len(),
        job_info_list: jobs.iter().map(job_card_time).collect(),
        total_card_time: total_hours(jobs),
        user_name: &jobs[0].owner,
    }
}

fn job_card_time(job: &GpuUse) -> JobCardTime<'_> {
    JobCardTime {
        card_time: total_hours(std::slice::from_ref(job)),
        create_time: times::format(job.created_at),
        device_count: job.gpus as u64,
        finish_time: times::format(job.ended_at),
        job_id: &job.job,
        start_time: times::format(job.admitted_at),
    }
}

/// Sums GPU-hours, and rounds down to two decimals.
fn total_hours(jobs: &[GpuUse]) -> f64 {
    let hours: f64 = jobs.iter().map(|job| job.gpu_hours).sum();
    // A sum that is a hair short of a round figure must not lose its last digit.
    (hours * 100.0 + 1e-6).floor() / 100.0
}
