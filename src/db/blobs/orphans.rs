//! Removing the snapshots, blobs and objects that nothing refers to.

use regatta_model::DateTime;

use crate::db::{Connection, Result, Transaction};

pub async fn owners(connection: &mut Connection) -> Result<Vec<String>> {
    sqlx::query_scalar!("SELECT owner FROM storage_use")
        .fetch_all(connection)
        .await
}

/// Removes at most `most` of a user's orphans, and returns how many. Uploads and snapshots that were
/// last used after `before` may yet be referred to, and stay.
pub async fn remove(tx: &mut Transaction, owner: &str, before: DateTime, most: i64) -> Result<i64> {
    sqlx::query!(
        "SELECT true AS found FROM storage_use WHERE owner = $1 FOR UPDATE",
        owner
    )
    .fetch_one(&mut **tx)
    .await?;
    sqlx::query!(
        "DELETE FROM snapshots
         WHERE owner = $1 AND used_at < $2 AND NOT EXISTS (SELECT FROM job_code WHERE snapshot = id)
           AND NOT EXISTS (SELECT FROM schedules WHERE definition -> 'job' ->> 'code' = snapshots.id)",
        owner,
        before
    )
    .execute(&mut **tx)
    .await?;
    let dropped = sqlx::query_scalar!(
        "DELETE FROM blob_holders WHERE owner = $1 AND digest IN (
             SELECT digest FROM blob_holders
             WHERE owner = $1 AND (arriving_since IS NULL OR arriving_since < $2)
             EXCEPT SELECT unnest(blobs) FROM snapshots WHERE owner = $1
             EXCEPT SELECT unnest(blobs) FROM results WHERE owner = $1
             LIMIT $3
         )
         RETURNING digest",
        owner,
        before,
        most
    )
    .fetch_all(&mut **tx)
    .await?;
    if dropped.is_empty() {
        return Ok(0);
    }
    // If another user comes to hold one of these meanwhile, the foreign key fails one of the two.
    sqlx::query!(
        "WITH counted AS (
             UPDATE storage_use SET bytes = bytes - (SELECT sum(size) FROM blobs WHERE digest = ANY($2))
             WHERE owner = $1
         ), removed AS (
             DELETE FROM blobs
             WHERE digest = ANY($2) AND NOT EXISTS (SELECT FROM blob_holders WHERE digest = blobs.digest)
             RETURNING object_key
         )
         INSERT INTO stray_objects SELECT object_key, now() FROM removed WHERE object_key IS NOT NULL",
        owner,
        &dropped
    )
    .execute(&mut **tx)
    .await?;
    Ok(dropped.len() as i64)
}

pub async fn note_strays(
    connection: &mut Connection,
    keys: &[&str],
    remove_after: DateTime,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO stray_objects SELECT unnest($1::text[]), $2",
        keys as _,
        remove_after
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn due_strays(connection: &mut Connection, most: i64) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT key FROM stray_objects WHERE remove_after <= now() LIMIT $1",
        most
    )
    .fetch_all(connection)
    .await
}

pub async fn forget_strays(connection: &mut Connection, keys: &[String]) -> Result<()> {
    sqlx::query!("DELETE FROM stray_objects WHERE key = ANY($1)", keys)
        .execute(connection)
        .await?;
    Ok(())
}
