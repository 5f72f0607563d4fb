//! A queue's limits on time and on the number of jobs, and a job's own times.

use chrono::{SubsecRound, TimeDelta, Utc};
use futures::future::join_all;
use regatta_model::DateTime;
use serde_json::json;

use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{assert_holds, job, text, with};

#[tokio::test]
async fn only_a_manager_gets_past_the_longest_timeout_at_submission_or_later() {
    let server = Server::idle().await;
    let limits = json!({"name": "short", "defaultTimeout": "1h", "maxTimeout": "8h", "allowNonPreemptible": false});
    server.post("/queues", limits).await.expect(201);
    let user = server
        .user("user", &[("submit", "short"), ("submit", "default")])
        .await;
    let manager = server.user("manager", &[("manage", "short")]).await;
    let in_short = |changes| with(with(job("true"), json!({"queue": "short"})), changes);

    let id = user.submit(in_short(json!({}))).await;
    assert_eq!(user.job(&id).await["spec"]["timeout"], "1h");
    let greedy = in_short(json!({"timeout": "9h", "gracePeriod": "1d", "preemptible": false}));
    assert_eq!(
        user.post("/jobs", greedy.clone()).await.faulty_fields(),
        json!(["gracePeriod", "preemptible", "timeout"])
    );
    manager.submit(greedy).await;

    let path = format!("/jobs/{id}");
    for timeout in ["0", "9h"] {
        assert_eq!(
            user.patch(&path, json!({"timeout": timeout}))
                .await
                .faulty_fields(),
            json!(["timeout"])
        );
    }
    manager
        .patch(&path, json!({"timeout": "2d"}))
        .await
        .expect(200);
    user.patch(&path, json!({"timeout": "1d"}))
        .await
        .expect(200);

    let moving = format!("/jobs/{}", user.submit(job("true")).await);
    assert_eq!(
        user.patch(&moving, json!({"queue": "short", "timeout": "9h"}))
            .await
            .faulty_fields(),
        json!(["timeout"])
    );
    let moved = user.patch(&moving, json!({"queue": "short"})).await;
    assert_eq!(moved.expect(200)["spec"]["timeout"], "1h");
    let contradiction = server
        .patch("/queues/short", json!({"defaultTimeout": "9h"}))
        .await;
    assert_eq!(contradiction.faulty_fields(), json!(["defaultTimeout"]));
}

#[tokio::test]
async fn a_users_jobs_never_pass_the_cap_however_they_arrive() {
    let server = Server::idle().await;
    let replica = server.replica().await;
    server
        .post("/queues", json!({"name": "few", "maxJobsPerUser": 5}))
        .await
        .expect(201);
    let capped = with(job("true"), json!({"queue": "few"}));
    server
        .post("/jobs", with(capped.clone(), json!({"array": 6})))
        .await
        .expect(409);

    let replies =
        join_all((0..20).map(|turn| [&server, &replica][turn % 2].post("/jobs", capped.clone())))
            .await;
    let accepted: Vec<_> = replies.iter().filter(|reply| reply.status == 201).collect();
    assert_eq!((accepted.len(), server.job_count().await), (5, 5));
    let moving = format!("/jobs/{}", server.submit(job("true")).await);
    server
        .patch(&moving, json!({"queue": "few"}))
        .await
        .expect(409);

    server
        .user("other", &[("submit", "few")])
        .await
        .submit(capped)
        .await;
    server
        .act(text(&accepted[0].expect(201)["id"]), "cancel")
        .await;
    server
        .patch(&moving, json!({"queue": "few"}))
        .await
        .expect(200);
}

#[tokio::test]
async fn a_manager_can_force_a_protected_run_off_and_its_owner_cannot() {
    let server = Server::local().await;
    let owner = server.user("owner", &[("submit", "default")]).await;
    let manager = server.user("manager", &[("manage", "default")]).await;
    let id = owner
        .submit(with(job("sleep 600"), json!({"preemptible": false})))
        .await;
    owner.reaches(&id, "running").await;
    manager
        .post(&format!("/jobs/{id}/suspend"), json!({}))
        .await
        .expect(409);
    owner
        .post(&format!("/jobs/{id}/preempt?force"), json!({}))
        .await
        .expect(403);
    Project::with(&[])
        .ok(&manager, &["suspend", "--force", &id])
        .await;
    owner.reaches(&id, "suspended").await;
}

#[tokio::test]
async fn a_run_is_no_victim_before_its_least_running_time() {
    let server = Server::local().await;
    let queue = json!({"quota": {"cpu": 1}, "preemption": {"minRuntime": "6s"}});
    server.patch("/queues/default", queue).await.expect(200);
    let victim = server.submit(job("sleep 600")).await;
    server.reaches(&victim, "running").await;
    server
        .run(with(job("true"), json!({"priority": 100})))
        .await;
    let first_run = server.history(&victim, "runs").await[0].take();
    let time = |field: &str| text(&first_run[field]).parse::<DateTime>().unwrap();
    assert!(
        time("finishedAt") - time("startedAt") >= TimeDelta::seconds(6),
        "{first_run}"
    );
}

#[tokio::test]
async fn a_job_waits_for_its_time_and_holds_up_no_other() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"order": "strict"}))
        .await
        .expect(200);
    let time = Utc::now().trunc_subsecs(0) + TimeDelta::seconds(5);
    let distant = server
        .submit(with(
            job("true"),
            json!({"notBefore": time + TimeDelta::days(1)}),
        ))
        .await;
    let soon = server
        .run(with(job("true"), json!({"notBefore": time})))
        .await;
    assert!(
        text(&server.job(&soon).await["startedAt"])
            .parse::<DateTime>()
            .unwrap()
            >= time
    );
    assert_eq!(server.job(&distant).await["reason"]["code"], "not_before");
    assert_holds(
        &server.cli(&["why", &distant]).await.stdout,
        "may not start before",
    );
}

#[tokio::test]
async fn a_timeout_requeues_as_often_as_asked_and_spends_no_retry() {
    let server = Server::local().await;
    let fields =
        json!({"timeout": "1s", "requeueOnTimeout": 2, "retry": {"limit": 0, "infrastructure": 0}});
    let id = server.submit(with(job("sleep 600"), fields)).await;
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "timeout"
    );
    assert_eq!(
        server.runs(&id, "/outcome/verdict").await,
        json!(["preempted", "preempted", "failed"])
    );
}

#[tokio::test]
async fn a_dry_run_of_apply_shows_each_field_and_changes_nothing() {
    let server = Server::idle().await;
    let file = "queues:\n- {name: default, maxTimeout: 8h, quota: {gpu: 4}}\n- {name: new}\nusers:\n- {name: bot, kind: bot}\n\
                grants:\n- {queue: new, user: bot, role: submit}\n";
    let project = Project::with(&[("lab.yaml", file)]);
    let before = server.read("/audit").await;
    let shown = project
        .ok(&server, &["apply", "-f", "lab.yaml", "--dry-run"])
        .await
        .stdout;
    let expected = "queues/default would be updated\n  maxTimeout: - -> 8h\n  quota.gpu: - -> 4\nqueues/new would be created\n\
                    users/bot would be created\ngrants/new/bot/submit would be created\n";
    assert_eq!(shown, expected);
    assert_eq!(server.read("/audit").await, before);
}
