//! The tab that shows a job's log. Only its controls are rendered here: `viewer.js` fetches and
//! draws the lines.

use maud::html;
use regatta_model::job::run::Task;

use super::{Tab, chosen_run, frame, run_choices};
use crate::web::error::PageResult;
use crate::web::parts::forms::{Choice, filter_menu};
use crate::web::request::{PageRequest, WHOLE_LIST};

pub async fn page(request: PageRequest) -> PageResult {
    let jobs = &request.app.jobs;
    let caller = &request.caller;
    let job = jobs.job(caller, &request.id).await?;
    let run = chosen_run(&request, &job)?;
    // Unless one run is chosen, the tasks on offer are those of the latest.
    let attempt = run.unwrap_or(job.attempts);
    let tasks = jobs
        .tasks(caller, &job.id, Some(attempt), WHOLE_LIST)
        .await?;
    let task = request.parameter("task").unwrap_or_default();
    let runs = run_choices(&job, Choice::new("", "All runs"));
    let content = html! {
        form.filters #log-choice method="dialog" {
            input #search type="search" name="search" value=[request.parameter("search")]
                placeholder="Only lines that hold… ( / )" aria-label="Search";
            label.check {
                input type="checkbox" name="ignoreCase" value="true"
                    checked[request.parameter_is("ignoreCase", "true")];
                "Any case"
            }
            .menus #log-menus data-live {
                (filter_menu("run", "Run", &runs, &run.map(|run| run.to_string()).unwrap_or_default()))
                (filter_menu("task", "Task", &task_choices(tasks.items, &task), &task))
            }
            label.check {
                input #follow type="checkbox" checked;
                "Follow"
            }
            a.button #download href={ "/api/v1/jobs/" (job.id) "/logs?download&run=all" }
                title="All lines of the chosen runs and tasks, whatever the search" { "Download" }
        }
        .terminal #log data-job=(job.id) tabindex="0" role="region" aria-label="Log" {
            #log-height {
                #log-lines {}
            }
        }
        .log-foot {
            p.hint #log-status role="status" {}
            button #load-earlier type="button" hidden { "Load earlier lines" }
            button #load-later type="button" hidden { "Load later lines" }
        }
    };
    Ok(frame(caller, &job, Tab::Log, content))
}

fn task_choices(mut tasks: Vec<Task>, chosen: &str) -> Vec<Choice> {
    tasks.sort_by(|a, b| a.role.cmp(&b.role).then(a.index.cmp(&b.index)));
    tasks.dedup_by(|a, b| a.name == b.name);
    let mut choices = vec![Choice::new("", "All tasks")];
    choices.extend(tasks.iter().map(|task| Choice::plain(&task.name)));
    let is_known = |task: &Task| task.name == chosen || task.pod == chosen;
    if !chosen.is_empty() && !tasks.is_empty() && !tasks.iter().any(is_known) {
        choices.push(Choice::new(chosen, format!("{chosen} (no such task)")));
    }
    choices
}
