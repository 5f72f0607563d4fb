//! When queues, flavours and clusters were made and last changed.

use std::collections::HashMap;

use regatta_model::DateTime;

use crate::db::{Connection, Result};

/// Gives the times of creation and of the last change, by name. `kind` is `queue`, `flavour` or
/// `cluster`.
pub async fn of(connection: &mut Connection, kind: &str) -> Result<HashMap<String, [DateTime; 2]>> {
    let rows = sqlx::query!(
        r#"SELECT name AS "name!", created_at AS "created_at!", updated_at AS "updated_at!"
           FROM queues WHERE $1 = 'queue'
           UNION ALL
           SELECT name, created_at, updated_at FROM flavours WHERE $1 = 'flavour'
           UNION ALL
           SELECT name, created_at, updated_at FROM clusters WHERE $1 = 'cluster'"#,
        kind
    )
    .fetch_all(connection)
    .await?;
    let by_name = rows
        .into_iter()
        .map(|row| (row.name, [row.created_at, row.updated_at]));
    Ok(by_name.collect())
}
