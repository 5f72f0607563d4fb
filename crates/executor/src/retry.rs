//! Trying again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_model::protocol::ProtocolError;

use crate::backend;
use crate::contact::Contact;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
pub const CALL_DEADLINE: Duration = Duration::from_secs(60);
/// In answered time.
const PATIENCE: Duration = Duration::from_secs(10);

/// Pauses that double up to a cap, with jitter.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub async fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Calls of one kind to the server, and how long they have been failing.
pub struct Calls {
    contact: Arc<Contact>,
    /// What they carry, in the plural.
    what: &'static str,
    backoff: Backoff,
    /// In answered time.
    failing_since: Option<Duration>,
}

impl Calls {
    pub fn new(contact: Arc<Contact>, what: &'static str) -> Self {
        Self {
            contact,
            what,
            backoff: Backoff::default(),
            failing_since: None,
        }
    }

    /// Makes one call. Once such calls keep failing, the cluster shows as unhealthy.
    pub async fn make<T>(
        &mut self,
        call: impl Future<Output = Result<T, ProtocolError>>,
    ) -> Result<T, ProtocolError> {
        let began = Instant::now();
        let began_at_answered_time = self.contact.answered_time();
        let answer = within(CALL_DEADLINE, call).await;
        match &answer {
            Ok(_) => {
                self.backoff = Backoff::default();
                self.failing_since = None;
            }
            Err(error) => {
                tracing::warn!(%error, "could not send {} to the server", self.what);
                self.failing_since.get_or_insert(began_at_answered_time);
                if self.keep_failing() {
                    self.contact.complain(
                        format!("its executor's {} fail: {error}", self.what),
                        began.elapsed(),
                    );
                }
            }
        }
        answer
    }

    /// Whether they have failed for so long while the server was there that the fault must be their own.
    pub fn keep_failing(&self) -> bool {
        self.failing_since
            .is_some_and(|since| self.contact.answered_time() - since >= PATIENCE)
    }

    pub async fn pause(&mut self) {
        self.backoff.pause().await;
    }
}

/// A refusal by the cluster that trying again has not mended.
#[derive(Default)]
pub struct Refusals(Option<(Instant, String)>);

impl Refusals {
    /// Takes in the result of a try. An error that may pass proves nothing either way.
    pub fn note(&mut self, result: &backend::Result<()>) {
        match result {
            Ok(()) => self.0 = None,
            Err(error) if error.is_lasting() => {
                let since = self.0.take().map_or_else(Instant::now, |(since, _)| since);
                self.0 = Some((since, error.to_string()));
            }
            Err(_) => {}
        }
    }

    /// The cluster's latest words, once it has been refusing for this long.
    pub fn outlasting(&self, grace: Duration) -> Option<String> {
        self.0
            .as_ref()
            .filter(|(since, _)| since.elapsed() >= grace)
            .map(|(_, why)| why.clone())
    }
}

/// A connection that has gone dead gives no error, so each call to the server has a deadline.
pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, ProtocolError>>,
) -> Result<T, ProtocolError> {
    tokio::time::timeout(deadline, call)
        .await
        .unwrap_or_else(|_| Err(ProtocolError::Unavailable("the call timed out".to_owned())))
}
