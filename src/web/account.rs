//! Logging in, and one's own tokens.

use maud::{Markup, html};
use regatta_model::auth::{Caller, TokenKind};
use regatta_model::text::local_path;

use super::layout;
use super::parts::{ago, empty, link, moment, table};
use super::request::{Shown, Visit, WHOLE_LIST};

pub async fn login(visit: Visit<Option<Caller>>) -> Markup {
    let next = local_path(visit.query.get("next"));
    let body = html! {
        form.card.login method="post" data-call="POST /session" data-then=(next) {
            h1 { "Log in" }
            @if visit.app.auth.has_sso() { a.button.primary #sso href=(link("/sso", [("next", next)])) { "Continue with single sign-on" } p.hint { "Or use a password:" } }
            .field { label for="username" { "Name" } input #username name="username" autocomplete="username" autocapitalize="none" required autofocus; }
            .field { label for="password" { "Password" } input #password name="password" type="password" autocomplete="current-password" required; }
            p.error role="alert" {}
            button.primary[!visit.app.auth.has_sso()] type="submit" { "Log in" }
        }
    };
    layout::page(None, "", "Log in", body)
}

pub async fn tokens(visit: Visit) -> Shown {
    let mut tokens = visit
        .app
        .auth
        .list_tokens(&visit.caller, None, WHOLE_LIST)
        .await?
        .items;
    tokens.sort_by_key(|token| {
        (
            token.kind == TokenKind::Login,
            std::cmp::Reverse(token.created_at),
        )
    });
    let rows = html! {
        @for token in &tokens {
            tr {
                td { (token.name) @if token.id == visit.caller.token { " (this browser)" } }
                td { (token.kind) }
                td { (ago(token.created_at)) }
                td { @if let Some(time) = token.last_used_at { (ago(time)) } @else { "never" } }
                td { @if let Some(time) = token.expires_at { (moment(time)) } @else { "never" } }
                td { button.danger data-call={ "DELETE /api/v1/tokens/" (token.id) } data-confirm="Revoke this token?" { "Revoke" } }
            }
        }
    };
    let body = html! {
        .heading { h1 { "Your tokens" } }
        form.card method="post" data-call="POST /api/v1/tokens" data-then="token" {
            .row {
                .field { label for="name" { "What it is for" } input #name name="name" required placeholder="laptop"; }
                .field { label for="expiresIn" { "Expires in" } input #expiresIn name="expiresIn" placeholder="90d, or empty for never"; }
            }
            p.error role="alert" {}
            button.primary type="submit" { "Make a token" }
            #new-token hidden { p { "Copy it now, since it is shown only once. The command line reads it from " code { "REGATTA_TOKEN" } "." } pre tabindex="0" {} }
        }
        #tokens data-live="never" {
            @if tokens.is_empty() { (empty("No tokens", html! { "Scripts and SDKs need one." })) }
            @else { (table(&["Name", "Kind", "Made", "Last used", "Expires", ""], rows)) }
        }
    };
    Ok(layout::page(
        Some(&visit.caller),
        "/tokens",
        "Your tokens",
        body,
    ))
}
