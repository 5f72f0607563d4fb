//! The pages for logging in.

use maud::{Markup, html};
use regatta_model::auth::{Caller, terminal_code};
use regatta_model::text::local_path;

use crate::web::layout;
use crate::web::parts::{empty_state, link};
use crate::web::request::PageRequest;

pub async fn page(request: PageRequest<Option<Caller>>) -> Markup {
    let next = local_path(request.query.get("next").map(String::as_str));
    let has_sso = request.app.auth.has_sso();
    // Until the scripts have loaded, the form is posted, and comes back with the status of a refusal.
    let refusal = request
        .query
        .get("refused")
        .map(|status| match status.as_str() {
            "401" => "The name or password is wrong.",
            "429" => "There have been too many attempts. Try again later.",
            _ => "The server could not log you in. Try again.",
        });
    let body = html! {
        form.card.login method="post" action="/login" data-call="POST /session" data-then=(next) {
            input type="hidden" name="next" value=(next) data-kind="ignored";
            h1 { "Log in" }
            @if has_sso {
                a.button.primary #sso href=(link("/sso", [("next", next)])) {
                    "Continue with single sign-on"
                }
                p.hint { "Or use a password:" }
            }
            .field {
                label.label for="username" { "Name" }
                input #username name="username" autocomplete="username" autocapitalize="none"
                    required autofocus;
            }
            .field {
                label.label for="password" { "Password" }
                input #password name="password" type="password" autocomplete="current-password"
                    data-kind="exact" required;
            }
            ul.errors role="alert" {
                @if let Some(refusal) = refusal { li { (refusal) } }
            }
            button.primary[!has_sso] type="submit" { "Log in" }
        }
    };
    layout::page(None, "", "Log in", body)
}

/// `regatta login --sso` sends its user here.
pub async fn terminal(request: PageRequest) -> Markup {
    let caller = &request.caller;
    let body = html! {
        @if let Some(digest) = request.query.get("digest") {
            form.card.login method="dialog" data-call="POST /session/terminal" data-then="/terminal" {
                h1 { "Log a terminal in" }
                p { "It can then do all that " strong { (caller.name) } " can." }
                p {
                    "Go on only if you have just run " code { "regatta login" }
                    " yourself, and it shows the code " strong #code { (terminal_code(digest)) } "."
                }
                input type="hidden" name="digest" value=(digest);
                ul.errors role="alert" {}
                button.primary type="submit" { "Log it in" }
            }
        } @else {
            (empty_state("Go back to your terminal", html! { "It says when it is logged in." }))
        }
    };
    layout::page(Some(caller), "", "Log a terminal in", body)
}
