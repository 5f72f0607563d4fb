//! The nodes that executors report, their faults, and those that are set aside for faults.

use std::collections::HashMap;
use std::time::Duration;

use regatta_model::StringMap;
use regatta_model::cluster::node::{Node, SetAside};
use regatta_model::page::Window;
use regatta_model::protocol::{Inventory, NodeChanges};
use regatta_model::units::quantity::Quantity;
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction};

/// Replaces all that is known of the cluster's nodes. The caller has pinned the fence.
pub async fn replace(tx: &mut Transaction, cluster: &str, inventory: &Inventory) -> Result<()> {
    let nodes = inventory.nodes.as_ref().map(Json);
    sqlx::query!("SELECT FROM replace_nodes($1, $2)", cluster, nodes as _)
        .execute(&mut **tx)
        .await?;
    sqlx::query!(
        "UPDATE clusters SET knows_nodes = $2, capacity = $3, reported_fence = fence WHERE name = $1",
        cluster,
        nodes.is_some(),
        inventory.capacity.as_ref() as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// The caller has pinned the fence.
pub async fn change(tx: &mut Transaction, cluster: &str, changes: &NodeChanges) -> Result<()> {
    sqlx::query!(
        "WITH removed AS (DELETE FROM nodes WHERE cluster = $1 AND name = ANY($3))
         SELECT FROM put_nodes($1, $2)",
        cluster,
        Json(&changes.changed) as _,
        &changes.removed
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query!(
        "UPDATE clusters SET capacity = $2 WHERE name = $1",
        cluster,
        &changes.capacity as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Reads the cluster's nodes of these names, or all for `None`, in the order of their names.
pub async fn named(
    connection: &mut Connection,
    cluster: &str,
    names: Option<&[String]>,
) -> Result<Vec<Node>> {
    sqlx::query_scalar!(
        r#"(SELECT detail AS "node!: Node" FROM nodes
            WHERE cluster = $1 AND $2::text[] IS NULL ORDER BY name)
           UNION ALL
           (SELECT detail FROM nodes WHERE cluster = $1 AND name = ANY($2) ORDER BY name)"#,
        cluster,
        names
    )
    .fetch_all(connection)
    .await
}

pub async fn page(
    connection: &mut Connection,
    cluster: &str,
    window: &Window<String>,
) -> Result<Vec<Node>> {
    sqlx::query_scalar!(
        r#"SELECT detail AS "node: Node" FROM nodes
           WHERE cluster = $1 AND ($2::text IS NULL OR name > $2)
           ORDER BY name
           LIMIT $3"#,
        cluster,
        window.after,
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Returns the most memory that any node of any cluster has for our pods.
pub async fn most_memory(connection: &mut Connection) -> Result<Option<Quantity>> {
    let amounts = sqlx::query_scalar!(
        r#"SELECT DISTINCT detail -> 'room' -> 'memory' AS "amount!: Json<Quantity>"
           FROM nodes WHERE detail -> 'room' ? 'memory'"#
    );
    let amounts = amounts.fetch_all(connection).await?;
    Ok(amounts.into_iter().map(|amount| amount.0).max())
}

pub struct Fault<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    pub owner: &'a str,
    pub cause: &'a str,
}

pub async fn note_fault(connection: &mut Connection, fault: Fault<'_>) -> Result<()> {
    sqlx::query!(
        "WITH noted AS (INSERT INTO node_faults VALUES ($1, $2, $3, $4))
         INSERT INTO changes (kind, cluster) VALUES ('fault', $1)",
        fault.cluster,
        fault.node,
        fault.owner,
        fault.cause
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// A node that is not set aside, and on which runs have been lost lately.
pub struct Suspect {
    pub cluster: String,
    pub node: String,
    pub labels: Json<StringMap>,
    pub owners: i64,
    pub last_cause: String,
}

/// Forgets the faults that are older than `memory`, and returns the nodes that have failed at least
/// so many owners since. The worst come first.
pub async fn suspects(
    connection: &mut Connection,
    memory: Duration,
    least_owners: i64,
) -> Result<Vec<Suspect>> {
    sqlx::query_as!(
        Suspect,
        r#"WITH forgotten AS (
               DELETE FROM node_faults WHERE time <= now() - make_interval(secs => $1)
           ), lapsed AS (
               DELETE FROM nodes_set_aside WHERE until <= now()
           ), faulty AS (
               SELECT cluster, node, count(DISTINCT owner) AS owners,
                      (array_agg(cause ORDER BY time DESC))[1] AS last_cause
               FROM node_faults
               WHERE time > now() - make_interval(secs => $1)
               GROUP BY cluster, node
           )
           SELECT f.cluster, node, detail -> 'labels' AS "labels!: _", owners AS "owners!",
                  last_cause AS "last_cause!"
           FROM faulty f JOIN nodes n ON n.cluster = f.cluster AND n.name = f.node
           WHERE owners >= $2 AND NOT EXISTS (
               SELECT FROM nodes_set_aside WHERE cluster = f.cluster AND node = f.node AND until > now())
           ORDER BY owners DESC, node"#,
        memory.as_secs_f64(),
        least_owners
    )
    .fetch_all(connection)
    .await
}

pub struct NodeCount {
    pub all: i64,
    pub set_aside: i64,
}

/// Counts the cluster's nodes that have these labels.
pub async fn count(
    connection: &mut Connection,
    cluster: &str,
    labels: &StringMap,
) -> Result<NodeCount> {
    sqlx::query_as!(
        NodeCount,
        r#"SELECT count(*) AS "all!", count(*) FILTER (WHERE until > now()) AS "set_aside!"
           FROM nodes n LEFT JOIN nodes_set_aside s ON s.cluster = n.cluster AND s.node = n.name
           WHERE n.cluster = $1 AND detail -> 'labels' @> $2"#,
        cluster,
        Json(labels) as _
    )
    .fetch_one(connection)
    .await
}

pub async fn set_aside(
    connection: &mut Connection,
    suspect: &Suspect,
    lasts: Duration,
    reason: &str,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO nodes_set_aside VALUES ($1, $2, now() + make_interval(secs => $3), $4)
         ON CONFLICT (cluster, node) DO UPDATE SET until = excluded.until, reason = excluded.reason",
        suspect.cluster,
        suspect.node,
        lasts.as_secs_f64(),
        reason
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the cluster's nodes that are set aside at present, by name.
pub async fn all_set_aside(
    connection: &mut Connection,
    cluster: &str,
) -> Result<HashMap<String, SetAside>> {
    let rows = sqlx::query!(
        "SELECT node, until, reason FROM nodes_set_aside WHERE cluster = $1 AND until > now()",
        cluster
    );
    let mut by_name = HashMap::new();
    for row in rows.fetch_all(connection).await? {
        let set_aside = SetAside {
            until: row.until,
            reason: row.reason,
        };
        by_name.insert(row.node, set_aside);
    }
    Ok(by_name)
}

/// Puts a node back into use, and forgets its faults. Says whether it was set aside.
pub async fn restore(connection: &mut Connection, cluster: &str, node: &str) -> Result<bool> {
    let delete = sqlx::query!(
        "WITH forgiven AS (DELETE FROM node_faults WHERE cluster = $1 AND node = $2)
         DELETE FROM nodes_set_aside WHERE cluster = $1 AND node = $2 AND until > now()",
        cluster,
        node
    );
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}
