//! The executor's calls for a run's files. Each is allowed only while that run is live on its cluster.

use async_trait::async_trait;
use bytes::Bytes;
use regatta_model::protocol::ProtocolError;
use regatta_model::protocol::files::{Commit, FileStore, Provisions, TaskRef, Wishes};
use regatta_model::storage::{Digest, ResultKind};

use super::control::{Answer, ClusterControl, from_db};
use crate::db::Transaction;
use crate::db::blobs::results;

/// A transaction during which neither the executor's term nor the run can end.
struct Pinned {
    tx: Transaction,
    owner: String,
}

impl ClusterControl {
    async fn pin(&self, task: &TaskRef) -> Answer<Pinned> {
        let mut tx = self.begin_fenced(&self.runs.db.logs, task.fence).await?.tx;
        let owner = results::pin_run(&mut tx, &task.run, &self.cluster)
            .await
            .map_err(from_db)?;
        let owner = owner.ok_or_else(|| ProtocolError::Rejected("the run has ended".to_owned()))?;
        Ok(Pinned { tx, owner })
    }

    /// Returns the owner of a live run. No transaction may stay open while content moves.
    async fn owner_of_live(&self, task: &TaskRef) -> Answer<String> {
        let Pinned { tx, owner } = self.pin(task).await?;
        tx.rollback().await.map_err(from_db)?;
        Ok(owner)
    }
}

#[async_trait]
impl FileStore for ClusterControl {
    async fn provisions(&self, task: &TaskRef) -> Answer<Provisions> {
        let owner = self.owner_of_live(task).await?;
        Ok(self.runs.blobs.provisions(task, &owner).await?)
    }

    async fn read_blobs(&self, task: &TaskRef, digests: &[Digest]) -> Answer<Vec<Bytes>> {
        self.owner_of_live(task).await?;
        Ok(self.runs.blobs.read(digests).await?)
    }

    async fn write_blobs(&self, task: &TaskRef, blobs: &[Bytes]) -> Answer<Vec<Digest>> {
        let owner = self.owner_of_live(task).await?;
        Ok(self.runs.blobs.write(&owner, blobs.to_vec()).await?)
    }

    async fn wishes(&self, task: &TaskRef, kind: ResultKind) -> Answer<Wishes> {
        self.owner_of_live(task).await?;
        Ok(self.runs.blobs.wishes(task, kind).await?)
    }

    async fn commit(&self, task: &TaskRef, commit: &Commit) -> Answer<()> {
        let Pinned { tx, owner } = self.pin(task).await?;
        Ok(self.runs.blobs.commit(tx, task, &owner, commit).await?)
    }
}
