//! A request that was sent to a released server, and what that server answered.

use std::collections::BTreeMap;

use base64::prelude::*;
use reqwest::Method;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Release;
use super::comparison::{Rule, differences};
use crate::support::api::Reply;
use crate::support::server::Server;

#[derive(Deserialize)]
pub struct Exchange {
    /// The name of a token in `keys.json`.
    caller: Option<String>,
    pub method: String,
    pub path: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    pub body: Option<Value>,
    status: u16,
    /// The answer, if it is JSON.
    #[serde(default, deserialize_with = "even_if_null")]
    pub answer: Option<Value>,
    /// Any other answer, in base64. With neither, only the status counts.
    bytes: Option<String>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Exchange {
    pub async fn send(&self, release: &Release, server: &Server) -> Reply {
        let method = Method::from_bytes(self.method.as_bytes()).unwrap();
        let mut request = server
            .http
            .request(method, format!("{}{}", server.url, self.path));
        if let Some(caller) = &self.caller {
            let token = release.keys.tokens[caller].as_str();
            request = request
                .bearer_auth(token)
                .header("x-pf-authorization", token);
        }
        for (name, value) in &self.headers {
            request = request.header(name.as_str(), value.as_str());
        }
        if let Some(body) = &self.body {
            request = request.json(body);
        }
        Reply::to(request).await
    }

    /// How a reply of today's server differs from the recorded one.
    pub fn differences(&self, reply: &Reply, rule: Rule) -> Vec<String> {
        let place = format!(
            "{} {} by {}:",
            self.method,
            self.path,
            self.caller.as_deref().unwrap_or("anyone")
        );
        if reply.status != self.status {
            return vec![format!(
                "{place} the status was {}, and is {}: {}",
                self.status,
                reply.status,
                reply.text()
            )];
        }
        if let Some(released) = &self.answer {
            return match serde_json::from_slice::<Value>(&reply.bytes) {
                Ok(current) => differences(&place, released, &current, rule),
                Err(error) => vec![format!("{place} the answer is no longer JSON: {error}")],
            };
        }
        match self
            .bytes
            .as_ref()
            .map(|encoded| BASE64_STANDARD.decode(encoded).unwrap())
        {
            Some(released) if released[..] != reply.bytes[..] => {
                vec![format!(
                    "{place} it was `{}`, and is `{}`",
                    released.escape_ascii(),
                    reply.bytes.escape_ascii()
                )]
            }
            _ => Vec::new(),
        }
    }
}

/// Sends each request of a file, and gathers all differences.
pub async fn replay(release: &Release, file: &str, server: &Server, rule: Rule) -> Vec<String> {
    let mut found = Vec::new();
    for exchange in release.lines::<Exchange>(file) {
        let reply = exchange.send(release, server).await;
        found.extend(exchange.differences(&reply, rule));
    }
    found
}
