//! Counts of login attempts, which all replicas share.

use std::time::Duration;

use crate::db::{Connection, Result};

pub struct Count {
    pub attempts: i32,
    /// The time until the count starts afresh.
    pub seconds_left: i64,
}

/// Counts an attempt before it is checked, so that parallel ones cannot slip past the limit.
pub async fn count(connection: &mut Connection, subject: &str, window: Duration) -> Result<Count> {
    sqlx::query_as!(
        Count,
        r#"INSERT INTO login_attempts AS old
           VALUES ($1, 1, now() + make_interval(secs => $2))
           ON CONFLICT (subject) DO UPDATE
           SET attempts = CASE WHEN old.resets_at > now() THEN least(old.attempts, 1000000) + 1
                               ELSE 1 END,
               resets_at = CASE WHEN old.resets_at > now() THEN old.resets_at
                                ELSE excluded.resets_at END
           RETURNING attempts,
                     ceil(extract(epoch FROM resets_at - now()))::bigint AS "seconds_left!""#,
        subject,
        window.as_secs_f64()
    )
    .fetch_one(connection)
    .await
}

/// Takes back the count of an attempt that succeeded.
pub async fn uncount(connection: &mut Connection, subject: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE login_attempts SET attempts = greatest(attempts - 1, 0) WHERE subject = $1",
        subject
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete_expired(connection: &mut Connection) -> Result<()> {
    sqlx::query!("DELETE FROM login_attempts WHERE resets_at < now()")
        .execute(connection)
        .await?;
    Ok(())
}
