//! Tokens, of which only a digest is kept.

use std::sync::Arc;
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::auth::{Caller, Role, Token, TokenKind};
use regatta_model::page::Window;
use sqlx::types::Json;
use uuid::Uuid;

use crate::db::{Connection, Result};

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
        r#"INSERT INTO tokens (id, user_name, name, kind, digest, expires_at) VALUES (gen_random_uuid(), $1, $2, $3, $4, $5)
           RETURNING id, name, user_name AS user, kind AS "kind: _", created_at, expires_at, last_used_at,
                     NULL::text AS token"#,
        user,
        name,
        kind.as_str(),
        digest,
        expires_at
    )
    .fetch_one(connection)
    .await
}

/// The holder of a valid token, with their roles, and how long it lasts. Notes the use at most once a minute.
pub async fn caller(
    connection: &mut Connection,
    digest: &[u8],
) -> Result<Option<(Caller, Duration)>> {
    let row = sqlx::query!(
        r#"SELECT t.id, u.name, u.admin, coalesce(t.last_used_at < now() - interval '1 minute', true) AS "stale!",
                  extract(epoch FROM t.expires_at - now())::float8 AS lasts,
                  (SELECT coalesce(jsonb_agg(jsonb_build_array(queue, role) ORDER BY id), '[]') FROM grants
                   WHERE NOT u.admin AND (user_name = u.name OR group_name = ANY(u.groups))
                  ) AS "roles!: Json<Vec<(String, Role)>>"
           FROM tokens t JOIN users u ON u.name = t.user_name
           WHERE t.digest = $1 AND NOT u.disabled AND coalesce(t.expires_at > now(), true)"#,
        digest
    );
    let Some(row) = row.fetch_optional(&mut *connection).await? else {
        return Ok(None);
    };
    if row.stale {
        // A database that takes no writes can still be read from, and must not keep everyone from logging in.
        if let Err(error) = sqlx::query!(
            "UPDATE tokens SET last_used_at = now() WHERE id = $1",
            row.id
        )
        .execute(connection)
        .await
        {
            crate::db::writes::note_error(&error);
        }
    }
    let mut caller = Caller {
        name: row.name,
        admin: row.admin,
        token: row.id,
        digest: digest.to_vec(),
        vouched_until: None,
        roles: Default::default(),
        revision: None,
    };
    for (queue, role) in row.roles.0 {
        Arc::make_mut(&mut caller.roles)
            .entry(queue)
            .or_default()
            .push(role);
    }
    Ok(Some((
        caller,
        row.lasts.map_or(Duration::MAX, Duration::from_secs_f64),
    )))
}

pub async fn list(
    connection: &mut Connection,
    user: &str,
    window: &Window<Uuid>,
) -> Result<Vec<Token>> {
    sqlx::query_as!(
        Token,
        r#"SELECT id, name, user_name AS user, kind AS "kind: _", created_at, expires_at, last_used_at, NULL::text AS token
           FROM tokens WHERE user_name = $1 AND id > $2 AND coalesce(expires_at > now(), true) ORDER BY id LIMIT $3"#,
        user,
        window.after.unwrap_or_default(),
        window.fetch()
    )
    .fetch_all(connection)
    .await
}

/// Deletes a token of `user` (`None` for anyone's), and says whose it was.
pub async fn delete_if_owned(
    connection: &mut Connection,
    id: Uuid,
    user: Option<&str>,
) -> Result<Option<String>> {
    sqlx::query_scalar!(
        "DELETE FROM tokens WHERE id = $1 AND ($2::text IS NULL OR user_name = $2) RETURNING user_name",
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

pub async fn is_fresh_login(connection: &mut Connection, id: Uuid) -> Result<bool> {
    let fresh = sqlx::query!(
        "SELECT id FROM tokens WHERE id = $1 AND kind = 'login' AND created_at > now() - interval '5 minutes'",
        id
    );
    Ok(fresh.fetch_optional(connection).await?.is_some())
}

/// When an API token expires. A login, and an API token that lasts, give nothing.
pub async fn api_token_expiry(connection: &mut Connection, id: Uuid) -> Result<Option<DateTime>> {
    let expiry = sqlx::query_scalar!(
        "SELECT expires_at FROM tokens WHERE id = $1 AND kind = 'api'",
        id
    );
    Ok(expiry.fetch_optional(connection).await?.flatten())
}
