//! Setting aside the nodes on which several users' runs have been lost.
//!
//! One user's runs prove nothing, since the program may be what breaks the node.

use std::time::Duration;

use regatta_model::StringMap;
use regatta_model::queue::Pool;

use crate::db::catalogue::pools;
use crate::db::clusters::nodes::{self, Suspect};
use crate::db::{self, Transaction};

/// A node is set aside for this long, and its faults are remembered for as long.
const AN_HOUR: Duration = Duration::from_secs(3600);
const LEAST_OWNERS: i64 = 2;
/// At most one in this many of a pool's nodes is set aside.
const NODES_PER_EXCLUSION: i64 = 10;
/// Each such node is a term in the affinity of every new pod.
const MOST_PER_CLUSTER: i64 = 100;

/// The caller holds the scheduler's lock.
pub async fn set_aside_failing_nodes(tx: &mut Transaction) -> db::Result<()> {
    let suspects = nodes::suspects(tx, AN_HOUR, LEAST_OWNERS).await?;
    let all_pools = pools::all(tx).await?;
    for suspect in suspects.iter().take(MOST_PER_CLUSTER as usize) {
        if can_spare(tx, suspect, &all_pools).await? {
            let reason = format!(
                "The runs of {} users were lost on it within an hour. The last cause was `{}`.",
                suspect.owners, suspect.last_cause
            );
            tracing::warn!(suspect.cluster, suspect.node, reason, "a node is set aside");
            nodes::set_aside(tx, suspect, AN_HOUR, &reason).await?;
        }
    }
    Ok(())
}

/// Whether the cluster, and each pool that has the node, can do without one more.
async fn can_spare(tx: &mut Transaction, suspect: &Suspect, pools: &[Pool]) -> db::Result<bool> {
    let whole_cluster = StringMap::default();
    let selectors = pools.iter().map(|pool| &pool.node_selector);
    for selector in selectors.chain([&whole_cluster]) {
        let mut labels = selector.iter();
        if labels.all(|(key, value)| suspect.labels.get(key) == Some(value)) {
            let count = nodes::count(tx, &suspect.cluster, selector).await?;
            if count.set_aside >= (count.all / NODES_PER_EXCLUSION).min(MOST_PER_CLUSTER) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
