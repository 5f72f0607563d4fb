//! The tab of a user's own tokens.

use std::cmp::Reverse;

use maud::{Markup, html};
use regatta_model::auth::{Caller, Token, TokenKind};

use crate::web::error::PageResult;
use crate::web::parts::format::{ago, local_time};
use crate::web::parts::forms::{Field, Form, Kind};
use crate::web::parts::table;
use crate::web::request::{PageRequest, WHOLE_LIST};

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let mut tokens = request
        .app
        .auth
        .list_tokens(caller, None, WHOLE_LIST)
        .await?
        .items;
    // Logins come after the other tokens, and within each group the newest comes first.
    tokens.sort_by_key(|token| (token.kind == TokenKind::Login, Reverse(token.created_at)));
    let form = Form {
        id: "token",
        title: "A token for scripts and SDKs",
        call: "POST /api/v1/tokens",
        button: "Make a token",
        then: Some("token"),
        ..Form::default()
    };
    let fields = html! {
        .row {
            (Field::new("name", "What it is for", Kind::Text).required().example("laptop"))
            (Field::new("expiresIn", "Expires in", Kind::Period).example("never, or 90d"))
        }
    };
    let content = html! {
        (form.with(fields))
        section.card #new-token hidden {
            p {
                "Copy it now, since it is shown only once. The command line reads it from "
                code { "REGATTA_TOKEN" }
                "."
            }
            pre tabindex="0" {}
        }
        #tokens data-live { (token_table(caller, &tokens)) }
    };
    Ok(super::frame(caller, "/tokens", content))
}

fn token_table(caller: &Caller, tokens: &[Token]) -> Markup {
    let rows = html! {
        @for token in tokens {
            tr id={ "token-" (token.id) } {
                td {
                    (token.name)
                    @if token.id == caller.token { " (this browser)" }
                }
                td { (token.kind) }
                td { (ago(token.created_at)) }
                td { (or_never(token.last_used_at.map(ago))) }
                td { (or_never(token.expires_at.map(local_time))) }
                td.number {
                    button.danger data-call={ "DELETE /api/v1/tokens/" (token.id) }
                        data-confirm={ "Revoke the token " (token.name) "?" } { "Revoke" }
                }
            }
        }
    };
    table(&["Name", "Kind", "Made", "Last used", "Expires", ""], rows)
}

fn or_never(time: Option<Markup>) -> Markup {
    time.unwrap_or_else(|| html! { "never" })
}
