//! Who may do what: roles, groups, passwords, login limits and the audit trail.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::server::{PASSWORD, Server};
use crate::support::{column, items, job, text, with};

/// Any account may call these operations. They touch only what is the caller's own, or list what
/// the caller may see.
const OPEN_TO_ALL: &[&str] = &[
    "login",
    "get_me",
    "get_notifications",
    "update_notifications",
    "list_jobs",
    "follow_events",
    "list_queues",
    "list_cohorts",
    "list_flavours",
    "get_flavour",
    "list_grants",
    "list_tokens",
    "list_job_sets",
    "get_usage",
    "list_volumes",
    "list_schedules",
    "list_secrets",
    "list_webhooks",
    "put_secret",
    "get_snapshot_limits",
];

/// Gives the example of an operation's request body, or null if it has none.
fn example(document: &Value, operation: &Value) -> Value {
    let content = &operation["requestBody"]["content"]["application/json"];
    let schema = content["schema"]["$ref"]
        .as_str()
        .and_then(|name| document.pointer(&name[1..]));
    content
        .get("example")
        .or(schema.and_then(|schema| schema.get("example")))
        .cloned()
        .unwrap_or_default()
}

/// Replaces each parameter of a path with the id of an existing item of the path's collection.
fn fill_path(template: &str, existing: &[(&str, String)]) -> String {
    let segments: Vec<&str> = template
        .strip_prefix("/api/v1")
        .unwrap()
        .split('/')
        .collect();
    let mut filled: Vec<&str> = Vec::new();
    for &segment in &segments {
        if segment.starts_with('{') {
            let (_, id) = existing
                .iter()
                .find(|(collection, _)| *collection == segments[1])
                .unwrap_or_else(|| panic!("no sample for {template}"));
            filled.push(id.as_str());
        } else {
            filled.push(segment);
        }
    }
    filled.join("/")
}

#[tokio::test]
async fn every_route_refuses_callers_without_rights() {
    let server = Server::with(
        json!({"cluster": {"backend": "none"}, "webhooks": {"allow": ["http://127.0.0.1:1"]}}),
    )
    .await;
    let webhook = json!({"url": "http://127.0.0.1:1/private-thing", "states": ["failed"]});
    let webhook = server.post("/webhooks", webhook).await.expect(201);
    server
        .post("/clusters", json!({"name": "private-thing"}))
        .await
        .expect(201);
    let id = server
        .submit(with(
            job("true"),
            json!({"name": "private-thing", "jobSet": "private-thing"}),
        ))
        .await;
    server.user("nightly", &[]).await;
    server
        .post(
            "/flavours",
            json!({"name": "small", "resources": {"cpu": 1}}),
        )
        .await
        .expect(201);
    server
        .post("/secrets", json!({"name": "private-thing", "value": "x"}))
        .await
        .expect(201);
    let grant = server
        .post(
            "/grants",
            json!({"queue": "default", "group": "private-thing", "role": "view"}),
        )
        .await
        .expect(201);
    let token = server
        .post("/tokens", json!({"name": "private-thing"}))
        .await
        .expect(201);
    server
        .post(
            "/volumes",
            json!({"name": "data", "claim": "private-thing"}),
        )
        .await
        .expect(201);
    let schedule = json!({"name": "private-thing", "cron": "@yearly", "job": job("true")});
    server.post("/schedules", schedule).await.expect(201);
    let cohort = json!({"name": "private-thing"});
    server.post("/cohorts", cohort).await.expect(201);
    let window = json!({"name": "private-thing", "start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"});
    server.post("/windows", window).await.expect(201);
    let existing = [
        ("cohorts", "private-thing".to_owned()),
        ("windows", "private-thing".to_owned()),
        ("jobs", id),
        ("schedules", "private-thing".to_owned()),
        ("queues", "default".to_owned()),
        ("flavours", "small".to_owned()),
        ("volumes", "data".to_owned()),
        ("pools", "default".to_owned()),
        ("clusters", "private-thing".to_owned()),
        ("webhooks", text(&webhook["id"]).to_owned()),
        ("jobsets", "private-thing".to_owned()),
        ("users", "root".to_owned()),
        ("secrets", "private-thing".to_owned()),
        ("grants", grant["id"].to_string()),
        ("tokens", text(&token["id"]).to_owned()),
    ];
    let stranger = server.user("stranger", &[]).await;
    let document = server.get_public("/openapi.json").await.expect(200);

    let mut checked_operations = 0;
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = fill_path(template, &existing);
        for (method, operation) in operations.as_object().unwrap() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let name = text(&operation["operationId"]);
            let required: Vec<(&str, &str)> = operation["parameters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|parameter| parameter["in"] == "query" && parameter["required"] == true)
                .map(|parameter| (text(&parameter["name"]), "any"))
                .collect();
            let call = |api: &Api| {
                api.request(method.clone(), &path)
                    .query(&required)
                    .json(&example(&document, operation))
            };
            for token in ["", "rgt_made_up"] {
                assert_eq!(
                    Reply::to(call(&Api::new(&server.url, token))).await.status,
                    401,
                    "{name}"
                );
            }
            let response = call(&stranger).send().await.unwrap();
            assert_eq!(
                [403, 404].contains(&response.status().as_u16()),
                !OPEN_TO_ALL.contains(&name),
                "{name}: {}",
                response.status()
            );
            if method == Method::GET && name != "follow_events" && response.status() == 200 {
                assert!(
                    !response.text().await.unwrap().contains("private-thing"),
                    "{name}"
                );
            }
            let stray = server
                .request(method.clone(), &format!("{path}?nonsense=1"))
                .query(&required)
                .json(&example(&document, operation));
            assert_eq!(
                Reply::to(stray).await.faulty_fields(),
                json!(["nonsense"]),
                "{name}"
            );
            checked_operations += 1;
        }
    }
    assert!(checked_operations > 35);
    let answer = server.read("/audit?actor=stranger").await;
    assert_eq!(
        column(&answer, "/action"),
        json!(["secret.put", "user.notifications"])
    );
}

