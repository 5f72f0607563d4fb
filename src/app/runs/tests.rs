//! The executor protocol against real PostgreSQL, with reports in orders that a cluster gives only
//! by accident.

use std::time::{Duration, Instant};

use regatta_model::input::{Document, decode};
use regatta_model::job::JobState;
use regatta_model::job::log::{Entry, EntryKind, Stream};
use regatta_model::job::run::{ContainerKind, RunId, Verdict};
use regatta_model::protocol::{
    Ack, ControlPlane, Delta, HeldRun, LeaseRequest, LogBatch, Progress, ProtocolError,
};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::{Value, json};

use crate::app::rig::{Rig, claim_as_new_executor, ended, report, request_with_room, running};
use crate::db;

fn log_batch(run: &RunId, number: i64, text: Vec<u8>) -> LogBatch {
    let stream = Stream {
        number: 0,
        task: "main".to_owned(),
        pod: "main".to_owned(),
        pod_uid: "main".to_owned(),
        container: "main".to_owned(),
        kind: ContainerKind::Main,
        restart: 0,
        alone: true,
        position: None,
        file_bytes: 0,
        closed: false,
        tally: None,
        printed_at: None,
    };
    let entry = Entry {
        stream: 0,
        kind: EntryKind::Line,
        time: 1,
        bytes: text.into(),
    };
    LogBatch {
        samples: Default::default(),
        run: run.clone(),
        number,
        streams: vec![stream],
        entries: vec![entry],
    }
}

#[tokio::test]
async fn late_news_changes_nothing() {
    let rig = Rig::new().await;
    let first = rig.admit().await;
    assert_eq!(rig.report(&first, "a", running()).await, Ack::Accepted);
    let waiting = Progress::Waiting(Reason::new(ReasonCode::Creating, "x"));
    rig.report(&first, "a", waiting).await;
    let ack = rig
        .report(&first, "another", ended(Verdict::Succeeded))
        .await;
    assert_eq!(ack, Ack::Obsolete);
    assert_eq!(rig.state(&first).await, JobState::Running);

    rig.report(&first, "a", ended(Verdict::Failed)).await;
    rig.schedule().await;
    let ack = rig.report(&first, "a", ended(Verdict::Failed)).await;
    assert_eq!(ack, Ack::Obsolete);

    let second = RunId {
        job: first.job.clone(),
        attempt: 2,
    };
    rig.report(&second, "b", ended(Verdict::Succeeded)).await;
    for late in [running(), ended(Verdict::Aborted)] {
        assert_eq!(rig.report(&second, "b", late).await, Ack::Obsolete);
    }
    let expected = [
        "submitted",
        "admitted",
        "running",
        "requeued",
        "admitted",
        "succeeded",
    ];
    assert_eq!(rig.events(&first).await, expected);
    rig.close().await;
}

#[tokio::test]
async fn a_report_that_fails_or_waits_for_a_lock_holds_back_no_other_of_its_batch() {
    let rig = Rig::new().await;
    let first = rig.admit().await;
    let second = rig.admit().await;
    // PostgreSQL cannot store a NUL.
    let unstorable = Progress::Waiting(Reason {
        code: ReasonCode::Creating,
        message: "\0".to_owned(),
    });
    let batch = [
        report(&first, "a", running()),
        report(&second, "b", unstorable),
    ];
    let acks = rig.control.report(rig.fence, &batch).await;
    assert_eq!(acks.unwrap(), [Ack::Accepted, Ack::Accepted]);

    let mut locking_tx = rig.app.runs.db.main.begin().await.unwrap();
    db::jobs::lock(&mut locking_tx, &second.job).await.unwrap();
    let batch = [
        report(&second, "b", ended(Verdict::Succeeded)),
        report(&first, "a", ended(Verdict::Succeeded)),
        report(&first, "a", ended(Verdict::Succeeded)),
    ];
    let unlock_once_first_has_ended = async {
        while rig.state(&first).await != JobState::Succeeded {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(rig.state(&second).await, JobState::Starting);
        locking_tx.rollback().await.unwrap();
    };
    let reporting = rig.control.report(rig.fence, &batch);
    let (acks, ()) = tokio::join!(reporting, unlock_once_first_has_ended);
    assert_eq!(acks.unwrap(), [Ack::Accepted, Ack::Accepted, Ack::Obsolete]);
    assert_eq!(
        rig.events(&first).await,
        ["submitted", "admitted", "running", "succeeded"]
    );
    assert_eq!(rig.state(&second).await, JobState::Succeeded);
    rig.close().await;
}

#[tokio::test]
async fn a_report_that_cannot_be_recorded_makes_the_cluster_unhealthy_and_stops_no_admission() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    let ack = rig.report(&run, "\0", Progress::Created).await;
    assert_eq!(ack, Ack::TryAgain);
    let cluster = rig.cluster().await;
    assert!(!cluster.healthy);
    assert!(cluster.stale_since.is_some());
    assert!(cluster.trouble.unwrap().contains("cannot be recorded"));
    let next = rig.admit().await;
    assert_eq!(rig.state(&next).await, JobState::Starting);

    rig.execute("UPDATE clusters SET failing_until = now()")
        .await;
    assert!(rig.cluster().await.healthy);
    rig.close().await;
}

