//! The executor protocol against real PostgreSQL, with reports in orders that a cluster gives only by accident.

use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_model::auth::Caller;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::log::{Entry, EntryKind, Stream};
use regatta_model::job::run::{ContainerKind, ObjectRef, Outcome, RunId, Verdict};
use regatta_model::job::submission::Submission;
use regatta_model::job::{Job, JobState};
use regatta_model::page::Paging;
use regatta_model::protocol::*;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::app::{App, *};

struct Rig {
    app: Arc<App>,
    root: Caller,
    control: ClusterControl,
    fence: Fence,
    database: String,
    url: String,
}

async fn administer(statement: String) {
    let url = std::env::var("REGATTA_TEST_DATABASE_URL").expect("run the tests with scripts/test");
    sqlx::raw_sql(AssertSqlSafe(statement))
        .execute(&mut PgConnection::connect(&url).await.unwrap())
        .await
        .unwrap();
}

async fn claim(control: &ClusterControl) -> Option<Fence> {
    let claim = Claim {
        version: VERSION,
        executor: uuid::Uuid::new_v4(),
        cluster: ClusterInfo::default(),
        synced: Default::default(),
        trouble: None,
    };
    let fence = control.claim(&claim).await.unwrap()?.fence;
    control
        .lease(
            fence,
            &LeaseRequest {
                inventory: Some(Inventory::default()),
                ..Default::default()
            },
        )
        .await
        .unwrap();
    Some(fence)
}

impl Rig {
    async fn new() -> Self {
        let database = format!("regatta_test_{}", uuid::Uuid::new_v4().simple());
        administer(format!("CREATE DATABASE {database}")).await;
        let mut url: reqwest::Url = std::env::var("REGATTA_TEST_DATABASE_URL")
            .unwrap()
            .parse()
            .unwrap();
        url.set_path(&database);
        let limits = Limits {
            executor_hold: Period::days(1),
            ..Limits::default()
        };
        let db = Db::open(url.as_str(), url.as_str(), 4, 2).await.unwrap();
        let app = App::open(
            db,
            limits,
            Permits::default(),
            SecretKey::from_text(&SecretKey::generate()).unwrap(),
        )
        .await
        .unwrap();
        app.auth.ensure_root(None).await.unwrap();
        let root = app
            .auth
            .authenticate(&app.auth.token_for_operator().await.unwrap())
            .await
            .unwrap();
        let root = Caller {
            revision: None,
            ..root
        };
        let control = app.runs.attach_cluster("default", "jobs").await.unwrap();
        Self {
            fence: claim(&control).await.unwrap(),
            app,
            root,
            control,
            database,
            url: url.into(),
        }
    }

    async fn admit(&self) -> RunId {
        let spec = serde_json::from_value(json!({"image": "x", "retry": {"limit": 1}})).unwrap();
        let job = self
            .app
            .jobs
            .submit(&self.root, Submission::of(vec![spec]), None)
            .await
            .unwrap()
            .jobs
            .remove(0)
            .id;
        self.app
            .scheduling
            .schedule_once(&Default::default())
            .await
            .unwrap();
        RunId { job, attempt: 1 }
    }

    async fn report(&self, run: &RunId, uid: &str, progress: Progress) -> Ack {
        self.control
            .report(self.fence, &[report(run, uid, progress)])
            .await
            .unwrap()
            .remove(0)
    }

    async fn job(&self, run: &RunId) -> Job {
        self.app.jobs.job(&self.root, &run.job).await.unwrap()
    }

    async fn events(&self, run: &RunId) -> Vec<String> {
        let events = self
            .app
            .jobs
            .events(&self.root, &run.job, &Paging::default())
            .await
            .unwrap();
        events.items.into_iter().map(|event| event.kind).collect()
    }

    async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    async fn close(self) {
        administer(format!("DROP DATABASE {} WITH (FORCE)", self.database)).await;
    }
}

