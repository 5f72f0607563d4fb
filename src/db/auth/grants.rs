//! Grants, each of which gives a user or a group one role on one queue.

use regatta_model::auth::{Grant, NewGrant};
use regatta_model::page::Window;

use crate::db::{Connection, Result};

/// Stores a grant. If an equal one exists, that one is returned.
pub async fn insert(connection: &mut Connection, grant: &NewGrant) -> Result<Grant> {
    sqlx::query_as!(
        Grant,
        r#"INSERT INTO grants (queue, user_name, group_name, role)
           VALUES ($1, $2, $3, $4)
           ON CONFLICT (coalesce(user_name, ''), coalesce(group_name, ''), queue, role)
           DO UPDATE SET role = $4
           RETURNING id, queue, user_name AS user, group_name AS group, role AS "role: _",
                     created_at, NULL::text AS warning"#,
        grant.queue,
        grant.user,
        grant.group,
        grant.role.as_str()
    )
    .fetch_one(connection)
    .await
}

/// Lists the grants on `queues`, and those that `user` holds anywhere. `None` stands for all
/// queues.
pub async fn list(
    connection: &mut Connection,
    queues: Option<&[String]>,
    user: &str,
    window: &Window<i64>,
) -> Result<Vec<Grant>> {
    sqlx::query_as!(
        Grant,
        r#"SELECT id, queue, user_name AS user, group_name AS group, role AS "role: _", created_at,
                  NULL::text AS warning
           FROM grants
           WHERE id > $3
             AND ($1::text[] IS NULL OR queue = ANY($1) OR user_name = $2
                  OR group_name IN (SELECT unnest(groups) FROM users WHERE name = $2))
           ORDER BY id
           LIMIT $4"#,
        queues,
        user,
        window.after.unwrap_or(0),
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Deletes a grant if it is on one of `queues`, and returns it. `None` stands for all queues.
pub async fn delete_if_on(
    connection: &mut Connection,
    id: i64,
    queues: Option<&[String]>,
) -> Result<Option<Grant>> {
    sqlx::query_as!(
        Grant,
        r#"DELETE FROM grants
           WHERE id = $1 AND ($2::text[] IS NULL OR queue = ANY($2))
           RETURNING id, queue, user_name AS user, group_name AS group, role AS "role: _",
                     created_at, NULL::text AS warning"#,
        id,
        queues
    )
    .fetch_optional(connection)
    .await
}

pub async fn has_members(connection: &mut Connection, group: &str) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT EXISTS (SELECT FROM users WHERE $1 = ANY(groups)) AS "exists!""#,
        group
    )
    .fetch_one(connection)
    .await
}
