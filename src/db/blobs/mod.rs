//! Blobs, and who holds them.

pub mod orphans;
pub mod results;
pub mod snapshots;

use std::collections::HashMap;

use regatta_model::storage::Digest;

use super::{Connection, Result, Transaction};

/// A blob's row. It has either its content or the key of its object.
pub struct Blob {
    pub digest: Digest,
    pub size: i32,
    pub content: Option<Vec<u8>>,
    pub object_key: Option<String>,
}

/// Returns the sizes of those of these blobs that are stored, for anyone.
pub async fn sizes(
    connection: &mut Connection,
    digests: &[Digest],
) -> Result<HashMap<Digest, u64>> {
    let rows = sqlx::query!(
        r#"SELECT digest AS "digest: Digest", size FROM blobs WHERE digest = ANY($1::text[])"#,
        digests as _
    )
    .fetch_all(connection)
    .await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.digest, row.size as u64))
        .collect())
}

pub async fn get(connection: &mut Connection, digests: &[Digest]) -> Result<Vec<Blob>> {
    sqlx::query_as!(
        Blob,
        r#"SELECT digest AS "digest: _", size, content, object_key
           FROM blobs WHERE digest = ANY($1::text[])"#,
        digests as _
    )
    .fetch_all(connection)
    .await
}

/// Adds the blobs that nobody has added meanwhile. Their objects are then no longer strays.
pub async fn insert(tx: &mut Transaction, blobs: &[Blob]) -> Result<()> {
    let digests: Vec<_> = blobs.iter().map(|blob| blob.digest.as_str()).collect();
    let sizes: Vec<_> = blobs.iter().map(|blob| blob.size).collect();
    let contents: Vec<_> = blobs.iter().map(|blob| blob.content.as_deref()).collect();
    let keys: Vec<_> = blobs
        .iter()
        .map(|blob| blob.object_key.as_deref())
        .collect();
    sqlx::query!(
        "WITH added AS (
             INSERT INTO blobs (digest, size, content, object_key)
             SELECT * FROM unnest($1::text[], $2::int[], $3::bytea[], $4::text[])
             ON CONFLICT DO NOTHING
             RETURNING object_key
         )
         DELETE FROM stray_objects WHERE key = ANY(ARRAY(SELECT object_key FROM added))",
        digests as _,
        &sizes,
        contents as _,
        keys as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Keeps the collector of orphans away from a user's blobs until the transaction ends.
pub async fn keep_from_collector(tx: &mut Transaction, owner: &str) -> Result<()> {
    sqlx::query!(
        "INSERT INTO storage_use VALUES ($1, 0) ON CONFLICT DO NOTHING",
        owner
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query!(
        "SELECT true AS found FROM storage_use WHERE owner = $1 FOR KEY SHARE",
        owner
    )
    .fetch_one(&mut **tx)
    .await?;
    Ok(())
}

/// Notes that these blobs, each named once, are arriving for a user. Returns how much the user now holds.
pub async fn hold(tx: &mut Transaction, owner: &str, digests: &[Digest]) -> Result<u64> {
    // A row that an upsert has inserted, and not updated, has no `xmax`.
    let bytes = sqlx::query_scalar!(
        "WITH held AS (
             INSERT INTO blob_holders SELECT $1, unnest($2::text[]), now()
             ON CONFLICT (owner, digest) DO UPDATE SET arriving_since = now()
             RETURNING digest, xmax = 0 AS is_new
         )
         UPDATE storage_use
         SET bytes = bytes + (SELECT coalesce(sum(size), 0) FROM held JOIN blobs USING (digest) WHERE is_new)
         WHERE owner = $1
         RETURNING bytes",
        owner,
        digests as _
    )
    .fetch_one(&mut **tx)
    .await?;
    Ok(bytes as u64)
}

/// Returns the sizes of those of these blobs that a user holds.
pub async fn held(
    tx: &mut Transaction,
    owner: &str,
    digests: &[Digest],
) -> Result<HashMap<Digest, u64>> {
    let rows = sqlx::query!(
        r#"SELECT digest AS "digest: Digest", size FROM blob_holders JOIN blobs USING (digest)
           WHERE owner = $1 AND digest = ANY($2::text[])"#,
        owner,
        digests as _
    )
    .fetch_all(&mut **tx)
    .await?;
    Ok(rows
        .into_iter()
        .map(|row| (row.digest, row.size as u64))
        .collect())
}

/// Notes that something refers to these blobs, so that they go as soon as nothing does.
pub async fn mark_arrived(tx: &mut Transaction, owner: &str, digests: &[Digest]) -> Result<()> {
    sqlx::query!(
        "UPDATE blob_holders SET arriving_since = NULL
         WHERE owner = $1 AND digest = ANY($2::text[]) AND arriving_since IS NOT NULL",
        owner,
        digests as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Gives what a deleted user holds to a name that no account can have, so that a new account of the
/// old name gets none of it.
pub async fn disown(tx: &mut Transaction, owner: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE storage_use SET owner = '#' || gen_random_uuid() WHERE owner = $1",
        owner
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}
