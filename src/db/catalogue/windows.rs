//! The table of maintenance windows.

use regatta_model::cluster::window::MaintenanceWindow;

use crate::db::{Connection, Result};

pub async fn all(connection: &mut Connection) -> Result<Vec<MaintenanceWindow>> {
    sqlx::query_scalar!(
        r#"SELECT definition AS "window: MaintenanceWindow" FROM maintenance_windows ORDER BY name"#
    )
    .fetch_all(connection)
    .await
}

/// Adds the window, or replaces the one of its name.
pub async fn put(connection: &mut Connection, window: &MaintenanceWindow) -> Result<()> {
    sqlx::query!(
        "INSERT INTO maintenance_windows VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET definition = $2",
        window.name,
        window as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM maintenance_windows WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}
