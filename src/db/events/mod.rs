//! Jobs' events, and the feed that puts them all in one order.
//!
//! Events are written by the statements that change jobs, and so not here. A row of
//! `feed_stretches` is an event batch; `app::events` explains the terms.

pub mod notifications;
pub mod webhooks;

use regatta_model::DateTime;
use regatta_model::job::JobState;
use regatta_model::job::event::Event;
use regatta_model::page::Window;
use regatta_model::reason::Reason;
use serde_json::value::RawValue;

use super::{Connection, Result, Transaction};

pub struct Feed {
    /// The last position that has been given to an event.
    pub head: i64,
    /// Retention has dropped the feed up to this position.
    pub expired_through: i64,
}

pub async fn of_job(
    connection: &mut Connection,
    job: &str,
    window: &Window<i32>,
) -> Result<Vec<Event>> {
    sqlx::query_as!(
        Event,
        r#"SELECT job_id, sequence, type AS kind, state AS "state: _", attempt,
                  reason AS "reason: _", time
           FROM events
           WHERE job_id = $1 AND sequence > $2
           ORDER BY sequence
           LIMIT $3"#,
        job,
        window.after.unwrap_or(0),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

pub async fn feed(connection: &mut Connection) -> Result<Feed> {
    sqlx::query_as!(Feed, "SELECT head, expired_through FROM event_feed")
        .fetch_one(connection)
        .await
}

/// An event in the feed, with what decides who is shown it.
pub struct FeedEntry {
    pub position: i64,
    pub job_id: String,
    pub owner: String,
    pub queue: String,
    pub is_of_present_queue: bool,
    pub job_set: Option<String>,
    /// The job's state after the event.
    pub state: JobState,
    /// The [`Event`], serialized once for all who follow the feed.
    pub json: Box<RawValue>,
}

/// Reads the events after one position of the feed and up to another, in order.
pub async fn between(
    connection: &mut Connection,
    after: i64,
    through: i64,
) -> Result<Vec<FeedEntry>> {
    sqlx::query!(
        r#"SELECT place AS "position!",
                  (event).job_id AS "job_id!",
                  (event).sequence AS "sequence!",
                  (event).type AS "kind!",
                  (event).state AS "state!: JobState",
                  (event).attempt AS "attempt!",
                  (event).reason AS "reason!: Reason",
                  (event).time AS "time!",
                  (job).owner AS "owner!",
                  (job).queue AS "queue!",
                  (job).job_set,
                  is_of_present_queue((job).queue, (job).finished_at) AS "is_of_present_queue!"
           FROM feed($1, $2)
           ORDER BY place"#,
        after,
        through
    )
    .try_map(|row| {
        let event = Event {
            job_id: row.job_id,
            sequence: row.sequence,
            kind: row.kind,
            state: row.state,
            attempt: row.attempt,
            reason: row.reason,
            time: row.time,
        };
        Ok(FeedEntry {
            json: serde_json::value::to_raw_value(&event).map_err(super::Error::decode)?,
            position: row.position,
            job_id: event.job_id,
            owner: row.owner,
            queue: row.queue,
            is_of_present_queue: row.is_of_present_queue,
            job_set: row.job_set,
            state: row.state,
        })
    })
    .fetch_all(connection)
    .await
}

pub async fn any_unplaced(connection: &mut Connection) -> Result<bool> {
    // With an order, the planner takes the index however small it believes the table to be.
    let first = sqlx::query!(
        "SELECT written FROM feed_stretches WHERE position IS NULL ORDER BY written LIMIT 1"
    );
    Ok(first.fetch_optional(connection).await?.is_some())
}

/// Gives up to `limit` committed event batches their places in the feed, and says how many it
/// placed.
pub async fn place(tx: &mut Transaction, limit: i64) -> Result<i64> {
    // Locking is a statement of its own, so that the next statement sees all that was placed by
    // whoever had the lock before.
    let head = sqlx::query_scalar!("SELECT head FROM event_feed FOR UPDATE")
        .fetch_one(&mut **tx)
        .await?;
    sqlx::query_scalar!(
        r#"WITH next AS (
               SELECT written, size, sum(size) OVER (ORDER BY written) AS reach
               FROM (SELECT written, size FROM feed_stretches
                     WHERE position IS NULL
                     ORDER BY written
                     LIMIT $2) oldest
           ), placed AS (
               UPDATE feed_stretches own SET position = $1 + reach
               FROM next
               WHERE own.written = next.written AND own.position IS NULL
           )
           UPDATE event_feed SET head = $1 + coalesce((SELECT max(reach) FROM next), 0)
           RETURNING (SELECT count(*) FROM next) AS "placed!""#,
        head,
        limit
    )
    .fetch_one(&mut **tx)
    .await
}

/// Drops up to `limit` of the feed's oldest event batches, unless a webhook still needs them, and
/// says whether any went.
pub async fn expire_feed(
    connection: &mut Connection,
    before: DateTime,
    limit: i64,
) -> Result<bool> {
    let moved = sqlx::query!(
        "WITH old AS (
             SELECT max(position) AS position
             FROM (SELECT position, time FROM feed_stretches
                   WHERE position IS NOT NULL
                   ORDER BY position
                   LIMIT $2) oldest
             WHERE time < $1 AND position <= ALL (SELECT position FROM webhooks)
               AND position <= (SELECT position FROM notification_cursor)
         ), dropped AS (
             DELETE FROM feed_stretches WHERE position <= (SELECT position FROM old)
         )
         UPDATE event_feed SET expired_through = old.position
         FROM old
         WHERE old.position > expired_through",
        before,
        limit
    );
    Ok(moved.execute(connection).await?.rows_affected() > 0)
}
