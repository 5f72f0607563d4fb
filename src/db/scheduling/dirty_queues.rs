//! Which queues the scheduler has to look at.
//!
//! Dirty queues are kept in the table `agenda`. Triggers add a row there whenever a queue or one of
//! its jobs changes, with the time from which it is due. Every pass also looks at the queues to
//! revisit, whether or not they are dirty.

use crate::db::{Connection, Result, Transaction};

/// Returns the `limit` dirty queues that have been due longest, and marks them as clean.
pub async fn take_due(tx: &mut Transaction, limit: i64) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        r#"WITH chosen AS (
               SELECT queue FROM agenda
               WHERE due_at <= now()
               GROUP BY queue
               ORDER BY min(due_at)
               LIMIT $1
           ), taken AS (
               -- IS TRUE makes this a test and not a join, so that it gets a hash table.
               DELETE FROM agenda
               WHERE due_at <= now() AND (queue IN (SELECT queue FROM chosen)) IS TRUE
           )
           SELECT queue AS "queue!" FROM chosen"#,
        limit
    )
    .fetch_all(&mut **tx)
    .await
}

/// Makes every queue due once in the next ten minutes, a twentieth of them at a time.
pub async fn plan_round(connection: &mut Connection) -> Result<()> {
    sqlx::query!(
        "INSERT INTO agenda
         SELECT name, now() + (row_number() OVER () % 20) * interval '30 seconds' FROM queues"
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Reads the queues to revisit. Their table is named `contenders`.
pub async fn queues_to_revisit(connection: &mut Connection) -> Result<Vec<String>> {
    sqlx::query_scalar!("SELECT queue FROM contenders ORDER BY queue")
        .fetch_all(connection)
        .await
}

/// Replaces the list of queues to revisit.
pub async fn set_queues_to_revisit(tx: &mut Transaction, queues: &[String]) -> Result<()> {
    sqlx::query!(
        "WITH settled AS (DELETE FROM contenders WHERE queue <> ALL($1))
         INSERT INTO contenders SELECT unnest($1::text[]) ON CONFLICT DO NOTHING",
        queues
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}
