//! All SQL, in folders that have the names of the parts of `app`. Functions take a connection, so
//! that the caller decides what commits together.

pub mod auth;
pub mod blobs;
pub mod catalogue;
pub mod clusters;
pub mod events;
pub mod jobs;
pub mod logs;
mod packed;
mod pool;
pub mod runs;
pub mod schedules;
pub mod scheduling;
pub mod sessions;
pub mod statistics;
pub mod usage;
pub mod writes;

use std::sync::Arc;
use std::time::Duration;

pub use pool::DbPool;
use sqlx::migrate::MigrateError;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection as _, Postgres};

pub type Connection = sqlx::PgConnection;
pub type Transaction = sqlx::Transaction<'static, Postgres>;
pub type Error = sqlx::Error;
pub type Result<T> = sqlx::Result<T>;

/// One in this many of the connections is for searches.
const CONNECTIONS_PER_SEARCH: u32 = 4;
/// The pause is a random part of this, so that replicas which start together do not meet again.
const BETWEEN_MIGRATION_TRIES: Duration = Duration::from_secs(3);

/// The SQLSTATE classes and codes of errors that may pass.
const TRANSIENT_CODES: [&str; 7] = [
    "08",    // The connection failed.
    "40",    // The transaction was rolled back, as after a deadlock.
    "53",    // The database has run out of some resource.
    "55",    // An object is locked or closed.
    "57",    // An operator or a statement timeout intervened.
    "25006", // The session is read-only, as after a failover.
    "25P03", // Our own limit on idle transactions has passed.
];
const DEADLOCK: &str = "40P01";
const LOCK_TIMEOUT: &str = "55P03";

#[derive(Clone)]
pub struct Db {
    pub main: DbPool,
    /// Logs and blobs have connections of their own, so that a flood of them cannot hold up anything else.
    pub logs: DbPool,
    /// Reads that may take long, such as lists and reports, also have connections of their own.
    pub searches: DbPool,
    pub search_connections: u32,
    pub catalogue: Arc<catalogue::Cache>,
    /// These options lead past any pooler, for the little work that needs a session of its own.
    direct: Arc<PgConnectOptions>,
}

impl Db {
    /// Connects, and brings the schema up to date through `direct_url`.
    pub async fn open(
        url: &str,
        direct_url: &str,
        connections: u32,
        log_connections: u32,
    ) -> Result<Self> {
        let options = connect_options(url)?;
        let search_connections = (connections / CONNECTIONS_PER_SEARCH).max(1);
        let db = Self {
            // One request may hold a connection while the scheduler needs another.
            main: DbPool::new(&options, (connections - search_connections).max(2)),
            logs: DbPool::new(&options, log_connections),
            searches: DbPool::new(&options, search_connections),
            search_connections,
            catalogue: Arc::default(),
            direct: Arc::new(connect_options(direct_url)?),
        };
        db.migrate().await?;
        Ok(db)
    }

    async fn open_session(&self) -> Result<Connection> {
        self.direct.connect().await
    }

    /// Brings the schema up to date.
    ///
    /// A migration that waits for a table's lock holds up the replicas that are still running. So
    /// it waits only briefly, and tries again until the backup or other long transaction that is in
    /// its way has ended.
    async fn migrate(&self) -> Result<()> {
        loop {
            // A failed try keeps the migrator's own lock, so each try has a session of its own.
            let mut session = self.open_session().await?;
            sqlx::query!("SET lock_timeout = '300ms'")
                .execute(&mut session)
                .await?;
            let outcome = sqlx::migrate!().run(&mut session).await;
            let Some(error) = lock_conflict(&outcome) else {
                let closed = session.close().await;
                outcome?;
                return closed;
            };
            tracing::warn!(
                %error,
                "migration is waiting for a backup, another replica or a long transaction"
            );
            drop(session);
            tokio::time::sleep(BETWEEN_MIGRATION_TRIES.mul_f64(fastrand::f64())).await;
        }
    }

    pub async fn close(&self) {
        tokio::join!(self.main.close(), self.logs.close(), self.searches.close());
    }
}

