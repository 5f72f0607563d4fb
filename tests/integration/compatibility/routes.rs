//! What programs use of the server outside the OpenAPI document: probes, metrics and PaddleFlow's
//! API.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use super::Release;
use super::comparison::Match;
use super::exchange::replay;
use crate::support::server::Server;
use crate::support::{check, eventually};

fn status_and_code(field: &str, _: &Value) -> Match {
    if field == "code" {
        Match::Exactly
    } else {
        Match::ByType
    }
}

/// The requests have no token. A route that is gone refuses them with another code than one that
/// exists.
#[tokio::test]
async fn released_probes_and_paddleflow_routes_are_still_served() {
    let server = Server::idle().await;
    for release in Release::all() {
        release.assert_unbroken(&replay(&release, "routes.jsonl", &server, status_and_code).await);
    }
}

/// Each metric's type, and each sample's name with the names of its labels.
fn series(exposition: &str) -> BTreeSet<String> {
    let label_value = Regex::new(r#"="[^"]*""#).unwrap();
    let mut found = BTreeSet::new();
    for line in exposition.lines() {
        if line.starts_with("# TYPE") {
            found.insert(line.to_owned());
        } else if !line.starts_with('#') {
            found.insert(
                label_value
                    .replace_all(line, "")
                    .split(' ')
                    .next()
                    .unwrap()
                    .to_owned(),
            );
        }
    }
    found
}

#[tokio::test]
async fn released_metrics_keep_their_names_types_and_labels() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        let released = series(&release.text("metrics.txt"));
        // A loop has no age until its first pass.
        eventually(async || {
            let current = series(&server.get_public("/metrics").await.text());
            let gone: Vec<_> = released.difference(&current).collect();
            check(
                gone.is_empty(),
                format!("these metrics of {} are gone: {gone:?}", release.version),
            )
        })
        .await;
    }
}
