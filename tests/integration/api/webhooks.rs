//! Webhooks are signed, and are repeated until their receiver accepts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::prelude::*;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lasting_rights::{SCHEDULER_LOCK, hold_locks};
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, job, text};

#[derive(Clone)]
pub struct Call {
    path: String,
    headers: HeaderMap,
    pub body: String,
}

/// An HTTP server that records each call and answers it with `status`.
#[derive(Clone, Default)]
pub struct Receiver {
    pub url: String,
    status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Receiver {
    pub async fn start(status: u16) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            status: Arc::new(status.into()),
            ..Self::default()
        };
        let own = receiver.clone();
        let handle = async move |uri: Uri, headers, body| {
            own.calls.lock().push(Call {
                path: uri.path().to_owned(),
                headers,
                body,
            });
            (
                StatusCode::from_u16(own.status.load(Ordering::Relaxed)).unwrap(),
                [("location", "/elsewhere")],
            )
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        receiver
    }

    /// Waits for at least `count` calls of a path, and gives them all.
    pub async fn until_called(&self, path: &str, count: usize) -> Vec<Call> {
        eventually(async || {
            let calls: Vec<_> = self
                .calls
                .lock()
                .iter()
                .filter(|call| call.path == path)
                .cloned()
                .collect();
            check(
                calls.len() >= count,
                format!("{} calls of {path}", calls.len()),
            )
            .map(|()| calls)
        })
        .await
    }
}

fn data(call: &Call) -> Value {
    serde_json::from_str::<Value>(&call.body).unwrap()["data"].take()
}

#[tokio::test]
async fn each_change_of_state_is_sent_signed_to_those_who_may_see_the_job() {
    let receiver = Receiver::start(204).await;
    let server =
        Server::with(json!({"webhooks": {"allow": [format!("{}/hooks", receiver.url)]}})).await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    let hook = |path: &str| json!({"url": format!("{}{path}", receiver.url)});
    let reply = server.post("/webhooks", hook("/admin")).await;
    assert_holds(text(&reply.expect(422)["detail"]), "webhooks.allow");
    let created = bot.post("/webhooks", hook("/hooks/bot")).await.expect(201);
    server.run(job("true")).await;
    let id = bot.submit(job("exec sleep 600")).await;
    bot.reaches(&id, "running").await;
    bot.patch(&format!("/jobs/{id}"), json!({"priority": 1}))
        .await
        .expect(200);
    bot.act(&id, "cancel").await;
    bot.reaches(&id, "cancelled").await;
    bot.delete(&format!("/jobs/{id}")).await.expect(204);

    let mut calls = receiver.until_called("/hooks/bot", 5).await;
    calls.sort_by_key(|call| data(call)["sequence"].as_i64());
    let states =
        ["queued", "starting", "running", "stopping", "cancelled"].map(|state| json!([id, state]));
    let sent: Vec<Value> = calls
        .iter()
        .map(data)
        .map(|data| json!([data["id"], data["state"]]))
        .collect();
    assert_eq!(sent, states);
    let secret = text(&created["secret"]).strip_prefix("whsec_").unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(secret).unwrap());
    for Call { headers, body, .. } in calls {
        let [id, time, signature] = ["id", "timestamp", "signature"]
            .map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
        let signature = BASE64_STANDARD
            .decode(signature.strip_prefix("v1,").unwrap())
            .unwrap();
        hmac::verify(&key, format!("{id}.{time}.{body}").as_bytes(), &signature).unwrap();
    }
    assert!(!server.database.dump().await.contains(secret));
    assert!(!server.read("/webhooks").await.to_string().contains(secret));
}

#[tokio::test]
async fn a_call_is_repeated_under_one_id_through_a_crash_and_never_follows_a_redirect() {
    let receiver = Receiver::start(307).await;
    let mut server = Server::with(json!({"webhooks": {"allow": [receiver.url]}})).await;
    let hook = server
        .post(
            "/webhooks",
            json!({"url": format!("{}/a", receiver.url), "states": ["succeeded"]}),
        )
        .await
        .expect(201);
    let path = format!("/webhooks/{}", text(&hook["id"]));
    server.run(job("true")).await;
    receiver.until_called("/a", 2).await;
    assert_holds(text(&server.read(&path).await["lastError"]), "307");
    server.stop(Signal::SIGKILL).await;
    receiver.status.store(200, Ordering::Relaxed);
    server.resume(json!({})).await;
    eventually(async || check(server.read(&path).await["pending"] == 0, "it is still owed")).await;
    let calls = receiver.calls.lock().clone();
    assert!(calls.len() >= 3);
    assert!(
        calls.iter().all(|call| call.path == "/a"
            && call.headers["webhook-id"] == calls[0].headers["webhook-id"])
    );
}

#[tokio::test]
async fn a_job_that_is_deleted_as_it_ends_still_gets_its_last_call() {
    let receiver = Receiver::start(200).await;
    let server = Server::with(
        json!({"cluster": {"backend": "none"}, "webhooks": {"allow": [receiver.url]}}),
    )
    .await;
    server
        .post(
            "/webhooks",
            json!({"url": format!("{}/hook", receiver.url)}),
        )
        .await
        .expect(201);
    let id = server.submit(job("true")).await;
    receiver.until_called("/hook", 1).await;
    let unplaced = "SELECT count(*) FROM feed_stretches WHERE position IS NULL";
    let has_settled = async || {
        server.job(&id).await["reason"]["code"] == "no_cluster"
            && server.database.number(unplaced).await == 0
    };
    eventually(async || check(has_settled().await, "it still has events to come")).await;

    // The pauses let a deletion that began before the job's end get ahead of the feed.
    let pause = || tokio::time::sleep(std::time::Duration::from_millis(300));
    let scheduler = hold_locks(&server, SCHEDULER_LOCK).await;
    let feed = hold_locks(&server, "SELECT FROM event_feed FOR UPDATE").await;
    let deleting = eventually(async || {
        check(
            server.delete(&format!("/jobs/{id}")).await.status == 204,
            "it has not ended",
        )
    });
    let ending = async {
        pause().await;
        server.act(&id, "cancel").await;
        drop(scheduler);
        pause().await;
        drop(feed);
    };
    tokio::join!(deleting, ending);
    assert_holds(
        &receiver.until_called("/hook", 2).await[1].body,
        "job.cancelled",
    );
}
