//! Quotas, borrowing, preemption, the states of a queue, explanations and usage.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

fn gpu_job(count: u32, fields: Value) -> Value {
    with(
        with(job("exec sleep 600"), json!({"resources": {"gpu": count}})),
        fields,
    )
}

/// Submits a job and waits until it runs.
async fn start_job(server: &Server, job: Value) -> String {
    let id = server.submit(job).await;
    server.reaches(&id, "running").await;
    id
}

#[tokio::test]
async fn two_replicas_never_admit_more_than_the_quota() {
    let server = Server::local().await;
    let replica = server.replica().await;
    server
        .patch("/queues/default", json!({"quota": {"gpu": 3}}))
        .await
        .expect(200);
    let ids = futures::future::join_all((0..24).map(|turn| {
        [&server, &replica][turn % 2].submit(gpu_job(1, json!({"command": "sleep 0.2"})))
    }))
    .await;
    for id in &ids {
        server.reaches(id, "succeeded").await;
    }
    let most_at_once = "
        SELECT max((
            SELECT count(*) FROM runs b
            WHERE b.created_at <= a.created_at AND b.finished_at > a.created_at
        ))
        FROM runs a";
    assert_eq!(server.database.number(most_at_once).await, 3);
}

#[tokio::test]
async fn a_job_that_could_never_be_admitted_is_refused_with_the_numbers_and_a_lowered_quota_kills_nothing()
 {
    let server = Server::local().await;
    server
        .patch(
            "/queues/default",
            json!({"cohort": "lab", "quota": {"gpu": 4}, "borrowingLimit": {"gpu": 2}}),
        )
        .await
        .expect(200);
    server
        .post(
            "/queues",
            json!({"name": "other", "cohort": "lab", "quota": {"gpu": 8}}),
        )
        .await
        .expect(201);
    let reply = server.post("/jobs", gpu_job(7, json!({}))).await;
    assert_holds(
        text(&reply.expect(422)["detail"]),
        "needs 7 gpu, and the most that queue default can get in pool default is 6",
    );

    let large = start_job(&server, gpu_job(6, json!({}))).await;
    let waiting = server.submit(gpu_job(5, json!({}))).await;
    server
        .patch("/queues/default", json!({"quota": {"gpu": 1}}))
        .await
        .expect(200);
    server.until(&waiting, "/reason/code", "over_quota").await;
    server.run(job("true")).await;
    assert_eq!(server.job(&large).await["state"], "running");
}

#[tokio::test]
async fn a_queue_that_makes_no_sense_is_refused_by_field() {
    let server = Server::idle().await;
    for (fields, field) in [
        (
            json!({"quota": {"gpu": 1}, "lendingLimit": {"gpu": 1}}),
            "lendingLimit",
        ),
        (
            json!({"cohort": "x", "quota": {"gpu": 1}, "lendingLimit": {"gpu": 2}}),
            "lendingLimit.gpu",
        ),
        (json!({"pools": [{"pool": "nope"}]}), "pools[0].pool"),
        (
            json!({"pools": [{"pool": "default"}], "quota": {"gpu": 1}}),
            "pools",
        ),
        (json!({"weight": 0}), "weight"),
        (json!({"state": "paused"}), "state"),
    ] {
        let reply = server
            .post("/queues", with(json!({"name": "q"}), fields))
            .await;
        assert_eq!(reply.faulty_fields(), json!([field]));
    }
    server
        .post("/queues", json!({"name": "q"}))
        .await
        .expect(201);
    let id = server
        .submit(with(job("true"), json!({"queue": "q"})))
        .await;
    assert_holds(
        text(&server.delete("/queues/q").await.expect(409)["detail"]),
        &id,
    );
}

#[tokio::test]
async fn a_lender_takes_its_quota_back_and_the_borrower_keeps_its_place_and_its_retries() {
    let server = Server::local().await;
    for name in ["owner", "borrower"] {
        server
            .post(
                "/queues",
                json!({"name": name, "cohort": "lab", "quota": {"gpu": 2}}),
            )
            .await
            .expect(201);
    }
    let borrowing = || {
        gpu_job(
            2,
            json!({"queue": "borrower", "retry": {"infrastructure": 0}}),
        )
    };
    let within = start_job(&server, borrowing()).await;
    let above = start_job(&server, borrowing()).await;
    let later = server.submit(borrowing()).await;
    let owners = start_job(&server, gpu_job(2, json!({"queue": "owner"}))).await;
    assert_holds(
        text(&server.history(&above, "runs").await[0]["outcome"]["reason"]["message"]),
        &owners,
    );

    server.act(&owners, "cancel").await;
    assert_eq!(server.reaches(&above, "running").await["attempts"], 2);
    assert_eq!(server.job(&within).await["attempts"], 1);
    assert_eq!(server.job(&later).await["state"], "queued");
}

