//! Tokens, of which only a digest is kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::auth::{Caller, Role, Token, TokenKind};
use regatta_model::page::Window;
use sqlx::types::Json;
use uuid::Uuid;

use crate::db::{Connection, Result, writes};

pub async fn insert(
    connection: &mut Connection,
    user: &str,
    name: &str,
    kind: TokenKind,
    digest: &[u8],
    expires_at: Option<DateTime>,
) -> Result<Token> {
    sqlx::query_as!(
        Token,
        r#"INSERT INTO tokens (id, user_name, name, kind, digest, expires_at)
           VALUES (gen_random_uuid(), $1, $2, $3, $4, $5)
           RETURNING id, name, user_name AS user, kind AS "kind: _", created_at, expires_at,
                     last_used_at, NULL::text AS token"#,
        user,
        name,
        kind.as_str(),
        digest,
        expires_at
    )
    .fetch_one(connection)
    .await
}

pub struct ValidToken {
    /// The token's user, with their roles.
    pub caller: Caller,
    /// The time until the token expires, which is `Duration::MAX` if it never does.
    pub time_left: Duration,
}

/// Finds the token with this digest, unless it has expired or its account is disabled. Its use is
/// noted, at most once a minute.
pub async fn find_valid(connection: &mut Connection, digest: &[u8]) -> Result<Option<ValidToken>> {
    let select = sqlx::query!(
        r#"SELECT t.id, u.name, u.admin,
                  coalesce(t.last_used_at < now() - interval '1 minute', true) AS "stale!",
                  extract(epoch FROM t.expires_at - now())::float8 AS lasts,
                  (SELECT coalesce(jsonb_agg(jsonb_build_array(queue, role) ORDER BY id), '[]')
                   FROM grants
                   WHERE NOT u.admin AND (user_name = u.name OR group_name = ANY(u.groups))
                  ) AS "roles!: Json<Vec<(String, Role)>>"
           FROM tokens t JOIN users u ON u.name = t.user_name
           WHERE t.digest = $1 AND NOT u.disabled AND coalesce(t.expires_at > now(), true)"#,
        digest
    );
    let Some(row) = select.fetch_optional(&mut *connection).await? else {
        return Ok(None);
    };
    if row.stale {
        note_use(connection, row.id).await;
    }
    let mut roles: BTreeMap<String, Vec<Role>> = BTreeMap::new();
    for (queue, role) in row.roles.0 {
        roles.entry(queue).or_default().push(role);
    }
    let caller = Caller {
        name: row.name,
        admin: row.admin,
        token: row.id,
        digest: digest.to_vec(),
        vouched_until: None,
        roles: Arc::new(roles),
        revision: None,
    };
    let time_left = row.lasts.map_or(Duration::MAX, Duration::from_secs_f64);
    Ok(Some(ValidToken { caller, time_left }))
}

/// A failure is only remembered, since a database that takes no writes must not lock everyone out.
async fn note_use(connection: &mut Connection, id: Uuid) {
    let update = sqlx::query!("UPDATE tokens SET last_used_at = now() WHERE id = $1", id);
    if let Err(error) = update.execute(connection).await {
        writes::note_error(&error);
    }
}

pub async fn list(
    connection: &mut Connection,
    user: &str,
    window: &Window<Uuid>,
) -> Result<Vec<Token>> {
    sqlx::query_as!(
        Token,
        r#"SELECT id, name, user_name AS user, kind AS "kind: _", created_at, expires_at,
                  last_used_at, NULL::text AS token
           FROM tokens
           WHERE user_name = $1 AND id > $2 AND coalesce(expires_at > now(), true)
           ORDER BY id
           LIMIT $3"#,
        user,
        window.after.unwrap_or_default(),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Deletes a token if it is one of `user`'s, and says whose it was. `None` stands for any user.
pub async fn delete_if_owned(
    connection: &mut Connection,
    id: Uuid,
    user: Option<&str>,
) -> Result<Option<String>> {
    sqlx::query_scalar!(
        "DELETE FROM tokens
         WHERE id = $1 AND ($2::text IS NULL OR user_name = $2)
         RETURNING user_name",
        id,
        user
    )
    .fetch_optional(connection)
    .await
}

pub async fn delete_logins_except(
    connection: &mut Connection,
    user: &str,
    keep: Uuid,
) -> Result<()> {
    sqlx::query!(
        "DELETE FROM tokens WHERE user_name = $1 AND kind = 'login' AND id <> $2",
        user,
        keep
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete_expired(connection: &mut Connection) -> Result<()> {
    sqlx::query!("DELETE FROM tokens WHERE expires_at < now()")
        .execute(connection)
        .await?;
    Ok(())
}

/// Whether the token comes from a login within the last five minutes.
pub async fn is_fresh_login(connection: &mut Connection, id: Uuid) -> Result<bool> {
    let fresh = sqlx::query!(
        "SELECT id
         FROM tokens
         WHERE id = $1 AND kind = 'login' AND created_at > now() - interval '5 minutes'",
        id
    );
    Ok(fresh.fetch_optional(connection).await?.is_some())
}

/// Tells when an API token expires. It gives `None` for a login, and for a token that never does.
pub async fn api_token_expiry(connection: &mut Connection, id: Uuid) -> Result<Option<DateTime>> {
    let expiry = sqlx::query_scalar!(
        "SELECT expires_at FROM tokens WHERE id = $1 AND kind = 'api'",
        id
    );
    Ok(expiry.fetch_optional(connection).await?.flatten())
}
