//! The table of flavours, which are named sizes.

use regatta_model::queue::Flavour;

use crate::db::{Connection, Result, Transaction};

pub async fn all(connection: &mut Connection) -> Result<Vec<Flavour>> {
    sqlx::query_as!(
        Flavour,
        r#"SELECT name, resources AS "resources: _" FROM flavours ORDER BY name"#
    )
    .fetch_all(connection)
    .await
}

pub async fn lock(tx: &mut Transaction, name: &str) -> Result<Option<Flavour>> {
    sqlx::query_as!(
        Flavour,
        r#"SELECT name, resources AS "resources: _"
           FROM flavours
           WHERE name = $1
           FOR NO KEY UPDATE"#,
        name
    )
    .fetch_optional(&mut **tx)
    .await
}

pub async fn insert_if_new(connection: &mut Connection, flavour: &Flavour) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO flavours VALUES ($1, $2) ON CONFLICT DO NOTHING",
        flavour.name,
        &flavour.resources as _
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn update(connection: &mut Connection, flavour: &Flavour) -> Result<()> {
    let update = sqlx::query!(
        "UPDATE flavours SET resources = $2, updated_at = now() WHERE name = $1",
        flavour.name,
        &flavour.resources as _
    );
    update.execute(connection).await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &str) -> Result<bool> {
    let delete = sqlx::query!("DELETE FROM flavours WHERE name = $1", name);
    Ok(delete.execute(connection).await?.rows_affected() > 0)
}
