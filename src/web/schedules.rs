//! The list of schedules, and the page of one.

use maud::{Markup, html};
use regatta_model::schedule::{CatchUp, Overlap, Schedule, Tick};
use regatta_model::text::yaml;
use serde_json::json;

use super::error::PageResult;
use super::layout;
use super::parts::format::local_time;
use super::parts::forms::{Field, Form, Kind, yaml_editor};
use super::parts::{badge, empty_state, job_id_link, link, page_links, path_step, prose, table};
use super::request::PageRequest;
use super::submit::open_queues;

const SCHEDULES_PER_PAGE: u32 = 50;
const EXAMPLE: &str = "\
name: nightly
cron: 0 2 * * *
timeZone: UTC
job:
  image: python:3.12
  command: python -c 'print(6 * 7)'
";

pub async fn list(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let schedules = request
        .app
        .schedules
        .list(caller, &request.paging(SCHEDULES_PER_PAGE))
        .await?;
    let queues = open_queues(&request).await?;
    let form = Form {
        id: "new-schedule",
        title: "Add a schedule",
        call: "POST /api/v1/schedules",
        button: "Add",
        then: Some("schedule"),
        ..Form::default()
    };
    let body = html! {
        .heading { h1 { "Schedules" } }
        section #schedules data-live {
            @if schedules.items.is_empty() {
                (empty_state("No schedules", html! { "A schedule submits a job at the times of a cron line." }))
            } @else {
                (schedule_table(&schedules.items))
            }
            (page_links(&request, schedules.next_cursor.as_deref()))
        }
        @if let Some(queue) = queues.first() {
            @let example = format!("{EXAMPLE}  queue: {queue}\n");
            .narrow { (form.with(yaml_editor("A schedule, or a CronJob manifest", &example, ""))) }
        }
    };
    Ok(layout::page(Some(caller), "/schedules", "Schedules", body))
}

fn schedule_table(schedules: &[Schedule]) -> Markup {
    let rows = html! {
        @for schedule in schedules {
            @let spec = &schedule.spec;
            tr id={ "schedule-" (spec.name) } {
                td.figure { a href={ "/schedules/" (path_step(&spec.name)) } { (spec.name) } }
                td { (schedule.owner) }
                td.figure { code { (spec.cron) } " " small { (spec.time_zone.as_deref().unwrap_or("UTC")) } }
                td {
                    @if let Some(next) = schedule.next.first() { (local_time(*next)) }
                    @if spec.paused { (badge("paused")) }
                }
                td.sentence {
                    @if let Some(tick) = schedule.ticks.first() { (outcome(tick)) }
                }
                td.number { (pause_button(schedule)) }
            }
        }
    };
    table(&["Name", "Owner", "When", "Next", "Last", ""], rows)
}

fn api_path(schedule: &Schedule) -> String {
    format!("/api/v1/schedules/{}", path_step(&schedule.spec.name))
}

fn pause_button(schedule: &Schedule) -> Markup {
    let is_paused = schedule.spec.paused;
    html! {
        button.pause data-call={ "PATCH " (api_path(schedule)) } data-body=(json!({"paused": !is_paused})) {
            @if is_paused { "Resume" } @else { "Pause" }
        }
    }
}

fn outcome(tick: &Tick) -> Markup {
    html! {
        @if let Some(job) = &tick.job { (job_id_link(job)) }
        @if let Some(why) = &tick.skipped { (badge("skipped")) " " (prose(why)) }
    }
}

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let schedule = request.app.schedules.get(caller, &request.id).await?;
    let spec = &schedule.spec;
    let job_set = spec.job.job_set.as_ref().unwrap_or(&spec.name);
    let body = html! {
        .heading #title data-live {
            h1 { (spec.name) @if spec.paused { " " (badge("paused")) } }
            .actions {
                a.button href=(link("/", [("owner", &schedule.owner), ("jobSet", job_set)])) { "Its jobs" }
                (pause_button(&schedule))
                button.danger #delete data-call={ "DELETE " (api_path(&schedule)) } data-then="/schedules"
                    data-confirm={ "Delete the schedule " (spec.name) "? Its jobs stay." } { "Delete" }
            }
        }
        .columns {
            #ticks data-live { (ticks(&schedule)) }
            div { (settings(&schedule)) }
        }
    };
    Ok(layout::page(Some(caller), "/schedules", &spec.name, body))
}

fn ticks(schedule: &Schedule) -> Markup {
    let rows = html! {
        @for tick in &schedule.ticks {
            tr {
                td { (local_time(tick.time)) }
                td.sentence { (outcome(tick)) }
            }
        }
    };
    html! {
        section.card {
            h2 { "Next" }
            @for time in &schedule.next {
                p { (local_time(*time)) }
            }
            @if schedule.spec.paused { p { "Nothing is due while it is paused." } }
        }
        section.card {
            h2 { "So far" }
            @if schedule.ticks.is_empty() { p { "It has not been due yet." } } @else { (table(&["Due", "Job"], rows)) }
        }
    }
}

fn settings(schedule: &Schedule) -> Markup {
    let document = json!(schedule.spec);
    let field = |name, label, kind| Field::new(name, label, kind).filled_from(&document);
    let overlaps: Vec<&str> = Overlap::ALL
        .iter()
        .map(|overlap| overlap.as_str())
        .collect();
    let catch_ups: Vec<&str> = CatchUp::ALL
        .iter()
        .map(|catch_up| catch_up.as_str())
        .collect();
    let times = Form {
        id: "times",
        title: "When",
        call: &format!("PATCH {}", api_path(schedule)),
        button: "Save",
        done: Some("The schedule is saved."),
        then: None,
    };
    let time_fields = html! {
        .row {
            (field("cron", "Cron line", Kind::Text).required())
            (field("timeZone", "Time zone", Kind::Text).example("UTC, or Europe/Berlin"))
        }
        .row {
            (field("overlap", "If the last job has not ended", Kind::Choice(&overlaps)))
            (field("catchUp", "Missed times to make up for", Kind::Choice(&catch_ups)))
        }
    };
    let job = Form {
        id: "job",
        title: "The job",
        button: "Apply",
        ..times
    };
    let job_fields = html! {
        pre tabindex="0" { (yaml(&json!({"job": schedule.spec.job}))) }
        (yaml_editor("Changes, as YAML", "", "job: {image: python:3.13}"))
    };
    html! {
        (times.with(time_fields))
        (job.with(job_fields))
    }
}
