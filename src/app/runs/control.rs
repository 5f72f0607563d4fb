//! The calls of the executor protocol, and the fence that guards them.

use std::time::Duration;

use async_trait::async_trait;
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch,
    ProtocolError, Report, VERSION,
};
use regatta_model::text::clean;

use super::Runs;
use crate::app::{Error, Result};
use crate::db::clusters::terms;
use crate::db::{self, Connection, DbPool, Transaction};

/// A failure makes its cluster unhealthy for this long. An executor repeats a failing call sooner.
const FAILURE_LASTS: Duration = Duration::from_secs(15);

pub type Answer<T> = std::result::Result<T, ProtocolError>;

/// The server, as the executor of one cluster may use it.
#[derive(Clone)]
pub struct ClusterControl {
    pub(super) runs: Runs,
    pub(super) cluster: String,
}

/// A transaction during which no other executor can take the cluster over.
pub struct Fenced {
    pub tx: Transaction,
    pub settings_revision: i32,
}

impl From<Error> for ProtocolError {
    fn from(error: Error) -> Self {
        if error.is_lasting() {
            Self::Rejected(error.to_string())
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}

pub fn from_db(error: db::Error) -> ProtocolError {
    Error::from(error).into()
}

impl ClusterControl {
    /// Begins a transaction, or fails with [`ProtocolError::Fenced`] if the caller's term is over.
    pub(super) async fn begin_fenced(&self, pool: &DbPool, fence: Fence) -> Answer<Fenced> {
        let mut tx = pool.begin_keyed().await.map_err(from_db)?;
        let settings_revision = terms::pin_fence(&mut tx, &self.cluster, fence)
            .await
            .map_err(from_db)?
            .ok_or(ProtocolError::Fenced)?;
        Ok(Fenced {
            tx,
            settings_revision,
        })
    }

    /// Shows the cluster as unhealthy until the failure has stopped recurring.
    pub(super) async fn note_failure(
        &self,
        connection: &mut Connection,
        failure: &str,
    ) -> Result<()> {
        terms::note_failure(connection, &self.cluster, &clean(failure), FAILURE_LASTS).await?;
        Ok(())
    }
}

#[async_trait]
impl ControlPlane for ClusterControl {
    async fn claim(&self, request: &Claim) -> Answer<Option<ExecutorTerm>> {
        if request.version != VERSION {
            return Err(ProtocolError::Refused(format!(
                "it speaks version {} of the protocol, and the server version {VERSION}",
                request.version
            )));
        }
        Ok(self.begin_or_renew_term(request).await?)
    }

    async fn resign(&self, fence: Fence) -> Answer<()> {
        Ok(self.end_term(fence).await?)
    }

    async fn lease(&self, fence: Fence, request: &LeaseRequest) -> Answer<LeaseResponse> {
        self.wait_for_news(fence, request).await
    }

    async fn report(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        self.take_reports(fence, reports).await
    }

    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Answer<Ack> {
        self.take_log_batch(fence, batch).await
    }
}
