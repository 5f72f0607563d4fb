//! Users' settings for notifications, and the events that may call for one.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_model::job::JobState;
use regatta_model::job::spec::ArrayPlace;
use regatta_model::notification::{NotificationSettings, Notify, Occasion};
use regatta_model::reason::Reason;
use serde_json::Value;
use sqlx::types::Json;
use uuid::Uuid;

use crate::db::{Connection, Result, Transaction};

#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Channel {
    Email,
    Slack,
}

pub async fn settings(connection: &mut Connection, owner: &str) -> Result<NotificationSettings> {
    sqlx::query!(
        r#"SELECT (SELECT email FROM notification_settings WHERE owner = $1) AS email,
                  (SELECT to_jsonb(occasions) FROM notification_settings WHERE owner = $1)
                      AS "occasions: Json<Vec<Occasion>>",
                  coalesce(bool_or(channel = 'slack'), false) AS "has_slack!",
                  coalesce(sum((SELECT count(*) FROM webhook_calls WHERE webhook = w.id)), 0)::bigint AS "pending!",
                  max(channel || ': ' || last_error) AS last_error
           FROM webhooks w
           WHERE owner = $1 AND channel IS NOT NULL"#,
        owner
    )
    .map(|row| NotificationSettings {
        when: row.occasions.map(|occasions| occasions.0).unwrap_or_default(),
        email: row.email,
        has_slack: row.has_slack,
        pending: row.pending,
        last_error: row.last_error,
    })
    .fetch_one(connection)
    .await
}

