//! A database that a release has left opens whole. `scripts/lib/release/history.py` shows what is
//! in it.

use aws_lc_rs::hmac;
use axum::http::HeaderMap;
use base64::prelude::*;
use chrono::{DateTime, FixedOffset};
use serde_json::{Value, json};

use super::Release;
use super::comparison::Match;
use super::exchange::replay;
use crate::support::api::Api;
use crate::support::{PATIENCE, column, items, text};

/// The scheduler keeps the sentences of waiting jobs up to date. Those of a preemption must not
/// name a job of another queue, so an upgrade rewrites them.
const REWRITTEN_REASONS: [&str; 7] = [
    "queued",
    "queue_held",
    "dependency",
    "array_limit",
    "no_cluster",
    "preempting",
    "preempted",
];

/// Stored values match exactly. Sentences that the server makes up when it is asked may be worded
/// anew.
pub fn stored_values(field: &str, parent: &Value) -> Match {
    let is_rewritten = parent["code"]
        .as_str()
        .is_some_and(|code| REWRITTEN_REASONS.contains(&code));
    match field {
        "message" if is_rewritten => Match::ByType,
        "detail" if parent["status"].is_number() => Match::ByType,
        "trouble" | "runtimes" | "lastUsedAt" => Match::ByType,
        "time" if parent["type"] == "end" => Match::ByType,
        // PaddleFlow's API gives times in the zone of the server's machine.
        "acceptTime" | "createTime" | "startTime" | "updateTime" | "finishTime" => Match::ByType,
        _ => Match::Exactly,
    }
}

#[tokio::test]
async fn released_tokens_get_the_same_answers_and_logs_after_an_upgrade() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        release.assert_unbroken(&replay(&release, "answers.jsonl", &server, stored_values).await);
    }
}

#[tokio::test]
async fn jobs_that_waited_run_with_their_secrets_files_and_dependencies() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        let ada = Api::log_in(&server.url, "ada", &release.keys.password).await;
        server
            .patch("/queues/bench", json!({"state": "open"}))
            .await
            .expect(200);

        let dependent = ada.reaches(release.job("dependent"), "succeeded").await;
        assert_eq!(
            ada.log(release.job("waiting"), "").await,
            "secret of ada, secret of the queue\n"
        );
        let array = ada.read("/jobs?jobSet=sweep").await;
        let [second, first] = items(&array) else {
            panic!("the array had two jobs: {array}")
        };
        assert_eq!(ada.log(text(&first["id"]), "").await, "0.1\n");
        assert_eq!(ada.log(text(&second["id"]), "").await, "0.2\n");
        assert!(
            time(&first["finishedAt"]) <= time(&second["startedAt"]),
            "the array's limit is lost: {array:#}"
        );
        assert!(
            time(&second["finishedAt"]) <= time(&dependent["startedAt"]),
            "a dependency is lost: {dependent:#}"
        );

        let suspended = release.job("suspended");
        assert_eq!(ada.job(suspended).await["state"], "suspended");
        ada.act(suspended, "resume").await;
        ada.reaches(suspended, "succeeded").await;
    }
}

fn time(value: &Value) -> DateTime<FixedOffset> {
    DateTime::parse_from_rfc3339(text(value)).unwrap()
}

#[tokio::test]
async fn a_webhook_goes_on_signing_with_its_secret() {
    for release in Release::all() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
        let receive = move |headers: HeaderMap, body: String| async move {
            // Further calls can come after the test has stopped listening.
            let _ = sender.send((headers, body));
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());

        let database = release.database().await;
        database
            .execute(&format!("UPDATE webhooks SET url = '{url}'"))
            .await;
        let server = release
            .upgrade(database, json!({"webhooks": {"allow": [url]}}))
            .await;
        server
            .patch("/queues/bench", json!({"state": "open"}))
            .await
            .expect(200);

        let (headers, body) = tokio::time::timeout(PATIENCE, calls.recv())
            .await
            .expect("no call came")
            .unwrap();
        let header = |name: &str| headers.get(name).unwrap().to_str().unwrap().to_owned();
        let secret = BASE64_STANDARD
            .decode(release.keys.tokens["webhook-secret"].trim_start_matches("whsec_"));
        let key = hmac::Key::new(hmac::HMAC_SHA256, &secret.unwrap());
        let signed = format!(
            "{}.{}.{body}",
            header("webhook-id"),
            header("webhook-timestamp")
        );
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
        assert_eq!(header("webhook-signature"), format!("v1,{signature}"));
        assert_eq!(
            serde_json::from_str::<Value>(&body).unwrap()["data"]["queue"],
            "bench"
        );
    }
}

#[tokio::test]
async fn a_queue_that_was_made_again_before_the_upgrade_hides_the_old_queues_jobs() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        let newcomer = release.api_of("newcomer", &server);
        let answer = newcomer.read("/jobs").await;
        assert_eq!(column(&answer, "/id"), json!([release.job("of-new-queue")]));
        let old_log = format!("/jobs/{}/logs", release.job("of-old-queue"));
        newcomer.get(&old_log).await.expect(404);
        assert_eq!(server.get(&old_log).await.text(), "for the old team\n");
    }
}

#[tokio::test]
async fn a_user_who_was_made_again_before_the_upgrade_does_not_see_the_old_users_usage() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        let route = "/usage?since=2000-01-01T00:00:00Z&until=2200-01-01T00:00:00Z&user=intern";
        assert_eq!(column(&server.read(route).await, "/runs"), json!([1]));
        assert_eq!(
            release.api_of("intern", &server).read(route).await["items"],
            json!([])
        );
    }
}
