//! The routes for jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use chrono::Local;
use futures::StreamExt;
use regatta_model::job::run::{Run, Task};
use regatta_model::job::spec::Priority;
use regatta_model::job::{Job, JobFilter, JobPatch};
use regatta_model::page::{Page, Paging, encode_cursor};
use regatta_model::{DateTime, StringMap, names};
use serde_json::{Value, json};

use super::failure::Recode;
use super::request::{Call, Posted, all};
use super::translate::members::Known;
use super::words::{parse_time, priority};
use super::{Answer, Failure, Reply, flavours, job_view, queues, translate, volumes};
use crate::app::shared::memory;
use crate::http::ApiState;

const CODES: &[(&str, &str)] = &[
    ("RecordNotFound", "JobNotFound"),
    ("AccessDenied", "ActionNotAllowed"),
];
/// A job that changes often is sent at most this often.
const ROUND: Duration = Duration::from_secs(1);
const EVENTS_PER_ROUND: usize = 1000;

pub async fn create(Posted(call, fields): Posted) -> Reply {
    if !["single", "distributed", "workflow"].contains(&call.name.as_str()) {
        return Err(Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "MethodNotAllowed",
            "Post a job to /job/single, /job/distributed or /job/workflow.",
        ));
    }
    let accept = async {
        let queue = queues::find(&call, &fields.object("schedulingPolicy")?.text("queue")?).await?;
        let (_, namespace) = queues::place(&queue, &queues::clusters(&call).await?);
        let known = Known {
            flavours: flavours::known(&call).await?,
            volumes: volumes::usable(&call).await?,
            user: call.caller.name.clone(),
        };
        let kind = call.name.clone();
        let (spec, provenance) =
            memory::compute(move || translate::job(&kind, &fields, &known, &namespace)).await??;
        queues::check_devices(&queue, &spec)?;
        Answer::Ok(
            call.app
                .jobs
                .submit_translated(&call.caller, spec, provenance)
                .await?,
        )
    };
    let submitted = accept.await.map_err(|failure| match failure.code {
        "MalformedJSON" | "InternalError" => failure,
        _ => Failure::of("JobCreateFailed", failure.message),
    })?;
    Ok(json!({"id": job_view::id(&submitted.jobs[0])}).into())
}

pub async fn find(call: &Call, name: &str) -> Answer<Job> {
    let found = call
        .app
        .jobs
        .job(&call.caller, &call.app.jobs.resolve_alias(name).await?)
        .await;
    // The service's own message would give away the id behind someone else's alias.
    found.recode(CODES).map_err(|failure| match failure.code {
        "JobNotFound" => Failure::of(
            "JobNotFound",
            format!(
                "There is no job {} that you can see.",
                regatta_model::text::quoted(name)
            ),
        ),
        _ => failure,
    })
}

pub async fn latest_run(call: &Call, job: &Job) -> Answer<(Option<Run>, Vec<Task>)> {
    let paging = Paging {
        limit: Some(1),
        cursor: Some(encode_cursor(job.attempts - 1)),
    };
    let run = call
        .app
        .jobs
        .runs(&call.caller, &job.id, &paging)
        .await
        .recode(CODES)?
        .items
        .pop();
    Ok((
        run,
        all(async |paging| {
            call.app
                .jobs
                .tasks(&call.caller, &job.id, Some(job.attempts), &paging)
                .await
        })
        .await
        .recode(CODES)?,
    ))
}

async fn whole(call: &Call, name: &str) -> Answer<Value> {
    let job = find(call, name).await?;
    let (run, tasks) = latest_run(call, &job).await?;
    Ok(job_view::job(&job, run.as_ref(), &tasks))
}

pub async fn get(call: Call) -> Reply {
    Ok(whole(&call, &call.name).await?.into())
}

