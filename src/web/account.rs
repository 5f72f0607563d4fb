//! The login page, and the page of a user's own tokens.

use std::cmp::Reverse;

use maud::{Markup, html};
use regatta_model::auth::{Caller, Token, TokenKind};
use regatta_model::text::local_path;

use super::error::PageResult;
use super::layout;
use super::parts::{ago, empty_state, link, local_time, table};
use super::request::{PageRequest, WHOLE_LIST};

pub async fn login(request: PageRequest<Option<Caller>>) -> Markup {
    let next = local_path(request.query.get("next").map(String::as_str));
    let has_sso = request.app.auth.has_sso();
    let body = html! {
        form.card.login method="post" data-call="POST /session" data-then=(next) {
            h1 { "Log in" }
            @if has_sso {
                a.button.primary #sso href=(link("/sso", [("next", next)])) {
                    "Continue with single sign-on"
                }
                p.hint { "Or use a password:" }
            }
            .field {
                label for="username" { "Name" }
                input #username name="username" autocomplete="username" autocapitalize="none"
                    required autofocus;
            }
            .field {
                label for="password" { "Password" }
                input #password name="password" type="password" autocomplete="current-password"
                    required;
            }
            p.error role="alert" {}
            button.primary[!has_sso] type="submit" { "Log in" }
        }
    };
    layout::page(None, "", "Log in", body)
}

pub async fn tokens(request: PageRequest) -> PageResult {
    let auth = &request.app.auth;
    let caller = &request.caller;
    let mut tokens = auth.list_tokens(caller, None, WHOLE_LIST).await?.items;
    // Logins come after the other tokens, and within each group the newest comes first.
    tokens.sort_by_key(|token| (token.kind == TokenKind::Login, Reverse(token.created_at)));
    let body = html! {
        .heading {
            h1 { "Your tokens" }
        }
        (new_token_form())
        #tokens data-live="never" {
            @if tokens.is_empty() {
                (empty_state("No tokens", html! { "Scripts and SDKs need one." }))
            } @else {
                (token_table(caller, &tokens))
            }
        }
    };
    Ok(layout::page(Some(caller), "/tokens", "Your tokens", body))
}

fn new_token_form() -> Markup {
    html! {
        form.card method="post" data-call="POST /api/v1/tokens" data-then="token" {
            .row {
                .field {
                    label for="name" { "What it is for" }
                    input #name name="name" required placeholder="laptop";
                }
                .field {
                    label for="expiresIn" { "Expires in" }
                    input #expiresIn name="expiresIn" placeholder="90d, or empty for never";
                }
            }
            p.error role="alert" {}
            button.primary type="submit" { "Make a token" }
            #new-token hidden {
                p {
                    "Copy it now, since it is shown only once. The command line reads it from "
                    code { "REGATTA_TOKEN" }
                    "."
                }
                pre tabindex="0" {}
            }
        }
    }
}

fn token_table(caller: &Caller, tokens: &[Token]) -> Markup {
    let rows = html! {
        @for token in tokens {
            tr {
                td {
                    (token.name)
                    @if token.id == caller.token { " (this browser)" }
                }
                td { (token.kind) }
                td { (ago(token.created_at)) }
                td { (or_never(token.last_used_at.map(ago))) }
                td { (or_never(token.expires_at.map(local_time))) }
                td {
                    button.danger data-call={ "DELETE /api/v1/tokens/" (token.id) }
                        data-confirm="Revoke this token?" { "Revoke" }
                }
            }
        }
    };
    table(&["Name", "Kind", "Made", "Last used", "Expires", ""], rows)
}

fn or_never(time: Option<Markup>) -> Markup {
    time.unwrap_or_else(|| html! { "never" })
}
