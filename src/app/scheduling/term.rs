//! This replica's hold on the scheduler's term.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regatta_model::protocol::Fence;
use uuid::Uuid;

use crate::db::scheduling::term::{self, Granted};
use crate::db::{self, DbPool, Lock, Transaction};

/// No job is admitted for this long after the leader has died.
const LONGEST_HOLD: Duration = Duration::from_secs(8);
const RENEWALS_PER_HOLD: u32 = 4;

pub struct Term {
    pool: DbPool,
    pub(super) replica: Uuid,
    hold: Duration,
    held: Mutex<Option<Held>>,
}

#[derive(Clone, Copy)]
struct Held {
    granted: Granted,
    renewed_at: Instant,
}

impl Term {
    /// A term lasts no longer than an executor's.
    pub fn new(pool: DbPool, executor_hold: Duration) -> Self {
        Self {
            pool,
            replica: Uuid::new_v4(),
            hold: executor_hold.min(LONGEST_HOLD),
            held: Mutex::default(),
        }
    }

    /// Takes or renews the term where that is due. Returns `None` on a standby.
    pub async fn claim(&self) -> db::Result<Option<Fence>> {
        let held = *self.held.lock();
        if let Some(held) = held
            && held.renewed_at.elapsed() < self.hold / RENEWALS_PER_HOLD
        {
            return Ok(Some(held.granted.fence));
        }
        let renewed_at = Instant::now();
        let mut connection = self.pool.acquire().await?;
        let granted = term::claim(&mut connection, self.replica, self.hold).await?;
        let fence = granted.map(|granted| granted.fence);
        if fence.is_some() && fence != held.map(|held| held.granted.fence) {
            tracing::info!("this replica does the scheduling");
        }
        *self.held.lock() = granted.map(|granted| Held {
            granted,
            renewed_at,
        });
        Ok(fence)
    }

    /// Keeps a term that is held from lapsing during a long pass.
    pub async fn keep(&self) -> Infallible {
        loop {
            tokio::time::sleep(self.hold / RENEWALS_PER_HOLD).await;
            if self.held.lock().is_some() {
                // If this fails, so will the pass, and that is reported.
                let _ = self.claim().await;
            }
        }
    }

    /// Whether this replica leads, and another stands by.
    pub fn has_standby(&self) -> bool {
        self.held
            .lock()
            .is_some_and(|held| held.granted.has_standby)
    }

    /// Begins a transaction under the scheduler's lock. Returns `None` if the term is over.
    pub async fn begin_fenced(&self, fence: Fence) -> db::Result<Option<Transaction>> {
        let mut tx = self.pool.begin_keyed().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        if term::pin(&mut tx, fence).await? {
            return Ok(Some(tx));
        }
        *self.held.lock() = None;
        Ok(None)
    }

    pub async fn release(&self) -> db::Result<()> {
        term::release(&mut *self.pool.acquire().await?, self.replica).await
    }
}
