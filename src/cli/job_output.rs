//! Printing jobs, and the server's answers to submissions.

use chrono::{TimeDelta, Utc};
use regatta_model::job::{Job, JobState};
use regatta_model::text::{shorten, yaml};
use serde::Deserialize;
use serde_json::{Value, json};

use super::output::{Output, note};
use super::table::{align, elapsed, or_dash};

/// How many jobs of one submission have their warnings shown, and how many arrays are mentioned.
const MOST_NOTED: usize = 10;
const NAME_WIDTH: usize = 40;
/// A program goes on to other work after its bar for loading, say.
const FINISHED_BAR_STAYS: TimeDelta = TimeDelta::seconds(10);
const LABEL_WIDTH: usize = 24;
const REASON_WIDTH: usize = 70;

/// Prints a table of one row. Scripts get the bare job.
pub fn print_job(job: &Value, output: &Output) -> anyhow::Result<()> {
    output.print(job, || jobs_table(std::slice::from_ref(job)))
}

/// Prints a table of jobs. Scripts get them as `{items}`, however many there are.
pub fn print_jobs(jobs: &[Value], output: &Output) -> anyhow::Result<()> {
    output.print(&json!({"items": jobs}), || jobs_table(jobs))
}

/// The column for progress is there only if some job has any.
fn jobs_table(jobs: &[Value]) -> anyhow::Result<String> {
    let jobs = jobs
        .iter()
        .map(Job::deserialize)
        .collect::<Result<Vec<_>, _>>()?;
    let has_progress = jobs.iter().any(|job| progress_of(job).is_some());
    let mut header = ["ID", "NAME", "QUEUE", "OWNER", "STATE", "AGE", "RAN"]
        .map(str::to_owned)
        .to_vec();
    header.extend(has_progress.then(|| "PROGRESS".to_owned()));
    header.push("REASON".to_owned());
    let mut rows = vec![header];
    for job in jobs {
        let progress = has_progress.then(|| or_dash(progress_of(&job)));
        let ran = job.started_at.map(|start| elapsed(start, job.finished_at));
        let mut row = vec![
            job.id,
            shorten(&job.name, NAME_WIDTH),
            job.queue,
            job.owner,
            job.state.to_string(),
            elapsed(job.created_at, None),
            or_dash(ran),
        ];
        row.extend(progress);
        row.push(shorten(&job.reason.message, REASON_WIDTH));
        rows.push(row);
    }
    Ok(align(&rows))
}

/// Gives a text such as `Epoch 3 45%, 12m5s left` for a job that is running.
pub fn progress_of(job: &Job) -> Option<String> {
    let is_working = job.state == JobState::Running && job.held_until.is_none();
    let progress = job.progress.as_ref().filter(|_| is_working)?;
    let mut text = format!(
        "{} {}%",
        shorten(&progress.label, LABEL_WIDTH),
        progress.percent
    );
    let now = Utc::now();
    if progress.percent == 100 && now - progress.time > FINISHED_BAR_STAYS {
        return None;
    }
    if let Some(end) = progress.expected_end().filter(|end| *end > now) {
        text += &format!(", {} left", elapsed(now, Some(end)));
    }
    Some(text.trim_start().to_owned())
}

/// Prints the ids of new jobs alone, so that `id=$(regatta submit job.yaml)` works. The answer is
/// one job, or several as `{items}`.
pub fn print_submitted(answer: &Value, output: &Output) -> anyhow::Result<()> {
    let jobs = match answer["items"].as_array() {
        Some(items) => items.as_slice(),
        None => std::slice::from_ref(answer),
    };
    for job in jobs.iter().take(MOST_NOTED) {
        note_warnings(job);
    }
    let arrays = jobs
        .iter()
        .map(|job| &job["array"])
        .filter(|array| array.is_object());
    for array in arrays.take(MOST_NOTED) {
        note(format!(
            "an array of {} jobs is in the job set {}; see `regatta jobset watch`",
            array["size"], array["jobSet"]
        ));
    }
    output.print(answer, || {
        let ids = jobs.iter().filter_map(|job| job["id"].as_str());
        Ok(ids.map(|id| format!("{id}\n")).collect())
    })
}

/// Prints the Kubernetes objects of a dry run as one YAML stream.
pub fn print_dry_run(answer: &Value, output: &Output) -> anyhow::Result<()> {
    note_warnings(answer);
    output.print(answer, || {
        let mut text = String::new();
        for object in elements(&answer["objects"]) {
            text.push_str("---\n");
            text.push_str(&yaml(object));
        }
        Ok(text)
    })
}

pub fn note_warnings(answer: &Value) {
    for warning in elements(&answer["warnings"])
        .iter()
        .filter_map(Value::as_str)
    {
        note(format!("warning: {warning}"));
    }
}

/// The elements of an array. A field that the server has left out has none.
pub fn elements(array: &Value) -> &[Value] {
    match array {
        Value::Array(elements) => elements,
        _ => &[],
    }
}
