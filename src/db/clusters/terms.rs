//! Which executor holds each cluster, and what that executor reports of it.
//!
//! An executor holds its cluster for a term, which it has to keep renewing. Each term has a new
//! fence, and a call that carries an older fence changes nothing.

use std::time::Duration;

use regatta_model::protocol::{Claim, Fence};
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction};

/// Begins a new term if nobody else holds the cluster, or if the holder has long been unable to
/// reach it and the claimant can. A claim by the holder itself changes nothing here.
pub async fn take_over_if_free(
    connection: &mut Connection,
    name: &str,
    claim: &Claim,
    hold: Duration,
) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters
         SET executor = $2, fence = nextval('fences'),
             held_until = now() + make_interval(secs => $3)
         WHERE name = $1 AND executor IS DISTINCT FROM $2
           AND (coalesce(held_until <= now(), true)
                OR ($4 AND info ->> 'trouble' IS NOT NULL
                    AND healthy_at < now() - make_interval(secs => $3)))",
        name,
        claim.executor,
        hold.as_secs_f64(),
        claim.cluster.trouble.is_none()
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Extends the claimant's term and returns its fence, or `None` if another holds the cluster.
pub async fn renew_if_held(
    connection: &mut Connection,
    name: &str,
    claim: &Claim,
    hold: Duration,
) -> Result<Option<Fence>> {
    let fence = sqlx::query_scalar!(
        "UPDATE clusters
         SET held_until = now() + make_interval(secs => $3), seen_at = now(), info = $4,
             synced = $5, healthy_at = CASE WHEN $6 THEN now() ELSE healthy_at END
         WHERE name = $1 AND executor = $2
         RETURNING fence",
        name,
        claim.executor,
        hold.as_secs_f64(),
        &claim.cluster as _,
        Json(&claim.synced) as _,
        claim.cluster.trouble.is_none()
    )
    .fetch_optional(connection)
    .await?;
    Ok(fence.map(Fence))
}

/// Ends the term that has this fence, so that another executor can take over at once.
pub async fn release_if_held(connection: &mut Connection, name: &str, fence: Fence) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters SET executor = NULL, held_until = NULL, fence = nextval('fences')
         WHERE name = $1 AND fence = $2",
        name,
        fence.0
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the revision of the cluster's settings if the fence is current. The fence then stays
/// current until the transaction ends.
pub async fn pin_fence(tx: &mut Transaction, name: &str, fence: Fence) -> Result<Option<i32>> {
    sqlx::query_scalar!(
        "SELECT revision FROM clusters WHERE name = $1 AND fence = $2 FOR KEY SHARE",
        name,
        fence.0
    )
    .fetch_optional(&mut **tx)
    .await
}

/// Shows the cluster as unhealthy for a while, with `failure` as the reason.
pub async fn note_failure(
    connection: &mut Connection,
    name: &str,
    failure: &str,
    lasts: Duration,
) -> Result<()> {
    sqlx::query!(
        "UPDATE clusters
         SET failure = $2,
             failing_until = greatest(failing_until, now() + make_interval(secs => $3)),
             failing_since = CASE WHEN failing_until > now() THEN failing_since ELSE now() END
         WHERE name = $1",
        name,
        failure,
        lasts.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}
