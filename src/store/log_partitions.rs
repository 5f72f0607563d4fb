//! The daily partitions of `log_chunks`.

use chrono::{Days, NaiveDate};
use sqlx::AssertSqlSafe;

use super::{Lock, Result, Transaction};

const NAME: &str = "log_chunks_%Y%m%d";
/// Made well ahead, so that a few failed passes never leave a day without one.
const DAYS_AHEAD: u64 = 3;

/// Makes the partitions for the coming days, and drops those whose whole day is more than `keep` ago.
pub async fn maintain(tx: &mut Transaction, keep: chrono::TimeDelta) -> Result<()> {
    super::lock(tx, Lock::LogPartitions).await?;
    // Waiting for the table's lock would hold up every reader and writer behind us.
    sqlx::query!("SET LOCAL lock_timeout = '2s'").execute(&mut **tx).await?;
    let now = sqlx::query_scalar!(r#"SELECT now() AS "now!""#).fetch_one(&mut **tx).await?;
    let names = sqlx::query_scalar!(
        r#"SELECT inhrelid::regclass::text AS "name!" FROM pg_inherits WHERE inhparent = 'log_chunks'::regclass"#
    );
    let names = names.fetch_all(&mut **tx).await?;
    let existing: Vec<_> = names.iter().filter_map(|name| NaiveDate::parse_from_str(name, NAME).ok()).collect();

    let wanted = (0..=DAYS_AHEAD).map(|ahead| now.date_naive() + Days::new(ahead));
    let creations = wanted.filter(|day| !existing.contains(day)).map(|day| {
        let (name, next) = (day.format(NAME), day + Days::new(1));
        format!("CREATE TABLE {name} PARTITION OF log_chunks FOR VALUES FROM ('{day}') TO ('{next}')")
    });
    let expired = existing.iter().filter(|day| **day < (now - keep).date_naive());
    let statements: Vec<_> = creations.chain(expired.map(|day| format!("DROP TABLE {}", day.format(NAME)))).collect();
    for statement in statements {
        sqlx::query(AssertSqlSafe(statement)).persistent(false).execute(&mut **tx).await?;
    }
    Ok(())
}
