//! Which queues the scheduler has to look at. Triggers put a queue on the agenda whenever it or one of its jobs changes.

use crate::db::{Connection, Result, Transaction};

/// Takes the `most` queues that have been due longest off the agenda.
pub async fn take_due(tx: &mut Transaction, most: i64) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        r#"WITH chosen AS (
               SELECT queue FROM agenda WHERE due_at <= now() GROUP BY queue ORDER BY min(due_at) LIMIT $1
           ), taken AS (
               -- As a test and not a join, it gets a hash table.
               DELETE FROM agenda WHERE due_at <= now() AND (queue IN (SELECT queue FROM chosen)) IS TRUE
           )
           SELECT queue AS "queue!" FROM chosen"#,
        most
    )
    .fetch_all(&mut **tx)
    .await
}

/// Has every queue looked at once in the next ten minutes, a twentieth of them at a time.
pub async fn plan_round(connection: &mut Connection) -> Result<()> {
    sqlx::query!(
        "INSERT INTO agenda SELECT name, now() + (row_number() OVER () % 20) * interval '30 seconds' FROM queues"
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn blocked_queues(connection: &mut Connection) -> Result<Vec<String>> {
    sqlx::query_scalar!("SELECT queue FROM contenders ORDER BY queue")
        .fetch_all(connection)
        .await
}

pub async fn set_blocked_queues(tx: &mut Transaction, queues: &[String]) -> Result<()> {
    sqlx::query!(
        "WITH settled AS (DELETE FROM contenders WHERE queue <> ALL($1))
         INSERT INTO contenders SELECT unnest($1::text[]) ON CONFLICT DO NOTHING",
        queues
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}
