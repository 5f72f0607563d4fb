//! Beginning, renewing and ending an executor's term on its cluster.

use std::collections::HashSet;

use regatta_model::protocol::{Claim, ExecutorTerm, Fence};
use regatta_model::text::clean;

use crate::app::{ClusterControl, Result};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::clusters::{self, terms};

impl ClusterControl {
    /// Returns the claimant's term, or `None` if another executor holds the cluster.
    pub(super) async fn begin_or_renew_term(&self, claim: &Claim) -> Result<Option<ExecutorTerm>> {
        let cluster = self.cluster.as_str();
        let hold = self.runs.executor_hold();
        let mut connection = self.runs.db.main.acquire().await?;
        terms::take_over_if_free(&mut connection, cluster, claim, hold).await?;
        let Some(fence) = terms::renew_if_held(&mut connection, cluster, claim, hold).await? else {
            return Ok(None);
        };
        if let Some(trouble) = &claim.trouble {
            terms::note_failure(&mut connection, cluster, &clean(trouble), hold).await?;
        }
        self.runs.signals.scheduler.notify_one();

        let catalogue = self.runs.db.catalogue.current(&mut connection).await?;
        let Some(row) = clusters::named(&mut connection, Some(cluster)).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(ExecutorTerm {
            cluster: self.cluster.clone(),
            fence,
            valid_for: hold,
            installation: self.runs.installation.to_string(),
            namespaces: self
                .namespaces(&catalogue, &row.settings.namespace)
                .into_iter()
                .collect(),
        }))
    }

    pub(super) async fn end_term(&self, fence: Fence) -> Result<()> {
        let mut connection = self.runs.db.main.acquire().await?;
        terms::release_if_held(&mut connection, &self.cluster, fence).await?;
        Ok(())
    }

    /// Returns the namespaces of all the queues that may use this cluster.
    fn namespaces(&self, catalogue: &CatalogueSnapshot, default: &str) -> HashSet<String> {
        let mut namespaces = HashSet::new();
        for queue in catalogue.queues.values() {
            if queue.clusters.is_empty() || queue.clusters.contains(&self.cluster) {
                let namespace = queue.namespace.as_deref().unwrap_or(default);
                namespaces.insert(namespace.to_owned());
            }
        }
        namespaces
    }
}