#[tokio::test]
async fn each_role_allows_what_it_says_and_no_more() {
    let server = Server::idle().await;
    server
        .post("/queues", json!({"name": "other"}))
        .await
        .expect(201);
    for (role, submit, read, change, grant) in [
        ("submit", 201, 404, 404, 403),
        ("view", 403, 200, 403, 403),
        ("manage", 201, 200, 200, 201),
    ] {
        let user = server.user(role, &[(role, "default")]).await;
        let id = server.submit(job("true")).await;
        user.post("/jobs", job("true")).await.expect(submit);
        for part in ["", "/runs", "/tasks", "/events", "/logs"] {
            assert_eq!(
                user.get(&format!("/jobs/{id}{part}")).await.status,
                read,
                "{role} {part}"
            );
        }
        assert_eq!(
            items(&column(&user.read("/jobs").await, "/id")).contains(&json!(id)),
            read == 200
        );
        user.patch(&format!("/jobs/{id}"), json!({"priority": 1}))
            .await
            .expect(change);
        user.post(&format!("/jobs/{id}/cancel"), json!({}))
            .await
            .expect(change);
        user.post(
            "/grants",
            json!({"queue": "default", "group": "g", "role": "view"}),
        )
        .await
        .expect(grant);
        user.post("/jobs", with(job("true"), json!({"queue": "other"})))
            .await
            .expect(403);
        user.patch("/queues/default", json!({"quota": {"gpu": 99}}))
            .await
            .expect(403);
    }
}

