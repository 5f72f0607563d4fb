//! Who gets a session, and for how long.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::sleeper;
use crate::support::api::{Api, Reply};
use crate::support::executor::IdleExecutor;
use crate::support::process::Process;
use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, job, text};

fn as_websocket(request: RequestBuilder) -> RequestBuilder {
    request
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
}

async fn status_of(request: RequestBuilder) -> u16 {
    as_websocket(request)
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn only_the_owner_and_administrators_get_a_session_and_each_is_on_record() {
    let server = Server::local().await;
    let owner = server.user("owner", &[("submit", "default")]).await;
    let id = owner.submit(job("sleep 600")).await;
    owner.reaches(&id, "running").await;
    let path = format!("/jobs/{id}/session");
    let project = Project::with(&[]);

    for (role, status) in [("submit", 404), ("view", 403), ("manage", 403)] {
        let user = server.user(role, &[(role, "default")]).await;
        assert_eq!(
            status_of(user.request(Method::GET, &path)).await,
            status,
            "{role}"
        );
    }
    let from_page = reqwest::Client::new()
        .get(format!("{}/api/v1{path}", server.url))
        .header("cookie", format!("regatta_session={}", owner.token))
        .header("origin", "http://elsewhere.example");
    assert_holds(
        text(&Reply::to(as_websocket(from_page)).await.expect(403)["detail"]),
        "cookie",
    );

    project
        .ok(&owner, &["exec", &id, "--", "echo", "mine"])
        .await;
    project
        .ok(&server, &["cp", &format!("{id}:"), "copy"])
        .await;
    let trail = server.read(&format!("/audit?target={id}")).await;
    assert_eq!(
        column(&trail, "/action"),
        json!(["job.copyOut", "job.exec", "job.submit"])
    );
    assert_eq!(column(&trail, "/actor"), json!(["root", "owner", "owner"]));
    assert_eq!(trail["items"][1]["detail"]["what"], "echo mine");
}

#[tokio::test]
async fn another_clusters_executor_can_neither_see_nor_take_an_offer() {
    let server = Server::local().await;
    let id = sleeper(&server, json!({})).await;
    let created = server
        .post("/clusters", json!({"name": "other"}))
        .await
        .expect(201);
    let other = Api::new(&server.url, text(&created["token"]));
    assert_eq!(
        status_of(other.request(Method::GET, &format!("/jobs/{id}/session"))).await,
        401
    );

    // The offer is for a third cluster, whose executor never takes it.
    let _idle = IdleExecutor::attach(&server, "third", Value::Null).await;
    let session = uuid::Uuid::new_v4();
    let offer = json!({"id": session, "run": {"job": id, "attempt": 1}, "namespace": "", "pod": "", "podUid": "", "container": ""});
    let insert = format!(
        "INSERT INTO sessions VALUES ('{session}', 'root', 'third', '{offer}', '', NULL, 'ticket', 'infinity')"
    );
    server.database.execute(&insert).await;

    let claim =
        json!({"version": 1, "executor": uuid::Uuid::new_v4(), "cluster": {}, "synced": {}});
    let fence = other.post("/executor/claim", claim).await.expect(200)["fence"].take();
    let request = json!({"held": [], "found": [], "settingsRevision": 0, "maxLeases": 0, "wait": {"secs": 0, "nanos": 0}});
    assert_eq!(
        other
            .post("/executor/lease", json!([fence, request]))
            .await
            .expect(200)["sessions"],
        Value::Null
    );
    assert_eq!(
        status_of(other.request(Method::GET, &format!("/executor/session/{session}/{fence}")))
            .await,
        422
    );
    assert_eq!(
        status_of(other.request(Method::GET, "/replica/session")).await,
        401
    );
    assert_eq!(
        server
            .database
            .number("SELECT count(offer) FROM sessions")
            .await,
        1
    );
}

#[tokio::test]
async fn sessions_are_limited_over_all_replicas_and_end_with_their_token() {
    let server = Server::with(json!({"limits": {"sessionsPerUser": 2}})).await;
    let front = server
        .replica_with(json!({"cluster": {"backend": "none"}}))
        .await;
    let id = sleeper(&server, json!({})).await;
    let token = server
        .post("/tokens", json!({"name": "laptop"}))
        .await
        .expect(201);
    let arguments = ["exec", &id, "--", "echo open; sleep 500"];
    let lasting = Process::spawn(&mut server.command(&arguments));
    let mut revoked = Process::spawn(
        front
            .command(&arguments)
            .env("REGATTA_TOKEN", text(&token["token"])),
    );
    lasting.printed("open").await;
    revoked.printed("open").await;
    assert_holds(
        &server.cli(&arguments).await.stderr,
        "You have 2 sessions open",
    );

    server
        .delete(&format!("/tokens/{}", text(&token["id"])))
        .await;
    assert_holds(&revoked.finish().await.stderr, "revoked");
    eventually(async || {
        let finished = server.cli(&["exec", &id, "--", "true"]).await;
        check(finished.code == Some(0), finished.stderr)
    })
    .await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(lasting.stderr(), "");
}
