//! Clusters and their settings.

pub mod message_parts;
pub mod terms;

use std::collections::{BTreeMap, HashMap};

use regatta_model::DateTime;
use regatta_model::cluster::node::{Capacity, Node};
use regatta_model::cluster::{self, ClusterInfo, ClusterSettings};
use sqlx::types::Json;

use super::{Connection, Result, Transaction};

pub struct ClusterRow {
    pub settings: ClusterSettings,
    pub revision: i32,
    pub connection: cluster::Connection,
    pub info: ClusterInfo,
    pub synced: Json<BTreeMap<String, u32>>,
    pub capacity: Option<Capacity>,
    pub is_held: bool,
    has_reported: bool,
    pub seen_at: Option<DateTime>,
    pub healthy_at: DateTime,
    /// Why its executor's calls fail at present. This is no part of `trouble`, since one run may be all that it affects.
    pub failure: Option<String>,
    pub failing_since: Option<DateTime>,
}

impl ClusterRow {
    /// Why nothing can be started there now.
    pub fn trouble(&self) -> Option<String> {
        match &self.info.trouble {
            _ if !self.is_held => Some("no executor is connected".to_owned()),
            None if !self.has_reported => Some("its executor is taking over".to_owned()),
            trouble => trouble.clone(),
        }
    }
}

/// By name; `None` for all.
pub async fn named(connection: &mut Connection, name: Option<&str>) -> Result<Vec<ClusterRow>> {
    let mut rows = sqlx::query_as!(
        ClusterRow,
        r#"SELECT settings AS "settings: _", revision, info AS "info: _", synced AS "synced: _", capacity AS "capacity: _",
                  CASE WHEN kubeconfig IS NOT NULL THEN 'kubeconfig' WHEN token_digest IS NOT NULL THEN 'executor'
                       ELSE 'server' END AS "connection!: _",
                  coalesce(held_until > now(), false) AS "is_held!",
                  coalesce(reported_fence = fence, false) AS "has_reported!", seen_at, healthy_at,
                  CASE WHEN failing_until > now() THEN failure END AS failure, failing_since
           FROM clusters WHERE $1::text IS NULL OR name = $1 ORDER BY name <> 'default', name"#,
        name
    )
    .fetch_all(connection)
    .await?;
    rows.iter_mut()
        .for_each(|row| row.info.preferences = row.settings.preferences());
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
        "UPDATE clusters SET settings = $2, revision = revision + 1, updated_at = now() WHERE name = $1",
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

pub async fn with_token(connection: &mut Connection, digest: &[u8]) -> Result<Option<String>> {
    sqlx::query_scalar!("SELECT name FROM clusters WHERE token_digest = $1", digest)
        .fetch_optional(connection)
        .await
}

/// Each with its cluster's name, still encrypted.
pub async fn kubeconfigs(connection: &mut Connection) -> Result<Vec<(String, Vec<u8>)>> {
    sqlx::query!(
        r#"SELECT name, kubeconfig AS "sealed!" FROM clusters WHERE kubeconfig IS NOT NULL"#
    )
    .map(|row| (row.name, row.sealed))
    .fetch_all(connection)
    .await
}

/// By cluster, where they are known. `None` reads those of all clusters.
pub async fn nodes(
    connection: &mut Connection,
    name: Option<&str>,
) -> Result<HashMap<String, Vec<Node>>> {
    let rows = sqlx::query!(
        r#"SELECT name, nodes AS "nodes!: Json<Vec<Node>>" FROM clusters
           WHERE nodes IS NOT NULL AND ($1::text IS NULL OR name = $1)"#,
        name
    );
    Ok(rows
        .fetch_all(connection)
        .await?
        .into_iter()
        .map(|row| (row.name, row.nodes.0))
        .collect())
}
