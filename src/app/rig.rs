//! What the tests of the app's parts against real PostgreSQL share.

use std::sync::Arc;

use regatta_model::auth::Caller;
use regatta_model::cluster::{Cluster, ClusterInfo};
use regatta_model::job::run::{ObjectRef, Outcome, RunId, Verdict};
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::job::{Job, JobState};
use regatta_model::page::Paging;
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, Fence, Inventory, Lease, LeaseRequest, Progress, Report, VERSION,
};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::app::{App, ClusterControl, Limits, Permits, SecretKey};
use crate::db::Db;

/// An app with a database of its own, and one cluster whose executor the test plays.
pub struct Rig {
    pub app: Arc<App>,
    pub root: Caller,
    pub control: ClusterControl,
    pub fence: Fence,
    database: String,
    pub url: String,
}

impl Rig {
    pub async fn new() -> Self {
        let database = format!("regatta_test_{}", uuid::Uuid::new_v4().simple());
        administer(format!("CREATE DATABASE {database}")).await;
        let mut url: reqwest::Url = server_url().parse().unwrap();
        url.set_path(&database);

        let app = open(url.as_str()).await;
        app.auth.ensure_root(None).await.unwrap();
        let token = app.auth.token_for_operator().await.unwrap();
        let mut root = app.auth.authenticate(&token).await.unwrap();
        // Without a revision, each submission reads the current catalogue.
        root.revision = None;

        let control = app.runs.attach_cluster("default", "jobs").await.unwrap();
        let fence = claim_as_new_executor(&control).await.unwrap();
        Self {
            app,
            root,
            control,
            fence,
            database,
            url: url.into(),
        }
    }

    pub async fn submit(&self, specs: Vec<JobSpec>) -> Vec<Job> {
        let submitted = self
            .app
            .jobs
            .submit(&self.root, Submission::of(specs), None);
        submitted.await.unwrap().jobs
    }

    pub async fn schedule(&self) {
        let scheduling = &self.app.scheduling;
        scheduling.schedule_once(&Default::default()).await.unwrap();
    }

    /// Submits a job that has one retry, and returns its first run.
    pub async fn admit(&self) -> RunId {
        let spec = serde_json::from_value(json!({"image": "x", "retry": {"limit": 1}})).unwrap();
        let job = self.submit(vec![spec]).await.remove(0).id;
        self.schedule().await;
        RunId { job, attempt: 1 }
    }

    /// Asks for leases as an executor that holds no runs.
    pub async fn leases(&self, fence: Fence) -> Vec<Lease> {
        let request = request_with_room();
        self.control.lease(fence, &request).await.unwrap().leases
    }

    pub async fn report(&self, run: &RunId, uid: &str, progress: Progress) -> Ack {
        let reports = [report(run, uid, progress)];
        let mut acks = self.control.report(self.fence, &reports).await.unwrap();
        acks.remove(0)
    }

    pub async fn state(&self, run: &RunId) -> JobState {
        self.app.jobs.job(&self.root, &run.job).await.unwrap().state
    }

    pub async fn events(&self, run: &RunId) -> Vec<String> {
        let paging = Paging::default();
        let page = self.app.jobs.events(&self.root, &run.job, &paging).await;
        let events = page.unwrap().items;
        events.into_iter().map(|event| event.kind).collect()
    }

    pub async fn cluster(&self) -> Cluster {
        let clusters = &self.app.clusters;
        clusters.cluster(&self.root, "default").await.unwrap()
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, sql: &'static str) {
        let mut connection = self.connect().await;
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    }

    pub async fn close(self) {
        administer(format!("DROP DATABASE {} WITH (FORCE)", self.database)).await;
    }
}

fn server_url() -> String {
    std::env::var("REGATTA_TEST_DATABASE_URL").expect("run the tests with scripts/test")
}

/// Runs a statement outside the test's own database.
async fn administer(statement: String) {
    let mut connection = PgConnection::connect(&server_url()).await.unwrap();
    let statement = sqlx::raw_sql(AssertSqlSafe(statement));
    statement.execute(&mut connection).await.unwrap();
}

/// Claims the cluster and sends an inventory, after which jobs can be admitted to it.
pub async fn claim_as_new_executor(control: &ClusterControl) -> Option<Fence> {
    let claim = Claim {
        version: VERSION,
        executor: uuid::Uuid::new_v4(),
        cluster: ClusterInfo::default(),
        synced: Default::default(),
        trouble: None,
    };
    let fence = control.claim(&claim).await.unwrap()?.fence;
    let request = LeaseRequest {
        inventory: Some(Inventory::default()),
        ..Default::default()
    };
    control.lease(fence, &request).await.unwrap();
    Some(fence)
}

pub fn request_with_room() -> LeaseRequest {
    LeaseRequest {
        max_leases: 9,
        ..Default::default()
    }
}

/// Makes a report on a run whose one object has this uid.
pub fn report(run: &RunId, uid: &str, progress: Progress) -> Report {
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

pub fn running() -> Progress {
    Progress::Running {
        since: chrono::Utc::now(),
        reason: Reason::new(ReasonCode::Running, "Running."),
    }
}

pub fn ended(verdict: Verdict) -> Progress {
    Progress::Ended {
        outcome: Outcome::new(verdict, ReasonCode::Failed, "x"),
        logs_complete: true,
    }
}

pub async fn open(url: &str) -> Arc<App> {
    let db = Db::open(url, url, 4, 2).await.unwrap();
    let limits = Limits {
        executor_hold: Period::days(1),
        runs_per_cluster: 1100,
        ..Limits::default()
    };
    let key = SecretKey::from_text(&SecretKey::generate()).unwrap();
    App::open(db, limits, Permits::default(), key)
        .await
        .unwrap()
}
