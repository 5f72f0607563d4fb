//! The frame of the log viewer. `viewer.js` fills it.

use maud::html;

use super::job::frame;
use super::request::{Shown, Visit, WHOLE_LIST};

pub async fn page(visit: Visit) -> Shown {
    let job = visit.app.jobs.job(&visit.caller, &visit.id).await?;
    let (run, task) = (
        visit.get("run").unwrap_or_default(),
        visit.get("task").unwrap_or_default(),
    );
    let mut tasks = visit
        .app
        .jobs
        .tasks(
            &visit.caller,
            &job.id,
            Some(run.parse().unwrap_or(job.attempts)),
            WHOLE_LIST,
        )
        .await?
        .items;
    tasks.sort_by(|a, b| (&a.role, a.index).cmp(&(&b.role, b.index)));
    let content = html! {
        form.filters #log-choice {
            input #search type="search" name="search" value=[visit.get("search")] placeholder="Only lines that hold… ( / )" aria-label="Search";
            select #runs data-live="timer" name="run" aria-label="Run" {
                option value="" { "Latest run" }
                option value="all" selected[run == "all"] { "All runs" }
                @for attempt in 1..=job.attempts { option value=(attempt) selected[run == attempt.to_string()] { "Run " (attempt) } }
            }
            select #tasks data-live="timer" name="task" aria-label="Task" {
                option value="" { "All tasks" }
                @for own in &tasks { option selected[own.name == task] { (own.name) } }
            }
            label.check { input #follow type="checkbox" checked; "Follow" }
            button #load-all type="button" hidden { "Load earlier lines" }
            a.button #download href={ "/api/v1/jobs/" (job.id) "/logs?download" } { "Download" }
        }
        .terminal #log data-job=(job.id) tabindex="0" role="region" aria-label="Log" { #log-height { #log-lines {} } }
        p.hint #log-status role="status" {}
    };
    Ok(frame(&visit, &job, "/log", content))
}
