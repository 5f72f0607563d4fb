//! The audit trail, which records who changed what.

use regatta_model::auth::{AuditEntry, AuditFilter};
use regatta_model::page::Window;
use serde_json::Value;

use crate::db::{Connection, Result};

pub async fn record(
    connection: &mut Connection,
    actor: &str,
    action: &str,
    target: &str,
    detail: Value,
) -> Result<()> {
    record_many(connection, actor, action, &[target.to_owned()], detail).await
}

pub async fn record_many(
    connection: &mut Connection,
    actor: &str,
    action: &str,
    targets: &[String],
    detail: Value,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO audit (actor, action, target, detail) SELECT $1, $2, unnest($3::text[]), $4",
        actor,
        action,
        targets,
        detail
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Reads the trail, newest first. Submits have no rows of their own, and are read from `jobs`.
pub async fn list(
    connection: &mut Connection,
    filter: &AuditFilter,
    window: &Window<i64>,
) -> Result<Vec<AuditEntry>> {
    sqlx::query_as!(
        AuditEntry,
        r#"SELECT id AS "id!", time AS "time!", actor AS "actor!", action AS "action!",
                  target AS "target!", detail AS "detail!"
           FROM ((SELECT id, time, actor, action, target, detail
                  FROM audit
                  WHERE id < $1
                    AND ($2::text IS NULL OR actor = $2)
                    AND ($3::text IS NULL OR action = $3)
                    AND ($4::text IS NULL OR target = $4)
                  ORDER BY id DESC
                  LIMIT $5)
                 UNION ALL
                 (SELECT number, created_at, owner, 'job.submit', id, '{}'
                  FROM jobs
                  WHERE number < $1
                    AND ($2 IS NULL OR owner = $2)
                    AND coalesce($3 = 'job.submit', true)
                    AND ($4 IS NULL OR id = $4)
                  ORDER BY number DESC
                  LIMIT $5)) trail
           ORDER BY id DESC
           LIMIT $5"#,
        window.after.unwrap_or(i64::MAX),
        filter.actor,
        filter.action,
        filter.target,
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Deletes up to `most` entries, and says whether more may be left.
pub async fn delete_before(
    connection: &mut Connection,
    before: regatta_model::DateTime,
    most: i64,
) -> Result<bool> {
    let delete = sqlx::query!(
        "DELETE FROM audit WHERE id = ANY(ARRAY(SELECT id FROM audit WHERE time < $1 LIMIT $2))",
        before,
        most
    );
    Ok(delete.execute(connection).await?.rows_affected() >= most.unsigned_abs())
}
