//! What jobs have used, and card time.

use std::collections::BTreeMap;

use regatta_model::DateTime;
use regatta_model::job::statistics::StatisticsQuery;
use regatta_model::queue::usage::GpuUse;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};

use super::request::{Call, Posted};
use super::words::{our_name, parse_time, their_name, time};
use super::{Answer, Failure, Reply, jobs, queues};

pub async fn averages(call: Call) -> Reply {
    let job = jobs::find(&call, &call.name).await?;
    let mut by_metric = BTreeMap::<_, Vec<f64>>::new();
    for series in call
        .app
        .usage
        .statistics(&call.caller, &job.id, &StatisticsQuery::default())
        .await?
        .items
    {
        by_metric
            .entry((series.metric, series.unit))
            .or_default()
            .extend(series.points.iter().map(|point| point.value));
    }
    let written = |((metric, unit), values): ((String, String), Vec<f64>)| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let text = match unit.as_str() {
            "ratio" => format!("{:.2}%", mean * 100.0),
            "bytes" => format!("{mean:.2}(Bytes)"),
            _ => format!("{mean:.2}(B/s)"),
        };
        (metric, text)
    };
    Ok(json!({"metricsInfo": BTreeMap::from_iter(by_metric.into_iter().map(written))}).into())
}

pub async fn detail(call: Call) -> Reply {
    let job = jobs::find(&call, &call.name).await?;
    let moment = |name| {
        Answer::Ok(
            call.number::<u32>(name)?
                .filter(|seconds| *seconds > 0)
                .and_then(|seconds| DateTime::from_timestamp(seconds.into(), 0)),
        )
    };
    let step = Some(Period::seconds(
        call.number::<u32>("step")?
            .filter(|step| *step > 0)
            .unwrap_or(60)
            .into(),
    ));
    let query = StatisticsQuery {
        run: None,
        since: moment("start")?,
        until: moment("end")?,
        step,
    };
    let (statistics, mut by_pod) = (
        call.app
            .usage
            .statistics(&call.caller, &job.id, &query)
            .await?,
        BTreeMap::<_, Vec<_>>::new(),
    );
    for series in statistics.items {
        let values = Vec::from_iter(
            series
                .points
                .iter()
                .map(|point| json!([point.time.timestamp(), point.value])),
        );
        by_pod
            .entry(series.pod)
            .or_default()
            .push(json!({"metric": series.metric, "values": values}));
    }
    let result = Vec::from_iter(
        by_pod
            .into_iter()
            .map(|(pod, series)| json!({"taskName": pod, "taskInfo": series})),
    );
    Ok(json!({"result": result, "truncated": statistics.truncated}).into())
}

pub async fn card_time(Posted(call, fields): Posted) -> Reply {
    report(
        &call,
        &fields.texts("queueNames")?,
        &fields.text("startTime")?,
        &fields.text("endTime")?,
    )
    .await
}

pub async fn card_time_of_queue(call: Call) -> Reply {
    report(
        &call,
        std::slice::from_ref(&call.name),
        call.query("startTime").unwrap_or_default(),
        call.query("endTime").unwrap_or_default(),
    )
    .await
}

fn hours(jobs: &[GpuUse]) -> f64 {
    // A sum that is a hair short of a round figure must not lose its last digit.
    (jobs.iter().map(|job| job.gpu_hours).sum::<f64>() * 100.0 + 1e-6).floor() / 100.0
}

async fn report(call: &Call, names: &[String], start: &str, end: &str) -> Reply {
    let times = parse_time("startTime", start, "InvalidArguments")?.and_utc()
        ..parse_time("endTime", end, "InvalidArguments")?.and_utc();
    if times.is_empty() {
        return Err(Failure::of(
            "InvalidArguments",
            "`startTime` must be before `endTime`.",
        ));
    }
    let visible = queues::visible(call)
        .await?
        .into_iter()
        .map(|queue| queue.name);
    let queues: Vec<_> = visible
        .filter(|queue| names.iter().any(|name| our_name("queue", name) == *queue))
        .collect();
    let used = call.app.usage.gpu_use(&call.caller, &queues, times).await?;
    let of_job = |job: &GpuUse| {
        json!({"jobId": job.job, "cardTime": hours(std::slice::from_ref(job)), "deviceCount": job.gpus as u64,
            "createTime": time(job.created_at), "startTime": time(job.admitted_at), "finishTime": time(job.ended_at)})
    };
    let of_user = |jobs: &[GpuUse]| json!({"userName": jobs[0].owner, "jobCount": jobs.len(), "totalCardTime": hours(jobs), "jobInfoList": Vec::from_iter(jobs.iter().map(of_job))});
    let of_queue = |queue: &String| {
        let jobs = used
            .chunk_by(|a, b| a.queue == b.queue)
            .find(|jobs| jobs[0].queue == *queue)
            .unwrap_or_default();
        let detail: Value = jobs
            .chunk_by(|a, b| a.owner == b.owner)
            .map(of_user)
            .collect();
        json!({"queueName": their_name("queue", queue), "cardTime": hours(jobs), "deviceType": "nvidia.com/gpu", "detail": detail})
    };
    Ok(json!({"data": Vec::from_iter(queues.iter().map(of_queue))}).into())
}
