//! The tab that shows a job's log. Only its controls are rendered here: `viewer.js` fetches and
//! draws the lines.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::job::run::Task;

use super::error::PageResult;
use super::job::{Tab, frame};
use super::request::{PageRequest, WHOLE_LIST};

pub async fn page(request: PageRequest) -> PageResult {
    let jobs = &request.app.jobs;
    let caller = &request.caller;
    let job = jobs.job(caller, &request.id).await?;
    let chosen_run = request.parameter("run").unwrap_or_default();
    let chosen_task = request.parameter("task").unwrap_or_default();
    // Unless one run is chosen by its number, the tasks on offer are those of the latest.
    let attempt = Some(chosen_run.parse().unwrap_or(job.attempts));
    let mut tasks = jobs
        .tasks(caller, &job.id, attempt, WHOLE_LIST)
        .await?
        .items;
    tasks.sort_by(|a, b| a.role.cmp(&b.role).then(a.index.cmp(&b.index)));
    let content = html! {
        form.filters #log-choice {
            input #search type="search" name="search" value=[request.parameter("search")]
                placeholder="Only lines that hold… ( / )" aria-label="Search";
            (run_select(&job, &chosen_run))
            (task_select(&tasks, &chosen_task))
            label.check {
                input #follow type="checkbox" checked;
                "Follow"
            }
            button #load-all type="button" hidden { "Load earlier lines" }
            a.button #download href={ "/api/v1/jobs/" (job.id) "/logs?download" } { "Download" }
        }
        .terminal #log data-job=(job.id) tabindex="0" role="region" aria-label="Log" {
            #log-height {
                #log-lines {}
            }
        }
        p.hint #log-status role="status" {}
    };
    Ok(frame(caller, &job, Tab::Log, content))
}

fn run_select(job: &Job, chosen: &str) -> Markup {
    html! {
        select #runs data-live="timer" name="run" aria-label="Run" {
            option value="" { "Latest run" }
            option value="all" selected[chosen == "all"] { "All runs" }
            @for attempt in 1..=job.attempts {
                @let number = attempt.to_string();
                option value=(number) selected[number == chosen] { "Run " (number) }
            }
        }
    }
}

fn task_select(tasks: &[Task], chosen: &str) -> Markup {
    html! {
        select #tasks data-live="timer" name="task" aria-label="Task" {
            option value="" { "All tasks" }
            @for task in tasks {
                option selected[task.name == chosen] { (task.name) }
            }
        }
    }
}
