//! Jobs' events, and the feed that puts them all in one order. The statements that change jobs write them.

use super::{Connection, Result, Transaction};
use crate::model::DateTime;
use crate::model::event::Event;
use crate::model::page::Window;

pub struct Feed {
    pub head: i64,
    pub expired_through: i64,
}

pub async fn of_job(db: &mut Connection, job: &str, window: &Window<i32>) -> Result<Vec<Event>> {
    sqlx::query_as!(
        Event,
        r#"SELECT job_id, sequence, type AS kind, state AS "state: _", attempt, reason AS "reason: _", time
           FROM events WHERE job_id = $1 AND sequence > $2 ORDER BY sequence LIMIT $3"#,
        job,
        window.after.unwrap_or(0),
        window.fetch()
    )
    .fetch_all(db)
    .await
}

pub async fn feed(db: &mut Connection) -> Result<Feed> {
    sqlx::query_as!(Feed, "SELECT head, expired_through FROM event_feed").fetch_one(db).await
}

pub async fn any_unplaced(db: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(r#"SELECT EXISTS (SELECT FROM events WHERE position IS NULL) AS "any!""#).fetch_one(db).await
}

/// Gives up to `limit` committed events their places in the feed, and says how many it placed.
pub async fn place(tx: &mut Transaction, limit: i64) -> Result<i64> {
    // Locking is a statement of its own, so that the next one sees what the previous holder placed.
    let head = sqlx::query_scalar!("SELECT head FROM event_feed FOR UPDATE").fetch_one(&mut **tx).await?;
    sqlx::query_scalar!(
        r#"WITH next AS (
               SELECT job_id, sequence, row_number() OVER (ORDER BY written) AS place
               FROM events WHERE position IS NULL ORDER BY written LIMIT $2
           ), placed AS (
               UPDATE events e SET position = $1 + next.place FROM next
               WHERE (e.job_id, e.sequence) = (next.job_id, next.sequence)
           )
           UPDATE event_feed SET head = $1 + (SELECT count(*) FROM next) RETURNING head - $1 AS "placed!""#,
        head,
        limit
    )
    .fetch_one(&mut **tx)
    .await
}

/// Closes the feed's oldest stretch to readers, up to `limit` events at a time, and says whether it moved.
pub async fn expire_feed(db: &mut Connection, before: DateTime, limit: i64) -> Result<bool> {
    let moved = sqlx::query!(
        "UPDATE event_feed SET expired_through = old.position
         FROM (SELECT max(position) AS position
               FROM (SELECT position, time FROM events WHERE position > (SELECT expired_through FROM event_feed)
                     ORDER BY position LIMIT $2) oldest
               WHERE time < $1) old
         WHERE old.position > expired_through",
        before,
        limit
    );
    Ok(moved.execute(db).await?.rows_affected() > 0)
}
