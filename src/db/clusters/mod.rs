//! Clusters and their settings.

pub mod message_parts;
pub mod nodes;
pub mod terms;

use std::collections::BTreeMap;

use regatta_model::DateTime;
use regatta_model::cluster::node::Capacity;
use regatta_model::cluster::{self, ClusterInfo, ClusterSettings};
use sqlx::types::Json;

use super::{Connection, Result, Transaction};

pub struct ClusterRow {
    pub settings: ClusterSettings,
    pub revision: i32,
    pub connection: cluster::Connection,
    pub info: ClusterInfo,
    /// How many seconds old each of the executor's watches was at `seen_at`.
    pub synced: Json<BTreeMap<String, u32>>,
    pub capacity: Option<Capacity>,
    pub knows_nodes: bool,
    /// The names of the nodes that are set aside at present.
    pub set_aside: Vec<String>,
    /// Whether an executor holds the cluster at present.
    pub is_held: bool,
    /// Whether that executor has reported since it took over.
    has_reported: bool,
    pub seen_at: Option<DateTime>,
    pub healthy_at: DateTime,
    /// Why the executor's calls fail at present. This is no part of [`ClusterRow::trouble`], since
    /// one run may be all that it affects.
    pub failure: Option<String>,
    pub failing_since: Option<DateTime>,
}

impl ClusterRow {
    /// Says why nothing can be started in the cluster now, if that is so.
    pub fn trouble(&self) -> Option<String> {
        if !self.is_held {
            return Some("no executor is connected".to_owned());
        }
        if self.info.trouble.is_none() && !self.has_reported {
            return Some("its executor is taking over".to_owned());
        }
        self.info.trouble.clone()
    }
}

/// Reads the cluster with this name, or all clusters for `None`, with `default` first.
pub async fn named(connection: &mut Connection, name: Option<&str>) -> Result<Vec<ClusterRow>> {
    let mut rows = sqlx::query_as!(
        ClusterRow,
        r#"SELECT settings AS "settings: _", revision, info AS "info: _", synced AS "synced: _",
                  capacity AS "capacity: _", knows_nodes,
                  ARRAY(SELECT node FROM nodes_set_aside WHERE cluster = name AND until > now())
                      AS "set_aside!",
                  CASE WHEN kubeconfig IS NOT NULL THEN 'kubeconfig'
                       WHEN token_digest IS NOT NULL THEN 'executor'
                       ELSE 'server' END AS "connection!: _",
                  coalesce(held_until > now(), false) AS "is_held!",
                  coalesce(reported_fence = fence, false) AS "has_reported!",
                  seen_at, healthy_at,
                  CASE WHEN failing_until > now() THEN failure END AS failure, failing_since
           FROM clusters
           WHERE $1::text IS NULL OR name = $1
           ORDER BY name <> 'default', name"#,
        name
    )
    .fetch_all(connection)
    .await?;
    for row in &mut rows {
        row.info.preferences = row.settings.preferences();
    }
    Ok(rows)
}

pub async fn names(connection: &mut Connection) -> Result<Vec<String>> {
    sqlx::query_scalar!("SELECT name FROM clusters ORDER BY name")
        .fetch_all(connection)
        .await
}

pub async fn insert_if_new(
    connection: &mut Connection,
    settings: &ClusterSettings,
) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO clusters (name, settings) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        settings.name,
        settings as _
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn update(connection: &mut Connection, settings: &ClusterSettings) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters
         SET settings = $2, revision = revision + 1, updated_at = now()
         WHERE name = $1",
        settings.name,
        settings as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn set_kubeconfig(tx: &mut Transaction, name: &str, sealed: &[u8]) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET kubeconfig = $2 WHERE name = $1",
        name,
        sealed
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub async fn set_token(tx: &mut Transaction, name: &str, digest: &[u8]) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET token_digest = $2 WHERE name = $1",
        name,
        digest
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<()> {
    sqlx::query!("DELETE FROM clusters WHERE name = $1", name)
        .execute(connection)
        .await?;
    Ok(())
}

/// Finds the name of the cluster whose executor has the token with this digest.
pub async fn with_token(connection: &mut Connection, digest: &[u8]) -> Result<Option<String>> {
    sqlx::query_scalar!("SELECT name FROM clusters WHERE token_digest = $1", digest)
        .fetch_optional(connection)
        .await
}

pub struct StoredKubeconfig {
    pub cluster: String,
    pub sealed: Vec<u8>,
}

/// Reads the kubeconfig of each cluster that has one, still encrypted.
pub async fn kubeconfigs(connection: &mut Connection) -> Result<Vec<StoredKubeconfig>> {
    sqlx::query_as!(
        StoredKubeconfig,
        r#"SELECT name AS cluster, kubeconfig AS "sealed!"
           FROM clusters
           WHERE kubeconfig IS NOT NULL"#
    )
    .fetch_all(connection)
    .await
}

pub struct AgentSetting {
    pub name: String,
    pub is_turned_off: bool,
}

pub async fn agent_settings(connection: &mut Connection) -> Result<Vec<AgentSetting>> {
    sqlx::query_as!(
        AgentSetting,
        r#"SELECT name, settings @> '{"agent": false}' AS "is_turned_off!" FROM clusters"#
    )
    .fetch_all(connection)
    .await
}