fn report(run: &RunId, uid: &str, progress: Progress) -> Report {
    let job = ObjectRef {
        api_version: "batch/v1".into(),
        kind: "Job".into(),
        name: run.object_name(),
        uid: uid.into(),
    };
    Report {
        run: run.clone(),
        objects: vec![job],
        endpoints: Vec::new(),
        completion: None,
        tasks: Vec::new(),
        progress,
    }
}

fn running() -> Progress {
    Progress::Running {
        since: chrono::Utc::now(),
        reason: Reason::new(ReasonCode::Running, "Running."),
    }
}

fn ended(verdict: Verdict) -> Progress {
    Progress::Ended {
        outcome: Outcome::new(verdict, ReasonCode::Failed, "x"),
        logs_complete: true,
    }
}

fn log_batch(run: &RunId, number: i64, text: Vec<u8>) -> LogBatch {
    let name = || "main".to_owned();
    let kind = ContainerKind::Main;
    let stream = Stream {
        number: 0,
        task: name(),
        pod: name(),
        pod_uid: name(),
        container: name(),
        kind,
        restart: 0,
        alone: true,
        position: None,
        file_bytes: 0,
        closed: false,
    };
    LogBatch {
        run: run.clone(),
        number,
        streams: vec![stream],
        entries: vec![Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: 1,
            bytes: text.into(),
        }],
    }
}

#[tokio::test]
async fn late_news_changes_nothing() {
    let rig = Rig::new().await;
    let first = rig.admit().await;
    assert_eq!(rig.report(&first, "a", running()).await, Ack::Accepted);
    rig.report(
        &first,
        "a",
        Progress::Waiting(Reason::new(ReasonCode::Creating, "x")),
    )
    .await;
    assert_eq!(
        rig.report(&first, "another", ended(Verdict::Succeeded))
            .await,
        Ack::Obsolete
    );
    assert_eq!(rig.job(&first).await.state, JobState::Running);

    rig.report(&first, "a", ended(Verdict::Failed)).await;
    rig.app
        .scheduling
        .schedule_once(&Default::default())
        .await
        .unwrap();
    let second = RunId {
        attempt: 2,
        ..first.clone()
    };
    assert_eq!(
        rig.report(&first, "a", ended(Verdict::Failed)).await,
        Ack::Obsolete
    );
    rig.report(&second, "b", ended(Verdict::Succeeded)).await;
    for late in [running(), ended(Verdict::Aborted)] {
        assert_eq!(rig.report(&second, "b", late).await, Ack::Obsolete);
    }
    assert_eq!(
        rig.events(&first).await,
        [
            "submitted",
            "admitted",
            "running",
            "requeued",
            "admitted",
            "succeeded"
        ]
    );
    rig.close().await;
}

