//! Removing what nothing refers to any more.

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};

use super::content::OBJECTS_AT_ONCE;
use super::{Blobs, Objects};
use crate::app::Result;
use crate::app::shared::task_status::Pulse;
use crate::db::blobs::orphans;

/// A user's transfers wait while these are removed.
const BLOBS_PER_TRANSACTION: i64 = 1000;

impl Blobs {
    /// One user's failure holds up no other, and the first failure is returned.
    pub async fn remove_orphans(&self, pulse: &Pulse) -> Result<()> {
        let owners = orphans::owners(&mut *self.db.logs.acquire().await?).await?;
        let mut result = Ok(());
        for owner in owners {
            result = result.and(self.remove_orphans_of(&owner, pulse).await);
        }
        if let Some(objects) = &self.objects {
            result = result.and(self.remove_stray_objects(objects, pulse).await);
        }
        result
    }

    async fn remove_orphans_of(&self, owner: &str, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.upload_retention.as_delta();
        loop {
            let mut tx = self.db.logs.begin().await?;
            let removed = orphans::remove(&mut tx, owner, before, BLOBS_PER_TRANSACTION).await?;
            tx.commit().await?;
            pulse.beat();
            if removed < BLOBS_PER_TRANSACTION {
                return Ok(());
            }
        }
    }

    async fn remove_stray_objects(&self, objects: &Objects, pulse: &Pulse) -> Result<()> {
        loop {
            let keys =
                orphans::due_strays(&mut *self.db.logs.acquire().await?, BLOBS_PER_TRANSACTION)
                    .await?;
            if keys.is_empty() {
                return Ok(());
            }
            let deletions: Vec<_> = keys.iter().map(|key| objects.delete(key)).collect();
            stream::iter(deletions)
                .buffer_unordered(OBJECTS_AT_ONCE)
                .try_collect::<()>()
                .await?;
            orphans::forget_strays(&mut *self.db.logs.acquire().await?, &keys).await?;
            pulse.beat();
        }
    }
}
