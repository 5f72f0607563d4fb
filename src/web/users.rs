//! The pages on which an administrator adds and changes accounts.

use maud::{Markup, html};
use regatta_model::auth::{User, UserKind};
use serde_json::json;

use super::error::PageResult;
use super::grants::{self, Subject};
use super::layout;
use super::parts::format::ago;
use super::parts::forms::{Field, Form, Kind};
use super::parts::{badge, link, page_links, path_step, table};
use super::request::PageRequest;
use crate::app::auth::authorize::{Action, Resource, authorize};

const USERS_PER_PAGE: u32 = 100;

pub async fn list(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let users = request
        .app
        .auth
        .list_users(caller, &request.paging(USERS_PER_PAGE))
        .await?;
    let form = Form {
        id: "new-user",
        title: "Add a user",
        call: "POST /api/v1/users",
        button: "Add",
        then: Some("user"),
        ..Form::default()
    };
    let fields = html! {
        .row {
            (Field::new("name", "Name", Kind::Text).required())
            (Field::new("kind", "Kind", Kind::Choice(&["person", "bot"])))
        }
        (Field::new("password", "Password", Kind::Password("new-password"))
            .hint("At least 8 characters. A bot has none."))
        (groups_field())
        (Field::new("admin", "Administrator", Kind::Switch))
    };
    let body = html! {
        .heading { h1 { "Users" } }
        .columns.with-aside {
            #users data-live {
                (user_table(&users.items))
                (page_links(&request, users.next_cursor.as_deref()))
            }
            (form.with(fields))
        }
    };
    Ok(layout::page(Some(caller), "/users", "Users", body))
}

fn groups_field() -> Field<'static> {
    Field::new("groups", "Groups", Kind::List).example("vision, students")
}

fn badges(user: &User) -> Markup {
    html! {
        @if user.admin { " " (badge("administrator")) }
        @if user.disabled { " " (badge("disabled")) }
    }
}

fn user_table(users: &[User]) -> Markup {
    let rows = html! {
        @for user in users {
            tr id={ "user-" (user.name) } {
                td { a href={ "/users/" (path_step(&user.name)) } { (user.name) } (badges(user)) }
                td { (user.kind) }
                td { (user.groups.join(", ")) }
                td { (ago(user.created_at)) }
            }
        }
    };
    table(&["Name", "Kind", "Groups", "Added"], rows)
}

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    authorize(caller, Action::Change, Resource::Installation).map_err(crate::app::Error::from)?;
    let user = request.app.auth.user(caller, &request.id).await?;
    let path = format!("/api/v1/users/{}", path_step(&user.name));
    let form = Form {
        id: "account",
        title: "Account",
        call: &format!("PATCH {path}"),
        button: "Save",
        done: Some("The account is saved."),
        then: None,
    };
    let document = json!(user);
    let fields = html! {
        .row {
            (groups_field().filled_from(&document))
            @if user.kind == UserKind::Person {
                (Field::new("password", "New password", Kind::Password("new-password"))
                    .hint("Setting one ends the user's logins."))
            }
        }
        (Field::new("admin", "Administrator", Kind::Switch).filled_from(&document))
        (Field::new("disabled", "Disabled, so that it can neither log in nor use its tokens", Kind::Switch)
            .filled_from(&document))
    };
    let grants = grants::section(&request, Subject::User(&user)).await?;
    let body = html! {
        .heading #title data-live {
            h1 { (user.name) (badges(&user)) }
            .actions {
                a.button href=(link("/", [("owner", &user.name)])) { "Jobs" }
                button.danger #delete data-call={ "DELETE " (path) } data-then="/users"
                    data-confirm={ "Delete " (user.name) ", with all tokens, secrets and roles?" } { "Delete" }
            }
        }
        (form.with(fields))
        (grants)
    };
    Ok(layout::page(Some(caller), "/users", &user.name, body))
}
