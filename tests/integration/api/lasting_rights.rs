//! Rights belong to a queue, a user or a token, and not to a name. They are checked before anything
//! is locked.

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgConnection};

use crate::support::api::Api;
use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

/// Runs SQL in an open transaction, whose locks are held until the connection is dropped.
pub async fn hold_locks(server: &Server, locks: &str) -> PgConnection {
    let mut connection = server.database.connect().await;
    sqlx::raw_sql(AssertSqlSafe(format!("BEGIN; {locks}")))
        .execute(&mut connection)
        .await
        .unwrap();
    connection
}

/// This statement takes the advisory lock under which the scheduler works.
pub const SCHEDULER_LOCK: &str = "SELECT pg_advisory_xact_lock(x'72677461'::int, 1)";

#[tokio::test]
async fn a_queue_that_is_made_again_shows_nothing_of_the_old_one() {
    let server = Server::local().await;
    server
        .post("/queues", json!({"name": "team"}))
        .await
        .expect(201);
    server
        .post(
            "/volumes",
            json!({"name": "private", "claim": "c", "queues": ["team"]}),
        )
        .await
        .expect(201);
    server
        .post(
            "/volumes",
            json!({"name": "shared", "claim": "c", "queues": ["team", "default"]}),
        )
        .await
        .expect(201);
    let owner = server.user("owner", &[("submit", "team")]).await;
    let mut from_start = server.stream("/events", None).await;
    from_start.next_or_heartbeat().await;
    let in_team = with(job("echo secret"), json!({"queue": "team", "jobSet": "s"}));
    let old = owner.run(in_team.clone()).await;
    server.delete("/queues/team").await.expect(204);
    server
        .post("/queues", json!({"name": "team"}))
        .await
        .expect(201);
    let manager = server.user("manager", &[("manage", "team")]).await;

    for part in [
        "", "/logs", "/events", "/runs", "/tasks", "/objects", "/explain",
    ] {
        manager.get(&format!("/jobs/{old}{part}")).await.expect(404);
    }
    manager.delete(&format!("/jobs/{old}")).await.expect(404);
    manager
        .post(&format!("/jobs/{old}/rerun"), json!({}))
        .await
        .expect(404);
    let depending = with(in_team.clone(), json!({"dependsOn": [old]}));
    assert_eq!(
        manager.post("/jobs", depending).await.faulty_fields(),
        json!(["dependsOn[0]"])
    );
    for list in ["/jobs", "/jobsets?owner=owner", "/usage", "/volumes"] {
        assert_eq!(manager.read(list).await["items"], json!([]), "{list}");
    }
    let answer = server.read("/volumes").await;
    assert_eq!(
        column(&answer, "/queues"),
        json!([["team.deleted"], ["default"]])
    );
    server
        .patch("/volumes/private", json!({"readOnly": true}))
        .await
        .expect(200);

    let new = server.run(in_team).await;
    assert_eq!(column(&manager.read("/jobs").await, "/id"), json!([new]));
    assert_eq!(column(&manager.read("/usage").await, "/runs"), json!([1]));
    let mut replayed = manager.stream("/events", Some(&from_start.last_id)).await;
    assert_eq!(replayed.next().await.unwrap()["jobId"], new);
    for reader in [&owner, &*server] {
        assert_eq!(reader.log(&old, "").await, "secret\n");
    }
}

#[tokio::test]
async fn a_new_account_does_not_see_the_usage_of_an_old_one_with_its_name() {
    let server = Server::local().await;
    let old = server.user("intern", &[("submit", "default")]).await;
    let id = old.run(job("true")).await;
    assert_eq!(column(&old.read("/usage").await, "/runs"), json!([1]));
    old.delete(&format!("/jobs/{id}")).await.expect(204);
    server.delete("/users/intern").await.expect(204);

    let new = server.user("intern", &[("submit", "default")]).await;
    assert_eq!(new.read("/usage").await["items"], json!([]));
    assert_eq!(
        column(&server.read("/usage?user=intern").await, "/runs"),
        json!([1])
    );
}

#[tokio::test]
async fn a_preemption_names_its_cause_only_to_those_with_a_role_on_that_queue() {
    let server = Server::local().await;
    for name in ["borrower", "lender"] {
        let queue = json!({
            "name": name,
            "cohort": "c",
            "quota": {"cpu": 1},
            "preemption": {"reclaim": "any"},
        });
        server.post("/queues", queue).await.expect(201);
    }
    let user = server.user("user", &[("submit", "borrower")]).await;
    let sleeper = |queue: &str, cpu: u32| {
        with(
            job("exec sleep 600"),
            json!({"queue": queue, "resources": {"cpu": cpu}}),
        )
    };
    let victim = user.submit(sleeper("borrower", 2)).await;
    user.reaches(&victim, "running").await;
    let mut stream = user.stream("/events?state=stopping", None).await;
    let preemptor = server.submit(sleeper("lender", 1)).await;
    server.reaches(&preemptor, "running").await;

    let seen = json!([
        stream.next().await,
        user.job(&victim).await,
        user.history(&victim, "events").await,
        user.history(&victim, "runs").await,
    ]);
    assert_holds(
        &seen.to_string(),
        "Preempted to give queue lender its share.",
    );
    assert!(!seen.to_string().contains(&preemptor), "{seen:#}");
    server
        .post(
            "/grants",
            json!({"user": "user", "role": "submit", "queue": "lender"}),
        )
        .await
        .expect(201);
    for part in ["events", "runs"] {
        let whole = format!("Preempted for job {preemptor}, to give queue lender its share.");
        assert_holds(&user.history(&victim, part).await.to_string(), &whole);
    }
}

