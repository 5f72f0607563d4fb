//! Printing jobs, and the server's answers to submissions.

use chrono::{TimeDelta, Utc};
use regatta_model::job::explanation::Forecast;
use regatta_model::job::{Job, JobState};
use regatta_model::reason::PLAIN_SUCCESS;
use regatta_model::text::{shorten, yaml};
use regatta_model::units::resources::is_gpu;
use serde::Deserialize;
use serde_json::{Value, json};

use super::output::{Output, note};
use super::table::{align_in_lines, elapsed, length_of_time, local_time_with_zone, or_dash};

/// How many jobs of one submission have their warnings shown, and how many arrays are mentioned.
const MOST_NOTED: usize = 10;
const NAME_WIDTH: usize = 40;
/// A program goes on to other work after its bar for loading, say.
const FINISHED_BAR_STAYS: TimeDelta = TimeDelta::seconds(10);
const LABEL_WIDTH: usize = 24;
const LONGEST_CELL: usize = 70;

/// Prints a table of one row. Scripts get the bare job.
pub fn print_job(job: &Value, output: &Output) -> anyhow::Result<()> {
    output.print(job, || jobs_table(std::slice::from_ref(job)))
}

/// Prints a table of jobs. Scripts get them as `{items}`, however many there are.
pub fn print_jobs(jobs: &[Value], output: &Output) -> anyhow::Result<()> {
    output.print(&json!({"items": jobs}), || jobs_table(jobs))
}

/// A column from GPUS on is there only if some job has something for it.
pub fn jobs_table(jobs: &[Value]) -> anyhow::Result<String> {
    let jobs = jobs
        .iter()
        .map(Job::deserialize)
        .collect::<Result<Vec<_>, _>>()?;
    let header = ["ID", "NAME", "QUEUE", "OWNER", "STATE", "AGE", "RAN"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    for job in &jobs {
        rows.push(vec![
            job.id.clone(),
            shorten(&job.name, NAME_WIDTH),
            job.queue.clone(),
            job.owner.clone(),
            job.state.to_string(),
            elapsed(job.created_at, None),
            or_dash(job.seconds_run(Utc::now()).map(length_of_time)),
        ]);
    }
    let mut add_column = |heading: &str, text_of: fn(&Job) -> Option<String>| {
        let cells: Vec<Option<String>> = jobs.iter().map(text_of).collect();
        if cells.iter().any(Option::is_some) {
            rows[0].push(heading.to_owned());
            for (row, cell) in rows[1..].iter_mut().zip(cells) {
                row.push(shorten(&or_dash(cell), LONGEST_CELL));
            }
        }
    };
    add_column("GPUS", gpus_of);
    add_column("PARAMETERS", Job::parameters_as_text);
    add_column("PROGRESS", progress_of);
    add_column("REASON", telling_reason);
    Ok(align_in_lines(rows))
}

fn gpus_of(job: &Job) -> Option<String> {
    let amounts = job.requests.iter().filter(|(name, _)| is_gpu(name));
    let count: u64 = amounts.map(|(_, amount)| amount.units()).sum();
    (count > 0).then(|| count.to_string())
}

/// A plain success says no more than its state does.
fn telling_reason(job: &Job) -> Option<String> {
    let message = job
        .reason
        .message
        .trim_start_matches(PLAIN_SUCCESS)
        .trim_start();
    (!message.is_empty()).then(|| message.to_owned())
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
    if let Some(count) = answer["jobs"].as_u64().filter(|count| *count > 1) {
        note(format!("It would make {count} jobs."));
    }
    if let Some(forecast) = Forecast::deserialize(answer)?.describe(local_time_with_zone) {
        note(forecast);
    }
    output.print(answer, || {
        let mut text = String::new();
        for object in elements(&answer["objects"]) {
            text.push_str("---\n");
            text.push_str(&yaml(object));
        }
        Ok(text)
    })
}

/// An array's id means its first job, which a user of Slurm does not expect. `command` is what was asked for.
pub fn warn_if_array(job: &Value, command: &str) {
    if let Ok(job) = Job::deserialize(job)
        && let Some(array) = job.array_that_it_leads()
    {
        note(format!(
            "warning: {id} is only the first job of an array of {size}; for all of them, use `regatta {command} --array {id}`",
            id = job.id,
            size = array.size
        ));
    }
}

pub fn note_warnings(answer: &Value) {
    let warnings = elements(&answer["warnings"])
        .iter()
        .chain([&answer["warning"]]);
    for warning in warnings.filter_map(Value::as_str) {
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
