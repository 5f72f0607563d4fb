//! The routes for jobs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::extract::ws::{Message, Utf8Bytes, WebSocket, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use regatta_model::job::{Job, JobFilter, JobPatch};
use regatta_model::page::{Page, Paging, encode_cursor};
use regatta_model::text::quoted;
use regatta_model::{StringMap, names};
use serde_json::json;

use super::failure::Recode;
use super::fields::Fields;
use super::paging::{self, all_pages};
use super::request::{Call, Posted};
use super::run_view::RunDetails;
use super::translate::{self, JobType, Translation};
use super::{
    Code, Failure, Reply, Result, clusters, flavours, job_view, priority, queues, quotas, times,
    volumes,
};
use crate::app::Submitted;
use crate::app::shared::memory::{self, Reservation};
use crate::app::shared::turns::Turns;
use crate::http::ApiState;

/// The WebSocket sends changed jobs in rounds, with this pause after each. So a job that changes
/// often is sent only once for many changes.
const ROUND_PAUSE: Duration = Duration::from_secs(1);
const EVENTS_PER_ROUND: usize = 1000;
/// A client of the WebSocket sends nothing but heartbeats.
const MAX_CLIENT_MESSAGE_BYTES: usize = 64 << 10;

fn with_job_codes<T>(result: Result<T, impl Into<Failure>>) -> Result<T> {
    result
        .recode(Code::RecordNotFound, Code::JobNotFound)
        .recode(Code::AccessDenied, Code::ActionNotAllowed)
}

/// The path parameter is the type of the job here, and not its id.
pub async fn create(Posted { call, fields }: Posted) -> Reply {
    let Some(job_type) = JobType::from_name(&call.name) else {
        let message = "Post a job to /job/single, /job/distributed or /job/workflow.";
        return Err(Failure::new(Code::MethodNotAllowed, message));
    };
    match submit(&call, job_type, fields).await {
        Ok(submitted) => Ok(Json(json!({"id": job_view::id(&submitted.jobs[0])}))),
        Err(failure) => match failure.code {
            Code::MalformedJson | Code::InternalError => Err(failure),
            // PaddleFlow has one code for whatever else is wrong with a job.
            _ => Err(Failure::new(Code::JobCreateFailed, failure.message)),
        },
    }
}

async fn submit(call: &Call, job_type: JobType, fields: Fields) -> Result<Submitted> {
    let queue_name = fields.object("schedulingPolicy")?.text("queue")?;
    let queue = queues::find(call, &queue_name).await?;
    let clusters = clusters::visible(call).await?;
    let context = translate::Context {
        flavours: flavours::all(call).await?,
        volumes: volumes::usable(call).await?,
        user: call.caller.name.clone(),
        namespace: queues::namespace_of(&queue, &clusters),
    };
    let Translation { spec, provenance } =
        memory::compute(move || translate::job(job_type, &fields, &context)).await??;
    quotas::check_devices(&queue, &spec)?;
    let jobs = &call.app.jobs;
    Ok(jobs
        .submit_translated(&call.caller, spec, provenance)
        .await?)
}

/// Finds a job by the id that its client chose, or by Regatta's.
pub async fn find(call: &Call, name: &str) -> Result<Job> {
    let id = call.app.jobs.resolve_alias(name).await?;
    match with_job_codes(call.app.jobs.job(&call.caller, &id).await) {
        // The application's own message would give away the id behind someone else's alias.
        Err(failure) if failure.code == Code::JobNotFound => {
            let message = format!("There is no job {} that you can see.", quoted(name));
            Err(Failure::new(Code::JobNotFound, message))
        }
        outcome => outcome,
    }
}

/// Loads the run with the number `attempt`, if the job has had it.
pub async fn load_run(call: &Call, job: &Job, attempt: i32) -> Result<Option<RunDetails>> {
    let Call { app, caller, .. } = call;
    // Runs are listed by their attempt, so this page holds the one after `attempt - 1`.
    let one_run = Paging {
        limit: Some(1),
        cursor: Some(encode_cursor(attempt - 1)),
    };
    let mut runs = with_job_codes(app.jobs.runs(caller, &job.id, &one_run).await)?;
    let tasks = all_pages(async |page| app.jobs.tasks(caller, &job.id, Some(attempt), &page).await);
    let tasks = with_job_codes(tasks.await)?;
    Ok(runs.items.pop().map(|run| RunDetails { run, tasks }))
}

