//! The daily partitions of `log_chunks`.
//!
//! Nothing here asks for an exclusive lock on `log_chunks` itself. A backup would keep that lock
//! from being granted, and every reader and writer of logs would wait behind the request.

use chrono::{Days, NaiveDate, TimeDelta};
use sqlx::{AssertSqlSafe, Connection as _};

use crate::db::{Connection, Db, Lock, Result};

const NAME_FORMAT: &str = "log_chunks_%Y%m%d";
/// Partitions are made well ahead, so that a few failed passes never leave a day without one.
const DAYS_AHEAD: u64 = 3;

/// Dropping a partition takes several transactions, so an interrupted drop leaves it at any of
/// these steps.
enum Attachment {
    Attached,
    Detaching,
    Detached,
}

struct Partition {
    day: NaiveDate,
    attachment: Attachment,
}

async fn existing(connection: &mut Connection) -> Result<Vec<Partition>> {
    let rows = sqlx::query!(
        r#"SELECT relname::text AS "name!", inhdetachpending AS "is_detaching?"
           FROM pg_class
           LEFT JOIN pg_inherits ON inhrelid = pg_class.oid
           WHERE relkind = 'r' AND relname LIKE 'log\_chunks\_%'
             AND relnamespace = (SELECT relnamespace FROM pg_class
                                 WHERE oid = 'log_chunks'::regclass)
           ORDER BY inhdetachpending DESC, relname"#
    )
    .fetch_all(connection)
    .await?;
    let mut partitions = Vec::new();
    for row in rows {
        let Ok(day) = NaiveDate::parse_from_str(&row.name, NAME_FORMAT) else {
            continue;
        };
        let attachment = match row.is_detaching {
            Some(false) => Attachment::Attached,
            Some(true) => Attachment::Detaching,
            None => Attachment::Detached,
        };
        partitions.push(Partition { day, attachment });
    }
    Ok(partitions)
}

async fn missing_days(connection: &mut Connection) -> Result<Vec<NaiveDate>> {
    let today = crate::db::now(connection).await?.date_naive();
    let existing = existing(connection).await?;
    let wanted = (0..=DAYS_AHEAD).map(|ahead| today + Days::new(ahead));
    Ok(wanted
        .filter(|day| existing.iter().all(|partition| partition.day != *day))
        .collect())
}

/// Makes the partitions for today and the coming days.
pub async fn create_ahead(db: &Db) -> Result<()> {
    let mut tx = db.main.begin().await?;
    if missing_days(&mut tx).await?.is_empty() {
        return tx.commit().await;
    }
    sqlx::query!("SET LOCAL lock_timeout = '2s'")
        .execute(&mut *tx)
        .await?;
    crate::db::lock(&mut tx, Lock::LogPartitions).await?;
    // Another replica may have made them while this one waited for the lock.
    for day in missing_days(&mut tx).await? {
        let name = day.format(NAME_FORMAT);
        let next_day = day + Days::new(1);
        let statements = format!(
            "CREATE TABLE {name} (LIKE log_chunks INCLUDING DEFAULTS INCLUDING STORAGE);
             ALTER TABLE log_chunks ATTACH PARTITION {name}
             FOR VALUES FROM ('{day}') TO ('{next_day}')"
        );
        execute(&mut tx, statements).await?;
    }
    tx.commit().await
}

/// Lists the partitions to drop. Those whose drop has begun come first, since a table can have only
/// one partition that is being detached.
async fn expired(connection: &mut Connection, keep: TimeDelta) -> Result<Vec<Partition>> {
    let first_kept = (crate::db::now(connection).await? - keep).date_naive();
    let mut partitions = existing(connection).await?;
    partitions.retain(|partition| {
        partition.day < first_kept || !matches!(partition.attachment, Attachment::Attached)
    });
    Ok(partitions)
}

/// Drops the partitions whose whole day is more than `keep` ago. While a backup reads them, this
/// fails with a timeout.
pub async fn drop_expired(db: &Db, keep: TimeDelta) -> Result<()> {
    let to_drop = expired(&mut *db.main.acquire().await?, keep).await?;
    if to_drop.is_empty() {
        return Ok(());
    }
    // Detaching concurrently cannot be done in a transaction, so the timeout and the lock belong to
    // a session.
    let mut session = db.open_session().await?;
    sqlx::query!("SET lock_timeout = '500ms'")
        .execute(&mut session)
        .await?;
    crate::db::lock_for_session(&mut session, Lock::LogPartitions).await?;
    for partition in expired(&mut session, keep).await? {
        let name = partition.day.format(NAME_FORMAT).to_string();
        let detach = format!("ALTER TABLE log_chunks DETACH PARTITION {name}");
        match partition.attachment {
            Attachment::Attached => execute(&mut session, format!("{detach} CONCURRENTLY")).await?,
            Attachment::Detaching => execute(&mut session, format!("{detach} FINALIZE")).await?,
            Attachment::Detached => {}
        }
        execute(&mut session, format!("DROP TABLE {name}")).await?;
    }
    session.close().await
}

/// Runs SQL that was put together here. That is safe, since it holds only our own words and dates.
async fn execute(connection: &mut Connection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements))
        .execute(connection)
        .await?;
    Ok(())
}