pub async fn list(call: Call) -> Reply {
    let invalid = |message: &str| Failure::of("InvalidURI", message);
    let labels: StringMap = call
        .query("labels")
        .map_or(Ok(StringMap::new()), serde_json::from_str)
        .map_err(|_| invalid("`labels` must be a JSON object of strings."))?;
    let started = call
        .query("startTime")
        .map(|text| parse_time("startTime", text, "InvalidURI"))
        .transpose()?;
    let mut filter = JobFilter {
        state: call
            .query("status")
            .map(job_view::states)
            .unwrap_or_default(),
        label: labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect(),
        started_after: started.map(|time| {
            time.and_local_timezone(Local)
                .earliest()
                .map_or(time.and_utc(), |time| time.to_utc())
        }),
        updated_after: call
            .number::<u32>("timestamp")?
            .filter(|seconds| *seconds > 0)
            .and_then(|seconds| DateTime::from_timestamp(seconds.into(), 0)),
        ..JobFilter::default()
    };
    if let Some(name) = call.query("queue") {
        filter.queue = Some(queues::find(&call, name).await?.name);
    }
    let are_labels_possible = labels
        .iter()
        .all(|(key, value)| names::qualified(key).and(names::label_value(value)).is_ok());
    if !are_labels_possible || (call.query("status").is_some() && filter.state.is_empty()) {
        return call.page(
            "jobList",
            Page {
                items: Vec::new(),
                next_cursor: None,
            },
        );
    }
    let mut page = call
        .app
        .jobs
        .list_jobs(&call.caller, &filter, &call.paging()?)
        .await?;
    page.items.retain(|job| {
        call.query("status")
            .is_none_or(|wanted| wanted == job_view::status(job))
    });
    call.page("jobList", page.map(|job| job_view::job(&job, None, &[])))
}

pub async fn update(Posted(call, fields): Posted) -> Answer<()> {
    let not_allowed = |message: String| Err(Failure::of("ActionNotAllowed", message));
    let job = find(&call, &call.name).await?;
    match call.query("action") {
        Some("stop") if job.state.is_final() => not_allowed(format!(
            "The job has already ended as {}.",
            job_view::status(&job)
        )),
        Some("stop") => call
            .app
            .jobs
            .cancel_job(&call.caller, &job.id)
            .await
            .recode(CODES)
            .map(drop),
        Some("modify") => {
            let priority = fields
                .given("priority")?
                .map(|word| priority(&word).map(Priority))
                .transpose()?;
            if priority.is_some() && !["init", "pending"].contains(&job_view::status(&job)) {
                return not_allowed(format!(
                    "The job is {}, and its priority can change only while it waits.",
                    job_view::status(&job)
                ));
            }
            let merged = |name| {
                Answer::Ok(
                    fields
                        .map(name)?
                        .into_iter()
                        .map(|(key, value)| (key, Some(value)))
                        .collect(),
                )
            };
            let patch = JobPatch {
                priority,
                labels: merged("labels")?,
                annotations: merged("annotations")?,
                ..JobPatch::default()
            };
            call.app
                .jobs
                .update_job(&call.caller, &job.id, patch)
                .await
                .recode(CODES)
                .map(drop)
        }
        _ => not_allowed("`action` must be stop or modify.".to_owned()),
    }
}

pub async fn delete(call: Call) -> Answer<()> {
    call.app
        .jobs
        .delete_job(&call.caller, &find(&call, &call.name).await?.id)
        .await
        .recode(CODES)
}

pub async fn follow(
    State(api): State<ApiState>,
    call: Call,
    upgrade: WebSocketUpgrade,
) -> Answer<Response> {
    let mut feed = call
        .app
        .events
        .follow_events(&call.caller, JobFilter::default(), None)
        .await?;
    let heartbeat = api.options.heartbeat;
    let rounds = async_stream::try_stream! {
        loop {
            let changed: BTreeSet<_> = feed.next(heartbeat, EVENTS_PER_ROUND).await?.iter().map(|entry| entry.job_id.clone()).collect();
            call.app.auth.reauthenticate(&call.caller).await?;
            for id in changed {
                match whole(&call, &id).await {
                    Err(failure) if failure.code == "JobNotFound" => {}
                    view => yield view?,
                }
            }
            tokio::time::sleep(ROUND).await;
        }
    };
    let shutdown = api.options.shutdown.clone();
    Ok(upgrade
        .max_message_size(64 << 10)
        .on_upgrade(async move |socket| {
            shutdown
                .run_until_cancelled(relay(socket, rounds.boxed()))
                .await;
        }))
}

/// Sends the jobs, and echoes what the client sends as its heartbeat.
async fn relay(
    mut socket: WebSocket,
    mut jobs: futures::stream::BoxStream<'static, Answer<Value>>,
) -> Option<()> {
    loop {
        let message = tokio::select! {
            job = jobs.next() => Message::text(job?.ok()?.to_string()),
            received = socket.recv() => match received?.ok()? {
                echo @ (Message::Text(_) | Message::Binary(_)) => echo,
                _ => continue,
            },
        };
        socket.send(message).await.ok()?;
    }
}
