//! Trying again.

use std::time::Duration;

use crate::model::protocol::ProtocolError;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(60);

/// Pauses that double up to a cap, with jitter.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub async fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(FIRST, LONGEST);
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Repeats a call until the server answers it. After a takeover that is never, and the caller is dropped.
pub async fn until_answered<T, F: Future<Output = Result<T, ProtocolError>>>(call: impl Fn() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match within(CALL_DEADLINE, call()).await {
            Ok(answer) => return answer,
            Err(error) => tracing::warn!(%error, "a call to the server failed and will be repeated"),
        }
        backoff.pause().await;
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