#[tokio::test]
async fn of_patches_at_the_same_moment_none_is_lost() {
    let server = Server::idle().await;
    server
        .post("/pools", json!({"name": "x"}))
        .await
        .expect(201);
    server
        .post("/flavours", json!({"name": "x", "resources": {"cpu": 1}}))
        .await
        .expect(201);
    server
        .post("/volumes", json!({"name": "x", "claim": "first"}))
        .await
        .expect(201);
    for round in 1..=10 {
        let name = format!("v{round}");
        for (path, one, other) in [
            (
                "/pools/x",
                json!({"nodeSelector": {"a": name}}),
                json!({"nodeSelector": {"b": name}}),
            ),
            (
                "/flavours/x",
                json!({"resources": {"cpu": round.to_string()}}),
                json!({"resources": {"gpu": round.to_string()}}),
            ),
            (
                "/volumes/x",
                json!({"claim": name}),
                json!({"queues": [name]}),
            ),
        ] {
            let (first, second) = tokio::join!(
                server.patch(path, one.clone()),
                server.patch(path, other.clone())
            );
            assert_eq!([first.status, second.status], [200, 200]);
            let stored = server.read(path).await;
            assert_eq!(with(with(stored.clone(), one), other), stored, "{path}");
        }
    }
}

#[tokio::test]
async fn an_api_token_makes_none_that_outlives_it() {
    let server = Server::idle().await;
    let expiry = |token: &Value| text(&token["expiresAt"]).parse::<DateTime<Utc>>().unwrap();
    let parent = server
        .post("/tokens", json!({"name": "parent", "expiresIn": "1h"}))
        .await
        .expect(201);
    let with_parent = Api::new(&server.url, text(&parent["token"]));
    server.user("bot", &[]).await;
    for wanted in [
        json!({}),
        json!({"expiresIn": "30d"}),
        json!({"user": "bot"}),
    ] {
        let child = with_parent
            .post("/tokens", with(wanted, json!({"name": "child"})))
            .await
            .expect(201);
        assert_eq!(expiry(&child), expiry(&parent));
    }
    let brief = with_parent
        .post("/tokens", json!({"name": "child", "expiresIn": "1m"}))
        .await
        .expect(201);
    assert!(expiry(&brief) < expiry(&parent));
    let from_login = server
        .post("/tokens", json!({"name": "lasting"}))
        .await
        .expect(201);
    assert!(from_login["expiresAt"].is_null());
}

#[tokio::test]
async fn a_caller_without_rights_is_refused_before_any_lock_is_waited_for() {
    let server = Server::idle().await;
    let stranger = server.user("stranger", &[]).await;
    let viewer = server.user("viewer", &[("view", "default")]).await;
    let id = server
        .submit(with(job("true"), json!({"jobSet": "s"})))
        .await;

    let locks = hold_locks(
        &server,
        &format!("{SCHEDULER_LOCK}; SELECT FROM jobs FOR UPDATE"),
    )
    .await;
    stranger.delete("/jobs/x").await.expect(404);
    for (caller, status) in [(&stranger, 404), (&viewer, 403)] {
        caller.delete(&format!("/jobs/{id}")).await.expect(status);
        caller
            .patch(&format!("/jobs/{id}"), json!({"priority": 1}))
            .await
            .expect(status);
        caller
            .post("/jobsets/s/cancel?owner=root", json!({}))
            .await
            .expect(status);
        for action in ["cancel", "suspend", "resume", "preempt"] {
            caller
                .post(&format!("/jobs/{id}/{action}"), json!({}))
                .await
                .expect(status);
        }
    }
    drop(locks);

    let locks = hold_locks(&server, "LOCK TABLE jobs").await;
    let depending = with(job("true"), json!({"dependsOn": [id, {"jobSet": "s"}]}));
    stranger.post("/jobs", depending.clone()).await.expect(403);
    let reply = stranger
        .post("/jobs", with(depending, json!({"queue": "none"})))
        .await;
    assert_eq!(reply.faulty_fields(), json!(["queue"]));
    drop(locks);
    assert_eq!(items(&server.read("/jobs?state=queued").await).len(), 1);
}

#[tokio::test]
async fn a_queue_that_was_deleted_before_the_upgrade_leaves_its_volumes() {
    let database = Database::empty().await;
    let mut connection = database.connect().await;
    sqlx::migrate!().run_to(1, &mut connection).await.unwrap();
    let as_released = r#"
        INSERT INTO volumes VALUES
            ('a', '{"name": "a", "claim": "c", "queues": ["gone"]}'),
            ('b', '{"name": "b", "claim": "c", "queues": ["gone", "planned"]}');
        INSERT INTO audit (actor, action, target, detail)
        VALUES ('root', 'queue.delete', 'gone', '{}')"#;
    database.execute(as_released).await;

    let server = Server::on(database, json!({})).await;
    let queues = column(&server.read("/volumes").await, "/queues");
    assert_eq!(queues, json!([["gone.deleted"], ["planned"]]));
}
