//! The grants on a queue or of a user, with a form for more.

use maud::{Markup, html};
use regatta_model::auth::{Grant, Role, User};

use super::parts::forms::{Field, Form, Kind};
use super::parts::{queue_link, table};
use super::request::{PageRequest, every_item};
use crate::app::Result;

/// Whose grants are shown.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Queue(&'a str),
    /// Those of the user's groups are shown too.
    User(&'a User),
}

impl Subject<'_> {
    fn has(self, grant: &Grant) -> bool {
        match self {
            Self::Queue(name) => grant.queue == name,
            Self::User(user) => {
                grant.user.as_ref() == Some(&user.name)
                    || grant
                        .group
                        .as_ref()
                        .is_some_and(|group| user.groups.contains(group))
            }
        }
    }
}

pub async fn section(request: &PageRequest, subject: Subject<'_>) -> Result<Markup> {
    let auth = &request.app.auth;
    let mut grants =
        every_item(|paging| async move { auth.list_grants(&request.caller, &paging).await })
            .await?;
    grants.retain(|grant| subject.has(grant));
    let queues = request.queues().await?;
    let queues: Vec<&str> = queues.iter().map(|queue| queue.name.as_str()).collect();
    let roles: Vec<&str> = Role::ALL.iter().map(|role| role.as_str()).collect();
    let form = Form {
        id: "grant",
        title: "Give a role",
        call: "POST /api/v1/grants",
        button: "Grant",
        done: Some("The role is granted."),
        then: None,
    };
    let fields = html! {
        .row {
            @match subject {
                Subject::Queue(name) => {
                    input type="hidden" name="queue" value=(name);
                    (Field::new("user", "To a user", Kind::Text))
                    (Field::new("group", "or a group", Kind::Text))
                },
                Subject::User(user) => {
                    input type="hidden" name="user" value=(user.name);
                    (Field::new("queue", "On the queue", Kind::Choice(&queues)))
                },
            }
            (Field::new("role", "Role", Kind::Choice(&roles)))
        }
        p.hint {
            code { "submit" } " runs one's own jobs, " code { "view" } " shows everyone's, and "
            code { "manage" } " also changes them and gives roles."
        }
    };
    Ok(html! {
        .columns {
            section.card #grants data-live {
                h2 { "Roles" }
                @if grants.is_empty() { p { "None have been granted." } } @else { (grant_table(&grants)) }
            }
            (form.with(fields))
        }
    })
}

fn grant_table(grants: &[Grant]) -> Markup {
    let rows = html! {
        @for grant in grants {
            @let holder = match &grant.group {
                Some(group) => format!("group {group}"),
                None => grant.user.clone().unwrap_or_default(),
            };
            tr id={ "grant-" (grant.id) } {
                td { (holder) }
                td { (grant.role) }
                td { (queue_link(&grant.queue)) }
                td.number {
                    button.danger data-call={ "DELETE /api/v1/grants/" (grant.id) }
                        data-confirm={ "Take the role " (grant.role) " on " (grant.queue) " from " (holder) "?" }
                        { "Revoke" }
                }
            }
        }
    };
    table(&["Who", "Role", "Queue", ""], rows)
}