#[tokio::test]
async fn a_run_that_cannot_be_read_keeps_no_other_from_being_leased() {
    let rig = Rig::new().await;
    let damaged = rig.admit().await;
    let sound = rig.admit().await;
    sqlx::query(r#"UPDATE job_specs SET spec = '{"image": 1}' WHERE job_id = $1"#)
        .bind(&damaged.job)
        .execute(&mut rig.connect().await)
        .await
        .unwrap();

    let leases = rig.leases(rig.fence).await;
    let leased: Vec<_> = leases.into_iter().map(|lease| lease.run).collect();
    assert_eq!(leased, [sound]);
    assert!(!rig.cluster().await.healthy);
    rig.close().await;
}

#[tokio::test]
async fn an_answer_takes_only_a_few_leases_with_large_specs() {
    let rig = Rig::new().await;
    for _ in 0..6 {
        rig.admit().await;
    }
    let inflate = "UPDATE job_specs
                   SET spec = spec || jsonb_build_object('workingDir', repeat('x', 1 << 20))";
    rig.execute(inflate).await;

    let mut request = request_with_room();
    for expected in [4, 2] {
        let leases = rig.control.lease(rig.fence, &request).await.unwrap().leases;
        assert_eq!(leases.len(), expected);
        for lease in leases {
            request.held.push(HeldRun {
                run: lease.run,
                revision: lease.revision,
            });
        }
    }
    rig.close().await;
}

#[tokio::test]
async fn a_run_cancelled_during_its_creation_is_not_released() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    rig.app.jobs.cancel_job(&rig.root, &run.job).await.unwrap();
    let ack = rig.report(&run, "a", Progress::Created).await;
    assert!(matches!(ack, Ack::Stop(_)));
    rig.report(&run, "a", ended(Verdict::Succeeded)).await;
    assert_eq!(rig.state(&run).await, JobState::Cancelled);
    rig.close().await;
}

#[tokio::test]
async fn a_replaced_executor_can_write_nothing_and_a_repeated_batch_is_stored_once() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    rig.report(&run, "a", running()).await;
    for number in [1, 1, 3, 3] {
        let batch = log_batch(&run, number, b"line\n".to_vec());
        rig.control.append_logs(rig.fence, &batch).await.unwrap();
    }
    let lines = rig.app.logs.last_lines(&run, "main", "main").await.unwrap();
    assert_eq!(lines, ["line", "line"]);

    assert_eq!(claim_as_new_executor(&rig.control).await, None);
    rig.execute("UPDATE clusters SET held_until = now()").await;
    let successor = claim_as_new_executor(&rig.control).await.unwrap();

    let late_reports = [report(&run, "a", ended(Verdict::Failed))];
    let answer = rig.control.report(rig.fence, &late_reports).await;
    assert!(matches!(answer, Err(ProtocolError::Fenced)));
    let late_batch = log_batch(&run, 4, vec![1]);
    let answer = rig.control.append_logs(rig.fence, &late_batch).await;
    assert!(matches!(answer, Err(ProtocolError::Fenced)));

    let lease = rig.leases(successor).await.remove(0);
    assert_eq!(lease.log_batches, 3);
    assert_eq!(lease.streams.len(), 1);
    assert!(lease.released);
    rig.close().await;
}

#[tokio::test]
async fn a_report_with_no_news_writes_no_row() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    let mut connection = rig.connect().await;
    let mut versions = Vec::new();
    for _ in 0..2 {
        rig.report(&run, "a", running()).await;
        // A row's `ctid` changes whenever the row is written.
        let query =
            sqlx::query_scalar::<_, String>("SELECT concat(jobs.ctid, runs.ctid) FROM jobs, runs");
        versions.push(query.fetch_one(&mut connection).await.unwrap());
    }
    assert_eq!(versions[0], versions[1]);
    rig.close().await;
}