/// Gives the error of a migration that failed only because another session held a lock.
fn lock_conflict(outcome: &std::result::Result<(), MigrateError>) -> Option<&Error> {
    match outcome {
        Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _))
            if is_lock_timeout(error) || is_deadlock(error) =>
        {
            Some(error)
        }
        _ => None,
    }
}

fn connect_options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.parse()?;
    // PgBouncer refuses a client that sets `extra_float_digits`.
    Ok(options
        .application_name("regatta")
        .extra_float_digits(None)
        .disable_statement_logging())
}

/// Begins a part of a transaction that can fail by itself.
pub async fn savepoint(tx: &mut Transaction) -> Result<()> {
    sqlx::query!("SAVEPOINT part").execute(&mut **tx).await?;
    Ok(())
}

/// Ends the part that [`savepoint`] began. If `outcome` is a lasting error, the part is undone and
/// the error is handed back. An error that may pass fails the whole transaction.
pub async fn end_savepoint(tx: &mut Transaction, outcome: Result<()>) -> Result<Option<Error>> {
    let failure = match outcome {
        Ok(()) => None,
        Err(error) if is_transient(&error) => return Err(error),
        Err(error) => {
            sqlx::query!("ROLLBACK TO SAVEPOINT part")
                .execute(&mut **tx)
                .await?;
            Some(error)
        }
    };
    sqlx::query!("RELEASE SAVEPOINT part")
        .execute(&mut **tx)
        .await?;
    Ok(failure)
}

/// Reads the id that tells this installation's objects from those of others in a cluster.
pub async fn installation_id(connection: &mut Connection) -> Result<String> {
    sqlx::query_scalar!("SELECT id FROM installation")
        .fetch_one(connection)
        .await
}

/// The database's clock, which all replicas share.
pub async fn now(connection: &mut Connection) -> Result<regatta_model::DateTime> {
    sqlx::query_scalar!(r#"SELECT now() AS "now!""#)
        .fetch_one(connection)
        .await
}

/// Work that one server at a time may do.
#[derive(Clone, Copy)]
pub enum Lock {
    Scheduler = 1,
    LogPartitions = 2,
    Administrators = 3,
    Sessions = 4,
}

/// The first key of each advisory lock, which keeps ours apart from those of other programs.
const LOCK_SPACE: i32 = i32::from_be_bytes(*b"rgta");

/// Waits for a lock that lasts until the transaction ends.
pub async fn lock(tx: &mut Transaction, lock: Lock) -> Result<()> {
    sqlx::query!(
        "SELECT FROM pg_advisory_xact_lock($1, $2)",
        LOCK_SPACE,
        lock as i32
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Waits for a lock that lasts until the session ends.
async fn lock_for_session(session: &mut Connection, lock: Lock) -> Result<()> {
    sqlx::query!(
        "SELECT FROM pg_advisory_lock($1, $2)",
        LOCK_SPACE,
        lock as i32
    )
    .execute(session)
    .await?;
    Ok(())
}

/// Whether the database is away or overloaded, so that the same request may work later.
pub fn is_transient(error: &Error) -> bool {
    match error {
        Error::Io(_)
        | Error::Tls(_)
        | Error::Protocol(_)
        | Error::PoolTimedOut
        | Error::PoolClosed => true,
        Error::Database(error) => error.code().is_some_and(|code| {
            TRANSIENT_CODES
                .iter()
                .any(|prefix| code.starts_with(prefix))
        }),
        _ => false,
    }
}

/// Whether a statement failed because a row that it refers to is gone, or one that it removes is
/// referred to.
pub fn is_broken_reference(error: &Error) -> bool {
    error
        .as_database_error()
        .is_some_and(|error| error.is_foreign_key_violation())
}

pub fn is_duplicate(error: &Error) -> bool {
    error
        .as_database_error()
        .is_some_and(|error| error.is_unique_violation())
}

pub fn is_deadlock(error: &Error) -> bool {
    has_code(error, DEADLOCK)
}

pub fn is_lock_timeout(error: &Error) -> bool {
    has_code(error, LOCK_TIMEOUT)
}

fn has_code(error: &Error, wanted: &str) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.as_deref() == Some(wanted)
}
