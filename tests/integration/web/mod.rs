//! The pages, in headless Chromium.

mod jobs;
mod logs;
mod security;
mod sso;
mod tour;

use crate::support::browser::Browser;
use crate::support::server::{PASSWORD, Server};

async fn browser(server: &Server) -> Browser {
    Browser::log_in(&server.url, "root", PASSWORD).await
}
