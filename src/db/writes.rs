//! Whether the database takes writes.
//!
//! A database that answers may still be read-only or out of disk space. A probe finds the first. It
//! can miss the second, since changing one row needs no new space, so the errors of all other
//! statements are watched too.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Connection, Error, Result};

const READ_ONLY: &str = "25006";
const DISK_FULL: &str = "53100";
/// For this long after one read-only session has been met, every connection is checked before it is
/// used.
const READ_ONLY_SUSPICION: Duration = Duration::from_secs(10);
/// For this long after a write has failed for lack of space, the disk counts as full.
const DISK_FULL_SUSPICION: Duration = Duration::from_secs(30);

struct Refusals {
    count: u64,
    read_only_at: Option<Instant>,
    disk_full_at: Option<Instant>,
}

/// This is global, because errors are converted in places that have no [`Db`](super::Db) at hand. A
/// process has only one database.
static REFUSALS: Mutex<Refusals> = Mutex::new(Refusals {
    count: 0,
    read_only_at: None,
    disk_full_at: None,
});

/// Remembers the error if it says that the database takes no writes.
pub fn note_error(error: &Error) {
    let Some(code) = error.as_database_error().and_then(|error| error.code()) else {
        return;
    };
    let mut refusals = REFUSALS.lock();
    match code.as_ref() {
        READ_ONLY => refusals.read_only_at = Some(Instant::now()),
        DISK_FULL => refusals.disk_full_at = Some(Instant::now()),
        _ => return,
    }
    refusals.count += 1;
}

/// How many writes the database has refused since this server started.
pub fn refusal_count() -> u64 {
    REFUSALS.lock().count
}

pub fn is_disk_full() -> bool {
    REFUSALS
        .lock()
        .disk_full_at
        .is_some_and(|time| time.elapsed() < DISK_FULL_SUSPICION)
}

pub fn met_read_only_session_lately() -> bool {
    REFUSALS
        .lock()
        .read_only_at
        .is_some_and(|time| time.elapsed() < READ_ONLY_SUSPICION)
}

pub async fn is_read_only(connection: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT current_setting('transaction_read_only')::boolean AS "is_read_only!""#
    )
    .fetch_one(connection)
    .await
}

/// Writes to a row that exists only to be written to.
pub async fn probe(connection: &mut Connection) -> Result<()> {
    sqlx::query!("UPDATE write_probe SET written_at = now()")
        .execute(connection)
        .await?;
    Ok(())
}
