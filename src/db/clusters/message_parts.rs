//! The parts of executors' large messages. They wait in the database so that any replica can put a
//! message together.

use std::time::Duration;

use uuid::Uuid;

use crate::db::{Connection, Result};

/// Stores one part. Storing it again changes nothing.
pub async fn insert(
    connection: &mut Connection,
    cluster: &str,
    message: Uuid,
    number: i32,
    bytes: &[u8],
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO message_parts (cluster, message, number, bytes)
         VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING",
        cluster,
        message,
        number,
        bytes
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete_older_than(connection: &mut Connection, age: Duration) -> Result<()> {
    sqlx::query!(
        "DELETE FROM message_parts WHERE created_at < now() - make_interval(secs => $1)",
        age.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// The bytes that are stored so far.
pub struct Sizes {
    pub of_cluster: i64,
    pub of_message: i64,
}

pub async fn sizes(connection: &mut Connection, cluster: &str, message: Uuid) -> Result<Sizes> {
    sqlx::query_as!(
        Sizes,
        r#"SELECT coalesce(sum(octet_length(bytes)), 0) AS "of_cluster!",
                  coalesce(sum(octet_length(bytes)) FILTER (WHERE message = $2), 0) AS "of_message!"
           FROM message_parts
           WHERE cluster = $1"#,
        cluster,
        message
    )
    .fetch_one(connection)
    .await
}

/// Removes a message's parts, and returns them in order.
pub async fn take(
    connection: &mut Connection,
    cluster: &str,
    message: Uuid,
) -> Result<Vec<Vec<u8>>> {
    sqlx::query_scalar!(
        r#"WITH taken AS (
               DELETE FROM message_parts
               WHERE cluster = $1 AND message = $2
               RETURNING number, bytes
           )
           SELECT bytes AS "bytes!" FROM taken ORDER BY number"#,
        cluster,
        message
    )
    .fetch_all(connection)
    .await
}
