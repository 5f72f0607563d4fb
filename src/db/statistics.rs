//! Keeps the planner's statistics in step with tables that grow quickly.

use sqlx::AssertSqlSafe;

use super::{Connection, Result};

/// Analyses each table that has doubled since it was last analysed.
///
/// Connections keep their plans until then, and autovacuum comes only once a minute. In that time a
/// burst can fill a new table, while a plan that scans all of it is still in use.
pub async fn analyse_grown_tables(connection: &mut Connection) -> Result<()> {
    let grown = sqlx::query_scalar!(
        r#"SELECT oid::regclass::text AS "name!"
           FROM pg_class
           WHERE oid = ANY('{jobs, job_specs, runs, tasks, events, feed_stretches, dependencies,
                             job_logs, log_streams}'::regclass[])
             AND pg_relation_size(oid)
                 > (2 * relpages::bigint + 16) * current_setting('block_size')::bigint"#
    )
    .fetch_all(&mut *connection)
    .await?;
    for table in grown {
        // The name is one of those above, so it is safe to put into a statement.
        sqlx::raw_sql(AssertSqlSafe(format!("ANALYZE (SKIP_LOCKED) {table}")))
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
