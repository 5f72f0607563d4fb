//! An executor that only holds its cluster and reports nodes. The runs that it is given never
//! start.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::text;

/// The cluster goes silent when this is dropped.
pub struct IdleExecutor {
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
        let request = json!({
            "held": [],
            "found": [],
            "inventory": {"nodes": nodes},
            "settingsRevision": 0,
            "maxLeases": 0,
            "wait": {"secs": 0, "nanos": 0},
        });
        executor
            .post("/executor/lease", json!([fence, request]))
            .await
            .expect(200);
        Self {
            _renewing: AbortOnDropHandle::new(renewing),
        }
    }
}
