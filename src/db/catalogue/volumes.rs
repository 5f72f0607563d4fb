//! The table of volumes, each of which has its definition as JSON.

use regatta_model::queue::volume::Volume;

use crate::db::{Connection, Result, Transaction};

pub async fn all(connection: &mut Connection) -> Result<Vec<Volume>> {
    sqlx::query_scalar!(r#"SELECT definition AS "volume: Volume" FROM volumes ORDER BY name"#)
        .fetch_all(connection)
        .await
}

pub async fn lock(tx: &mut Transaction, name: &str) -> Result<Option<Volume>> {
    sqlx::query_scalar!(
        r#"SELECT definition AS "volume: Volume" FROM volumes WHERE name = $1 FOR NO KEY UPDATE"#,
        name
    )
    .fetch_optional(&mut **tx)
    .await
}

pub async fn insert_if_new(connection: &mut Connection, volume: &Volume) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO volumes VALUES ($1, $2) ON CONFLICT DO NOTHING",
        volume.name,
        volume as _
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn update(connection: &mut Connection, volume: &Volume) -> Result<()> {
    sqlx::query!(
        "UPDATE volumes SET definition = $2 WHERE name = $1",
        volume.name,
        volume as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM volumes WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}

/// Gives the ids of a few of the jobs that mount the volume and have not ended.
pub async fn some_mounting_jobs(connection: &mut Connection, name: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT j.id
         FROM jobs j JOIN job_specs s ON s.job_id = j.id
         WHERE j.finished_at IS NULL
           AND (s.spec -> 'volumes' @> jsonb_build_array(jsonb_build_object('name', $1::text))
                OR s.spec ->> 'checkpointVolume' = $1)
         LIMIT 5",
        name
    )
    .fetch_all(connection)
    .await
}
