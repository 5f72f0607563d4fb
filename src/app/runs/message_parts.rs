//! Putting together the messages that a remote executor has sent in parts.

use std::time::Duration;

use regatta_model::protocol::MESSAGE_BYTES;
use uuid::Uuid;

use crate::app::{ClusterControl, Error, Result};
use crate::db::clusters::message_parts;

/// An executor gives a call a minute, so older parts belong to a message that will never be
/// finished.
const LIFETIME: Duration = Duration::from_secs(120);
const BYTES_PER_CLUSTER: usize = 4 * MESSAGE_BYTES;

impl ClusterControl {
    pub async fn store_part(&self, message: Uuid, number: i32, bytes: &[u8]) -> Result<()> {
        let mut connection = self.runs.db.main.acquire().await?;
        message_parts::delete_older_than(&mut connection, LIFETIME).await?;
        let stored = message_parts::sizes(&mut connection, &self.cluster, message).await?;
        if stored.of_message as usize + bytes.len() > MESSAGE_BYTES {
            let detail = format!("A message may have at most {} MiB.", MESSAGE_BYTES >> 20);
            return Err(Error::invalid("", detail));
        }
        if stored.of_cluster as usize + bytes.len() > BYTES_PER_CLUSTER {
            let detail = format!("cluster {} has too many unfinished messages", self.cluster);
            return Err(Error::unavailable(detail));
        }
        message_parts::insert(&mut connection, &self.cluster, message, number, bytes).await?;
        Ok(())
    }

    /// Returns the whole message, and forgets its parts. If any part is missing, the executor has
    /// to send them all again.
    pub async fn assemble(&self, message: Uuid, count: usize) -> Result<Vec<u8>> {
        let mut connection = self.runs.db.main.acquire().await?;
        let parts = message_parts::take(&mut connection, &self.cluster, message).await?;
        if parts.len() != count {
            let detail = format!("{} of a message's {count} parts were found", parts.len());
            return Err(Error::unavailable(detail));
        }
        Ok(parts.concat())
    }
}
