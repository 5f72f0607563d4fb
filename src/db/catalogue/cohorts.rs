//! The table of cohorts. One that is only named, by a queue or as a parent, has no row.

use regatta_model::queue::cohort::Cohort;

use crate::db::{Connection, Result};

pub async fn all(connection: &mut Connection) -> Result<Vec<Cohort>> {
    sqlx::query_scalar!(r#"SELECT definition AS "cohort: Cohort" FROM cohorts ORDER BY name"#)
        .fetch_all(connection)
        .await
}

/// Adds the cohort, or replaces the one of its name.
pub async fn put(connection: &mut Connection, cohort: &Cohort) -> Result<()> {
    sqlx::query!(
        "INSERT INTO cohorts VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET definition = $2",
        cohort.name,
        cohort as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM cohorts WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}
