//! Pools of connections, and the settings that transactions run with.

use std::task::Poll;
use std::time::Duration;

use sqlx::pool::{PoolConnection, PoolConnectionMetadata};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection as _, PgPool, Postgres};

use super::{Connection, Result, Transaction, writes};

/// Makes the SQL that begins a transaction, with the settings that all have and some more.
///
/// The timeouts keep a server that is paused in a transaction, between statements or in the middle
/// of a large answer, from holding its locks for long. JIT is off, because compiling one of our
/// queries takes a hundred times as long as running it.
macro_rules! begin {
    ($more:literal) => {
        concat!(
            "BEGIN; ",
            "SET LOCAL idle_in_transaction_session_timeout = '6s'; ",
            "SET LOCAL tcp_user_timeout = '6s'; ",
            "SET LOCAL jit = off; ",
            $more
        )
    };
}

const BEGIN: &str = begin!("");
/// Looking rows up by key takes less time than planning it afresh, so plans are kept. A kept plan
/// that scans or sorts a table that was small would stay in use however fast that table grows, so
/// the planner is steered to the indexes.
macro_rules! begin_keyed {
    ($mode:literal) => {
        concat!(
            begin!($mode),
            "SET LOCAL plan_cache_mode = force_generic_plan;
             SET LOCAL enable_seqscan = off;
             SET LOCAL enable_hashjoin = off;
             SET LOCAL enable_mergejoin = off;
             SET LOCAL enable_sort = off"
        )
    };
}

const BEGIN_KEYED: &str = begin_keyed!("");
const BEGIN_SNAPSHOT: &str = begin_keyed!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; ");
/// The best plan for a search depends on how rare its values are.
const BEGIN_SEARCH: &str =
    begin!("SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL statement_timeout = '60s'");

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that has just answered is not asked whether it is alive.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
/// While the whole database is read-only, each connection is replaced at most this often.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// How often [`eagerly`] polls before it lets other tasks run.
const POLLS_PER_TURN: usize = 32;

#[derive(Clone)]
pub struct DbPool(PgPool);

impl DbPool {
    pub fn new(options: &PgConnectOptions, size: u32) -> Self {
        let pool = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(|connection, about| Box::pin(is_usable(connection, about)))
            .after_release(|connection, _| {
                // Otherwise every connection would keep room for the largest message that it has
                // ever carried.
                connection.shrink_buffers();
                Box::pin(std::future::ready(Ok(true)))
            });
        Self(pool.connect_lazy_with(options.clone()))
    }

    pub async fn acquire(&self) -> Result<PoolConnection<Postgres>> {
        eagerly(self.0.acquire()).await
    }

    pub async fn begin(&self) -> Result<Transaction> {
        eagerly(self.0.begin_with(BEGIN)).await
    }

    /// Begins a transaction for frequent work that finds all of its rows by key.
    pub async fn begin_keyed(&self) -> Result<Transaction> {
        eagerly(self.0.begin_with(BEGIN_KEYED)).await
    }

    /// Begins a keyed transaction whose statements all see the database as it is at one moment.
    pub async fn begin_snapshot(&self) -> Result<Transaction> {
        eagerly(self.0.begin_with(BEGIN_SNAPSHOT)).await
    }

    /// Begins a transaction for a read that may have to go through many rows.
    pub async fn begin_search(&self) -> Result<Transaction> {
        eagerly(self.0.begin_with(BEGIN_SEARCH)).await
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}

/// Decides whether an idle connection may be used again.
async fn is_usable(connection: &mut Connection, about: PoolConnectionMetadata) -> Result<bool> {
    // After a failover, sessions with the old primary can stay alive and refuse every write.
    if about.age > SHORTEST_LIFE && writes::met_read_only_session_lately() {
        let is_read_only = writes::is_read_only(connection).await;
        return Ok(matches!(is_read_only, Ok(false)));
    }
    Ok(about.idle_for < TRUSTED_FOR || connection.ping().await.is_ok())
}

/// Awaits `work`, and polls it several times in a row.
///
/// sqlx yields 800 times while it logs in. On a busy server each yield is a turn behind every other
/// task, and a new connection would take longer than anyone waits for it.
async fn eagerly<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| {
        for _ in 0..POLLS_PER_TURN {
            if let Poll::Ready(output) = work.as_mut().poll(context) {
                return Poll::Ready(output);
            }
        }
        Poll::Pending
    })
    .await
}
