//! An executor that only holds its cluster. The runs that it is given never start, and end when a
//! test says so.

use std::time::Duration;

use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::protocol::{Ack, Progress, Report};
use regatta_model::reason::ReasonCode;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::{text, with};

/// The cluster goes silent when this is dropped.
pub struct IdleExecutor {
    pub api: Api,
    pub fence: Value,
    _renewing: AbortOnDropHandle<()>,
}

impl IdleExecutor {
    /// Adds the cluster. With null for `nodes`, jobs are admitted by quota alone.
    pub async fn attach(root: &Api, cluster: &str, nodes: Value) -> Self {
        let created = root
            .post("/clusters", json!({"name": cluster}))
            .await
            .expect(201);
        let executor = Api::new(&root.url, text(&created["token"]));
        let claim =
            json!({"version": 1, "executor": uuid::Uuid::new_v4(), "cluster": {}, "synced": {}});
        let fence = executor
            .post("/executor/claim", claim.clone())
            .await
            .expect(200)["fence"]
            .take();
        let renewer = executor.clone();
        let renewing = tokio::spawn(async move {
            loop {
                // A renewal that fails is made up for by the next.
                let _ = renewer
                    .request(Method::POST, "/executor/claim")
                    .json(&claim)
                    .send()
                    .await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        let attached = Self {
            api: executor,
            fence,
            _renewing: AbortOnDropHandle::new(renewing),
        };
        attached.lease(json!({"inventory": {"nodes": nodes}})).await;
        attached
    }

    /// Makes one exchange, with these changes to a request that asks for nothing.
    pub async fn lease(&self, changes: Value) -> Value {
        let request = json!({
            "held": [],
            "found": [],
            "settingsRevision": 0,
            "maxLeases": 0,
            "wait": {"secs": 0, "nanos": 0},
        });
        let body = json!([self.fence, with(request, changes)]);
        self.api.post("/executor/lease", body).await.expect(200)
    }

    pub async fn end(&self, run: RunId, outcome: Outcome) {
        let report = Report {
            run,
            objects: Vec::new(),
            endpoints: Vec::new(),
            completion: None,
            tasks: Vec::new(),
            progress: Progress::Ended {
                outcome,
                logs_complete: true,
            },
        };
        let body = json!([self.fence, [report]]);
        let acks = self.api.post("/executor/report", body).await.expect(200);
        assert_eq!(acks, json!([Ack::Accepted]));
    }

    /// Ends a job's first run.
    pub async fn succeed(&self, job: &str) {
        let run = RunId {
            job: job.to_owned(),
            attempt: 1,
        };
        let outcome = Outcome::new(Verdict::Succeeded, ReasonCode::Succeeded, "Done.");
        self.end(run, outcome).await;
    }
}
