//! The tab on which a user changes their password.

use maud::html;
use regatta_model::auth::UserKind;

use crate::web::error::PageResult;
use crate::web::parts::forms::{Field, Form, Kind};
use crate::web::parts::{empty_state, is_administrator, path_step};
use crate::web::request::PageRequest;

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    if request.app.auth.user(caller, &caller.name).await?.kind != UserKind::Person {
        let content = empty_state(
            "You have no password here",
            html! { "You log in by single sign-on." },
        );
        return Ok(super::frame(caller, "/password", content));
    }
    let form = Form {
        id: "password",
        title: "Change your password",
        call: &format!("PATCH /api/v1/users/{}", path_step(&caller.name)),
        button: "Change it",
        done: Some("Your password is changed, and your other logins have ended."),
        then: None,
    };
    let fields = html! {
        // A password manager needs the name, to know whose password this is.
        input hidden autocomplete="username" value=(caller.name);
        @if !is_administrator(caller) {
            (Field::new("currentPassword", "Current password", Kind::Password("current-password")).required())
        }
        (Field::new("password", "New password", Kind::Password("new-password")).required()
            .hint("At least 8 characters."))
        (Field::new("repeated", "The new password again", Kind::RepeatedPassword))
    };
    Ok(super::frame(
        caller,
        "/password",
        html! { .narrow { (form.with(fields)) } },
    ))
}
