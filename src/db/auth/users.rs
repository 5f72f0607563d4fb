//! The accounts of people and bots.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_model::auth::{Caller, NewUser, Role, User, UserKind, UserPatch};
use regatta_model::page::Window;
use uuid::Uuid;

use crate::db::{Connection, Result};

pub async fn insert_if_new(
    connection: &mut Connection,
    user: &NewUser,
    password_hash: Option<&str>,
) -> Result<Option<User>> {
    sqlx::query_as!(
        User,
        r#"INSERT INTO users (name, kind, password_hash, admin, groups)
           VALUES ($1, $2, $3, $4, $5)
           ON CONFLICT DO NOTHING
           RETURNING name, kind AS "kind: _", admin, groups, disabled, created_at"#,
        user.name,
        user.kind.unwrap_or(UserKind::Person).as_str(),
        password_hash,
        user.admin,
        &user.groups
    )
    .fetch_optional(connection)
    .await
}

pub async fn get(connection: &mut Connection, name: &str) -> Result<Option<User>> {
    sqlx::query_as!(
        User,
        r#"SELECT name, kind AS "kind: _", admin, groups, disabled, created_at
           FROM users
           WHERE name = $1"#,
        name
    )
    .fetch_optional(connection)
    .await
}

pub async fn list(connection: &mut Connection, window: &Window<String>) -> Result<Vec<User>> {
    sqlx::query_as!(
        User,
        r#"SELECT name, kind AS "kind: _", admin, groups, disabled, created_at
           FROM users
           WHERE name > $1
           ORDER BY name
           LIMIT $2"#,
        window.after.as_deref().unwrap_or_default(),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Gives `None` for an account that does not exist, is disabled or has no password.
pub async fn password_hash(connection: &mut Connection, name: &str) -> Result<Option<String>> {
    let hash = sqlx::query_scalar!(
        "SELECT password_hash FROM users WHERE name = $1 AND NOT disabled",
        name
    );
    Ok(hash.fetch_optional(connection).await?.flatten())
}

pub async fn update(
    connection: &mut Connection,
    name: &str,
    patch: &UserPatch,
    password_hash: Option<&str>,
) -> Result<Option<User>> {
    sqlx::query_as!(
        User,
        r#"UPDATE users
           SET password_hash = coalesce($2, password_hash),
               admin = coalesce($3, admin),
               groups = coalesce($4, groups),
               disabled = coalesce($5, disabled)
           WHERE name = $1
           RETURNING name, kind AS "kind: _", admin, groups, disabled, created_at"#,
        name,
        password_hash,
        patch.admin,
        patch.groups.as_deref(),
        patch.disabled
    )
    .fetch_optional(connection)
    .await
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM users WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}

/// Whether some administrator can log in.
pub async fn any_administrator(connection: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT EXISTS (SELECT FROM users WHERE admin AND NOT disabled AND kind = 'person')
                  AS "any!""#
    )
    .fetch_one(connection)
    .await
}

/// Makes or updates the account of someone whom the issuer vouches for. Says whether the name is
/// theirs.
pub async fn sync_sso(
    connection: &mut Connection,
    name: &str,
    subject: &str,
    groups: &[String],
    admin: Option<bool>,
) -> Result<bool> {
    // Most calls change nothing. The statement then skips the insert, and so takes no lock.
    sqlx::query_scalar!(
        r#"WITH known AS (
               SELECT subject, groups, admin FROM users WHERE name = $1
           ), written AS (
               INSERT INTO users AS old (name, kind, subject, groups, admin)
               SELECT $1, 'sso', $2, $3, coalesce($4, false)
               WHERE NOT EXISTS (
                   SELECT FROM known WHERE groups = $3 AND admin = coalesce($4, admin))
               ON CONFLICT (name) DO UPDATE
               SET groups = $3, admin = coalesce($4, old.admin)
               WHERE old.subject = $2
               RETURNING name
           )
           SELECT EXISTS (SELECT FROM written) OR EXISTS (SELECT FROM known WHERE subject = $2)
                  AS "is_theirs!""#,
        name,
        subject,
        groups,
        admin
    )
    .fetch_one(connection)
    .await
}

/// Reads an account's rights, unless it is disabled. The caller that it gives has no token.
pub async fn caller(connection: &mut Connection, name: &str) -> Result<Option<Caller>> {
    let select = sqlx::query!(
        r#"SELECT admin, queue AS "queue?", role AS "role?: Role" FROM users
           LEFT JOIN grants ON NOT admin AND (user_name = name OR group_name = ANY(groups))
           WHERE name = $1 AND NOT disabled ORDER BY id"#,
        name
    );
    let rows = select.fetch_all(connection).await?;
    let Some(admin) = rows.first().map(|row| row.admin) else {
        return Ok(None);
    };
    let mut roles: BTreeMap<String, Vec<Role>> = BTreeMap::new();
    for row in rows {
        // An account without grants has one row, with neither.
        if let Some(queue) = row.queue
            && let Some(role) = row.role
        {
            roles.entry(queue).or_default().push(role);
        }
    }
    Ok(Some(Caller {
        name: name.to_owned(),
        admin,
        token: Uuid::nil(),
        digest: Vec::new(),
        vouched_until: None,
        roles: Arc::new(roles),
        revision: None,
    }))
}
