//! The executor's end of users' sessions. [`regatta_session`] describes their whole way.
//!
//! A session needs nothing of its run's driver, so it works from the moment that a term begins. It
//! ends with the term.

mod command;
mod ports;
mod terminals;

use std::sync::Arc;
use std::time::Duration;

use regatta_model::protocol::{Fence, SessionOffer};
use regatta_model::session::{SessionEvent, SessionRequest};
use regatta_render::kinds::POD;
use regatta_session::{DialBack, Link, Message};
pub use terminals::{Presence, TerminalWatch, Terminals};
use tokio::sync::Semaphore;

use crate::backend::{Backend, Error, ExecRequest};
use crate::cache::uid_of;
use crate::retry::{CALL_DEADLINE, within};

/// An offer that could not be taken comes again after this long, while its user waits.
const DIAL_PAUSE: Duration = Duration::from_millis(500);
/// Each connection to a port is a request to the API server of its own.
const CONNECTIONS_PER_SESSION: usize = 4;

/// What all sessions of one term share.
pub struct SessionContext {
    server: Arc<dyn DialBack>,
    backend: Arc<dyn Backend>,
    fence: Fence,
    is_local: bool,
    terminals: Arc<Terminals>,
    sessions: Semaphore,
    connections: Semaphore,
}

impl SessionContext {
    pub fn new(
        server: Arc<dyn DialBack>,
        backend: Arc<dyn Backend>,
        fence: Fence,
        terminals: Arc<Terminals>,
        most_sessions: usize,
    ) -> Self {
        Self {
            server,
            is_local: backend.is_local(),
            backend,
            fence,
            terminals,
            sessions: Semaphore::new(most_sessions),
            connections: Semaphore::new(most_sessions * CONNECTIONS_PER_SESSION),
        }
    }

    pub async fn serve(self: Arc<Self>, offer: SessionOffer) {
        let link = match within(CALL_DEADLINE, self.server.dial_back(self.fence, offer.id)).await {
            Ok(link) => link,
            Err(error) => {
                tracing::warn!(%error, run = %offer.run, "could not take up a session");
                return tokio::time::sleep(DIAL_PAUSE).await;
            }
        };
        let sender = link.sender.clone();
        let session = Session {
            context: &self,
            offer,
        };
        let last = match session.run(link).await {
            Ok(Some(code)) => SessionEvent::Exit { code },
            Ok(None) => return,
            Err(message) => SessionEvent::Error { message },
        };
        let _ = sender.send(Message::json(&last)).await;
    }
}

/// The command's exit code, `None` if the user has gone, or the sentence for the user.
type Ending = Result<Option<i32>, String>;

struct Session<'a> {
    context: &'a SessionContext,
    offer: SessionOffer,
}

impl Session<'_> {
    async fn run(&self, mut link: Link) -> Ending {
        let _turn = self.context.sessions.try_acquire().map_err(|_| {
            "The cluster has as many sessions as its `executor.sessions` allows. Try again later."
        })?;
        let has_agent = self.find_agent().await?;
        let Some(Message::Text(text)) = link.receiver.recv().await else {
            return Ok(None);
        };
        let request = serde_json::from_str(&text)
            .map_err(|_| "The cluster's executor is too old for this kind of session.")?;
        match request {
            SessionRequest::Forward { ports } => self.forward(link, &ports).await,
            request => self.run_command(link, request, has_agent).await,
        }
    }

    /// Makes sure that the pod is the one that was offered, and tells whether it has the agent.
    async fn find_agent(&self) -> Result<bool, String> {
        let offer = &self.offer;
        let found = self
            .context
            .backend
            .get(&offer.namespace, POD, &offer.pod)
            .await;
        let pod =
            found.map_err(|error| format!("The cluster does not show the task's pod: {error}"))?;
        let pod = pod
            .filter(|pod| uid_of(pod) == offer.pod_uid)
            .ok_or("The task's pod is gone.")?;
        Ok(self.context.is_local || regatta_render::agent::is_in(&pod, &offer.container))
    }

    fn container(&self) -> ExecRequest<'_> {
        ExecRequest {
            namespace: &self.offer.namespace,
            pod: &self.offer.pod,
            container: &self.offer.container,
        }
    }

    /// `resource` is what the executor would need a right to, such as `pods/exec`.
    fn describe_refusal(&self, error: &Error, resource: &str) -> String {
        match error {
            Error::Forbidden(why) => format!(
                "The cluster refuses this. An administrator has to give its executor `create` and `get` on \
                 {resource} in the namespace {}. It said: {why}",
                self.offer.namespace
            ),
            _ => format!("The task's pod cannot be reached: {error}"),
        }
    }
}
