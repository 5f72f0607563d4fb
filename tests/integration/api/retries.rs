//! Which failures are retried, and what retention removes of old jobs.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, items, job, text, with};

#[tokio::test]
async fn retries_are_selected_by_exit_code_and_back_off() {
    let server = Server::local().await;
    let failing = |retry| {
        with(
            job("exit $((40 + REGATTA_ATTEMPT))"),
            json!({"retry": retry}),
        )
    };
    for retry in [
        json!({"limit": 9, "onExitCodes": [41, 42], "backoff": "1s"}),
        json!({"limit": 9, "exceptExitCodes": [43]}),
    ] {
        let id = server.submit(failing(retry)).await;
        let failed_job = server.reaches(&id, "failed").await;
        assert_holds(
            text(&failed_job["reason"]["message"]),
            "does not select this failure",
        );
        assert_eq!(
            server.runs(&id, "/outcome/exitCode").await,
            json!([41, 42, 43])
        );
        assert_eq!(
            server.runs(&id, "/outcome/category").await,
            json!(["program", "program", "program"])
        );
    }
    let waited = "
        SELECT count(*) FROM runs a
        JOIN runs b ON (b.job_id, b.attempt) = (a.job_id, a.attempt + 1)
        JOIN job_specs s ON s.job_id = a.job_id
        WHERE s.spec -> 'retry' ? 'backoff'
          AND b.created_at >= a.finished_at + a.attempt * interval '1s' - interval '50ms'";
    assert_eq!(server.database.number(waited).await, 2);
    for (retry, field) in [
        (json!({"backoff": "1s"}), "limit"),
        (json!({"limit": 1, "onExitCodes": [0]}), "onExitCodes"),
        (json!({"limit": 1, "memoryFactor": 0.5}), "memoryFactor"),
    ] {
        let reply = server.post("/jobs", failing(retry)).await;
        assert_eq!(reply.faulty_fields(), json!([format!("retry.{field}")]));
    }
}

#[tokio::test]
async fn old_jobs_and_audit_entries_go_and_their_usage_stays() {
    let mut server = Server::local().await;
    let old = server.run(job("echo old")).await;
    let recent = server.run(job("echo recent")).await;
    let endless = server.submit(job("exec sleep 600")).await;
    let waiting = server
        .submit(with(job("true"), json!({"dependsOn": [endless]})))
        .await;
    let ageing = format!(
        "UPDATE jobs SET created_at = now() - interval '200 days';
         UPDATE jobs SET finished_at = now() - interval '91 days' WHERE id = '{old}';
         UPDATE jobs SET created_at = now() - interval '401 days' WHERE id = '{old}'"
    );
    server.database.execute(&ageing).await;
    server.restart(nix::sys::signal::Signal::SIGTERM).await;
    eventually(async || {
        let left = items(&server.read(&format!("/audit?target={old}")).await).len();
        check(left == 0, "the audit entry is still there")
    })
    .await;
    server.get(&format!("/jobs/{old}")).await.expect(404);
    for (table, left) in [
        ("events", 0),
        ("job_specs", 0),
        ("log_chunks", 0),
        ("usage", 1),
    ] {
        assert_eq!(
            server
                .database
                .number(&format!(
                    "SELECT count(*) FROM {table} WHERE job_id = '{old}'"
                ))
                .await,
            left,
            "{table}"
        );
    }
    assert_eq!(server.log(&recent, "").await, "recent\n");
    assert_eq!(server.job(&waiting).await["state"], "queued");
}
