//! Logging in, and the pages of a user's own account.

pub mod login;
pub mod notifications;
pub mod password;
pub mod secrets;
pub mod tokens;

use maud::{Markup, html};
use regatta_model::auth::Caller;

use super::layout;
use super::parts::aria_current;

/// The path and the name of each tab.
const TABS: [(&str, &str); 4] = [
    ("/tokens", "Tokens"),
    ("/secrets", "Secrets"),
    ("/notifications", "Notifications"),
    ("/password", "Password"),
];

/// Makes a whole page of the content of the tab at `open_path`.
fn frame(caller: &Caller, open_path: &str, content: Markup) -> Markup {
    let body = html! {
        .heading { h1 { "Your account" } }
        nav.tabs aria-label="Parts of your account" {
            @for (path, name) in TABS {
                a href=(path) aria-current=[aria_current(path == open_path)] { (name) }
            }
        }
        (content)
    };
    layout::page(Some(caller), "/tokens", "Your account", body)
}
