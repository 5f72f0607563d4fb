//! A cluster as users see it: its settings, its health and what it can run.

use chrono::TimeDelta;
use regatta_model::cluster::{Cluster, ClusterInfo, RuntimeSupport};
use regatta_render::kinds;

use crate::app::Result;
use crate::db::clusters::{self, ClusterRow};
use crate::db::{Connection, runs};

/// Describes the cluster with this name, or all clusters for `None`. It checks no rights.
pub async fn views(connection: &mut Connection, name: Option<&str>) -> Result<Vec<Cluster>> {
    let live_runs = runs::count_live(connection).await?;
    let mut views = Vec::new();
    for row in clusters::named(connection, name).await? {
        let runs = live_runs.get(&row.settings.name).copied().unwrap_or(0);
        views.push(view(row, runs));
    }
    Ok(views)
}

fn view(row: ClusterRow, runs: i64) -> Cluster {
    let mut cluster = Cluster {
        connection: row.connection,
        token: None,
        healthy: true,
        trouble: row.trouble(),
        stale_since: None,
        last_seen_at: row.seen_at,
        synced_at: Default::default(),
        runs,
        capacity: row.capacity,
        runtimes: runtimes(&row.info),
        agent_status: row.info.agent_status(),
        settings: row.settings,
    };
    if cluster.trouble.is_some() {
        cluster.healthy = false;
        cluster.stale_since = Some(row.healthy_at);
    } else if let Some(failure) = row.failure {
        // The cluster still gets runs, but users should know that its executor's calls fail.
        cluster.healthy = false;
        cluster.trouble = Some(failure);
        cluster.stale_since = row.failing_since;
    }
    if let Some(seen_at) = row.seen_at {
        // The executor reported how old each of its watches was at that time.
        for (kind, age) in row.synced.0 {
            let synced_at = seen_at - TimeDelta::seconds(age.into());
            cluster.synced_at.insert(kind, synced_at);
        }
    }
    cluster
}

/// Says of each kind that Regatta knows whether the cluster can run it, and if not, why.
fn runtimes(info: &ClusterInfo) -> Vec<RuntimeSupport> {
    let mut support = Vec::new();
    for runtime in kinds::ALL {
        let kind = runtime.kind();
        let id = kind.id();
        let reason = if let Some(why) = info.broken_kinds.get(&id) {
            Some(why.clone())
        } else if info.kinds.contains(&id) {
            None
        } else {
            runtime
                .operator()
                .map(|operator| format!("{operator} is not installed"))
        };
        support.push(RuntimeSupport {
            kind: kind.name.to_owned(),
            api_version: kind.api_version.to_owned(),
            available: reason.is_none(),
            reason,
        });
    }
    support
}
