//! Encrypted values of users and queues.

use regatta_model::auth::secret::Secret;
use regatta_model::page::Window;

use crate::db::{Connection, Result};

/// Whose secret it is.
#[derive(Clone, Copy, Debug)]
pub enum SecretOwner<'a> {
    User(&'a str),
    Queue(&'a str),
}

impl<'a> SecretOwner<'a> {
    /// Gives the user's name as the unique index has it, which is empty for a queue's secret.
    fn user(self) -> &'a str {
        match self {
            Self::User(name) => name,
            Self::Queue(_) => "",
        }
    }

    /// Gives the queue's name as the unique index has it, which is empty for a user's secret.
    fn queue(self) -> &'a str {
        match self {
            Self::User(_) => "",
            Self::Queue(name) => name,
        }
    }
}

pub async fn put(
    connection: &mut Connection,
    owner: SecretOwner<'_>,
    name: &str,
    sealed: &[u8],
) -> Result<Secret> {
    sqlx::query_as!(
        Secret,
        "INSERT INTO secrets (user_name, queue, name, sealed)
         VALUES (nullif($1, ''), nullif($2, ''), $3, $4)
         ON CONFLICT (coalesce(user_name, ''), coalesce(queue, ''), name)
         DO UPDATE SET sealed = $4, updated_at = now()
         RETURNING name, queue, created_at, updated_at",
        owner.user(),
        owner.queue(),
        name,
        sealed
    )
    .fetch_one(connection)
    .await
}

pub async fn sealed(
    connection: &mut Connection,
    owner: SecretOwner<'_>,
    name: &str,
) -> Result<Option<Vec<u8>>> {
    sqlx::query_scalar!(
        "SELECT sealed
         FROM secrets
         WHERE coalesce(user_name, '') = $1 AND coalesce(queue, '') = $2 AND name = $3",
        owner.user(),
        owner.queue(),
        name
    )
    .fetch_optional(connection)
    .await
}

pub async fn list(
    connection: &mut Connection,
    owner: SecretOwner<'_>,
    window: &Window<String>,
) -> Result<Vec<Secret>> {
    sqlx::query_as!(
        Secret,
        "SELECT name, queue, created_at, updated_at
         FROM secrets
         WHERE coalesce(user_name, '') = $1 AND coalesce(queue, '') = $2 AND name > $3
         ORDER BY name
         LIMIT $4",
        owner.user(),
        owner.queue(),
        window.after.as_deref().unwrap_or_default(),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

pub async fn delete(
    connection: &mut Connection,
    owner: SecretOwner<'_>,
    name: &str,
) -> Result<bool> {
    let delete = sqlx::query!(
        "DELETE FROM secrets
         WHERE coalesce(user_name, '') = $1 AND coalesce(queue, '') = $2 AND name = $3",
        owner.user(),
        owner.queue(),
        name
    );
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredSecret {
    pub name: String,
    /// The queue that has the secret, or `None` if the user has it.
    pub queue: Option<String>,
}

/// Finds the secrets with these names that the user or any queue has.
pub async fn existing(
    connection: &mut Connection,
    user: &str,
    names: &[&str],
) -> Result<Vec<StoredSecret>> {
    sqlx::query!(
        "SELECT name, queue
         FROM secrets
         WHERE name = ANY($2) AND (user_name = $1 OR queue IS NOT NULL)",
        user,
        names as _
    )
    .map(|row| StoredSecret {
        name: row.name,
        queue: row.queue,
    })
    .fetch_all(connection)
    .await
}
