//! The pages, in headless Chromium.

mod actions;
mod jobs;
mod live;
mod logs;
mod reports;
mod results;
mod security;
mod settings;
mod sso;
mod tour;

use serde_json::json;

use crate::support::api::Api;
use crate::support::browser::Browser;
use crate::support::server::{PASSWORD, Server};

pub async fn browser(server: &Server) -> Browser {
    Browser::log_in(&server.url, "root", PASSWORD).await
}

/// Adds a user who has a password, and a role on the queue `default`.
async fn person(server: &Server, name: &str, role: &str) -> Api {
    server
        .post("/users", json!({"name": name, "password": PASSWORD}))
        .await
        .expect(201);
    let grant = json!({"user": name, "role": role, "queue": "default"});
    server.post("/grants", grant).await.expect(201);
    Api::log_in(&server.url, name, PASSWORD).await
}