#[tokio::test]
async fn admission_stays_quick_behind_an_old_snapshot_and_a_flood_of_logs() {
    let rig = Rig::new().await;
    let flooding = rig.admit().await;
    let mut old_snapshot = rig.connect().await;
    sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jobs")
        .execute(&mut old_snapshot)
        .await
        .unwrap();
    // None of the row versions that these jobs leave behind can be vacuumed.
    let passing_through = "
        INSERT INTO jobs (id, number, name, owner, queue, state,
                          reason, priority, labels, requests, demand)
        SELECT n, nextval('job_numbers'), '', 'root', 'default', 'queued',
               '{}', 0, '{}', '{}', '{}'
        FROM generate_series(1, 100000) n;
        UPDATE jobs SET state = 'succeeded', finished_at = now() WHERE state = 'queued'";
    rig.execute(passing_through).await;

    let flood = log_batch(&flooding, 1, vec![b'x'; 1 << 20]);
    rig.control.append_logs(rig.fence, &flood).await.unwrap();
    let log_pool = &rig.app.runs.db.logs;
    let _all_log_connections = [
        log_pool.acquire().await.unwrap(),
        log_pool.acquire().await.unwrap(),
    ];

    let mut quickest = Duration::MAX;
    for _ in 0..5 {
        let began = Instant::now();
        let run = rig.admit().await;
        assert_eq!(rig.state(&run).await, JobState::Starting);
        quickest = quickest.min(began.elapsed());
    }
    assert!(quickest < Duration::from_secs(1), "{quickest:?}");
    rig.close().await;
}

#[tokio::test]
async fn a_queue_of_more_sizes_than_a_pass_reads_is_admitted_whole_and_in_order() {
    let rig = Rig::new().await;
    let mut specs = Vec::new();
    for size in (101..=1300).chain(101..=1300) {
        let resources = json!({"memory": format!("{size}Mi")});
        specs.push(json!({"image": "x", "command": "true", "resources": resources}));
    }
    let document = Document::from(&Value::Array(specs));
    rig.submit(decode(&document).unwrap()).await;

    rig.schedule().await;
    let query = "SELECT count(*), max(number) - min(number) + 1 FROM jobs WHERE state = 'starting'";
    let (admitted, span_of_numbers): (i64, i64) = sqlx::query_as(query)
        .fetch_one(&mut rig.connect().await)
        .await
        .unwrap();
    assert_eq!(admitted, 1100);
    assert_eq!(span_of_numbers, 1100);
    rig.close().await;
}

#[tokio::test]
async fn an_executor_with_a_cursor_hears_only_of_what_has_changed() {
    let rig = Rig::new().await;
    let exchange = async |after: Option<&str>, max_leases, held: &[&RunId], wanted: &[&RunId]| {
        let held = held.iter().map(|&run| HeldRun {
            run: run.clone(),
            revision: 1,
        });
        let request = LeaseRequest {
            held: held.collect(),
            max_leases,
            delta: Some(Delta {
                after: after.map(str::to_owned),
                wanted: wanted.iter().map(|&run| run.clone()).collect(),
                nodes: None,
            }),
            ..Default::default()
        };
        rig.control.lease(rig.fence, &request).await.unwrap()
    };
    let old = rig.admit().await;
    let first = exchange(None, 9, &[], &[]).await;
    assert_eq!(first.leases[0].run, old);
    let cursor = first.continuation.unwrap().cursor;
    assert!(exchange(Some(&cursor), 9, &[], &[]).await.leases.is_empty());

    let new = rig.admit().await;
    rig.app.jobs.cancel_job(&rig.root, &old.job).await.unwrap();
    let news = exchange(Some(&cursor), 0, &[], &[])
        .await
        .continuation
        .unwrap();
    assert_eq!(news.offered, std::slice::from_ref(&new));
    assert_eq!(news.revised, std::slice::from_ref(&old));

    let asked = exchange(Some(&news.cursor), 1, &[&old], &[&new]).await;
    assert_eq!(asked.stops[0].run, old);
    assert_eq!(asked.leases[0].run, new);
    rig.report(&old, "a", ended(Verdict::Cancelled)).await;
    assert_eq!(exchange(Some(&news.cursor), 0, &[], &[]).await.ended, [old]);

    for unusable in ["", "nonsense", "1:1: 0 0"] {
        assert!(
            exchange(Some(unusable), 9, &[], &[])
                .await
                .continuation
                .is_none()
        );
    }
    rig.close().await;
}