/// Loads a job with its latest run, which is what its full view shows.
async fn load_with_run(call: &Call, name: &str) -> Result<(Job, Option<RunDetails>)> {
    let job = find(call, name).await?;
    let details = load_run(call, &job, job.attempts).await?;
    Ok((job, details))
}

pub async fn get(call: Call) -> Reply {
    let (job, details) = load_with_run(&call, &call.name).await?;
    Ok(Json(job_view::view(&job, details.as_ref())))
}

pub async fn list(call: Call) -> Result<Response> {
    let Some(filter) = read_filter(&call).await? else {
        let empty = Page {
            items: Vec::new(),
            next_cursor: None,
        };
        return Ok(paging::reply(&call, "jobList", empty)?.into_response());
    };
    let requested = paging::requested(&call)?;
    let jobs = &call.app.jobs;
    let mut page = jobs.list_jobs(&call.caller, &filter, &requested).await?;
    // A job that is stopping can have one of several statuses, which the filter cannot tell apart.
    if let Some(status) = call.query("status") {
        page.items.retain(|job| job_view::status(job) == status);
    }
    memory::compute(move || {
        let views = page.map(|job| job_view::view(&job, None));
        paging::reply(&call, "jobList", views).map(IntoResponse::into_response)
    })
    .await?
}

/// Reads the filter of a list. Returns `None` if no job can match, because the request names an
/// unknown status or an impossible label. PaddleFlow does not take those for errors.
async fn read_filter(call: &Call) -> Result<Option<JobFilter>> {
    let mut filter = JobFilter::default();
    let labels = read_label_filter(call)?;
    for (key, value) in &labels {
        filter.label.push(format!("{key}={value}"));
    }
    if let Some(text) = call.query("startTime") {
        let time = times::parse("startTime", text, Code::InvalidUri)?;
        filter.started_after = Some(times::from_local(time));
    }
    filter.updated_after = call.query_unix_time("timestamp")?;
    if let Some(name) = call.query("queue") {
        filter.queue = Some(queues::find(call, name).await?.name);
    }
    if let Some(status) = call.query("status") {
        filter.state = job_view::states_with_status(status);
        if filter.state.is_empty() {
            return Ok(None);
        }
    }
    for (key, value) in &labels {
        if names::qualified(key).is_err() || names::label_value(value).is_err() {
            return Ok(None);
        }
    }
    Ok(Some(filter))
}

fn read_label_filter(call: &Call) -> Result<StringMap> {
    let Some(text) = call.query("labels") else {
        return Ok(StringMap::new());
    };
    let message = "`labels` must be a JSON object of strings.";
    serde_json::from_str(text).map_err(|_| Failure::new(Code::InvalidUri, message))
}

pub async fn update(Posted { call, fields }: Posted) -> Result<()> {
    let job = find(&call, &call.name).await?;
    match call.query("action") {
        Some("stop") => stop(&call, &job).await,
        Some("modify") => modify(&call, &job, &fields).await,
        _ => {
            let message = "`action` must be stop or modify.";
            Err(Failure::new(Code::ActionNotAllowed, message))
        }
    }
}

async fn stop(call: &Call, job: &Job) -> Result<()> {
    if job.state.is_final() {
        let message = format!("The job has already ended as {}.", job_view::status(job));
        return Err(Failure::new(Code::ActionNotAllowed, message));
    }
    with_job_codes(call.app.jobs.cancel_job(&call.caller, &job.id).await)?;
    Ok(())
}