#[tokio::test]
async fn a_queue_can_be_held_drained_and_closed() {
    let server = Server::local().await;
    let set_state = async |state: &str| {
        server
            .patch("/queues/default", json!({"state": state}))
            .await
            .expect(200)
    };
    let movable = start_job(&server, gpu_job(1, json!({}))).await;
    let fixed = start_job(&server, gpu_job(1, json!({"preemptible": false}))).await;
    set_state("held").await;
    let waiting = server.submit(job("true")).await;
    server.until(&waiting, "/reason/code", "queue_held").await;
    assert_eq!(server.job(&movable).await["state"], "running");

    set_state("draining").await;
    server.reaches(&movable, "queued").await;
    assert_eq!(server.job(&fixed).await["state"], "running");
    set_state("closed").await;
    assert_eq!(
        server.post("/jobs", job("true")).await.expect(409)["code"],
        "queue_closed"
    );
    server.reaches(&waiting, "succeeded").await;
}

#[tokio::test]
async fn a_user_at_their_cap_hides_nobody_and_cannot_raise_their_priority_past_the_queues() {
    let server = Server::local().await;
    server
        .patch(
            "/queues/default",
            json!({"userQuota": {"gpu": 1}, "maxPriority": "high"}),
        )
        .await
        .expect(200);
    let greedy = server.user("greedy", &[("submit", "default")]).await;
    let array = gpu_job(1, json!({"array": 600, "jobSet": "s"}));
    let created = greedy.post("/jobs", array).await.expect(201);
    let first = text(&created["id"]).to_owned();
    greedy.reaches(&first, "running").await;
    server
        .run(gpu_job(1, json!({"command": "true", "priority": 999})))
        .await;
    server
        .run(gpu_job(1, json!({"command": "true", "priority": -1})))
        .await;
    assert_eq!(
        greedy.read("/jobsets/s").await["counts"],
        json!({"running": 1, "queued": 599})
    );

    let reply = greedy
        .post("/jobs", gpu_job(1, json!({"priority": 101})))
        .await;
    assert_eq!(reply.faulty_fields(), json!(["priority"]));
    for path in [format!("/jobs/{first}"), "/jobsets/s".to_owned()] {
        let reply = greedy.patch(&path, json!({"priority": "very-high"})).await;
        assert_eq!(reply.faulty_fields(), json!(["priority"]));
    }
}

#[tokio::test]
async fn suspension_frees_the_quota_and_each_step_is_safe_to_repeat() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"quota": {"gpu": 1}}))
        .await
        .expect(200);
    let first = start_job(&server, gpu_job(1, json!({}))).await;
    let second = server
        .submit(gpu_job(1, json!({"preemptible": false})))
        .await;
    for action in ["suspend", "suspend"] {
        server.act(&first, action).await;
    }
    server.reaches(&first, "suspended").await;
    server.reaches(&second, "running").await;
    for action in ["suspend", "preempt"] {
        server
            .post(&format!("/jobs/{second}/{action}"), json!({}))
            .await
            .expect(409);
    }
    for (action, state) in [
        ("resume", "queued"),
        ("resume", "queued"),
        ("preempt", "queued"),
        ("suspend", "suspended"),
        ("resume", "queued"),
    ] {
        assert_eq!(server.act(&first, action).await["state"], state);
    }
    server.act(&second, "cancel").await;
    server.reaches(&first, "running").await;
    server.act(&first, "preempt").await;
    server.until(&first, "/attempts", 3).await;
}

