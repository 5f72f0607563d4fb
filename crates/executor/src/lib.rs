//! Runs the leased runs of one cluster and reports what happens. It keeps nothing that the cluster and the server
//! cannot give back.

mod backend;
mod cache;
mod contact;
mod logs;
mod reporter;
mod retry;
mod run;
mod sweeper;
mod term;
mod timers;

use std::sync::Arc;
use std::time::Duration;

pub use backend::Backend;
pub use backend::kubernetes::{Kubernetes, Source};
pub use backend::local::Local;
use contact::Contact;
use regatta_model::cluster::ClusterInfo;
use regatta_model::protocol::{Claim, ControlPlane, ExecutorTerm, ProtocolError, VERSION};
use regatta_model::units::duration::Period;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const PROBE_PERIOD: Duration = Duration::from_secs(5);
const CLAIM_PERIOD: Duration = Duration::from_secs(1);
const CLAIM_DEADLINE: Duration = Duration::from_secs(5);

/// The `executor` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub calls_per_second: u32,
    pub parallel_calls: u16,
    pub parallel_starts: u16,
    pub log_streams: u32,
    pub watch_timeout: Period,
    pub log_silence: Period,
    pub log_drain: Period,
    pub resync: Period,
    pub call_timeout: Period,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            calls_per_second: 500,
            parallel_calls: 32,
            parallel_starts: 16,
            log_streams: 1500,
            watch_timeout: Period::seconds(50),
            log_silence: Period::seconds(30),
            log_drain: Period::seconds(60),
            resync: Period::seconds(300),
            call_timeout: Period::seconds(30),
        }
    }
}

pub struct Executor {
    pub control: Arc<dyn ControlPlane>,
    pub backend: Arc<dyn Backend>,
    pub options: Options,
}

impl Executor {
    /// Serves the cluster whenever no other executor does. On shutdown it leaves the runs to a successor.
    /// It fails only if the server refuses it for good.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), ProtocolError> {
        let info = watch::Sender::new(ClusterInfo {
            trouble: Some("it has not answered yet".to_owned()),
            ..Default::default()
        });
        let term = watch::Sender::new(None);
        let contact = Arc::new(Contact::default());
        let work = async {
            tokio::join!(
                self.backend.watch_nodes(),
                self.probe(&info),
                self.serve(term.subscribe(), info.subscribe(), &contact)
            )
        };
        let outcome = tokio::select! {
            () = shutdown.cancelled() => Ok(()),
            _ = work => Ok(()),
            refusal = self.claim(info.subscribe(), &term, &contact) => Err(refusal),
        };
        self.backend.shut_down().await;
        let fence = term.borrow().as_ref().map(|term: &ExecutorTerm| term.fence);
        if let Some(fence) = fence.filter(|_| outcome.is_ok())
            && let Err(error) = retry::within(CLAIM_DEADLINE, self.control.resign(fence)).await
        {
            tracing::warn!(%error, "the next executor will have to wait for this one's hold to expire");
        }
        outcome
    }

    async fn probe(&self, info: &watch::Sender<ClusterInfo>) {
        let mut period = CLAIM_PERIOD / 16;
        loop {
            let now = self.backend.probe().await;
            period = if now.trouble.is_some() {
                (period * 2).min(CLAIM_PERIOD)
            } else {
                PROBE_PERIOD
            };
            if *info.borrow() != now {
                now.trouble
                    .iter()
                    .for_each(|trouble| tracing::warn!(trouble, "a cluster cannot be used"));
                info.send_replace(now);
            }
            tokio::time::sleep(period).await;
        }
    }

    /// While the server cannot be reached the tenure is kept: if it has in fact passed on, the fence stops our writes.
    async fn claim(
        &self,
        mut info: watch::Receiver<ClusterInfo>,
        term: &watch::Sender<Option<ExecutorTerm>>,
        contact: &Contact,
    ) -> ProtocolError {
        let executor = Uuid::new_v4();
        loop {
            let cluster = info.borrow_and_update().clone();
            let synced = self.backend.sync_ages();
            let claim = Claim {
                version: VERSION,
                executor,
                cluster,
                synced,
                trouble: contact.complaint(),
            };
            let mut period = CLAIM_PERIOD;
            match retry::within(CLAIM_DEADLINE, self.control.claim(&claim)).await {
                Ok(granted) => {
                    contact.note_answer(tokio::time::Instant::now());
                    period = granted
                        .as_ref()
                        .map_or(period, |granted| granted.valid_for / 4);
                    term.send_replace(granted);
                }
                Err(refusal @ ProtocolError::Refused(_)) => return refusal,
                Err(error) => {
                    contact.note_silence();
                    tracing::warn!(%error, "could not renew the hold on a cluster");
                }
            }
            let _ = tokio::time::timeout(period, info.changed()).await;
        }
    }

    async fn serve(
        &self,
        mut term: watch::Receiver<Option<ExecutorTerm>>,
        info: watch::Receiver<ClusterInfo>,
        contact: &Arc<Contact>,
    ) {
        loop {
            let Ok(Some(held)) = term
                .wait_for(Option::is_some)
                .await
                .map(|held| held.clone())
            else {
                return;
            };
            tracing::info!(
                cluster = held.cluster,
                fence = held.fence.0,
                "this executor now serves the cluster"
            );
            tokio::select! {
                () = term::serve(self, &held, term.clone(), info.clone(), contact.clone()) => {}
                _ = term.wait_for(|now| now.as_ref().is_none_or(|now| now.fence != held.fence)) => {}
            }
            tracing::warn!(
                cluster = held.cluster,
                "this executor no longer holds the cluster"
            );
        }
    }
}
