//! The frame that every page has around its content.

use maud::{DOCTYPE, Markup, html};
use regatta_model::auth::Caller;

use super::parts::{aria_current, is_administrator};

/// The path and the name of each link in the top bar.
const SECTIONS: [(&str, &str); 9] = [
    ("/", "Jobs"),
    ("/sets", "Sets"),
    ("/schedules", "Schedules"),
    ("/queues", "Queues"),
    ("/clusters", "Clusters"),
    ("/windows", "Maintenance"),
    ("/usage", "Usage"),
    ("/users", "Users"),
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
                link rel="stylesheet" href="/assets/figures.css";
                script type="module" src="/assets/main.js" {}
            }
            body data-user=[caller.map(|caller| &caller.name)] {
                a.skip href="#content" { "Skip to the content" }
                (top_bar(caller, section))
                p #stale role="alert" hidden {}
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
            @if let Some(caller) = caller {
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        @if path != "/users" || is_administrator(caller) {
                            a href=(path) aria-current=[current(path)] { (name) }
                        }
                    }
                }
            }
            .tools {
                button.quiet #theme type="button" aria-label="Switch between light and dark"
                    title="Light or dark" { "◐" }
                @if let Some(caller) = caller {
                    a href="/tokens" aria-current=[current("/tokens")] title="Your account" {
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