#[tokio::test]
async fn an_explanation_says_what_is_short_and_who_holds_it() {
    let server = Server::local().await;
    for name in ["ours", "theirs"] {
        server
            .post(
                "/queues",
                json!({"name": name, "cohort": "lab", "quota": {"gpu": 4}}),
            )
            .await
            .expect(201);
    }
    let bot = server.user("bot", &[("submit", "ours")]).await;
    let running_job = start_job(&server, gpu_job(3, json!({"queue": "ours"}))).await;
    start_job(&server, gpu_job(4, json!({"queue": "theirs"}))).await;
    let first = bot.submit(gpu_job(4, json!({"queue": "ours"}))).await;
    let second = bot.submit(gpu_job(2, json!({"queue": "ours"}))).await;

    let explanation = bot.read(&format!("/jobs/{first}/explain")).await;
    assert_holds(
        text(&explanation["reason"]["message"]),
        "it needs 4 gpu and 1 is available",
    );
    let holders = json!([
        {"queue": "theirs", "owner": null, "job": null, "amount": "4"},
        {"queue": "ours", "owner": "root", "job": running_job, "amount": "3"},
    ]);
    assert_eq!(
        explanation["pools"][0]["shortages"],
        json!([
            {"resource": "gpu", "needed": "4", "available": "1", "short": "3", "holders": holders},
        ])
    );
    assert_eq!(
        bot.read(&format!("/jobs/{second}/explain")).await["position"],
        2
    );
    let finished = server.cli(&["why", &first]).await;
    assert_holds(
        &finished.stdout,
        &format!("3 is held by {running_job} of root in queue ours"),
    );
}

#[tokio::test]
async fn usage_is_cut_to_the_range_and_outlives_its_jobs() {
    let server = Server::local().await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    let sized = |team: &str| {
        with(
            job("true"),
            json!({
                "replicas": 2,
                "resources": {"cpu": "1500m", "memory": "4Gi", "gpu": 1},
                "labels": {"team": team},
            }),
        )
    };
    for id in [
        bot.run(sized("vision")).await,
        server.run(sized("vision")).await,
        server.run(sized("speech")).await,
    ] {
        server.delete(&format!("/jobs/{id}")).await.expect(204);
    }
    server
        .database
        .execute(
            "UPDATE usage SET admitted_at = '2026-01-01 22:00Z', ended_at = '2026-01-02 03:00Z'",
        )
        .await;

    let day = "/usage?since=2026-01-02&until=2026-01-03";
    let by_team = server.read(&format!("{day}&groupBy=label:team")).await;
    assert_eq!(
        items(&by_team)[1],
        json!({
            "queue": null,
            "user": null,
            "label": "vision",
            "runs": 2,
            "cpuHours": 18.0,
            "memoryGibHours": 48.0,
            "gpuHours": 12.0,
        })
    );
    assert_eq!(column(&bot.read(day).await, "/user"), json!(["bot"]));
    let csv = server.get(&format!("{day}&format=csv&user=bot")).await;
    assert_eq!(
        csv.text(),
        "queue,user,label,runs,cpuHours,memoryGibHours,gpuHours\r\n\
         default,bot,,1,9.000000,24.000000,6.000000\r\n"
    );
    assert_eq!(
        server.get("/usage?groupBy=team").await.faulty_fields(),
        json!(["groupBy"])
    );

    start_job(&server, gpu_job(1, json!({}))).await;
    let since = server.read("/me").await["createdAt"].take();
    let usage = server.read(&format!("/usage?since={}", text(&since))).await;
    assert!(usage["items"][0]["gpuHours"].as_f64() > Some(0.0));
}

#[tokio::test]
async fn any_number_of_jobs_that_could_run_nowhere_hide_no_other_and_return_when_they_can() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"state": "held"}))
        .await
        .expect(200);
    let first = server.submit(gpu_job(2, json!({"array": 1100}))).await;
    server
        .patch(
            "/queues/default",
            json!({"state": "open", "quota": {"gpu": 1}}),
        )
        .await
        .expect(200);
    server.run(job("true")).await;
    assert_eq!(server.job(&first).await["reason"]["code"], "over_quota");
    server
        .patch("/queues/default", json!({"quota": {"gpu": 2}}))
        .await
        .expect(200);
    server.reaches(&first, "running").await;

    server
        .patch("/pools/default", json!({"nodeSelector": {"zone": "east"}}))
        .await
        .expect(200);
    let elsewhere = with(
        job("true"),
        json!({"podTemplate": {"spec": {"nodeSelector": {"zone": "west"}}}}),
    );
    assert_eq!(
        server.post("/jobs", elsewhere).await.faulty_fields(),
        json!(["queue"])
    );
}
