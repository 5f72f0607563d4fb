//! Schedules. Their ticks are made due by moving them back in the database.

use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, check, column, eventually, items, job, text, with};

/// Its real ticks are a year apart, so none comes during a test but by the rarest chance.
fn yearly(name: &str, changes: Value) -> Value {
    with(
        json!({"name": name, "cron": "17 3 9 8 *", "job": job("sleep 600")}),
        changes,
    )
}

/// Makes the ticks from this year on due, waits until they are dealt with, and returns the latest.
async fn tick_from(server: &Server, name: &str, year: u32) -> Value {
    let update =
        format!("UPDATE schedules SET next_at = '{year}-08-09T03:17:00Z' WHERE name = '{name}'");
    server.database.execute(&update).await;
    let due = "SELECT count(*) FROM schedules WHERE next_at <= now()";
    eventually(async || check(server.database.number(due).await == 0, "a tick is due")).await;
    server.read(&format!("/schedules/{name}")).await["ticks"].take()
}

/// Makes one more tick due, at a time that none has had.
async fn one_tick(server: &Server, name: &str) -> Value {
    server
        .database
        .execute(&format!(
            "UPDATE schedules SET next_at = date_trunc('second', now()) WHERE name = '{name}'"
        ))
        .await;
    let due = "SELECT count(*) FROM schedules WHERE next_at <= now()";
    eventually(async || check(server.database.number(due).await == 0, "a tick is due")).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    server.read(&format!("/schedules/{name}")).await["ticks"][0].take()
}

async fn create(api: &Api, schedule: Value) -> Value {
    api.post("/schedules", schedule).await.expect(201)
}

#[tokio::test]
async fn each_tick_makes_one_job_whatever_the_replicas_do() {
    let server = Server::local().await;
    let _replicas = [server.replica().await, server.replica().await];
    let changes = json!({"catchUp": "all", "overlap": "allow", "job": {"command": "echo $REGATTA_SCHEDULED_AT"}});
    let created = create(&server, yearly("all", changes)).await;
    assert_eq!(items(&created["next"]).len(), 5);
    let ticks = tick_from(&server, "all", 2010).await;
    let count = items(&ticks).len();
    assert!(count >= 16);
    assert_eq!(server.job_count().await, count);
    let oldest = text(&ticks[count - 1]["job"]);
    server.reaches(oldest, "succeeded").await;
    assert_eq!(server.log(oldest, "").await, "2010-08-09T03:17:00Z\n");

    // This is what replicas leave that die between submitting a job and recording its tick.
    server.database.execute("DELETE FROM schedule_ticks").await;
    assert_eq!(tick_from(&server, "all", 2010).await, ticks);
    assert_eq!(server.job_count().await, count);
}

#[tokio::test]
async fn missed_ticks_are_on_record_and_only_the_last_is_made_up_for() {
    let server = Server::idle().await;
    create(&server, yearly("last", json!({}))).await;
    let ticks = tick_from(&server, "last", 2020).await;
    assert!(ticks[0]["job"].is_string());
    assert_holds(
        text(&ticks[1]["skipped"]),
        "Missed ticks since 2020-08-09 03:17 UTC",
    );
    assert_eq!((items(&ticks).len(), server.job_count().await), (2, 1));
}

#[tokio::test]
async fn a_tick_skips_waits_for_or_replaces_a_job_that_has_not_ended() {
    let server = Server::idle().await;
    create(&server, yearly("busy", json!({}))).await;
    let first = one_tick(&server, "busy").await["job"].take();
    assert_holds(
        text(&one_tick(&server, "busy").await["skipped"]),
        text(&first),
    );

    server
        .patch("/schedules/busy", json!({"overlap": "queue"}))
        .await
        .expect(200);
    let second = one_tick(&server, "busy").await["job"].take();
    assert_eq!(
        server.job(text(&second)).await["reason"]["code"],
        "dependency"
    );

    server
        .patch("/schedules/busy", json!({"overlap": "replace"}))
        .await
        .expect(200);
    one_tick(&server, "busy").await;
    assert_eq!(
        column(&server.read("/jobs?jobSet=busy").await, "/state"),
        json!(["queued", "cancelled", "cancelled"])
    );
    assert_eq!(
        server
            .patch("/schedules/busy", json!({"paused": true}))
            .await
            .expect(200)["next"],
        json!([])
    );
}

