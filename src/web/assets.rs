//! The style sheets, the icon and the scripts, which are compiled into the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::app::App;

struct Asset {
    path: &'static str,
    content_type: &'static str,
    text: &'static str,
}

/// Embeds a file of `assets/`, to be served under the same name.
macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        Asset {
            path: concat!("/assets/", $name),
            content_type: $content_type,
            text: include_str!(concat!("assets/", $name)),
        }
    };
}

const CSS: &str = "text/css; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

const ASSETS: &[Asset] = &[
    asset!("style.css", CSS),
    asset!("figures.css", CSS),
    asset!("icon.svg", "image/svg+xml"),
    asset!("actions.js", JAVASCRIPT),
    asset!("api.js", JAVASCRIPT),
    asset!("drafts.js", JAVASCRIPT),
    asset!("forms.js", JAVASCRIPT),
    asset!("live.js", JAVASCRIPT),
    asset!("log-box.js", JAVASCRIPT),
    asset!("log-stream.js", JAVASCRIPT),
    asset!("main.js", JAVASCRIPT),
    asset!("page.js", JAVASCRIPT),
    asset!("patch.js", JAVASCRIPT),
    asset!("screen.js", JAVASCRIPT),
    asset!("selection.js", JAVASCRIPT),
    asset!("submit.js", JAVASCRIPT),
    asset!("terminal.js", JAVASCRIPT),
    asset!("viewer.js", JAVASCRIPT),
];

pub fn routes() -> Router<Arc<App>> {
    let mut router = Router::new();
    for asset in ASSETS {
        router = router.route(
            asset.path,
            get(async move || ([(header::CONTENT_TYPE, asset.content_type)], asset.text)),
        );
    }
    router
}
