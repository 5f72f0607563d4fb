//! Open sessions: how many each user has, and which of them wait for their executor.

use std::time::Duration;

use regatta_model::protocol::SessionOffer;
use sqlx::types::Json;
use uuid::Uuid;

use super::{Connection, Lock, Result, Transaction, lock};

/// How to reach the replica that holds a session.
pub struct Holder {
    pub address: String,
    /// The digest of its certificate, if it speaks TLS.
    pub certificate: Option<Vec<u8>>,
    pub ticket: String,
}

pub struct NewSession<'a> {
    pub owner: &'a str,
    pub cluster: &'a str,
    pub offer: &'a SessionOffer,
    pub holder: &'a Holder,
    pub lasts: Duration,
}

/// Offers a session, unless its owner has `most` already. Says whether it did.
pub async fn insert_if_room(tx: &mut Transaction, new: NewSession<'_>, most: i64) -> Result<bool> {
    lock(tx, Lock::Sessions).await?;
    let insert = sqlx::query!(
        "WITH lapsed AS (DELETE FROM sessions WHERE expires_at < now())
         INSERT INTO sessions
         SELECT $1, $2, $3, $4, $5, $6, $7, now() + make_interval(secs => $8)
         WHERE (SELECT count(*) FROM sessions WHERE owner = $2 AND expires_at >= now()) < $9",
        new.offer.id,
        new.owner,
        new.cluster,
        Json(new.offer) as _,
        new.holder.address,
        new.holder.certificate,
        new.holder.ticket,
        new.lasts.as_secs_f64(),
        most
    );
    Ok(insert.execute(&mut **tx).await?.rows_affected() > 0)
}

/// Returns the offers for a cluster, but for those that its executor knows.
pub async fn offers(
    connection: &mut Connection,
    cluster: &str,
    known: &[Uuid],
) -> Result<Vec<SessionOffer>> {
    sqlx::query!(
        r#"SELECT offer AS "offer!: Json<SessionOffer>" FROM sessions
           WHERE cluster = $1 AND offer IS NOT NULL AND id <> ALL($2) AND expires_at > now()"#,
        cluster,
        known
    )
    .map(|row| row.offer.0)
    .fetch_all(connection)
    .await
}

/// Takes an offer for a cluster, which can be done only once.
pub async fn take_offer(
    connection: &mut Connection,
    id: Uuid,
    cluster: &str,
) -> Result<Option<Holder>> {
    sqlx::query_as!(
        Holder,
        "UPDATE sessions SET offer = NULL WHERE id = $1 AND cluster = $2 AND offer IS NOT NULL
         RETURNING peer_address AS address, peer_certificate AS certificate, ticket",
        id,
        cluster
    )
    .fetch_optional(connection)
    .await
}

/// Tells whether a session's offer is still there to be taken.
pub async fn is_offered(connection: &mut Connection, id: Uuid) -> Result<bool> {
    let row = sqlx::query!(
        "SELECT FROM sessions WHERE id = $1 AND offer IS NOT NULL",
        id
    );
    Ok(row.execute(connection).await?.rows_affected() > 0)
}

pub async fn renew(connection: &mut Connection, id: Uuid, lasts: Duration) -> Result<()> {
    sqlx::query!(
        "UPDATE sessions SET expires_at = now() + make_interval(secs => $2) WHERE id = $1",
        id,
        lasts.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    sqlx::query!("DELETE FROM sessions WHERE id = $1", id)
        .execute(connection)
        .await?;
    Ok(())
}