#[tokio::test]
async fn a_tick_has_the_rights_that_its_owner_has_by_then() {
    let server = Server::idle().await;
    let owner = server.user("owner", &[("submit", "default")]).await;
    create(&owner, yearly("mine", json!({"overlap": "allow"}))).await;
    let other = server.user("other", &[("manage", "default")]).await;
    other.get("/schedules/mine").await.expect(404);
    assert_eq!(
        server
            .job(text(&one_tick(&server, "mine").await["job"]))
            .await["owner"],
        "owner"
    );

    let grant = owner.read("/grants").await["items"][0]["id"].take();
    server.delete(&format!("/grants/{grant}")).await.expect(204);
    assert_holds(
        text(&one_tick(&server, "mine").await["skipped"]),
        "needs the role `submit`",
    );
    server
        .patch("/users/owner", json!({"disabled": true}))
        .await
        .expect(200);
    assert_holds(
        text(&one_tick(&server, "mine").await["skipped"]),
        "is disabled",
    );
}

#[tokio::test]
async fn a_wrong_schedule_is_refused_by_field_and_changes_nothing() {
    let server = Server::idle().await;
    let before = create(&server, yearly("good", json!({}))).await;
    for (changes, field) in [
        (json!({"cron": "0 25 * * *"}), "cron"),
        (json!({"timeZone": "Berlin"}), "timeZone"),
        (json!({"job": {"timeout": "1ms"}}), "job.timeout"),
    ] {
        assert_eq!(
            server
                .post("/schedules", yearly("bad", changes.clone()))
                .await
                .faulty_fields(),
            json!([field])
        );
        assert_eq!(
            server
                .patch("/schedules/good", changes)
                .await
                .faulty_fields(),
            json!([field])
        );
    }
    assert_eq!(server.read("/schedules").await["items"], json!([before]));
}

#[tokio::test]
async fn the_command_line_takes_a_cron_job_and_a_folder_of_code() {
    let server = Server::local().await;
    let cron_job = format!(
        "apiVersion: batch/v1\nkind: CronJob\nmetadata: {{name: old}}\nspec:\n  schedule: '17 3 9 8 *'\n  concurrencyPolicy: Forbid\n  \
         jobTemplate:\n    spec:\n      backoffLimit: 0\n      template:\n        spec:\n          restartPolicy: Never\n          \
         containers: [{{name: main, image: '{IMAGE}', command: [sh, -c, 'echo at $REGATTA_SCHEDULED_AT']}}]\n"
    );
    let with_code = yearly(
        "new",
        json!({"job": {"code": "code", "command": "cat note"}}),
    )
    .to_string();
    let project = Project::with(&[
        ("cron.yaml", &cron_job),
        ("in/new.json", &with_code),
        ("in/code/note", "from the folder"),
    ]);
    assert_holds(
        &project.cli(&server, &["submit", "cron.yaml"]).await.stderr,
        "regatta schedule create -f",
    );
    for (file, name, printed) in [
        ("cron.yaml", "old", "at 20"),
        ("in/new.json", "new", "from the folder"),
    ] {
        project
            .ok(&server, &["schedule", "create", "-f", file])
            .await;
        let id = one_tick(&server, name).await["job"].take();
        server.logged(text(&id), printed).await;
    }
    assert_holds(
        &project.ok(&server, &["schedule", "list"]).await.stdout,
        "17 3 9 8 *",
    );
    project.ok(&server, &["schedule", "delete", "old"]).await;
    assert_eq!(
        column(&server.read("/schedules").await, "/name"),
        json!(["new"])
    );
}

#[tokio::test]
async fn a_refused_tick_replaces_nothing() {
    let server = Server::idle().await;
    create(&server, yearly("kept", json!({"overlap": "replace"}))).await;
    let first = one_tick(&server, "kept").await["job"].take();
    server
        .patch("/queues/default", json!({"state": "closed"}))
        .await
        .expect(200);
    assert_holds(text(&one_tick(&server, "kept").await["skipped"]), "refused");
    assert_eq!(server.job(text(&first)).await["state"], "queued");
}

#[tokio::test]
async fn ticks_that_are_all_made_up_for_do_not_skip_one_another() {
    let server = Server::idle().await;
    create(&server, yearly("all", json!({"catchUp": "all"}))).await;
    let ticks = tick_from(&server, "all", 2022).await;
    assert!(items(&ticks).len() > 1);
    assert_eq!(server.job_count().await, items(&ticks).len());
}

#[tokio::test]
async fn apply_creates_a_schedule_and_changes_only_what_differs() {
    let server = Server::idle().await;
    let project = Project::with(&[]);
    for (cron, outcome) in [
        ("@yearly", "created"),
        ("@yearly", "unchanged"),
        ("17 3 9 8 *", "updated"),
    ] {
        let file = json!({"schedules": [yearly("filed", json!({"cron": cron}))]});
        project.write("lab.json", file.to_string());
        let applied = project.ok(&server, &["apply", "-f", "lab.json"]).await;
        assert_eq!(applied.stdout, format!("schedules/filed {outcome}\n"));
    }
}
