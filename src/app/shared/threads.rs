//! Taking slow work off the threads that answer requests.

use crate::app::{Error, Result};

/// Runs `work` on a thread that may block. Work for a user's request goes through
/// [`compute`](super::memory::compute) instead, which also shares the cores.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::internal)
}
