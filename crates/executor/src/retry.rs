//! Repeating calls that have failed, and telling when a failure has lasted too long.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use regatta_model::protocol::ProtocolError;
use tokio::time::Instant;

use crate::backend;
use crate::contact::Contact;

/// Jitter makes each pause up to twice as long as these bounds say.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);
pub const CALL_DEADLINE: Duration = Duration::from_secs(60);
/// Calls that have failed for this much answered time have a fault of their own.
const PATIENCE: Duration = Duration::from_secs(10);

/// Pauses that double up to a cap, with jitter.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_jitter()
            .without_max_times()
            .build();
        Self(pauses)
    }
}

impl Backoff {
    pub async fn pause(&mut self) {
        let pause = self.0.next().unwrap_or(LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}

/// Makes a call to the cluster, and repeats it a few times while it fails in a way that may pass.
pub async fn persist<T, F>(call: impl Fn() -> F) -> backend::Result<T>
where
    F: Future<Output = backend::Result<T>>,
{
    const REPEATS: u32 = 8;
    let mut backoff = Backoff::default();
    for _ in 0..REPEATS {
        match call().await {
            Err(error) if !error.is_lasting() => backoff.pause().await,
            result => return result,
        }
    }
    call().await
}

/// Calls of one kind to the server, and how long they have been failing.
pub struct Calls {
    contact: Arc<Contact>,
    /// What the calls carry, in the plural, as messages name it.
    what: &'static str,
    backoff: Backoff,
    /// The answered time at which the first of the failed calls began.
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
                    let complaint = format!("its executor's {} fail: {error}", self.what);
                    self.contact.complain(complaint, began.elapsed());
                }
            }
        }
        answer
    }

    /// Whether the calls have failed for so long, while the server was there, that the fault must
    /// be their own.
    pub fn keep_failing(&self) -> bool {
        self.failing_since
            .is_some_and(|since| self.contact.answered_time() - since >= PATIENCE)
    }

    pub async fn pause(&mut self) {
        self.backoff.pause().await;
    }
}

/// Tracks for how long the cluster has been refusing one kind of call.
#[derive(Default)]
pub struct Refusals(Option<Streak>);

/// A series of refusals with no success between them.
struct Streak {
    since: Instant,
    latest: backend::Error,
}

impl Refusals {
    /// Takes in the result of a try. An error that may pass proves nothing either way.
    pub fn note(&mut self, result: &backend::Result<()>) {
        match result {
            Ok(()) => self.0 = None,
            Err(error) if error.is_lasting() => {
                let since = match &self.0 {
                    Some(streak) => streak.since,
                    None => Instant::now(),
                };
                self.0 = Some(Streak {
                    since,
                    latest: error.clone(),
                });
            }
            Err(_) => {}
        }
    }

    /// Returns the latest refusal, once the cluster has been refusing for this long.
    pub fn outlasting(&self, grace: Duration) -> Option<backend::Error> {
        match &self.0 {
            Some(streak) if streak.since.elapsed() >= grace => Some(streak.latest.clone()),
            _ => None,
        }
    }
}

/// Gives a call to the server a deadline, since a connection that has gone dead gives no error.
pub async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T, ProtocolError>>,
) -> Result<T, ProtocolError> {
    match tokio::time::timeout(deadline, call).await {
        Ok(answer) => answer,
        Err(_) => Err(ProtocolError::Unavailable("the call timed out".to_owned())),
    }
}
