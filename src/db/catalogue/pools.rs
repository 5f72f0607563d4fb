//! The table of pools, which are classes of nodes.

use regatta_model::queue::Pool;

use crate::db::{Connection, Result, Transaction};

pub async fn all(connection: &mut Connection) -> Result<Vec<Pool>> {
    sqlx::query_scalar!(r#"SELECT definition AS "pool: Pool" FROM pools ORDER BY name"#)
        .fetch_all(connection)
        .await
}

pub async fn lock(tx: &mut Transaction, name: &str) -> Result<Option<Pool>> {
    sqlx::query_scalar!(
        r#"SELECT definition AS "pool: Pool" FROM pools WHERE name = $1 FOR NO KEY UPDATE"#,
        name
    )
    .fetch_optional(&mut **tx)
    .await
}

pub async fn insert_if_new(connection: &mut Connection, pool: &Pool) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO pools VALUES ($1, $2) ON CONFLICT DO NOTHING",
        pool.name,
        pool as _
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn update(connection: &mut Connection, pool: &Pool) -> Result<()> {
    sqlx::query!(
        "UPDATE pools SET definition = $2 WHERE name = $1",
        pool.name,
        pool as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM pools WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}

/// Gives the ids of a few of the jobs that run in the pool.
pub async fn some_running_jobs(connection: &mut Connection, name: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT job_id FROM runs WHERE pool = $1 AND finished_at IS NULL LIMIT 5",
        name
    )
    .fetch_all(connection)
    .await
}
