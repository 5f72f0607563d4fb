//! The table of queues, each of which has its definition as JSON.

use regatta_model::queue::Queue;

use crate::db::{Connection, Result, Transaction};

/// Reads the queues with these names, or all queues for `None`.
pub async fn named(connection: &mut Connection, names: Option<&[String]>) -> Result<Vec<Queue>> {
    sqlx::query_scalar!(
        r#"SELECT definition AS "queue: Queue"
           FROM queues
           WHERE $1::text[] IS NULL OR name = ANY($1)
           ORDER BY name"#,
        names
    )
    .fetch_all(connection)
    .await
}

pub async fn lock(tx: &mut Transaction, name: &str) -> Result<Option<Queue>> {
    sqlx::query_scalar!(
        r#"SELECT definition AS "queue: Queue" FROM queues WHERE name = $1 FOR NO KEY UPDATE"#,
        name
    )
    .fetch_optional(&mut **tx)
    .await
}

pub async fn insert_if_new(connection: &mut Connection, queue: &Queue) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO queues VALUES ($1, $2) ON CONFLICT DO NOTHING",
        queue.name,
        queue as _
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn update(connection: &mut Connection, queue: &Queue) -> Result<()> {
    sqlx::query!(
        "UPDATE queues SET definition = $2, updated_at = now() WHERE name = $1",
        queue.name,
        queue as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM queues WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}
