//! Submitting jobs: defaults, idempotency keys, batches, dry runs, flavours and reruns.

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

async fn post_with_key(api: &Api, path: &str, key: &str, body: &Value) -> Reply {
    Reply::to(
        api.request(Method::POST, path)
            .header("idempotency-key", key)
            .json(body),
    )
    .await
}

#[tokio::test]
async fn image_and_command_make_a_job_with_the_queues_defaults() {
    let server = Server::idle().await;
    let reply = server.post("/jobs", job("true")).await;
    let created = reply.expect(201);
    assert_eq!(created["state"], "queued");
    assert_eq!(created["queue"], "default");
    assert_eq!(created["owner"], "root");
    assert_eq!(created["requests"], json!({"cpu": "1", "memory": "1Gi"}));
    assert_eq!(
        reply.header("location"),
        format!("/api/v1/jobs/{}", text(&created["id"]))
    );

    let stored = server
        .until(text(&created["id"]), "/reason/code", "no_cluster")
        .await;
    assert_eq!(with(created, json!({"reason": stored["reason"]})), stored);
}

#[tokio::test]
async fn a_repeated_key_gives_the_first_job_on_any_replica_and_after_a_crash() {
    let mut server = Server::idle().await;
    let replica = server.replica().await;
    let body = job("true");
    let racing = (0..12).map(|turn| {
        post_with_key(
            if turn % 2 == 0 { &server } else { &replica },
            "/jobs",
            "k",
            &body,
        )
    });
    let replies = futures::future::join_all(racing).await;
    let id = replies[0].expect(201)["id"].clone();
    assert!(replies.iter().all(|reply| reply.expect(201)["id"] == id));
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.header("idempotent-replayed").is_empty())
            .count(),
        1
    );

    server.restart(Signal::SIGKILL).await;
    assert_eq!(
        post_with_key(&server, "/jobs", "k", &body)
            .await
            .expect(201)["id"],
        id
    );
    assert_eq!(
        post_with_key(&server, "/jobs", "k", &job("false"))
            .await
            .expect(409)["code"],
        "idempotency_key_reused"
    );
    assert_eq!(server.job_count().await, 1);

    let other = server.user("other", &[("submit", "default")]).await;
    assert_ne!(
        post_with_key(&other, "/jobs", "k", &body).await.expect(201)["id"],
        id
    );
}

#[tokio::test]
async fn a_batch_is_stored_whole_and_in_order_or_not_at_all() {
    let server = Server::idle().await;
    let named = |name: &str| with(job("true"), json!({"name": name}));
    let faulty = json!({
        "jobs": [named("a"), with(named("b"), json!({"queue": "nope"})), {"command": "true"}],
    });
    let reply = server.post("/jobs/batch", faulty).await;
    assert_eq!(
        reply.faulty_fields(),
        json!(["jobs[1].queue", "jobs[2].image"])
    );
    assert_eq!(server.job_count().await, 0);

    let batch = json!({"jobs": [named("a"), named("b"), named("c")]});
    let first = post_with_key(&server, "/jobs/batch", "k", &batch)
        .await
        .expect(201);
    assert_eq!(column(&first, "/name"), json!(["a", "b", "c"]));
    let reply = post_with_key(&server, "/jobs/batch", "k", &batch).await;
    assert_eq!(column(&reply.expect(201), "/id"), column(&first, "/id"));
    assert_eq!(
        column(&server.read("/jobs").await, "/name"),
        json!(["c", "b", "a"])
    );
}

#[tokio::test]
async fn a_batch_holds_ten_thousand_jobs_and_no_more() {
    let server = Server::idle().await;
    let too_many = server
        .post("/jobs/batch", json!({"jobs": vec![job("true"); 10_001]}))
        .await;
    assert_holds(text(&too_many.expect(422)["detail"]), "at most 10000");
    let created = server
        .post("/jobs/batch", json!({"jobs": vec![job("true"); 10_000]}))
        .await
        .expect(201);
    assert_eq!(items(&created).len(), 10_000);
    assert_eq!(
        server.database.number("SELECT count(*) FROM jobs").await,
        10_000
    );
}

#[tokio::test]
async fn a_dry_run_shows_the_objects_and_stores_nothing() {
    let server = Server::idle().await;
    let spec = with(
        job(["python", "a.py"]),
        json!({"files": {"a.py": "print(1)"}, "resources": {"gpu": 2}}),
    );
    let objects = server
        .post("/jobs?dryRun=true", spec.clone())
        .await
        .expect(200)["objects"]
        .take();
    assert_eq!(column(&objects, "/kind"), json!(["Job", "ConfigMap"]));
    let container = &objects[0]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        container["resources"]["limits"],
        json!({"memory": "1Gi", "nvidia.com/gpu": "2"})
    );
    assert_eq!(
        server.post("/jobs?dryrun=true", spec).await.faulty_fields(),
        json!(["dryrun"])
    );
    assert_eq!(server.job_count().await, 0);
}

#[tokio::test]
async fn a_flavour_sizes_a_job_once_and_for_all() {
    let server = Server::idle().await;
    server
        .post(
            "/flavours",
            json!({"name": "big", "resources": {"cpu": 4, "gpu": 1}}),
        )
        .await
        .expect(201);
    let id = server
        .submit(with(job("true"), json!({"flavour": "big"})))
        .await;
    let clash = with(
        job("true"),
        json!({"flavour": "big", "resources": {"cpu": 2}}),
    );
    assert_eq!(
        server.post("/jobs", clash).await.faulty_fields(),
        json!(["resources.cpu"])
    );
    let reply = server
        .post("/jobs", with(job("true"), json!({"flavour": "bigg"})))
        .await;
    assert_holds(&reply.text(), "did you mean `big`");

    server
        .patch("/flavours/big", json!({"resources": {"cpu": 8}}))
        .await
        .expect(200);
    server.delete("/flavours/big").await.expect(204);
    assert_eq!(
        server.job(&id).await["requests"],
        json!({"cpu": "4", "gpu": "1", "memory": "1Gi"})
    );
}

#[tokio::test]
async fn a_rerun_is_a_new_job_with_overrides() {
    let server = Server::idle().await;
    let id = server
        .submit(with(
            job("true"),
            json!({"env": {"A": "1", "B": "2"}, "resources": {"cpu": 2}}),
        ))
        .await;
    let path = format!("/jobs/{id}/rerun");
    let overrides = json!({"resources": {"memory": "8Gi"}, "env": {"B": null}});
    let again = post_with_key(&server, &path, "k", &overrides)
        .await
        .expect(201);
    assert_eq!(again["rerunOf"], json!(id));
    assert_eq!(again["spec"]["env"], json!({"A": "1"}));
    assert_eq!(again["requests"], json!({"cpu": "2", "memory": "8Gi"}));
    let reply = post_with_key(&server, &path, "k", &overrides).await;
    assert_eq!(reply.expect(201)["id"], again["id"]);
    let reply = server.post(&path, json!({"memory": "8Gi"})).await;
    assert_eq!(reply.faulty_fields(), json!(["memory"]));
    server.post_raw(&path, "").await.expect(201);
    assert_eq!(server.job_count().await, 3);
}
