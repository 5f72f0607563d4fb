//! Leads an executor to a session that has been offered to its cluster.

use async_trait::async_trait;
use regatta_model::protocol::{Fence, ProtocolError};
use regatta_session::{DialBack, Link};
use uuid::Uuid;

use super::control::{Answer, ClusterControl, from_db};
use crate::db::sessions;

#[async_trait]
impl DialBack for ClusterControl {
    async fn dial_back(&self, fence: Fence, session: Uuid) -> Answer<Link> {
        let mut tx = self.begin_fenced(&self.runs.db.main, fence).await?.tx;
        let holder = sessions::take_offer(&mut tx, session, &self.cluster)
            .await
            .map_err(from_db)?;
        let holder = holder.ok_or_else(|| {
            ProtocolError::Rejected("this cluster has no such session".to_owned())
        })?;
        tx.commit().await.map_err(from_db)?;
        Ok(self.runs.sessions.reach(&holder).await?)
    }
}
