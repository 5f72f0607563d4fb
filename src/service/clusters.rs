//! What is known of clusters.

use super::catalogue::page_by_name;
use super::{Error, Result, Service};
use crate::model::access::Caller;
use crate::model::cluster::{Cluster, RuntimeSupport};
use crate::model::page::{Page, Paging};
use crate::runtime::kinds;
use crate::store::clusters::{self, ClusterRow};

impl Service {
    pub async fn list_clusters(&self, caller: &Caller, paging: &Paging) -> Result<Page<Cluster>> {
        require_some_role(caller)?;
        let all = clusters::all(&mut *self.store.main.acquire().await?).await?;
        page_by_name(all.into_iter().map(view).collect(), paging, |cluster| &cluster.name)
    }
}

pub(super) fn require_some_role(caller: &Caller) -> Result<()> {
    if caller.admin || !caller.roles.is_empty() {
        Ok(())
    } else {
        Err(Error::Forbidden("This needs a role on some queue.".to_owned()))
    }
}

pub(super) fn view(row: ClusterRow) -> Cluster {
    let runtimes = kinds::ALL.iter().map(|runtime| {
        let (kind, id) = (runtime.kind(), runtime.kind().id());
        let missing = runtime
            .operator()
            .filter(|_| !row.info.kinds.contains(&id))
            .map(|operator| format!("{operator} is not installed"));
        let reason = row.info.broken_kinds.get(&id).cloned().or(missing);
        RuntimeSupport {
            kind: kind.name.to_owned(),
            api_version: kind.api_version.to_owned(),
            available: reason.is_none(),
            reason,
        }
    });
    let (runtimes, trouble) = (runtimes.collect(), row.trouble());
    Cluster {
        name: row.name,
        namespace: row.namespace,
        healthy: trouble.is_none(),
        trouble,
        last_seen_at: row.seen_at,
        runtimes,
    }
}
