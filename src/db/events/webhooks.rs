//! Webhooks, and the calls that they are owed.

use std::time::Duration;

use regatta_model::job::JobState;
use regatta_model::page::Window;
use regatta_model::webhook::{NewWebhook, Webhook};
use uuid::Uuid;

use super::notifications::Channel;
use crate::db::{Connection, Result};

/// Stores a webhook at the head of the feed, so that it hears of what happens from now on.
pub async fn insert(
    connection: &mut Connection,
    id: Uuid,
    owner: &str,
    webhook: &NewWebhook,
    sealed: &[u8],
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO webhooks (id, owner, url, states, queue, job_owner, sealed, position)
         SELECT $1, $2, $3, $4, $5, $6, $7, head FROM event_feed",
        id,
        owner,
        webhook.url,
        &webhook.states as _,
        webhook.queue,
        webhook.job_owner,
        sealed
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Finds webhooks by owner and id. `None` matches any owner, or any id.
pub async fn find(
    connection: &mut Connection,
    owner: Option<&str>,
    id: Option<Uuid>,
    window: &Window<Uuid>,
) -> Result<Vec<Webhook>> {
    sqlx::query_as!(
        Webhook,
        r#"SELECT id, owner, url, states AS "states: Vec<JobState>", queue, job_owner,
                  NULL::text AS secret, abandoned, last_error, created_at,
                  (SELECT count(*) FROM webhook_calls WHERE webhook = w.id) AS "pending!"
           FROM webhooks w
           WHERE ($1::text IS NULL OR owner = $1) AND ($2::uuid IS NULL OR id = $2) AND id > $3
             AND channel IS NULL
           ORDER BY id
           LIMIT $4"#,
        owner,
        id,
        window.after.unwrap_or_default(),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    sqlx::query!("DELETE FROM webhooks WHERE id = $1", id)
        .execute(connection)
        .await?;
    Ok(())
}

pub async fn any(connection: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(r#"SELECT EXISTS (SELECT FROM webhooks) AS "any!""#)
        .fetch_one(connection)
        .await
}

/// Moves each webhook on by up to `most` events, and says whether more are left.
///
/// It writes a call for each event that changes a job's state, matches the webhook's filter, and is
/// of a job that the webhook's owner may see now.
pub async fn fan_out(connection: &mut Connection, most: i64) -> Result<bool> {
    sqlx::query_scalar!(
        r#"WITH behind AS (
               SELECT w.*, least(head, position + $1) AS through, head
               FROM webhooks w, event_feed
               WHERE position < head
               ORDER BY id
               FOR NO KEY UPDATE OF w
           ), moved AS (
               UPDATE webhooks SET position = through FROM behind WHERE webhooks.id = behind.id
           ), made AS (
               INSERT INTO webhook_calls (webhook, position, body)
               SELECT w.id, place, jsonb_build_object(
                   'type', 'job.' || e.state,
                   'timestamp', e.time,
                   'data', jsonb_build_object(
                       'id', j.id, 'name', j.name, 'queue', j.queue, 'owner', j.owner,
                       'jobSet', j.job_set, 'labels', j.labels, 'state', e.state,
                       'reason', e.reason, 'attempt', e.attempt, 'sequence', e.sequence))
               FROM behind w JOIN users u ON u.name = w.owner AND NOT u.disabled,
                    feed(w.position, w.through),
                    LATERAL (SELECT (event).*) e,
                    LATERAL (SELECT (job).*) j
               WHERE e.state IS DISTINCT FROM (
                         SELECT state FROM events
                         WHERE job_id = e.job_id AND sequence = e.sequence - 1)
                 AND (w.states = '{}' OR e.state = ANY(w.states))
                 AND j.queue = coalesce(w.queue, j.queue)
                 AND j.owner = coalesce(w.job_owner, j.owner)
                 AND (u.admin OR j.owner = u.name OR EXISTS (
                         SELECT FROM grants
                         WHERE queue = j.queue AND role <> 'submit'
                           AND is_of_present_queue(j.queue, j.finished_at)
                           AND (user_name = u.name OR group_name = ANY(u.groups))))
           )
           SELECT EXISTS (SELECT FROM behind WHERE through < head) AS "more!""#,
        most
    )
    .fetch_one(connection)
    .await
}

pub struct Call {
    pub id: Uuid,
    pub webhook: Uuid,
    /// A call with a channel is a notification, and has no URL of its own.
    pub channel: Option<Channel>,
    pub url: String,
    /// The webhook's secret, still encrypted.
    pub sealed: Vec<u8>,
    pub body: String,
    /// How often the call has been taken, including this time.
    pub tries: i32,
}

/// Takes the calls that are due, up to `each` for every webhook that is not `busy`. They are due
/// again after `hold`, unless they are settled first.
pub async fn take_due(
    connection: &mut Connection,
    busy: &[Uuid],
    each: i64,
    hold: Duration,
) -> Result<Vec<Call>> {
    sqlx::query_as!(
        Call,
        r#"WITH due AS MATERIALIZED (
               SELECT c.id, w.channel, w.url, w.sealed
               FROM webhooks w,
                    LATERAL (SELECT id FROM webhook_calls
                             WHERE webhook = w.id AND due_at <= now()
                             ORDER BY due_at, position
                             LIMIT $2
                             FOR UPDATE SKIP LOCKED) c
               WHERE w.id <> ALL($1)
           )
           UPDATE webhook_calls c
           SET tries = tries + 1, due_at = now() + make_interval(secs => $3)
           FROM due
           WHERE c.id = due.id
           RETURNING c.id, webhook, channel AS "channel: Channel", url, sealed,
                     body::text AS "body!", tries"#,
        busy,
        each,
        hold.as_secs_f64()
    )
    .fetch_all(connection)
    .await
}

/// Removes a call that has succeeded, or has one that failed tried again after `wait`.
pub async fn settle(
    connection: &mut Connection,
    call: &Call,
    error: Option<&str>,
    wait: Duration,
) -> Result<()> {
    sqlx::query!(
        "UPDATE webhooks SET last_error = $2 WHERE id = $1 AND last_error IS DISTINCT FROM $2",
        call.webhook,
        error
    )
    .execute(&mut *connection)
    .await?;
    let statement = match error {
        None => sqlx::query!("DELETE FROM webhook_calls WHERE id = $1", call.id),
        Some(_) => sqlx::query!(
            "UPDATE webhook_calls SET due_at = now() + make_interval(secs => $2) WHERE id = $1",
            call.id,
            wait.as_secs_f64()
        ),
    };
    statement.execute(connection).await?;
    Ok(())
}

/// Deletes the calls that are older than `age`, and counts them as abandoned on their webhooks.
pub async fn abandon_older_than(connection: &mut Connection, age: Duration) -> Result<()> {
    sqlx::query!(
        "WITH gone AS (
             DELETE FROM webhook_calls
             WHERE created_at < now() - make_interval(secs => $1)
             RETURNING webhook
         )
         UPDATE webhooks
         SET abandoned = abandoned + (SELECT count(*) FROM gone WHERE webhook = id)
         WHERE id IN (SELECT webhook FROM gone)",
        age.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn count_pending(connection: &mut Connection) -> Result<i64> {
    sqlx::query_scalar!(r#"SELECT count(*) AS "count!" FROM webhook_calls"#)
        .fetch_one(connection)
        .await
}
