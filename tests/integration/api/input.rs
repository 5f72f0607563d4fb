//! How the server reads job files and URLs, and what it says about wrong ones.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{assert_holds, job, text, with};

const FILE: &str = "image: busybox\ncommand: [echo, 1.50, yes]\nname: café\n\
                    env:\n  A: no\n  B: on\n  C: true\n  D: 3.10\n  E: 0755\n  F: 2e-5\n";

#[tokio::test]
async fn a_job_file_means_the_same_however_it_was_saved() {
    let server = Server::idle().await;
    let clean = server.post_raw("/jobs", FILE).await.expect(201)["spec"].take();
    assert_eq!(
        clean["env"],
        json!({"A": "no", "B": "on", "C": "true", "D": "3.10", "E": "0755", "F": "2e-5"})
    );
    assert_eq!(clean["command"], json!(["echo", "1.50", "yes"]));

    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{FILE}")
            .encode_utf16()
            .flat_map(unit)
            .collect::<Vec<_>>()
    };
    let anchored = "# A job.\n\
                    ---\n\
                    <<: {image: busybox}\n\
                    command: [echo, 1.50, yes] # Arguments.\n\
                    name: café\n\
                    env: {<<: &base {A: no, B: on}, C: true, D: 3.10, E: 0755, F: 2e-5}\n\
                    ...\n\
                    ---\n";
    let variants: [Vec<u8>; 6] = [
        format!("\u{feff}{FILE}").into(),
        FILE.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        anchored.into(),
        format!("\u{feff}{clean:#}").into(),
    ];
    for variant in variants {
        assert_eq!(
            server.post_raw("/jobs", variant).await.expect(201)["spec"],
            clean
        );
    }
}

#[tokio::test]
async fn a_refusal_names_the_field_and_the_fix() {
    let server = Server::idle().await;
    let cases = [
        (json!({"imgae": "x"}), "imgae", "did you mean `image`"),
        (json!({"image": null}), "image", "is required"),
        (
            json!({"retry": {"limt": 1}}),
            "retry.limt",
            "did you mean `limit`",
        ),
        (
            json!({"queue": "defualt"}),
            "queue",
            "did you mean `default`",
        ),
        (
            json!({"resources": {"memory": "6GiB"}}),
            "resources.memory",
            "6Gi",
        ),
        (
            json!({"resources": {"memory": "512m"}}),
            "resources.memory",
            "512Mi",
        ),
        (
            json!({"resources": {"gpu": 0.5}}),
            "resources.gpu",
            "whole number",
        ),
        (
            json!({"resources": {"cpu": "1e999"}}),
            "resources.cpu",
            "large",
        ),
        (
            json!({"resources": {"cpu": -1}}),
            "resources.cpu",
            "negative",
        ),
        (
            json!({"resources": {"gpus": 1}}),
            "resources.gpus",
            "did you mean `gpu`",
        ),
        (
            json!({"resources": {"memory": 16}}),
            "resources.memory",
            "16Gi",
        ),
        (
            json!({"resources": {"limits": {"cpu": 1}}}),
            "resources.limits",
            "unknown resource",
        ),
        (json!({"retry": {"limit": -1}}), "retry.limit", "0 to 65535"),
        (json!({"retry": 2}), "retry", "limit"),
        (
            json!({"workingDir": "/w", "files": {"a": "", "/w/a": ""}}),
            "files",
            "/w/a",
        ),
        (json!({"timeout": "soon"}), "timeout", "90s"),
        (
            json!({"priority": "hihg"}),
            "priority",
            "did you mean `high`",
        ),
        (json!({"priority": 1_u64 << 40}), "priority", "whole number"),
        (
            json!({"labels": {"owner": "a@example.com"}}),
            "labels.owner",
            "annotation",
        ),
        (
            json!({"labels": {"regatta.dev/job-id": "x"}}),
            "labels.regatta.dev/job-id",
            "another key",
        ),
        (json!({"env": {"1A": "x"}}), "env.1A", "no digit first"),
        (json!({"files": {"../x": "x"}}), "files.../x", "without"),
        (json!({"command": []}), "command", "empty"),
        (
            json!({"secrets": [{"name": "nope", "env": "A"}]}),
            "secrets[0].name",
            "/secrets",
        ),
        (
            json!({"imagePullSecrets": ["registry"]}),
            "imagePullSecrets[0]",
            "podPolicy.secrets",
        ),
    ];
    for (change, field, fix) in cases {
        let reply = server.post("/jobs", with(job("true"), change)).await;
        assert_eq!(reply.faulty_fields(), json!([field]));
        assert_holds(text(&reply.expect(422)["errors"][0]["message"]), fix);
    }
    let several = with(
        job("true"),
        json!({"nmae": "x", "timeout": "x", "resources": {"cpu": "x"}}),
    );
    assert_eq!(
        server.post("/jobs", several).await.faulty_fields(),
        json!(["nmae", "resources.cpu", "timeout"])
    );
    assert_eq!(server.job_count().await, 0);
}

