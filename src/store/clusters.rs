//! Clusters, and which executor holds each.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::types::Json;
use uuid::Uuid;

use super::{Connection, Result, Transaction};
use crate::model::DateTime;
use crate::model::cluster::ClusterInfo;
use crate::model::node::Node;
use crate::model::protocol::Fence;

pub struct ClusterRow {
    pub name: String,
    pub namespace: String,
    pub info: ClusterInfo,
    held: bool,
    pub seen_at: Option<DateTime>,
}

impl ClusterRow {
    /// Why nothing can be started there now.
    pub fn trouble(&self) -> Option<String> {
        if self.held { self.info.trouble.clone() } else { Some("no executor is connected".to_owned()) }
    }
}

pub async fn register(db: &mut Connection, name: &str, namespace: &str) -> Result<()> {
    sqlx::query!(
        "INSERT INTO clusters (name, namespace) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET namespace = $2",
        name,
        namespace
    )
    .execute(db)
    .await?;
    Ok(())
}

pub async fn all(db: &mut Connection) -> Result<Vec<ClusterRow>> {
    sqlx::query_as!(
        ClusterRow,
        r#"SELECT name, namespace, info AS "info: _", coalesce(held_until > now(), false) AS "held!", seen_at
           FROM clusters ORDER BY name"#
    )
    .fetch_all(db)
    .await
}

/// Raises the fence if nobody else holds the cluster. The holder itself keeps its fence.
pub async fn take_over_if_free(db: &mut Connection, name: &str, executor: Uuid, hold: Duration) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET executor = $2, fence = fence + 1, held_until = now() + make_interval(secs => $3)
         WHERE name = $1 AND executor IS DISTINCT FROM $2 AND coalesce(held_until <= now(), true)",
        name,
        executor,
        hold.as_secs_f64()
    )
    .execute(db)
    .await?;
    Ok(())
}

pub async fn renew_if_held(
    db: &mut Connection,
    name: &str,
    executor: Uuid,
    hold: Duration,
    info: &ClusterInfo,
) -> Result<Option<Fence>> {
    let fence = sqlx::query_scalar!(
        "UPDATE clusters SET held_until = now() + make_interval(secs => $3), seen_at = now(), info = $4
         WHERE name = $1 AND executor = $2 RETURNING fence",
        name,
        executor,
        hold.as_secs_f64(),
        info as _
    );
    Ok(fence.fetch_optional(db).await?.map(Fence))
}

pub async fn release_if_held(db: &mut Connection, name: &str, fence: Fence) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET executor = NULL, held_until = NULL, fence = fence + 1 WHERE name = $1 AND fence = $2",
        name,
        fence.0
    )
    .execute(db)
    .await?;
    Ok(())
}

/// Whether the fence is current. If it is, it stays so until the transaction ends.
pub async fn pin_fence(tx: &mut Transaction, name: &str, fence: Fence) -> Result<bool> {
    let row = sqlx::query!("SELECT name FROM clusters WHERE name = $1 AND fence = $2 FOR KEY SHARE", name, fence.0);
    Ok(row.fetch_optional(&mut **tx).await?.is_some())
}

/// Writes only what has changed, since a large cluster's nodes come to megabytes.
pub async fn set_nodes(db: &mut Connection, name: &str, nodes: Option<&[Node]>) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET nodes = $2 WHERE name = $1 AND nodes IS DISTINCT FROM $2",
        name,
        nodes.map(Json) as _
    )
    .execute(db)
    .await?;
    Ok(())
}

/// By cluster, where they are known.
pub async fn nodes(db: &mut Connection) -> Result<HashMap<String, Vec<Node>>> {
    let rows = sqlx::query!(r#"SELECT name, nodes AS "nodes!: Json<Vec<Node>>" FROM clusters WHERE nodes IS NOT NULL"#)
        .fetch_all(db)
        .await?;
    Ok(rows.into_iter().map(|row| (row.name, row.nodes.0)).collect())
}