#[tokio::test]
async fn rights_follow_groups_and_end_at_once_even_on_open_streams() {
    let server = Server::idle().await;
    let bot = server.user("bot", &[]).await;
    server
        .post(
            "/grants",
            json!({"queue": "default", "group": "vision", "role": "submit"}),
        )
        .await
        .expect(201);
    bot.post("/jobs", job("true")).await.expect(403);
    bot.patch("/users/bot", json!({"groups": ["vision"]}))
        .await
        .expect(403);
    server
        .patch("/users/bot", json!({"groups": ["vision"]}))
        .await
        .expect(200);
    bot.submit(job("true")).await;

    server
        .patch("/users/bot", json!({"disabled": true}))
        .await
        .expect(200);
    bot.get("/me").await.expect(401);
    server
        .patch("/users/bot", json!({"disabled": false}))
        .await
        .expect(200);
    let mut stream = bot.stream("/events?state=failed", None).await;
    let tokens = server.read("/tokens?user=bot").await;
    assert_eq!(column(&tokens, "/token"), json!([null]));
    server
        .delete(&format!("/tokens/{}", text(&tokens["items"][0]["id"])))
        .await
        .expect(204);
    bot.get("/me").await.expect(401);
    assert_eq!(stream.next().await, None);
    assert_eq!(
        server.delete("/users/bot").await.expect(409)["code"],
        "in_use"
    );
}

#[tokio::test]
async fn a_new_password_needs_the_old_one_and_ends_other_logins() {
    let server = Server::idle().await;
    let reply = server
        .post("/users", json!({"name": "a b", "password": "short"}))
        .await;
    assert_eq!(reply.faulty_fields(), json!(["name", "password"]));
    server
        .post(
            "/users",
            json!({"name": "user@example.com", "password": "first password"}),
        )
        .await
        .expect(201);
    let log_in = || Api::log_in(&server.url, "user@example.com", "first password");
    let here = log_in().await;
    let elsewhere = log_in().await;
    let path = "/users/user@example.com";
    let change = |current: &str| json!({"password": "second password", "currentPassword": current});
    let reply = here.patch(path, change("wrong")).await;
    assert_eq!(reply.faulty_fields(), json!(["currentPassword"]));
    here.patch(path, change("first password")).await.expect(200);
    here.get("/me").await.expect(200);
    elsewhere.get("/me").await.expect(401);

    let dump = server.database.dump().await;
    assert!(dump.contains("$argon2id$"));
    assert!(!dump.contains("second password"));
    assert!(!dump.contains(&here.token[4..]));
    let reply = server.patch("/users/root", json!({"admin": false})).await;
    assert_eq!(reply.expect(409)["code"], "last_administrator");
}

#[tokio::test]
async fn guessing_is_cut_off_across_replicas_without_locking_out_other_addresses() {
    let server =
        Server::with(json!({"limits": {"loginAttempts": 3}, "trustForwardedFor": true})).await;
    let replica = server.replica().await;
    let attempt = async |api: &Api, password: &str, from: &str| {
        Reply::to(
            api.request(Method::POST, "/login")
                .header("x-forwarded-for", from)
                .json(&json!({"username": "root", "password": password})),
        )
        .await
    };
    for api in [&server, &replica, &server] {
        attempt(api, "wrong", "192.0.2.1").await.expect(401);
    }
    let refused = attempt(&replica, PASSWORD, "192.0.2.7, 192.0.2.1").await;
    assert_eq!(refused.expect(429)["code"], "too_many_attempts");
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 0);
    attempt(&server, PASSWORD, "192.0.2.2").await.expect(200);
}

#[tokio::test]
async fn the_audit_trail_says_who_changed_what() {
    let server = Server::idle().await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    let id = bot.submit(job("true")).await;
    server
        .patch(&format!("/jobs/{id}"), json!({"priority": 5}))
        .await
        .expect(200);
    bot.act(&id, "cancel").await;
    server.delete(&format!("/jobs/{id}")).await.expect(204);
    let trail = server.read(&format!("/audit?target={id}")).await;
    assert_eq!(
        column(&trail, "/action"),
        json!(["job.delete", "job.cancel", "job.update", "job.submit"])
    );
    assert_eq!(
        column(&trail, "/actor"),
        json!(["root", "bot", "root", "bot"])
    );
    assert_eq!(trail["items"][2]["detail"], json!({"priority": 5}));
}
