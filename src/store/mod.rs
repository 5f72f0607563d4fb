//! All SQL, a file per table. Functions take a connection, so that the caller decides what commits together.

pub mod admission;
pub mod agenda;
pub mod audit;
pub mod catalogue;
pub mod clusters;
mod columns;
pub mod events;
pub mod flavours;
pub mod gates;
pub mod grants;
pub mod job_search;
pub mod job_sets;
pub mod jobs;
pub mod leases;
pub mod log_chunks;
pub mod log_codec;
pub mod log_partitions;
pub mod log_streams;
pub mod login_attempts;
pub mod pools;
pub mod queues;
pub mod runs;
pub mod secrets;
pub mod stamps;
pub mod submissions;
pub mod tasks;
pub mod tenures;
pub mod tokens;
pub mod usage;
pub mod users;
pub mod volumes;
pub mod webhooks;

use std::task::Poll;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection as _, PgPool, Postgres};

pub type Connection = sqlx::PgConnection;
pub type Transaction = sqlx::Transaction<'static, Postgres>;
pub type Error = sqlx::Error;
pub type Result<T> = sqlx::Result<T>;

/// A server that is paused in a transaction, between statements or in the middle of a large answer, must not hold its
/// locks for long. And transactions look rows up by key, which takes less time than planning it afresh.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '6s'; SET LOCAL tcp_user_timeout = '6s';
    SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_sort = off";

/// The planner overrates our queries and would compile them, which takes a hundred times as long as running them. And a
/// plan that scans a table that was small is kept until the next analysis, however fast the table grows.
const PLANNER_SETTINGS: &str = "
    DO $$ DECLARE setting text; BEGIN
        FOR setting IN SELECT name FROM unnest('{jit,enable_seqscan}'::text[]) name WHERE current_setting(name)::boolean LOOP
            EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I SET %I = off', current_database(), setting);
        END LOOP;
    END $$";
/// A connection that has just answered is not asked whether it is alive.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Pool(PgPool);

impl Pool {
    pub async fn acquire(&self) -> Result<PoolConnection<Postgres>> {
        eagerly(self.0.acquire()).await
    }

    pub async fn begin(&self) -> Result<Transaction> {
        eagerly(self.0.begin_with(BEGIN)).await
    }
}

/// sqlx yields 800 times while it logs in. On a busy server each is a turn behind every other task, and a new connection
/// would take longer than anyone waits for it.
async fn eagerly<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        (0..32).map(|_| work.as_mut().poll(context)).find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}

#[derive(Clone)]
pub struct Store {
    pub main: Pool,
    /// Logs have connections of their own, so that a flood of them cannot hold up anything else.
    pub logs: Pool,
    pub catalogue: std::sync::Arc<catalogue::Cache>,
}

impl Store {
    /// Connects, and brings the schema up to date through `direct_url`. Only that needs a session of its own.
    pub async fn open(url: &str, direct_url: &str, connections: u32, log_connections: u32) -> Result<Self> {
        // PgBouncer refuses a client that sets `extra_float_digits`.
        let parse = |url: &str| {
            let options = url.parse::<PgConnectOptions>()?;
            Result::Ok(options.application_name("regatta").extra_float_digits(None).disable_statement_logging())
        };
        let options = parse(url)?;
        // A pool would retry until it times out, and hide why the connection failed.
        let mut connection = parse(direct_url)?.connect().await?;
        sqlx::migrate!().run(&mut connection).await?;
        // Set on the role, these also hold behind a pooler. Two replicas that start at once may collide, and one is enough.
        if let Err(error) = sqlx::raw_sql(PLANNER_SETTINGS).execute(&mut connection).await {
            tracing::warn!(%error, "could not turn off `jit` and `enable_seqscan` for this role");
        }
        connection.close().await?;
        let pool = |size| {
            let settings = PgPoolOptions::new().max_connections(size).acquire_timeout(Duration::from_secs(5));
            let settings = settings.test_before_acquire(false).before_acquire(|connection, about| {
                Box::pin(async move { Ok(about.idle_for < TRUSTED_FOR || connection.ping().await.is_ok()) })
            });
            Pool(settings.connect_lazy_with(options.clone()))
        };
        Ok(Self { main: pool(connections), logs: pool(log_connections), catalogue: Default::default() })
    }

    pub async fn close(&self) {
        tokio::join!(self.main.0.close(), self.logs.0.close());
    }
}

pub async fn begin_on(db: &mut Connection) -> Result<sqlx::PgTransaction<'_>> {
    db.begin_with(BEGIN).await
}

pub async fn installation_id(db: &mut Connection) -> Result<String> {
    sqlx::query_scalar!("SELECT id FROM installation").fetch_one(db).await
}

/// The database's clock, which all replicas share.
pub async fn now(db: &mut Connection) -> Result<crate::model::DateTime> {
    sqlx::query_scalar!(r#"SELECT now() AS "now!""#).fetch_one(db).await
}

/// Work that one server at a time may do.
#[derive(Clone, Copy)]
pub enum Lock {
    Scheduler = 1,
    LogPartitions = 2,
    Administrators = 3,
}

/// Waits for a lock that lasts until the transaction ends.
pub async fn lock(tx: &mut Transaction, lock: Lock) -> Result<()> {
    const SPACE: i32 = i32::from_be_bytes(*b"rgta");
    sqlx::query!("SELECT FROM pg_advisory_xact_lock($1, $2)", SPACE, lock as i32).execute(&mut **tx).await?;
    Ok(())
}

/// Whether the database is away or overloaded, so that the same request may work later.
pub fn is_transient(error: &Error) -> bool {
    match error {
        Error::Io(_) | Error::Tls(_) | Error::Protocol(_) | Error::PoolTimedOut | Error::PoolClosed => true,
        // Connection, rollback, resources, closed or locked, intervention; read-only after a failover; our timeout.
        Error::Database(error) => error.code().is_some_and(|code| {
            ["08", "40", "53", "55", "57", "25006", "25P03"].iter().any(|class| code.starts_with(class))
        }),
        _ => false,
    }
}

/// Whether a statement failed because a row that it refers to is gone, or one that it removes is referred to.
pub fn is_broken_reference(error: &Error) -> bool {
    error.as_database_error().is_some_and(|error| error.is_foreign_key_violation())
}

pub fn is_duplicate(error: &Error) -> bool {
    error.as_database_error().is_some_and(|error| error.is_unique_violation())
}

pub fn is_deadlock(error: &Error) -> bool {
    error.as_database_error().is_some_and(|error| error.code().is_some_and(|code| code == "40P01"))
}
