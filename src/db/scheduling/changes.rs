//! The log of recent changes, which triggers write.
//!
//! A reader holds a *cursor*, which says which transactions it has seen. But for usage records, a
//! change only names what has changed, and the reader looks that up.

use std::collections::{BTreeMap, BTreeSet};

use regatta_model::DateTime;
use regatta_model::units::amounts::Amounts;
use regatta_scheduler::UsageRecord;
use serde::Deserialize;
use sqlx::types::Json;

use crate::db::{Connection, Result};

pub struct Position {
    pub cursor: String,
    pub time: DateTime,
    /// Whether the log still has all changes since the cursor that was asked about.
    pub can_resume: bool,
}

/// Returns a cursor for what this statement sees.
pub async fn position(connection: &mut Connection, earlier: Option<&str>) -> Result<Position> {
    sqlx::query_as!(
        Position,
        r#"SELECT change_cursor() AS "cursor!", now() AS "time!",
                  can_resume_from($1) AS "can_resume!""#,
        earlier
    )
    .fetch_one(connection)
    .await
}

#[derive(Debug, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "lowercase")]
enum ChangeKind {
    Setup,
    Line,
    Run,
    Node,
    Fault,
    Usage,
}

#[derive(Debug, Deserialize)]
struct UsageDetail {
    queue: String,
    owner: String,
    amounts: Vec<f64>,
    admitted_at: DateTime,
    ended_at: DateTime,
}

#[derive(Default)]
pub struct Changes {
    pub has_new_setup: bool,
    pub has_node_faults: bool,
    /// The queues whose lines have changed.
    pub lines: BTreeSet<String>,
    /// The jobs whose runs have changed.
    pub runs: BTreeSet<String>,
    /// The names of nodes, by cluster.
    pub nodes: BTreeMap<String, BTreeSet<String>>,
    pub usage: Vec<UsageRecord>,
}

/// Reads what has changed since a cursor of the time `then`. A line has also changed if the time of
/// a job that was put off has come.
pub async fn since(connection: &mut Connection, cursor: &str, then: DateTime) -> Result<Changes> {
    let rows = sqlx::query!(
        r#"SELECT kind AS "kind!: ChangeKind", cluster, keys AS "keys!",
                  detail AS "usage: Json<UsageDetail>"
           FROM (SELECT kind, cluster, keys, detail FROM changes_since($1)
                 UNION ALL
                 SELECT 'line', NULL, ARRAY[queue], NULL FROM jobs
                 WHERE state = 'queued' AND not_before > $2 AND not_before <= now()) news"#,
        cursor,
        then
    );
    let mut changes = Changes::default();
    for row in rows.fetch_all(connection).await? {
        match row.kind {
            ChangeKind::Setup => changes.has_new_setup = true,
            ChangeKind::Fault => changes.has_node_faults = true,
            ChangeKind::Line => changes.lines.extend(row.keys),
            ChangeKind::Run => changes.runs.extend(row.keys),
            ChangeKind::Node => {
                let of_cluster = changes.nodes.entry(row.cluster.unwrap_or_default());
                of_cluster.or_default().extend(row.keys);
            }
            ChangeKind::Usage => changes.usage.extend(row.usage.map(|Json(it)| UsageRecord {
                queue: it.queue,
                owner: it.owner,
                amounts: Amounts::from_column(&it.amounts),
                times: it.admitted_at..it.ended_at,
            })),
        }
    }
    Ok(changes)
}

/// Says whether a queue, a cohort, a pool, a window or a cluster's settings have changed.
pub async fn has_new_setup(connection: &mut Connection, cursor: &str) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT EXISTS (SELECT FROM changes_since($1) WHERE kind = 'setup') AS "exists!""#,
        cursor
    )
    .fetch_one(connection)
    .await
}

/// Removes the changes that no cursor can ask for any more.
pub async fn remove_old(connection: &mut Connection) -> Result<()> {
    sqlx::query!("DELETE FROM changes WHERE time < now() - interval '10 minutes'")
        .execute(connection)
        .await?;
    Ok(())
}
