//! Sums of past use, typical running times, and the warnings about budgets.

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::reason::Reason;
use regatta_model::units::amounts::Amounts;
use regatta_scheduler::forecast::{Similarity, TypicalTimes};
use regatta_scheduler::replay::SIMILAR_JOBS;
use regatta_scheduler::{LowBudget, PastUse, Weighing};

use crate::db::{Connection, Result};

/// After this many half-lives, a record counts for less than a millionth.
const HALF_LIVES_READ: i32 = 20;
/// Typical times come from this many of the latest records.
const RECORDS_READ: i64 = 20_000;

/// Adds up the records of each user in each queue, as they count at `now`.
pub async fn past_use(
    connection: &mut Connection,
    weighing: Weighing,
    now: DateTime,
) -> Result<Vec<PastUse>> {
    let half_life = match weighing {
        Weighing::HalfLife(half_life) => Some(half_life.as_delta()),
        Weighing::Since(_) => None,
    };
    let since = match weighing {
        Weighing::HalfLife(half_life) => now - half_life.as_delta() * HALF_LIVES_READ,
        Weighing::Since(origin) => origin,
    };
    sqlx::query!(
        r#"SELECT queue, owner,
                  ARRAY[sum(amounts[1] * seconds), sum(amounts[2] * seconds), sum(amounts[3] * seconds)]
                      AS "seconds!"
           FROM usage,
                LATERAL (SELECT extract(epoch FROM greatest(admitted_at, $1) - $2)::float8 AS first,
                                extract(epoch FROM least(ended_at, $2) - $2)::float8 AS last) span,
                LATERAL (SELECT coalesce($3 / ln(2) * (power(2, last / $3) - power(2, first / $3)),
                                         last - first) AS seconds) weighed
           WHERE ended_at > $1 AND is_charged(verdict) AND is_of_present_queue(queue, ended_at)
           GROUP BY queue, owner"#,
        since,
        now,
        half_life.map(|length| length.as_seconds_f64())
    )
    .map(|row| PastUse {
        queue: row.queue,
        owner: row.owner,
        hours: Amounts::from_column(&row.seconds) * (1.0 / 3600.0),
    })
    .fetch_all(connection)
    .await
}

/// Returns the median time of each owner's latest runs of each size that came to an end by themselves.
pub async fn typical_times(connection: &mut Connection) -> Result<TypicalTimes> {
    let rows = sqlx::query!(
        r#"SELECT owner AS "owner!", amounts AS "amounts!",
                  percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds) AS "seconds!"
           FROM (SELECT owner, amounts, extract(epoch FROM ended_at - admitted_at)::float8 AS seconds,
                        row_number() OVER (PARTITION BY owner, amounts ORDER BY ended_at DESC) AS nth
                 FROM (SELECT * FROM usage ORDER BY ended_at DESC LIMIT $1) latest
                 WHERE coalesce(verdict IN ('succeeded', 'failed'), true)) runs
           WHERE nth <= $2
           GROUP BY owner, amounts"#,
        RECORDS_READ,
        SIMILAR_JOBS as i64
    );
    let mut times = TypicalTimes::new();
    for row in rows.fetch_all(connection).await? {
        let similarity = Similarity::new(&row.owner, Amounts::from_column(&row.amounts));
        times.insert(
            similarity,
            TimeDelta::milliseconds((row.seconds * 1000.0) as i64),
        );
    }
    Ok(times)
}

/// Gives a warning as an event of one running job of each user who draws on the budget, unless one on
/// this subject has been given in this period. If none runs, the job that drew last gets it.
pub async fn warn_once(
    connection: &mut Connection,
    subject: &str,
    budget: &LowBudget,
    reason: &Reason,
) -> Result<()> {
    sqlx::query!(
        "WITH forgotten AS (
             DELETE FROM budget_warnings WHERE renews_at < now() - interval '1 day'
         ), first AS (
             INSERT INTO budget_warnings VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING subject
         ), running AS (
             SELECT DISTINCT ON (owner) id
             FROM runs JOIN jobs ON id = runs.job_id JOIN job_specs s ON s.job_id = id
             WHERE runs.finished_at IS NULL AND runs.queue = ANY($3) AND owner = coalesce($4, owner)
             ORDER BY owner, s.spec @? '$.notify.when[*] ? (@ == \"budget\")' DESC, s.spec ? 'notify'
         ), chosen AS (
             SELECT id FROM running
             UNION ALL
             (SELECT job_id FROM usage
              WHERE queue = ANY($3) AND owner = coalesce($4, owner) AND NOT EXISTS (SELECT FROM running)
              ORDER BY ended_at DESC
              LIMIT 1)
         ), changed AS (
             UPDATE jobs SET events = events + 1
             WHERE EXISTS (SELECT FROM first) AND id IN (SELECT id FROM chosen)
             RETURNING id, events, state, attempts
         )
         INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT id, events, 'note', state, attempts, $5 FROM changed",
        subject,
        budget.standing.renews_at,
        &budget.queues,
        budget.standing.user,
        reason as _
    )
    .execute(connection)
    .await?;
    Ok(())
}
