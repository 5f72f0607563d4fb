//! The page for submitting a job, from a form or from YAML. `submit.js` sends it to the API.

use maud::{Markup, html};
use regatta_model::queue::{DEFAULT_QUEUE, QueueState};
use regatta_model::text::yaml;
use serde_json::json;

use super::error::{PageError, PageResult};
use super::layout;
use super::parts::empty_state;
use super::parts::forms::{Field, Kind, yaml_editor};
use super::request::PageRequest;
use crate::app::auth::authorize::{Action, Resource, authorize};

const EXAMPLE: &str = "\
image: python:3.12
command: python -c 'print(6 * 7)'
resources: {cpu: 1, memory: 1Gi}
";
const FRAMEWORKS: &[&str] = &[
    "standalone",
    "pytorch",
    "tensorflow",
    "paddle",
    "xgboost",
    "jax",
    "mpi",
    "ray",
    "spark",
];
const PRIORITIES: &[&str] = &["very-low", "low", "normal", "high", "very-high"];

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let queues = open_queues(&request).await?;
    let copied_spec = copied_spec(&request).await?;
    let body = html! {
        .heading {
            h1 { "Submit a job" }
        }
        @if queues.is_empty() {
            (no_queues())
        } @else {
            .columns {
                (job_form(&queues, copied_spec.as_deref()))
                (preview_card())
            }
        }
    };
    Ok(layout::page(Some(caller), "/", "Submit a job", body))
}

/// Names the queues that take the caller's jobs, with the default one first if it is among them.
pub async fn open_queues(request: &PageRequest) -> Result<Vec<String>, PageError> {
    let mut queues = request.queues().await?;
    queues.retain(|queue| {
        authorize(
            &request.caller,
            Action::Submit,
            Resource::Queue(&queue.name),
        )
        .is_ok()
            && queue.state != QueueState::Closed
    });
    queues.sort_by_key(|queue| queue.name != DEFAULT_QUEUE);
    Ok(queues.into_iter().map(|queue| queue.name).collect())
}

/// Gives the spec of the job that "Edit as new" came from, as YAML and without what it waited for.
async fn copied_spec(request: &PageRequest) -> Result<Option<String>, PageError> {
    let Some(id) = request.parameter("from") else {
        return Ok(None);
    };
    let mut spec = request.app.jobs.job(&request.caller, &id).await?.spec;
    spec.depends_on.clear();
    spec.not_before = None;
    // A flavour's amounts are in `resources` already, and it would forbid changing them.
    spec.flavour = None;
    for role in spec.roles.values_mut() {
        role.flavour = None;
    }
    Ok(Some(yaml(&json!(spec))))
}

fn no_queues() -> Markup {
    let advice = html! {
        "Ask a queue's manager for the role "
        code { "submit" }
        "."
    };
    empty_state("You have no queue to submit to", advice)
}

fn job_form(queues: &[String], copied_spec: Option<&str>) -> Markup {
    let example = format!("{EXAMPLE}queue: {}\n", queues[0]);
    let starts_as_yaml = copied_spec.is_some();
    html! {
        form.card #submit method="dialog" novalidate {
            fieldset.switch {
                legend { "Write it as" }
                label.check {
                    input type="radio" name="mode" value="form" checked[!starts_as_yaml];
                    "Form"
                }
                label.check {
                    input #as-yaml type="radio" name="mode" value="yaml" checked[starts_as_yaml];
                    "YAML or manifest"
                }
            }
            (job_fields(queues))
            fieldset #editor { (yaml_editor("Job", copied_spec.unwrap_or(&example), "")) }
            ul.errors role="alert" {}
            .actions {
                button #preview-button type="button" { "Preview" }
                button.primary #send type="submit" { "Submit" }
            }
        }
    }
}

fn job_fields(queues: &[String]) -> Markup {
    let queue_names: Vec<&str> = queues.iter().map(String::as_str).collect();
    let text = |name, label| Field::new(name, label, Kind::Text);
    html! {
        fieldset #fields {
            (text("image", "Image").example("python:3.12"))
            (Field::new("command", "Command", Kind::Lines).example("python train.py"))
            .row {
                (text("name", "Name").example("optional"))
                (Field::new("queue", "Queue", Kind::Choice(&queue_names)))
            }
            .row {
                (text("resources.cpu", "CPUs").example("1"))
                (text("resources.memory", "Memory").example("1Gi"))
                (text("resources.gpu", "GPUs").example("0"))
            }
            .row {
                (Field::new("framework", "Framework", Kind::Choice(FRAMEWORKS)))
                (text("replicas", "Pods").example("1"))
            }
            .row {
                (Field::new("priority", "Priority", Kind::Choice(PRIORITIES)).value("normal"))
                (Field::new("timeout", "Timeout", Kind::Period).example("none, or 6h"))
                (text("retry.limit", "Retries").example("0"))
            }
            (Field::new("env", "Variables", Kind::Variables).example("LR=3e-4 EPOCHS=10"))
        }
    }
}

fn preview_card() -> Markup {
    html! {
        section.card {
            h2 { "Preview" }
            #preview {
                p.hint {
                    "Preview checks the job and shows the Kubernetes objects that it would become. "
                    "Nothing is stored."
                }
            }
        }
    }
}
