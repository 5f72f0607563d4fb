//! The frame that every page has around its content.

use maud::{DOCTYPE, Markup, html};
use regatta_model::auth::Caller;

use super::parts::aria_current;

/// The path and the name of each link in the top bar.
const SECTIONS: [(&str, &str); 5] = [
    ("/", "Jobs"),
    ("/queues", "Queues"),
    ("/clusters", "Clusters"),
    ("/usage", "Usage"),
    ("/docs", "API"),
];

/// Makes a whole document of `body`. `section` is the path of the link to mark as current.
pub fn page(caller: Option<&Caller>, section: &str, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Regatta" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
                script type="module" src="/assets/main.js" {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                (top_bar(caller, section))
                main #content { (body) }
                p #notice role="alert" hidden {}
            }
        }
    }
}

fn top_bar(caller: Option<&Caller>, section: &str) -> Markup {
    let current = |path: &str| aria_current(path == section);
    html! {
        header.top {
            a.brand href="/" {
                img src="/assets/icon.svg" alt="" width="24" height="24";
                "Regatta"
            }
            @if caller.is_some() {
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        a href=(path) aria-current=[current(path)] { (name) }
                    }
                }
            }
            .tools {
                button.quiet #theme type="button" aria-label="Switch between light and dark"
                    title="Light or dark" { "◐" }
                @if let Some(caller) = caller {
                    a href="/tokens" aria-current=[current("/tokens")] title="Your tokens" {
                        (caller.name)
                    }
                    button.quiet type="button" data-call="DELETE /session" data-then="/login" {
                        "Log out"
                    }
                }
            }
        }
    }
}
