//! Which replica schedules. Each term has a new fence, and a replica with an older one can commit
//! nothing.

use std::time::Duration;

use regatta_model::protocol::Fence;
use uuid::Uuid;

use crate::db::{Connection, Result, Transaction};

#[derive(Clone, Copy)]
pub struct Granted {
    pub fence: Fence,
    /// Another replica has asked for the term lately.
    pub has_standby: bool,
}

/// Begins or renews the replica's term. Returns `None` if another replica holds it.
pub async fn claim(
    connection: &mut Connection,
    replica: Uuid,
    hold: Duration,
) -> Result<Option<Granted>> {
    sqlx::query!(
        r#"WITH claimed AS (
               UPDATE scheduler_term
               SET fence = CASE WHEN holder = $1 THEN fence ELSE nextval('fences') END,
                   holder = $1, held_until = now() + make_interval(secs => $2)
               WHERE holder = $1 OR held_until <= now()
               RETURNING fence, standby_seen_at > now() - interval '20 seconds' AS has_standby
           ), noted AS (
               UPDATE scheduler_term SET standby_seen_at = now()
               WHERE NOT EXISTS (SELECT FROM claimed)
                 AND standby_seen_at < now() - interval '5 seconds'
           )
           SELECT fence AS "fence!", has_standby AS "has_standby!" FROM claimed"#,
        replica,
        hold.as_secs_f64()
    )
    .map(|row| Granted {
        fence: Fence(row.fence),
        has_standby: row.has_standby,
    })
    .fetch_optional(connection)
    .await
}

/// Ends the replica's term, so that another can take over at once.
pub async fn release(connection: &mut Connection, replica: Uuid) -> Result<()> {
    sqlx::query!(
        "UPDATE scheduler_term
         SET holder = NULL, held_until = 'epoch', fence = nextval('fences')
         WHERE holder = $1",
        replica
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Says whether the fence is current. It then stays current until the transaction ends.
pub async fn pin(tx: &mut Transaction, fence: Fence) -> Result<bool> {
    let pinned = sqlx::query!(
        "SELECT FROM scheduler_term WHERE fence = $1 FOR KEY SHARE",
        fence.0
    );
    Ok(pinned.fetch_optional(&mut **tx).await?.is_some())
}
