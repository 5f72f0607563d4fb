//! The page for submitting a job, from a form or from YAML. `submit.js` sends it to the API.

use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::queue::{DEFAULT_QUEUE, Queue, QueueState};
use regatta_model::text::yaml;
use serde_json::json;

use super::error::{PageError, PageResult};
use super::layout;
use super::parts::empty_state;
use super::request::{PageRequest, WHOLE_LIST};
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
    let catalogue = &request.app.catalogue;
    let caller = &request.caller;
    let mut queues = catalogue.list_queues(caller, WHOLE_LIST).await?.items;
    queues.retain(|queue| may_submit_to(caller, queue));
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

fn may_submit_to(caller: &Caller, queue: &Queue) -> bool {
    authorize(caller, Action::Submit, Resource::Queue(&queue.name)).is_ok()
        && queue.state != QueueState::Closed
}

/// Gives the spec of the job that "Edit as new" came from, as YAML and without its dependencies.
async fn copied_spec(request: &PageRequest) -> Result<Option<String>, PageError> {
    let Some(id) = request.parameter("from") else {
        return Ok(None);
    };
    let mut spec = request.app.jobs.job(&request.caller, &id).await?.spec;
    spec.depends_on.clear();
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

fn job_form(queues: &[Queue], copied_spec: Option<&str>) -> Markup {
    let starts_as_yaml = copied_spec.is_some();
    html! {
        form.card #submit method="post" novalidate {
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
            .field #editor {
                label for="yaml" { "Job" }
                textarea #yaml rows="22" spellcheck="false" aria-describedby="errors" {
                    (copied_spec.unwrap_or(EXAMPLE))
                }
            }
            ul.error #errors role="alert" {}
            .actions {
                button #preview-button type="button" { "Preview" }
                button.primary #send type="submit" { "Submit" }
            }
        }
    }
}

fn job_fields(queues: &[Queue]) -> Markup {
    let queue_names: Vec<&str> = queues.iter().map(|queue| queue.name.as_str()).collect();
    html! {
        fieldset #fields {
            (input_field("image", "Image", "python:3.12"))
            (textarea_field("command", "Command", "python train.py"))
            .row {
                (input_field("name", "Name", "optional"))
                (select_field("queue", "Queue", &queue_names, DEFAULT_QUEUE))
            }
            .row {
                (input_field("resources.cpu", "CPUs", "1"))
                (input_field("resources.memory", "Memory", "1Gi"))
                (input_field("resources.gpu", "GPUs", "0"))
            }
            .row {
                (select_field("framework", "Framework", FRAMEWORKS, ""))
                (input_field("replicas", "Pods", "1"))
            }
            .row {
                (select_field("priority", "Priority", PRIORITIES, "normal"))
                (input_field("timeout", "Timeout", "none, or 6h"))
                (input_field("retry.limit", "Retries", "0"))
            }
            (textarea_field("env", "Variables", "LR=3e-4"))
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

fn input_field(name: &str, label: &str, example: &str) -> Markup {
    let control = html! {
        input id=(name) name=(name) placeholder=(example) aria-describedby={ (name) "-error" }
            spellcheck="false";
    };
    field(name, label, control)
}

fn textarea_field(name: &str, label: &str, example: &str) -> Markup {
    let control = html! {
        textarea id=(name) name=(name) rows="3" placeholder=(example)
            aria-describedby={ (name) "-error" } spellcheck="false" {}
    };
    field(name, label, control)
}

fn select_field(name: &str, label: &str, options: &[&str], chosen: &str) -> Markup {
    let control = html! {
        select id=(name) name=(name) {
            @for option in options {
                option selected[*option == chosen] { (option) }
            }
        }
    };
    field(name, label, control)
}

/// Gives a control its label and a place for its errors. `name` is the field's path in the job,
/// which is also how the API names the field in an error.
fn field(name: &str, label: &str, control: Markup) -> Markup {
    html! {
        .field data-field=(name) {
            label for=(name) { (label) }
            (control)
            p.error id={ (name) "-error" } {}
        }
    }
}
