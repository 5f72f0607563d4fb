//! Submitting a job from a form or from YAML.

use maud::{Markup, html};
use regatta_model::job::spec::JobSpec;
use regatta_model::queue::{DEFAULT_QUEUE, QueueState};
use regatta_model::text::yaml;
use serde_json::json;

use super::layout;
use super::parts::empty;
use super::request::{Shown, Visit, WHOLE_LIST};
use crate::app::auth::authorize::{Action, Resource, authorize};

const EXAMPLE: &str =
    "image: python:3.12\ncommand: python -c 'print(6 * 7)'\nresources: {cpu: 1, memory: 1Gi}\n";
const FRAMEWORKS: [&str; 8] = [
    "pytorch",
    "tensorflow",
    "paddle",
    "xgboost",
    "jax",
    "mpi",
    "ray",
    "spark",
];

/// `name` is the field's path in the job, which is also how the API names it in an error.
fn field(name: &str, label: &str, control: Markup) -> Markup {
    html! { .field data-field=(name) { label for=(name) { (label) } (control) p.error id={ (name) "-error" } {} } }
}

fn input(name: &str, label: &str, example: &str) -> Markup {
    field(
        name,
        label,
        html! { input id=(name) name=(name) placeholder=(example) aria-describedby={ (name) "-error" } spellcheck="false"; },
    )
}

fn choice<'a>(
    name: &str,
    label: &str,
    options: impl IntoIterator<Item = &'a str>,
    chosen: &str,
) -> Markup {
    field(
        name,
        label,
        html! { select id=(name) name=(name) { @for option in options { option selected[option == chosen] { (option) } } } },
    )
}

fn lines(name: &str, label: &str, example: &str) -> Markup {
    field(
        name,
        label,
        html! { textarea id=(name) name=(name) rows="3" placeholder=(example) aria-describedby={ (name) "-error" } spellcheck="false" {} },
    )
}

pub async fn page(visit: Visit) -> Shown {
    let mut queues = visit
        .app
        .catalogue
        .list_queues(&visit.caller, WHOLE_LIST)
        .await?
        .items;
    queues.retain(|queue| {
        authorize(&visit.caller, Action::Submit, Resource::Queue(&queue.name)).is_ok()
            && queue.state != QueueState::Closed
    });
    let earlier = match visit.get("from") {
        Some(id) => Some(yaml(&json!(JobSpec {
            depends_on: Vec::new(),
            ..visit.app.jobs.job(&visit.caller, &id).await?.spec
        }))),
        None => None,
    };
    let body = html! {
        .heading { h1 { "Submit a job" } }
        @if queues.is_empty() {
            (empty("You have no queue to submit to", html! { "Ask a queue's manager for the role " code { "submit" } "." }))
        } @else {
            .columns {
                form.card #submit method="post" novalidate {
                    fieldset.switch {
                        legend { "Write it as" }
                        label.check { input type="radio" name="mode" value="form" checked[earlier.is_none()]; "Form" }
                        label.check { input #as-yaml type="radio" name="mode" value="yaml" checked[earlier.is_some()]; "YAML or manifest" }
                    }
                    fieldset #fields {
                        (input("image", "Image", "python:3.12"))
                        (lines("command", "Command", "python train.py"))
                        .row { (input("name", "Name", "optional")) (choice("queue", "Queue", queues.iter().map(|queue| queue.name.as_str()), DEFAULT_QUEUE)) }
                        .row { (input("resources.cpu", "CPUs", "1")) (input("resources.memory", "Memory", "1Gi")) (input("resources.gpu", "GPUs", "0")) }
                        .row { (choice("framework", "Framework", ["standalone"].into_iter().chain(FRAMEWORKS), "")) (input("replicas", "Pods", "1")) }
                        .row {
                            (choice("priority", "Priority", ["very-low", "low", "normal", "high", "very-high"], "normal"))
                            (input("timeout", "Timeout", "none, or 6h")) (input("retry.limit", "Retries", "0"))
                        }
                        (lines("env", "Variables", "LR=3e-4"))
                    }
                    .field #editor {
                        label for="yaml" { "Job" }
                        textarea #yaml rows="22" spellcheck="false" aria-describedby="errors" { (earlier.as_deref().unwrap_or(EXAMPLE)) }
                    }
                    ul.error #errors role="alert" {}
                    .actions { button #preview-button type="button" { "Preview" } button.primary #send type="submit" { "Submit" } }
                }
                section.card {
                    h2 { "Preview" }
                    #preview { p.hint { "Preview checks the job and shows the Kubernetes objects that it would become. Nothing is stored." } }
                }
            }
        }
    };
    Ok(layout::page(Some(&visit.caller), "/", "Submit a job", body))
}
