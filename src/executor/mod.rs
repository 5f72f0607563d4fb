//! Runs the leased runs of one cluster and reports what happens. It keeps nothing that the cluster and the server
//! cannot give back.

mod backend;
mod cache;
mod driver;
mod judge;
mod kubernetes;
mod local;
mod logs;
mod reporter;
mod retry;
mod tenure;

use std::sync::Arc;
use std::time::Duration;

pub use backend::Backend;
pub use kubernetes::Kubernetes;
pub use local::Local;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::model::cluster::{ClusterInfo, Preferences};
use crate::model::duration::Period;
use crate::model::protocol::{Claim, ControlPlane, Tenure, VERSION};

const PROBE_PERIOD: Duration = Duration::from_secs(5);
const CLAIM_PERIOD: Duration = Duration::from_secs(1);

/// The `executor` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub start_grace: Period,
    pub mount_grace: Period,
    pub log_silence: Period,
    pub log_drain: Period,
    pub resync: Period,
    pub call_timeout: Period,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start_grace: Period::seconds(120),
            mount_grace: Period::seconds(300),
            log_silence: Period::seconds(30),
            log_drain: Period::seconds(60),
            resync: Period::seconds(300),
            call_timeout: Period::seconds(30),
        }
    }
}

pub struct Executor {
    pub cluster: String,
    pub control: Arc<dyn ControlPlane>,
    pub backend: Arc<dyn Backend>,
    pub options: Options,
    pub preferences: Preferences,
}

impl Executor {
    /// Serves the cluster whenever no other executor does. On shutdown it leaves the runs to a successor.
    pub async fn run(self, shutdown: CancellationToken) {
        let info = watch::Sender::new(ClusterInfo {
            trouble: Some("it has not answered yet".to_owned()),
            ..Default::default()
        });
        let tenure = watch::Sender::new(None);
        shutdown
            .run_until_cancelled(async {
                tokio::join!(
                    self.backend.watch_nodes(),
                    self.probe(&info),
                    self.claim(info.subscribe(), &tenure),
                    self.serve(tenure.subscribe(), info.subscribe())
                )
            })
            .await;
        self.backend.shut_down().await;
        let fence = tenure.borrow().as_ref().map(|tenure: &Tenure| tenure.fence);
        if let Some(fence) = fence
            && let Err(error) = self.control.resign(fence).await
        {
            tracing::warn!(%error, "the next executor will have to wait for this one's hold to expire");
        }
    }

    async fn probe(&self, info: &watch::Sender<ClusterInfo>) {
        let mut period = CLAIM_PERIOD / 16;
        loop {
            let now = ClusterInfo { preferences: self.preferences.clone(), ..self.backend.probe().await };
            period = if now.trouble.is_some() { (period * 2).min(CLAIM_PERIOD) } else { PROBE_PERIOD };
            if *info.borrow() != now {
                if let Some(trouble) = now.trouble.as_ref().filter(|_| period >= CLAIM_PERIOD) {
                    tracing::warn!(cluster = self.cluster, trouble, "the cluster cannot be used");
                }
                info.send_replace(now);
            }
            tokio::time::sleep(period).await;
        }
    }

    /// While the server cannot be reached the tenure is kept: if it has in fact passed on, the fence stops our writes.
    async fn claim(&self, mut info: watch::Receiver<ClusterInfo>, tenure: &watch::Sender<Option<Tenure>>) {
        let executor = Uuid::new_v4();
        loop {
            // Our own pods can be told from others' only once the server has said who we are.
            let installation = tenure.borrow().as_ref().map(|tenure| tenure.installation.clone());
            let nodes = self.backend.nodes(installation.as_deref().unwrap_or_default());
            let mut claim = Claim { version: VERSION, executor, cluster: info.borrow_and_update().clone(), nodes };
            if installation.is_none() {
                claim.cluster.trouble.get_or_insert_with(|| "its executor is taking over".to_owned());
            }
            let mut period = CLAIM_PERIOD;
            match self.control.claim(&claim).await {
                Ok(granted) => {
                    period = granted.as_ref().map_or(period, |granted| {
                        if installation.is_some() { granted.valid_for / 4 } else { Duration::ZERO }
                    });
                    tenure.send_replace(granted);
                }
                Err(error) => tracing::warn!(%error, cluster = self.cluster, "could not renew the hold on the cluster"),
            }
            let _ = tokio::time::timeout(period, info.changed()).await;
        }
    }

    async fn serve(&self, mut tenure: watch::Receiver<Option<Tenure>>, info: watch::Receiver<ClusterInfo>) {
        loop {
            let Ok(Some(held)) = tenure.wait_for(Option::is_some).await.map(|held| held.clone()) else { return };
            tracing::info!(cluster = self.cluster, fence = held.fence.0, "this executor now serves the cluster");
            tokio::select! {
                () = tenure::serve(self, &held, tenure.clone(), info.clone()) => {}
                _ = tenure.wait_for(|now| now.as_ref().is_none_or(|now| now.fence != held.fence)) => {}
            }
            tracing::warn!(cluster = self.cluster, "another executor has taken over the cluster");
        }
    }
}
