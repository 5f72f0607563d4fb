//! The pages on which an administrator adds and changes a queue.

use maud::{Markup, html};
use regatta_model::queue::budget::BudgetPeriod;
use regatta_model::queue::{DEFAULT_QUEUE, Order, Queue, QueueState};
use regatta_model::text::yaml;
use serde_json::json;

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::{Error, Result};
use crate::web::error::PageResult;
use crate::web::layout;
use crate::web::parts::forms::{Field, Form, Kind, yaml_editor};
use crate::web::parts::{prose, queue_link};
use crate::web::request::{PageRequest, WHOLE_LIST};

pub async fn add(request: PageRequest) -> PageResult {
    let cohorts = cohort_names(&request).await?;
    let form = Form {
        id: "common",
        title: "Common settings",
        call: "POST /api/v1/queues",
        button: "Add the queue",
        then: Some("queue"),
        ..Form::default()
    };
    let fields = html! {
        (Field::new("name", "Name", Kind::Text).required().example("vision"))
        (common_fields(&Queue::default(), &cohorts))
    };
    let body = html! {
        .narrow {
            .heading { h1 { "Add a queue" } }
            (form.with(fields))
        }
    };
    Ok(layout::page(
        Some(&request.caller),
        "/queues",
        "Add a queue",
        body,
    ))
}

pub async fn change(request: PageRequest) -> PageResult {
    let cohorts = cohort_names(&request).await?;
    let queue = request
        .app
        .catalogue
        .queue(&request.caller, &request.id)
        .await?;
    let call = format!("PATCH /api/v1/queues/{}", queue.name);
    let common = Form {
        id: "common",
        title: "Common settings",
        call: &call,
        button: "Save",
        done: Some("The queue is saved."),
        then: None,
    };
    let any = Form {
        id: "any",
        title: "Any other setting",
        button: "Apply",
        ..common
    };
    let editor = html! {
        p.hint { (prose("What you write here is merged into the queue. `null` removes a setting.")) }
        (yaml_editor("Changes, as YAML", "", "quota: {amd.com/gpu: 4}\nmaxJobsPerUser: 500"))
    };
    let body = html! {
        .heading {
            h1 { "Settings of " (queue_link(&queue.name)) }
            @if queue.name != DEFAULT_QUEUE {
                button.danger #delete data-call={ "DELETE /api/v1/queues/" (queue.name) } data-then="/queues"
                    data-confirm={ "Delete the queue " (queue.name) ", with its grants and secrets?" } { "Delete" }
            }
        }
        .columns {
            (common.with(common_fields(&queue, &cohorts)))
            div {
                (any.with(editor))
                section.card #definition data-live {
                    h2 { "All settings" }
                    pre tabindex="0" { (yaml(&json!(queue))) }
                }
            }
        }
    };
    Ok(layout::page(
        Some(&request.caller),
        "/queues",
        &queue.name,
        body,
    ))
}

/// Both pages begin with this, so it also checks that the caller is an administrator.
async fn cohort_names(request: &PageRequest) -> Result<Vec<String>> {
    authorize(&request.caller, Action::Change, Resource::Installation).map_err(Error::from)?;
    let cohorts = request
        .app
        .catalogue
        .list_cohorts(&request.caller, WHOLE_LIST)
        .await?;
    let mut names: Vec<String> = cohorts
        .items
        .into_iter()
        .map(|cohort| cohort.name)
        .collect();
    names.extend(
        request
            .queues()
            .await?
            .into_iter()
            .filter_map(|queue| queue.cohort),
    );
    names.sort();
    names.dedup();
    Ok(names)
}

fn common_fields(queue: &Queue, cohorts: &[String]) -> Markup {
    let document = json!(queue);
    let field = |name, label, kind| Field::new(name, label, kind).filled_from(&document);
    let limit = |name, label| field(name, label, Kind::Text).example("no limit");
    let cohorts: Vec<&str> = cohorts.iter().map(String::as_str).collect();
    let states: Vec<&str> = QueueState::ALL.iter().map(|state| state.as_str()).collect();
    let orders: Vec<&str> = Order::ALL.iter().map(|order| order.as_str()).collect();
    let periods: Vec<&str> = BudgetPeriod::ALL
        .iter()
        .map(|period| period.as_str())
        .collect();
    let period = queue
        .budget
        .as_ref()
        .map(|budget| budget.period)
        .unwrap_or_default();
    html! {
        .row {
            (field("state", "State", Kind::Choice(&states)))
            (field("order", "Order", Kind::Choice(&orders)))
            (field("usageHalfLife", "Half-life of past use", Kind::Period).example("none, or 7d"))
        }
        h3 { "Quota" }
        @if queue.pools.is_empty() {
            .row {
                (limit("quota.gpu", "GPUs"))
                (limit("quota.cpu", "CPUs"))
                (field("quota.memory", "Memory", Kind::Bytes).example("no limit, or 512Gi"))
            }
        } @else {
            p.hint { (prose("It has quota in several pools. Change that under `pools`, as YAML.")) }
        }
        .row {
            (field("cohort", "Cohort", Kind::Suggested(&cohorts)).example("none"))
            @if queue.pools.is_empty() {
                (limit("borrowingLimit.gpu", "GPUs it may borrow"))
                (limit("lendingLimit.gpu", "GPUs it may lend"))
            }
        }
        h3 { "Limits" }
        .row {
            (limit("userQuota.gpu", "GPUs for one user"))
            (field("defaultTimeout", "Default timeout", Kind::Period).example("none, or 24h"))
            (field("maxTimeout", "Longest timeout", Kind::Period).example("none, or 7d"))
        }
        fieldset data-optional="budget" data-field="budget" {
            legend { h3 { "Budget" } }
            .row {
                (limit("budget.gpuHours", "GPU-hours"))
                (limit("budget.cpuHours", "CPU-hours"))
                (Field::new("budget.period", "In each", Kind::Choice(&periods)).value(period.as_str()))
            }
            .row {
                (limit("budget.perUser.gpuHours", "GPU-hours for one user"))
                (limit("budget.perUser.cpuHours", "CPU-hours for one user"))
            }
            span.error {}
        }
    }
}
