//! Snapshots of code.

use regatta_model::storage::Digest;

use crate::db::{Connection, Result, Transaction};

/// Notes that these snapshots are about to be used, and returns those that exist. With an `owner`,
/// only that user's count.
pub async fn touch(
    connection: &mut Connection,
    ids: &[&str],
    owner: Option<&str>,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "UPDATE snapshots SET used_at = now()
         WHERE id = ANY($1) AND ($2::text IS NULL OR owner = $2)
         RETURNING id",
        ids as _,
        owner
    )
    .fetch_all(connection)
    .await
}

pub async fn insert(
    tx: &mut Transaction,
    id: &Digest,
    owner: &str,
    tree: &[u8],
    blobs: &[Digest],
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO snapshots (id, owner, tree, blobs) VALUES ($1, $2, $3, $4::text[])
         ON CONFLICT (id) DO UPDATE SET used_at = now(), owner = excluded.owner",
        id.as_str(),
        owner,
        tree,
        blobs as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Returns the compressed tree that a user has used last, among those of at most this size.
pub async fn latest_tree(
    tx: &mut Transaction,
    owner: &str,
    most_bytes: usize,
) -> Result<Option<Vec<u8>>> {
    sqlx::query_scalar!(
        "SELECT tree FROM snapshots WHERE owner = $1 AND octet_length(tree) <= $2::bigint
         ORDER BY used_at DESC LIMIT 1",
        owner,
        most_bytes as i64
    )
    .fetch_optional(&mut **tx)
    .await
}

/// Returns the compressed tree of a job's code.
pub async fn tree_of_job(connection: &mut Connection, job: &str) -> Result<Option<Vec<u8>>> {
    sqlx::query_scalar!(
        "SELECT tree FROM job_code JOIN snapshots ON id = snapshot WHERE job_id = $1",
        job
    )
    .fetch_optional(connection)
    .await
}