async fn modify(call: &Call, job: &Job, fields: &Fields) -> Result<()> {
    let priority = priority::read(fields)?;
    let status = job_view::status(job);
    if priority.is_some() && !matches!(status, "init" | "pending") {
        let message =
            format!("The job is {status}, and its priority can change only while it waits.");
        return Err(Failure::new(Code::ActionNotAllowed, message));
    }
    let mut patch = JobPatch {
        priority,
        ..JobPatch::default()
    };
    for (key, value) in fields.map("labels")? {
        patch.labels.insert(key, Some(value));
    }
    for (key, value) in fields.map("annotations")? {
        patch.annotations.insert(key, Some(value));
    }
    with_job_codes(call.app.jobs.update_job(&call.caller, &job.id, patch).await)?;
    Ok(())
}

pub async fn delete(call: Call) -> Result<()> {
    let job = find(&call, &call.name).await?;
    with_job_codes(call.app.jobs.delete_job(&call.caller, &job.id).await)
}

/// Opens a WebSocket that sends the full view of each job that changes.
pub async fn follow(
    State(api): State<ApiState>,
    call: Call,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let mut feed = call
        .app
        .events
        .follow_events(&call.caller, JobFilter::default(), None)
        .await?;
    let heartbeat = api.options.heartbeat;
    let turns = api.socket_views.clone();
    let call = Arc::new(call);
    let views = async_stream::try_stream! {
        loop {
            let mut changed = BTreeSet::new();
            for event in feed.next(heartbeat, EVENTS_PER_ROUND).await? {
                changed.insert(event.job_id.clone());
            }
            call.app.auth.reauthenticate(&call.caller).await?;
            for id in changed {
                match wait_for_view(&call, &turns, &id).await {
                    // The job may have been deleted since its event.
                    Err(failure) if failure.code == Code::JobNotFound => {}
                    view => yield view?,
                }
            }
            tokio::time::sleep(ROUND_PAUSE).await;
        }
    };
    let shutdown = api.options.shutdown.clone();
    let upgrade = upgrade.max_message_size(MAX_CLIENT_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let relaying = relay(socket, views.boxed());
        shutdown.run_until_cancelled(relaying).await;
    }))
}

/// Makes a job's view for a WebSocket. It is too late to answer that the server is busy, so this
/// waits for as long as the client does.
async fn wait_for_view(call: &Arc<Call>, turns: &Arc<Turns>, id: &str) -> Result<Utf8Bytes> {
    loop {
        let reservation = Reservation::for_user(call.app.memory.clone(), &call.caller.name);
        let load = view_as_text(call.clone(), turns.clone(), id.to_owned());
        // The socket's task stands still while its client does not read an echo. The load has a
        // task of its own, so that it does not keep its turn or a connection meanwhile.
        let task = tokio::spawn(reservation.scope(load));
        drop(reservation);
        match task.await {
            Ok(Err(failure)) if failure.is_busy() => {}
            Ok(outcome) => return outcome,
            Err(error) => return Err(Failure::new(Code::InternalError, error.to_string())),
        }
    }
}

/// Writes a job's full view. The text counts against the memory budget until it has been sent.
async fn view_as_text(call: Arc<Call>, turns: Arc<Turns>, id: String) -> Result<Utf8Bytes> {
    let _turn = call.app.memory.turn(&turns, &call.caller.name).await?;
    let (job, details) = load_with_run(&call, &id).await?;
    let text = memory::compute(move || job_view::view(&job, details.as_ref()).to_string()).await?;
    let counted = memory::exchange_for(Bytes::from(text));
    Ok(Utf8Bytes::try_from(counted).expect("the bytes are those of a string"))
}

/// Sends the views, and echoes what the client sends as its heartbeat, until either side ends.
async fn relay(mut socket: WebSocket, mut views: BoxStream<'static, Result<Utf8Bytes>>) {
    loop {
        let message = tokio::select! {
            view = views.next() => match view {
                Some(Ok(view)) => Message::Text(view),
                Some(Err(_)) | None => return,
            },
            received = socket.recv() => match received {
                Some(Ok(echo @ (Message::Text(_) | Message::Binary(_)))) => echo,
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return,
            },
        };
        if socket.send(message).await.is_err() {
            return;
        }
    }
}
