//! The executor's outer loop: it probes its cluster, claims it from the server, and serves it for
//! as long as it holds the term.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use regatta_model::cluster::ClusterInfo;
use regatta_model::protocol::{Claim, ExecutorTerm, Fence, ProtocolError, Server, VERSION};
use regatta_session::DialBack;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::backend::Backend;
use crate::contact::Contact;
use crate::options::Options;
use crate::retry::within;
use crate::term::Term;

const PROBE_PERIOD: Duration = Duration::from_secs(5);
/// A cluster that cannot be used is probed this often.
const TROUBLE_PROBE_PERIOD: Duration = Duration::from_secs(1);
/// Until a cluster has first answered, the pauses between probes grow from this length.
const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(125);
/// An executor claims this often while it has no term, or while its claims fail.
const CLAIM_PERIOD: Duration = Duration::from_secs(1);
const CLAIM_DEADLINE: Duration = Duration::from_secs(5);
/// A term is renewed this many times within its validity, so that a lost claim does not end it.
const RENEWALS_PER_VALIDITY: u32 = 4;

pub struct Executor {
    pub control: Arc<dyn Server>,
    pub sessions: Arc<dyn DialBack>,
    pub backend: Arc<dyn Backend>,
    pub options: Options,
}

impl Executor {
    pub fn new(
        server: impl Server + DialBack + 'static,
        backend: Arc<dyn Backend>,
        options: Options,
    ) -> Self {
        let server = Arc::new(server);
        Self {
            control: server.clone(),
            sessions: server,
            backend,
            options,
        }
    }
    /// Serves the cluster whenever no other executor does. On shutdown it leaves the runs to a
    /// successor. It fails only if the server refuses it for good.
    pub async fn run(self, shutdown: CancellationToken) -> Result<(), ProtocolError> {
        let info = watch::Sender::new(ClusterInfo {
            trouble: Some("it has not answered yet".to_owned()),
            ..ClusterInfo::default()
        });
        let term = watch::Sender::<Option<ExecutorTerm>>::new(None);
        let contact = Arc::new(Contact::default());
        let work = async {
            tokio::join!(
                self.backend.watch_nodes(),
                self.keep_probing(&info),
                self.serve_terms(term.subscribe(), info.subscribe(), &contact)
            )
        };
        let result = tokio::select! {
            () = shutdown.cancelled() => Ok(()),
            _ = work => Ok(()),
            error = self.keep_claiming(info.subscribe(), &term, &contact) => Err(error),
        };
        self.backend.shut_down().await;
        result?;
        let fence = term.borrow().as_ref().map(|granted| granted.fence);
        if let Some(fence) = fence {
            self.resign(fence).await;
        }
        Ok(())
    }

    async fn resign(&self, fence: Fence) {
        if let Err(error) = within(CLAIM_DEADLINE, self.control.resign(fence)).await {
            tracing::warn!(
                %error,
                "the next executor will have to wait for this one's hold to expire"
            );
        }
    }

    /// Keeps `info` up to date with what the cluster says of itself.
    async fn keep_probing(&self, info: &watch::Sender<ClusterInfo>) {
        let mut first_pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PROBE_PAUSE)
            .with_max_delay(TROUBLE_PROBE_PERIOD)
            .without_max_times()
            .build();
        let mut has_answered = false;
        loop {
            let latest = self.backend.probe().await;
            let pause = if latest.trouble.is_none() {
                has_answered = true;
                PROBE_PERIOD
            } else if has_answered {
                TROUBLE_PROBE_PERIOD
            } else {
                first_pauses.next().unwrap_or(TROUBLE_PROBE_PERIOD)
            };
            if *info.borrow() != latest {
                if let Some(trouble) = &latest.trouble {
                    tracing::warn!(trouble, "a cluster cannot be used");
                }
                info.send_replace(latest);
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Keeps `term` up to date with what the server grants, until the server refuses this executor.
    ///
    /// While the server cannot be reached, the term is kept. If it has in fact passed to another
    /// executor, the fence stops this one's writes.
    async fn keep_claiming(
        &self,
        mut info: watch::Receiver<ClusterInfo>,
        term: &watch::Sender<Option<ExecutorTerm>>,
        contact: &Contact,
    ) -> ProtocolError {
        let executor = Uuid::new_v4();
        loop {
            let cluster = ClusterInfo {
                sessions: true,
                ..info.borrow_and_update().clone()
            };
            let claim = Claim {
                version: VERSION,
                executor,
                cluster,
                synced: self.backend.sync_ages(),
                trouble: contact.complaint(),
            };
            let mut pause = CLAIM_PERIOD;
            match within(CLAIM_DEADLINE, self.control.claim(&claim)).await {
                Ok(granted) => {
                    contact.note_answer(Instant::now());
                    if let Some(granted) = &granted {
                        pause = granted.valid_for / RENEWALS_PER_VALIDITY;
                    }
                    term.send_replace(granted);
                }
                Err(error @ ProtocolError::Refused(_)) => return error,
                Err(error) => {
                    contact.note_silence();
                    tracing::warn!(%error, "could not renew the hold on a cluster");
                }
            }
            // News of the cluster cuts the pause short, so that the server hears it at once.
            let _ = tokio::time::timeout(pause, info.changed()).await;
        }
    }

    /// Serves each term that is granted, and drops all of its work when the fence changes.
    async fn serve_terms(
        &self,
        mut renewals: watch::Receiver<Option<ExecutorTerm>>,
        info: watch::Receiver<ClusterInfo>,
        contact: &Arc<Contact>,
    ) {
        while let Some(granted) = next_term(&mut renewals).await {
            tracing::info!(
                cluster = granted.cluster,
                fence = granted.fence.0,
                "this executor now serves the cluster"
            );
            let term = Term {
                control: self.control.clone(),
                sessions: self.sessions.clone(),
                backend: self.backend.clone(),
                contact: contact.clone(),
                options: self.options.clone(),
                granted: granted.clone(),
                renewals: renewals.clone(),
                info: info.clone(),
            };
            tokio::select! {
                () = term.serve() => {}
                () = end_of_term(&mut renewals, granted.fence) => {}
            }
            tracing::warn!(
                cluster = granted.cluster,
                "this executor no longer holds the cluster"
            );
        }
    }
}

/// Waits until a term is granted. Returns `None` if the executor has stopped claiming.
async fn next_term(renewals: &mut watch::Receiver<Option<ExecutorTerm>>) -> Option<ExecutorTerm> {
    let granted = renewals.wait_for(Option::is_some).await.ok()?;
    granted.clone()
}

async fn end_of_term(renewals: &mut watch::Receiver<Option<ExecutorTerm>>, fence: Fence) {
    let _ = renewals
        .wait_for(|latest| latest.as_ref().is_none_or(|term| term.fence != fence))
        .await;
}
