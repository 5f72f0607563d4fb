//! When queues, flavours and clusters were made and last changed.

use std::collections::HashMap;

use regatta_model::DateTime;

use crate::db::{Connection, Result};

#[derive(Clone, Copy)]
pub enum EntryKind {
    Cluster,
    Flavour,
    Queue,
}

#[derive(Clone, Copy, Default)]
pub struct EntryTimes {
    pub created_at: DateTime,
    pub updated_at: DateTime,
}

/// Gives the times of each entry of this kind, by its name.
pub async fn of(
    connection: &mut Connection,
    kind: EntryKind,
) -> Result<HashMap<String, EntryTimes>> {
    let kind = match kind {
        EntryKind::Cluster => "cluster",
        EntryKind::Flavour => "flavour",
        EntryKind::Queue => "queue",
    };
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
    let mut by_name = HashMap::new();
    for row in rows {
        let times = EntryTimes {
            created_at: row.created_at,
            updated_at: row.updated_at,
        };
        by_name.insert(row.name, times);
    }
    Ok(by_name)
}