#[tokio::test]
async fn a_report_that_fails_or_waits_for_a_lock_holds_back_no_other_of_its_batch() {
    let rig = Rig::new().await;
    let (first, second) = (rig.admit().await, rig.admit().await);
    // PostgreSQL stores no NUL.
    let unstorable = Progress::Waiting(Reason {
        message: "\0".to_owned(),
        ..Reason::new(ReasonCode::Creating, "")
    });
    let batch = [
        report(&first, "a", running()),
        report(&second, "b", unstorable),
    ];
    assert_eq!(
        rig.control.report(rig.fence, &batch).await.unwrap(),
        [Ack::Accepted, Ack::Accepted]
    );

    let mut holder = rig.app.runs.db.main.begin().await.unwrap();
    crate::db::jobs::lock(&mut holder, &second.job)
        .await
        .unwrap();
    let batch = [(&second, "b"), (&first, "a"), (&first, "a")]
        .map(|(run, uid)| report(run, uid, ended(Verdict::Succeeded)));
    let release = async {
        while rig.job(&first).await.state != JobState::Succeeded {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(rig.job(&second).await.state, JobState::Starting);
        holder.rollback().await.unwrap();
    };
    let (acks, ()) = tokio::join!(rig.control.report(rig.fence, &batch), release);
    assert_eq!(acks.unwrap(), [Ack::Accepted, Ack::Accepted, Ack::Obsolete]);
    assert_eq!(
        rig.events(&first).await,
        ["submitted", "admitted", "running", "succeeded"]
    );
    assert_eq!(rig.job(&second).await.state, JobState::Succeeded);
    rig.close().await;
}

#[tokio::test]
async fn a_report_that_cannot_be_recorded_makes_the_cluster_unhealthy_and_stops_no_admission() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    assert_eq!(
        rig.report(&run, "\0", Progress::Created).await,
        Ack::TryAgain
    );
    let cluster = rig
        .app
        .clusters
        .cluster(&rig.root, "default")
        .await
        .unwrap();
    assert!(!cluster.healthy && cluster.stale_since.is_some());
    assert!(cluster.trouble.unwrap().contains("cannot be recorded"));
    assert_eq!(rig.job(&rig.admit().await).await.state, JobState::Starting);

    sqlx::raw_sql("UPDATE clusters SET failing_until = now()")
        .execute(&mut rig.connect().await)
        .await
        .unwrap();
    assert!(
        rig.app
            .clusters
            .cluster(&rig.root, "default")
            .await
            .unwrap()
            .healthy
    );
    rig.close().await;
}

#[tokio::test]
async fn a_run_that_cannot_be_read_keeps_no_other_from_being_leased() {
    let rig = Rig::new().await;
    let damaged = rig.admit().await;
    let sound = rig.admit().await;
    let damage = sqlx::query(r#"UPDATE job_specs SET spec = '{"image": 1}' WHERE job_id = $1"#)
        .bind(&damaged.job);
    damage.execute(&mut rig.connect().await).await.unwrap();
    let answer = rig
        .control
        .lease(
            rig.fence,
            &LeaseRequest {
                max_leases: 9,
                ..Default::default()
            },
        )
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(answer.leases.into_iter().map(|lease| lease.run)),
        [sound]
    );
    assert!(
        !rig.app
            .clusters
            .cluster(&rig.root, "default")
            .await
            .unwrap()
            .healthy
    );
    rig.close().await;
}

#[tokio::test]
async fn an_answer_takes_only_a_few_leases_with_large_specs() {
    let rig = Rig::new().await;
    for _ in 0..6 {
        rig.admit().await;
    }
    let inflate = "UPDATE job_specs SET spec = spec || jsonb_build_object('workingDir', repeat('x', 1 << 20))";
    sqlx::raw_sql(inflate)
        .execute(&mut rig.connect().await)
        .await
        .unwrap();
    let mut request = LeaseRequest {
        max_leases: 9,
        ..Default::default()
    };
    for expected in [4, 2] {
        let leases = rig.control.lease(rig.fence, &request).await.unwrap().leases;
        assert_eq!(leases.len(), expected);
        request
            .held
            .extend(leases.into_iter().map(|lease| (lease.run, lease.revision)));
    }
    rig.close().await;
}

#[tokio::test]
async fn a_run_cancelled_during_its_creation_is_not_released() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    rig.app.jobs.cancel_job(&rig.root, &run.job).await.unwrap();
    assert!(matches!(
        rig.report(&run, "a", Progress::Created).await,
        Ack::Stop(_)
    ));
    rig.report(&run, "a", ended(Verdict::Succeeded)).await;
    assert_eq!(rig.job(&run).await.state, JobState::Cancelled);
    rig.close().await;
}

