//! Where blobs are kept, and when they go.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::project::Project;
use crate::support::relay::Relay;
use crate::support::s3::S3;
use crate::support::server::Server;
use crate::support::{check, eventually, job};

const BLOBS: &str = "SELECT count(*) FROM blobs";

/// Orphans are collected when a server starts, and then only every few minutes.
async fn collect_orphans_until(server: &mut Server, query: &str, wanted: i64) {
    eventually(async || {
        server.restart(Signal::SIGTERM).await;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let found = server.database.number(query).await;
        check(found == wanted, format!("{query} gives {found}"))
    })
    .await;
}

#[tokio::test]
async fn blobs_go_with_their_last_job_but_not_while_they_are_arriving() {
    let mut server = Server::local().await;
    let project = Project::with(&[("code", "the code")]);
    let first = project
        .submit(
            &server,
            "--code . --outputs out",
            "mkdir out; echo both > out/a; echo own > out/b",
        )
        .await;
    let second = project
        .submit(
            &server,
            "--code . --outputs out",
            "mkdir out; echo both > out/a",
        )
        .await;
    for id in [&first, &second] {
        server.reaches(id, "succeeded").await;
    }
    server
        .post_raw("/blobs", b"\0\0\0\x08arriving")
        .await
        .expect(204);
    assert_eq!(server.database.number(BLOBS).await, 4);

    server.delete(&format!("/jobs/{first}")).await.expect(204);
    collect_orphans_until(&mut server, BLOBS, 3).await;
    let long_ago = "UPDATE snapshots SET used_at = '2000-01-01';
                    UPDATE blob_holders SET arriving_since = '2000-01-01' WHERE arriving_since IS NOT NULL";
    server.database.execute(long_ago).await;
    collect_orphans_until(&mut server, BLOBS, 2).await;
    project
        .ok(&server, &["download", &second, "--code", "--to", "back"])
        .await;
    project
        .ok(&server, &["download", &second, "--to", "back"])
        .await;
    assert_eq!(project.shell("cat back/out/a back/code"), "both\nthe code");

    server.delete(&format!("/jobs/{second}")).await.expect(204);
    collect_orphans_until(&mut server, BLOBS, 0).await;
    assert_eq!(
        server
            .database
            .number("SELECT bytes FROM storage_use")
            .await,
        0
    );
}

#[tokio::test]
async fn new_blobs_go_to_s3_and_its_outage_loses_nothing() {
    let mut server = Server::local().await;
    let project = Project::with(&[("src/old", "in the database\n")]);
    let old = project
        .submit(&server, "--code src --outputs old", "echo kept")
        .await;
    server.reaches(&old, "succeeded").await;

    let s3 = S3::start().await;
    let relay = Relay::to(&s3.url).await;
    server.stop(Signal::SIGTERM).await;
    server
        .resume(json!({"storage": {"url": "s3://regatta/lab", "endpoint": relay.url}}))
        .await;
    project.write("src/new", "in S3\n");
    let go = project.path("go");
    let script = format!(
        "echo begun; until [ -e {} ]; do sleep 0.1; done; cat old new > both; echo ended",
        go.display()
    );
    let id = project
        .submit(&server, "--code src --outputs both", &script)
        .await;
    server.logged(&id, "begun").await;
    assert_eq!(s3.count_objects("lab/blobs/").await, 1);

    relay.cut();
    project.write("go", "");
    server.logged(&id, "ended").await;
    server.run(job("true")).await;
    eventually(async || {
        check(
            server.process.stderr().contains("could not move files"),
            "nothing has failed yet",
        )
    })
    .await;
    assert_eq!(server.job(&id).await["state"], "running");
    relay.lead_to(&s3.url);
    server.reaches(&id, "succeeded").await;
    project.ok(&server, &["download", &id]).await;
    assert_eq!(project.read("both"), "in the database\nin S3\n");

    server.delete(&format!("/jobs/{id}")).await.expect(204);
    let long_ago = "UPDATE snapshots SET used_at = '2000-01-01'; UPDATE stray_objects SET remove_after = now()";
    server.database.execute(long_ago).await;
    let left =
        "SELECT (SELECT count(object_key) FROM blobs) + (SELECT count(*) FROM stray_objects)";
    collect_orphans_until(&mut server, left, 0).await;
    assert_eq!(s3.count_objects("lab/blobs/").await, 0);
    project.ok(&server, &["download", &old]).await;
}

#[tokio::test]
async fn the_logs_of_ended_jobs_move_to_s3_and_go_with_their_job_or_their_day() {
    const IN_DATABASE: &str = "SELECT count(*) FROM log_chunks WHERE get_byte(data, 0) = 1";
    let mut server = Server::local().await;
    let large = server
        .run(job("head -c 9000000 /dev/urandom | base64; echo last"))
        .await;
    let small = server.run(job("echo small")).await;
    let whole = server.log(&large, "").await;

    let s3 = S3::start().await;
    let relay = Relay::to(&s3.url).await;
    relay.cut();
    server.stop(Signal::SIGTERM).await;
    server
        .resume(json!({"storage": {"url": "s3://regatta/lab", "endpoint": relay.url}}))
        .await;
    eventually(async || {
        check(
            server.process.stderr().contains("move logs to S3"),
            "nothing has failed yet",
        )
    })
    .await;
    assert_eq!(server.log(&small, "").await, "small\n");

    relay.lead_to(&s3.url);
    eventually(async || {
        check(
            server.database.number(IN_DATABASE).await == 0,
            "some have not moved",
        )
    })
    .await;
    assert!(server.log(&large, "").await == whole);
    assert_eq!(server.log(&large, "tail=1").await, "last\n");
    assert_eq!(server.log(&small, "search=mal").await, "small\n");
    assert!(s3.count_objects("lab/logs/").await > 2);

    relay.cut();
    server.get(&format!("/jobs/{small}/logs")).await.expect(503);
    relay.lead_to(&s3.url);

    server.delete(&format!("/jobs/{large}")).await.expect(204);
    server
        .database
        .execute("UPDATE stray_objects SET remove_after = now()")
        .await;
    let known = "SELECT (SELECT count(*) FROM log_objects) + (SELECT count(*) FROM stray_objects)";
    collect_orphans_until(&mut server, known, 1).await;
    assert_eq!(s3.count_objects("lab/").await, 1);
    server
        .database
        .execute("UPDATE log_objects SET day = '2020-01-01'")
        .await;
    collect_orphans_until(&mut server, known, 0).await;
    assert_eq!(s3.count_objects("lab/").await, 0);
}