/// `None` leaves a setting as it is, and an empty address removes it.
pub async fn change_settings(
    connection: &mut Connection,
    owner: &str,
    email: Option<&str>,
    occasions: Option<&[Occasion]>,
) -> Result<()> {
    let occasions: Option<Vec<&str>> =
        occasions.map(|all| all.iter().map(|one| one.as_str()).collect());
    sqlx::query!(
        "INSERT INTO notification_settings AS s VALUES ($1, nullif($2, ''), coalesce($3::text[], '{}'))
         ON CONFLICT (owner) DO UPDATE
         SET email = nullif(coalesce($2, s.email), ''), occasions = coalesce($3, s.occasions)",
        owner,
        email,
        occasions as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the id of a user's channel, which is made if there is none.
pub async fn open_channel(
    connection: &mut Connection,
    owner: &str,
    channel: Channel,
) -> Result<Uuid> {
    sqlx::query_scalar!(
        "INSERT INTO webhooks (id, owner, channel, url, states, sealed, position)
         VALUES (gen_random_uuid(), $1, $2, '', '{}', '', 1::bigint << 62)
         ON CONFLICT (owner, channel) WHERE channel IS NOT NULL DO UPDATE SET url = ''
         RETURNING id",
        owner,
        channel as _
    )
    .fetch_one(connection)
    .await
}

pub async fn set_sealed(connection: &mut Connection, channel: Uuid, sealed: &[u8]) -> Result<()> {
    sqlx::query!(
        "UPDATE webhooks SET sealed = $2, last_error = NULL WHERE id = $1",
        channel,
        sealed
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Says whether there are events that have not been looked at.
pub async fn is_behind(connection: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT position < head AS "behind!" FROM notification_cursor, event_feed"#
    )
    .fetch_one(connection)
    .await
}

/// An event of a job whose owner wants to hear of some occasions.
pub struct Candidate {
    pub position: i64,
    pub job: String,
    pub name: String,
    pub owner: String,
    pub array: Option<ArrayPlace>,
    pub state: JobState,
    pub attempt: i32,
    pub reason: Reason,
    pub notify: Option<Json<Notify>>,
    pub default_occasions: Option<Json<Vec<Occasion>>>,
    pub default_email: Option<String>,
    pub slack_channel: Option<Uuid>,
}

/// Moves the cursor on by up to `most` events, and returns the candidates among them. Without a mail
/// server and without any user of Slack, the events are not read.
pub async fn take_candidates(
    tx: &mut Transaction,
    most: i64,
    has_mail: bool,
) -> Result<Vec<Candidate>> {
    sqlx::query_as!(
        Candidate,
        r#"WITH stretch AS (
               SELECT position, least(head, position + $1) AS through
               FROM notification_cursor, event_feed
               WHERE position < head
               FOR UPDATE OF notification_cursor
           ), moved AS (
               UPDATE notification_cursor SET position = through FROM stretch
           )
           SELECT place AS "position!", j.id AS "job!", j.name AS "name!", j.owner AS "owner!",
                  s.array_place AS "array?: ArrayPlace", e.state AS "state!: JobState",
                  e.attempt AS "attempt!", e.reason AS "reason!: Reason",
                  s.spec -> 'notify' AS "notify?: Json<Notify>",
                  to_jsonb(n.occasions) AS "default_occasions?: Json<Vec<Occasion>>",
                  n.email AS "default_email?", w.id AS "slack_channel?"
           FROM stretch
           CROSS JOIN feed(stretch.position, through)
           CROSS JOIN LATERAL (SELECT (event).*) e
           CROSS JOIN LATERAL (SELECT (job).*) j
           JOIN job_specs s ON s.job_id = j.id
           JOIN users u ON u.name = j.owner AND NOT u.disabled
           LEFT JOIN notification_settings n ON n.owner = j.owner
           LEFT JOIN webhooks w ON w.owner = j.owner AND w.channel = 'slack'
           WHERE ($2 OR EXISTS (SELECT FROM webhooks WHERE channel = 'slack'))
             AND e.type NOT IN ('submitted', 'admitted', 'waiting', 'updated')
             AND (s.spec ? 'notify' OR n.occasions <> '{}')
           ORDER BY place"#,
        most,
        has_mail
    )
    .fetch_all(&mut **tx)
    .await
}

/// Counts an array's jobs by state, unless some have not ended.
pub async fn counts_if_ended(
    connection: &mut Connection,
    owner: &str,
    array: &ArrayPlace,
) -> Result<Option<BTreeMap<String, i64>>> {
    let counts = sqlx::query_scalar!(
        r#"SELECT jsonb_object_agg(state, jobs) AS "counts: Json<BTreeMap<String, i64>>"
           FROM (SELECT state, count(*) AS jobs, bool_and(finished_at IS NOT NULL) AS have_ended
                 FROM jobs JOIN job_specs ON job_id = id
                 WHERE owner = $1 AND job_set = $2 AND array_place ->> 'id' = $3
                 GROUP BY state) by_state
           HAVING bool_and(have_ended)"#,
        owner,
        array.job_set,
        array.id
    )
    .fetch_optional(connection)
    .await?;
    Ok(counts.flatten().map(|counts| counts.0))
}

/// Notes that a user is told of a subject. Returns how many messages they have had in the hour before,
/// or `None` if they have been told of this subject already or have had `most` of them.
pub async fn note(
    connection: &mut Connection,
    owner: &str,
    subject: &str,
    most: i64,
) -> Result<Option<i64>> {
    sqlx::query_scalar!(
        r#"WITH recent AS (
               SELECT count(*) FROM notified WHERE owner = $1 AND time > now() - interval '1 hour'
           )
           INSERT INTO notified (owner, subject) SELECT $1, $2 FROM recent WHERE count < $3
           ON CONFLICT DO NOTHING
           RETURNING (SELECT count FROM recent) AS "count!""#,
        owner,
        subject,
        most
    )
    .fetch_optional(connection)
    .await
}

pub async fn queue_message(
    connection: &mut Connection,
    channel: Uuid,
    position: i64,
    body: &Value,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO webhook_calls (webhook, position, body) VALUES ($1, $2, $3)",
        channel,
        position,
        body
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn forget_older_than(connection: &mut Connection, age: Duration) -> Result<()> {
    sqlx::query!(
        "DELETE FROM notified WHERE time < now() - make_interval(secs => $1)",
        age.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}
