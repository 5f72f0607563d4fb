//! The tab of a user's own secrets. With the parameter `queue`, it is the page of that queue's.

use maud::{Markup, html};
use regatta_model::auth::secret::Secret;

use crate::app::Error;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::web::error::PageResult;
use crate::web::layout;
use crate::web::parts::format::ago;
use crate::web::parts::forms::{Field, Form, Kind};
use crate::web::parts::{empty_state, link, page_links, path_step, prose, queue_link, table};
use crate::web::request::PageRequest;

const SECRETS_PER_PAGE: u32 = 100;

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let queue = request.parameter("queue");
    if let Some(name) = &queue {
        request.app.catalogue.queue(caller, name).await?;
        authorize(caller, Action::Change, Resource::Queue(name)).map_err(Error::from)?;
    }
    let paging = request.paging(SECRETS_PER_PAGE);
    let secrets = request
        .app
        .auth
        .list_secrets(caller, queue.as_deref(), &paging)
        .await?;
    let form = Form {
        id: "secret",
        title: "Store a secret",
        call: "POST /api/v1/secrets",
        button: "Store",
        done: Some("The secret is stored."),
        then: None,
    };
    let fields = html! {
        @if let Some(name) = &queue { input type="hidden" name="queue" value=(name); }
        (Field::new("name", "Name", Kind::Text).required().example("hf-token")
            .hint("It replaces a secret of the same name."))
        (Field::new("value", "Value", Kind::Lines).required()
            .hint("It is stored as it stands here, and cannot be read back."))
    };
    let content = html! {
        .columns.with-aside {
            #secrets data-live {
                @if secrets.items.is_empty() {
                    (empty_state("No secrets", prose("A job gets one with `secrets: [{name: hf-token, env: HF_TOKEN}]`.")))
                } @else {
                    (secret_table(&secrets.items))
                }
                (page_links(&request, secrets.next_cursor.as_deref()))
            }
            (form.with(fields))
        }
    };
    let Some(name) = &queue else {
        return Ok(super::frame(caller, "/secrets", content));
    };
    let body = html! {
        .heading { h1 { "Secrets for all jobs in " (queue_link(name)) } }
        (content)
    };
    Ok(layout::page(Some(caller), "/queues", "Secrets", body))
}

fn secret_table(secrets: &[Secret]) -> Markup {
    let rows = html! {
        @for secret in secrets {
            @let path = format!("/api/v1/secrets/{}", path_step(&secret.name));
            tr id={ "secret-" (secret.name) } {
                td { code { (secret.name) } }
                td { (ago(secret.updated_at)) }
                td.number {
                    button.danger data-call={ "DELETE " (link(&path, secret.queue.iter().map(|queue| ("queue", queue)))) }
                        data-confirm={ "Delete the secret " (secret.name) "?" } { "Delete" }
                }
            }
        }
    };
    table(&["Name", "Changed", ""], rows)
}