#[tokio::test]
async fn a_replaced_executor_can_write_nothing_and_a_repeated_batch_is_stored_once() {
    let rig = Rig::new().await;
    let run = rig.admit().await;
    rig.report(&run, "a", running()).await;
    for number in [1, 1, 3, 3] {
        rig.control
            .append_logs(rig.fence, &log_batch(&run, number, b"line\n".to_vec()))
            .await
            .unwrap();
    }
    assert_eq!(
        rig.app.logs.last_lines(&run, "main", "main").await.unwrap(),
        ["line", "line"]
    );

    assert_eq!(claim(&rig.control).await, None);
    sqlx::raw_sql("UPDATE clusters SET held_until = now()")
        .execute(&mut rig.connect().await)
        .await
        .unwrap();
    let successor = claim(&rig.control).await.unwrap();
    let report = report(&run, "a", ended(Verdict::Failed));
    assert!(matches!(
        rig.control.report(rig.fence, &[report]).await,
        Err(ProtocolError::Fenced)
    ));
    assert!(matches!(
        rig.control
            .append_logs(rig.fence, &log_batch(&run, 4, vec![1]))
            .await,
        Err(ProtocolError::Fenced)
    ));
    let leases = rig
        .control
        .lease(
            successor,
            &LeaseRequest {
                max_leases: 9,
                ..Default::default()
            },
        )
        .await
        .unwrap()
        .leases;
    assert_eq!(
        (
            leases[0].log_batches,
            leases[0].streams.len(),
            leases[0].released
        ),
        (3, 1, true)
    );
    rig.close().await;
}

#[tokio::test]
async fn a_report_with_no_news_writes_no_row() {
    let rig = Rig::new().await;
    let (run, mut connection) = (rig.admit().await, rig.connect().await);
    let mut versions = Vec::new();
    for _ in 0..2 {
        rig.report(&run, "a", running()).await;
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
    let (flooding, mut snapshot) = (rig.admit().await, rig.connect().await);
    sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jobs")
        .execute(&mut snapshot)
        .await
        .unwrap();
    // None of the row versions that these jobs leave behind can be vacuumed.
    let passing_through = "
        INSERT INTO jobs (id, number, name, owner, queue, state, reason, priority, labels, requests, demand)
        SELECT n, nextval('job_numbers'), '', 'root', 'default', 'queued', '{}', 0, '{}', '{}', '{}'
        FROM generate_series(1, 100000) n;
        UPDATE jobs SET state = 'succeeded', finished_at = now() WHERE state = 'queued'";
    sqlx::raw_sql(passing_through)
        .execute(&mut rig.connect().await)
        .await
        .unwrap();
    rig.control
        .append_logs(rig.fence, &log_batch(&flooding, 1, vec![b'x'; 1 << 20]))
        .await
        .unwrap();
    let _all_log_connections = (
        rig.app.runs.db.logs.acquire().await.unwrap(),
        rig.app.runs.db.logs.acquire().await.unwrap(),
    );

    let mut quickest = Duration::MAX;
    for _ in 0..5 {
        let began = Instant::now();
        assert_eq!(rig.job(&rig.admit().await).await.state, JobState::Starting);
        quickest = quickest.min(began.elapsed());
    }
    assert!(quickest < Duration::from_secs(1), "{quickest:?}");
    rig.close().await;
}

#[tokio::test]
async fn a_queue_of_more_sizes_than_a_pass_reads_is_admitted_whole_and_in_order() {
    let rig = Rig::new().await;
    let sized = |size| json!({"image": "x", "command": "true", "resources": {"memory": format!("{size}Mi")}});
    let jobs = regatta_model::input::decode(
        &(&serde_json::Value::from_iter((101..=1300).chain(101..=1300).map(sized))).into(),
    )
    .unwrap();
    rig.app
        .jobs
        .submit(&rig.root, Submission::of(jobs), None)
        .await
        .unwrap();
    while crate::app::scheduling::pass(&rig.app.runs.db, 1100, &|| {})
        .await
        .unwrap()
        .has_changed_jobs
    {}
    let first_ones =
        "SELECT count(*), max(number) - min(number) + 1 FROM jobs WHERE state = 'starting'";
    let admitted: (i64, i64) = sqlx::query_as(first_ones)
        .fetch_one(&mut rig.connect().await)
        .await
        .unwrap();
    assert_eq!(admitted, (1100, 1100));
    rig.close().await;
}