#[tokio::test]
async fn quantities_are_compared_by_value() {
    let server = Server::idle().await;
    server
        .post(
            "/queues",
            json!({"name": "small", "quota": {"memory": "512Mi"}}),
        )
        .await
        .expect(201);
    let sized = |memory: Value| {
        with(
            job("true"),
            json!({"queue": "small", "resources": {"memory": memory}}),
        )
    };
    for (given, stored) in [
        (json!("0.5Gi"), "512Mi"),
        (json!("1e7"), "10M"),
        (json!(536_870_912), "512Mi"),
    ] {
        let reply = server.post("/jobs", sized(given)).await;
        assert_eq!(reply.expect(201)["requests"]["memory"], stored);
    }
    let reply = server.post("/jobs", sized(json!("1G"))).await;
    assert_holds(text(&reply.expect(422)["detail"]), "needs 1G memory");
}

#[tokio::test]
async fn what_cannot_be_parsed_is_refused_quickly() {
    let server = Server::idle().await;
    // Each line refers three times to the one before it, so the expanded document would be huge.
    let bomb = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
    });
    let cases: [(Vec<u8>, &str); 9] = [
        (bomb.into(), "alias"),
        ("image: a\nimage: b".into(), "image: duplicate key"),
        (
            r#"{"env": {"A": "1", "A": "2"}}"#.into(),
            "env.A: duplicate key",
        ),
        (
            r#"{"image": "a", "name": "a\u0000b"}"#.into(),
            "name: holds a NUL",
        ),
        ("image: a\nname: a\0b".into(), "line 2 holds a NUL"),
        (b"image: a\nname: \xff".into(), "UTF-8"),
        ("[".repeat(500_000).into(), "nested"),
        (format!("a: {}", "{a: ".repeat(100_000)).into(), "nested"),
        ("image: [a".into(), "line 1"),
    ];
    for (body, cause) in cases {
        let began = Instant::now();
        assert_holds(
            text(&server.post_raw("/jobs", body).await.expect(400)["detail"]),
            cause,
        );
        assert!(began.elapsed() < Duration::from_secs(10));
    }
    let reply = server.post_raw("/login", vec![b' '; 17 << 10]).await;
    assert_eq!(reply.expect(413)["code"], "body_too_large");
    for body in ["", "null", "[]", "7", "text", "{\"jobs\": 1}"] {
        server.post_raw("/jobs", body).await.expect(422);
    }
    assert_eq!(server.job_count().await, 0);
}

#[tokio::test]
async fn a_wrong_url_gets_a_problem_too() {
    let server = Server::idle().await;
    for (path, status) in [
        ("/nowhere", 404),
        ("/jobs/nope", 404),
        ("/jobs/a%00b", 400),
        ("/jobs/%ff", 400),
        ("/jobs?name=%00", 400),
        ("/login", 405),
    ] {
        server.get(path).await.expect(status);
    }
    for (query, field) in [
        ("state=runing", "state[0]"),
        ("limit=0", "limit"),
        ("limit=x", "limit"),
        ("cursor=zz", "cursor"),
        ("createdAfter=today", "createdAfter"),
        ("queue=a&queue=b", "queue"),
        ("stat=queued", "stat"),
    ] {
        assert_eq!(
            server.get(&format!("/jobs?{query}")).await.faulty_fields(),
            json!([field])
        );
    }
    server
        .get("/jobs?createdAfter=0000-01-01T00:00:00Z&createdBefore=9999-01-01T00:00:00+01:00")
        .await
        .expect(200);
}
