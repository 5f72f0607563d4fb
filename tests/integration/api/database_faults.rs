//! Backups, failovers and full disks.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, items, job, setting, text};

/// A `pg_dump` whose output nobody reads, so that it keeps its locks until this is dropped.
struct Backup(Child);

impl Backup {
    /// Starts the dump. The database must hold more than a pipe does, or the dump would finish.
    async fn begin(database: &Database) -> Self {
        let mut command = Command::new(format!("{}/pg_dump", setting("REGATTA_POSTGRES_BIN")));
        let backup = Self(
            command
                .arg(&database.url)
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let copying = "
            SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database()
              AND application_name = 'pg_dump'
              AND query LIKE 'COPY%'";
        until_count(database, copying, 1).await;
        backup
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

async fn until_count(database: &Database, query: &str, wanted: i64) {
    eventually(async || {
        check(
            database.number(query).await == wanted,
            format!("{query} is not {wanted}"),
        )
    })
    .await;
}

#[tokio::test]
async fn a_backup_holds_up_nothing_but_the_dropping_of_old_logs() {
    let server = Server::local().await;
    let id = server
        .run(job("head -c 600000 /dev/urandom | base64; echo last"))
        .await;
    let partitions =
        "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'log_chunks_2%'";
    let due_work = "
        DO $$ BEGIN EXECUTE (SELECT 'DROP TABLE ' || max(inhrelid::regclass::text) FROM pg_inherits
                             WHERE inhparent = 'log_chunks'::regclass); END $$;
        CREATE TABLE log_chunks_20200101 PARTITION OF log_chunks
            FOR VALUES FROM ('2020-01-01') TO ('2020-01-02');
        INSERT INTO audit (time, actor, action, target, detail)
        VALUES ('2000-01-01', 'root', 'old', '', '{}')";
    server.database.execute(due_work).await;
    let before = server.database.number(partitions).await;
    let backup = Backup::begin(&server.database).await;

    let replica = server.replica().await;
    assert!(server.database.number(partitions).await > before);
    until_count(
        &server.database,
        "SELECT count(*) FROM audit WHERE action = 'old'",
        0,
    )
    .await;
    eventually(async || {
        check(
            replica.process.stderr().contains("could not drop old logs"),
            "it has not tried",
        )
    })
    .await;
    let blocking = "
        SELECT count(*) FROM pg_locks
        WHERE relation = 'log_chunks'::regclass AND mode = 'AccessExclusiveLock'";
    assert_eq!(server.database.number(blocking).await, 0);
    assert_eq!(replica.log(&id, "tail=1").await, "last\n");
    assert_eq!(
        replica
            .log(&replica.run(job("echo during")).await, "")
            .await,
        "during\n"
    );

    drop(backup);
    until_count(
        &server.database,
        "SELECT count(*) FROM pg_class WHERE relname = 'log_chunks_20200101'",
        0,
    )
    .await;
}

async fn assert_takes_no_writes(server: &Server, why: &str) {
    eventually(async || {
        check(
            server.get_public("/readyz").await.status == 503,
            "it is still ready",
        )
    })
    .await;
    assert_eq!(server.get_public("/healthz").await.status, 200);
    assert_eq!(server.metric("regatta_database_up").await, Some(0.0));
    assert!(server.metric("regatta_database_write_failures_total").await > Some(0.0));
    let health = server.read("/health").await;
    let database = items(&health["checks"])
        .iter()
        .find(|check| check["name"] == "database")
        .unwrap();
    assert_holds(text(&database["trouble"]), why);
}

/// Gives SQL that changes a setting of the database, even from a session that is read-only.
fn for_new_sessions(change: &str) -> String {
    format!(
        "SET default_transaction_read_only = off; COMMIT;
         DO $$ BEGIN EXECUTE format('ALTER DATABASE %I {change}', current_database()); END $$"
    )
}

#[tokio::test]
async fn sessions_that_a_failover_has_left_read_only_are_reported_and_replaced() {
    let server = Server::idle().await;
    server
        .database
        .execute(&for_new_sessions("SET default_transaction_read_only = on"))
        .await;
    server.database.set_reachable(false).await;
    server.database.set_reachable(true).await;
    assert_takes_no_writes(&server, "read-only").await;
    server.post("/jobs", job("true")).await.expect(503);
    futures::future::join_all((0..20).map(|_| server.get("/queues"))).await;

    server
        .database
        .execute(&for_new_sessions("RESET default_transaction_read_only"))
        .await;
    eventually(async || {
        let replies = futures::future::join_all(
            (0..20).map(|_| server.post("/jobs/batch", json!([job("a"), job("b")]))),
        )
        .await;
        check(
            replies.iter().all(|reply| reply.status == 201),
            "some submits still fail",
        )
    })
    .await;
    eventually(async || {
        check(
            server.metric("regatta_database_up").await == Some(1.0),
            "it is not up again",
        )
    })
    .await;
}

#[tokio::test]
async fn a_full_disk_shows_though_small_writes_still_pass() {
    let server = Server::idle().await;
    let full = "
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
        END $$;
        CREATE TRIGGER no_space BEFORE INSERT ON jobs EXECUTE FUNCTION no_space()";
    server.database.execute(full).await;
    server.post("/jobs", job("true")).await.expect(503);
    assert_takes_no_writes(&server, "disk is full").await;
}

#[tokio::test]
async fn the_planner_settings_that_an_earlier_version_gave_the_role_are_undone() {
    let database = Database::empty().await;
    let as_before = "DO $$ DECLARE setting text; BEGIN
        FOREACH setting IN ARRAY '{jit = off,enable_seqscan = off,work_mem = 8192}'::text[] LOOP
            EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I SET %s',
                           current_database(), setting);
        END LOOP; END $$";
    database.execute(as_before).await;
    let server = Server::on(database, json!({})).await;
    server.run(job("true")).await;
    let only_the_operators_own = "
        SELECT count(*) FROM pg_db_role_setting JOIN pg_database ON setdatabase = oid
        WHERE datname = current_database() AND setconfig = '{work_mem=8192}'";
    assert_eq!(server.database.number(only_the_operators_own).await, 1);
}
