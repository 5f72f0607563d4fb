//! A job's stored log, container by container, each line behind its time.

use std::collections::VecDeque;
use std::time::Duration;

use chrono::SecondsFormat;
use regatta_model::job::log::{LogQuery, RecordType};
use regatta_model::names::OBJECT_PREFIX;
use regatta_model::units::quantity::Quantity;
use serde_json::json;

use super::request::{Call, all};
use super::words::time;
use super::{Answer, Failure, Reply, job_view, jobs};

/// One answer holds every container's text, and is built in memory.
const MOST_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy)]
struct Limits {
    from_tail: bool,
    lines: usize,
    bytes: usize,
}

pub async fn of_job(call: Call) -> Reply {
    let name = call.query("jobID").or(call.query("name")).ok_or_else(|| {
        Failure::of(
            "InvalidURI",
            "Name a job in `jobID`, or one of its pods in `name`.",
        )
    })?;
    if call.query("jobID").is_none()
        && call
            .query("type")
            .is_some_and(|kind| !["pod", "deploy", "deployment"].contains(&kind))
    {
        return Err(Failure::of(
            "InvalidURI",
            "`type` must be pod or deployment.",
        ));
    }
    // Only the pods of jobs can be read, and their names hold the job's id and attempt.
    let pod = name
        .strip_prefix(OBJECT_PREFIX)
        .and_then(|rest| rest.split_once('-'))
        .filter(|_| call.query("jobID").is_none());
    let mut job = jobs::find(
        &call,
        &pod.map_or(name.to_owned(), |(id, _)| format!("j{id}")),
    )
    .await?;
    job.attempts = pod
        .and_then(|(_, rest)| rest.split('-').next()?.parse().ok())
        .filter(|attempt| (1..=job.attempts).contains(attempt))
        .unwrap_or(job.attempts);
    let (run, mut tasks) = jobs::latest_run(&call, &job).await?;
    tasks.retain(|task| pod.is_none() || task.pod == name);
    let containers: Vec<_> = tasks
        .iter()
        .flat_map(|task| {
            task.containers
                .iter()
                .map(move |container| (task, container))
        })
        .collect();
    let size = call.query("sizeLimit").and_then(|text| {
        text.trim_end_matches(['B', 'b'])
            .replace('K', "k")
            .replace("ki", "Ki")
            .parse::<Quantity>()
            .ok()
    });
    let limits = Limits {
        from_tail: call
            .query("readFromTail")
            .is_some_and(|word| !["0", "f", "false", "no"].contains(&word.to_lowercase().as_str())),
        lines: call
            .number::<i64>("lineLimit")?
            .filter(|lines| (1..=1_000_000).contains(lines))
            .unwrap_or(1000) as usize,
        bytes: size
            .map(Quantity::units)
            .filter(|size| *size > 0)
            .unwrap_or(u64::MAX)
            .min(MOST_BYTES / containers.len().max(1) as u64) as usize,
    };
    let mut task_list = Vec::new();
    for (task, container) in containers {
        let query = LogQuery {
            run: Some(task.attempt.to_string()),
            task: Some(task.pod.clone()),
            container: Some(container.name.clone()),
            ..LogQuery::default()
        };
        let (content, has_more, has_gap) = read(&call, &job.id, query, limits).await?;
        let id = format!("{}_{}/{}", task.pod, task.uid, container.name);
        task_list.push(
            json!({"taskID": id, "logInfo": {"logContent": content, "hasNextPage": has_more, "truncated": has_gap}}),
        );
    }
    let events =
        all(async |paging| call.app.jobs.events(&call.caller, &job.id, &paging).await).await?;
    let events = events.iter().map(|event| {
        format!(
            "type: {}\treason: {}\teventsTime: {}\tmessage: {}",
            event.kind,
            event.reason.code,
            time(event.time),
            event.reason.message
        )
    });
    Ok(json!({
        "jobID": job_view::id(&job),
        "name": format!("{}/{name}", run.map(|run| run.namespace).unwrap_or_default()),
        "type": call.query("type").unwrap_or("pod"),
        "taskList": task_list,
        "eventList": Vec::from_iter(events),
    })
    .into())
}

/// The text, whether the limits left lines out, and whether the log itself has a gap there.
async fn read(
    call: &Call,
    job: &str,
    query: LogQuery,
    limits: Limits,
) -> Answer<(String, bool, bool)> {
    let query = LogQuery {
        tail: limits.from_tail.then_some(limits.lines as u32 + 1),
        ..query
    };
    let mut reader = call.app.logs.read_logs(&call.caller, job, &query).await?;
    let (mut lines, mut bytes, mut has_more, mut has_gap) =
        (VecDeque::<String>::new(), 0, false, false);
    while !reader.is_done() && (limits.from_tail || !has_more) {
        for record in reader
            .next(Duration::from_secs(10))
            .await?
            .iter()
            .map(|piece| piece.to_record())
        {
            let stamp = record.time.to_rfc3339_opts(SecondsFormat::Nanos, true);
            has_gap |= record.kind == RecordType::Gap;
            let text = match record.kind {
                RecordType::Gap => format!("{stamp} [regatta: {}]\n", record.text),
                _ if record.continuation => record.text,
                _ => format!("{stamp} {}", record.text),
            };
            let is_full = |lines: &VecDeque<String>, bytes| {
                bytes + text.len() > limits.bytes
                    || (!record.continuation && lines.len() >= limits.lines)
            };
            while limits.from_tail
                && is_full(&lines, bytes)
                && let Some(first) = lines.pop_front()
            {
                (bytes, has_more) = (bytes - first.len(), true);
            }
            if is_full(&lines, bytes) || (has_more && !limits.from_tail) {
                has_more = true;
                continue;
            }
            bytes += text.len();
            match lines.back_mut().filter(|_| record.continuation) {
                Some(last) => last.push_str(&text),
                None => lines.push_back(text),
            }
        }
    }
    Ok((lines.into_iter().collect(), has_more, has_gap))
}
