//! The scheduler's lock, for requests that change what a pass reads.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use regatta_model::auth::Caller;

use super::memory::Budget;
use super::turns::{Turn, Turns};
use crate::app::Result;
use crate::db::{self, Db, DbPool, Lock, Transaction};

/// A pass holds the lock while it commits. Requests wait for it one at a time, so the others hold no
/// connection.
#[derive(Clone)]
pub struct SchedulerLock {
    pool: DbPool,
    turns: Arc<Turns>,
    memory: Arc<Budget>,
}

impl SchedulerLock {
    pub fn new(db: &Db, memory: Arc<Budget>) -> Self {
        Self {
            pool: db.main.clone(),
            turns: Arc::new(Turns::new(1)),
            memory,
        }
    }

    /// Begins a transaction during which no pass commits.
    pub async fn begin(&self, caller: &Caller) -> Result<SchedulerGuard> {
        let turn = self.memory.turn(&self.turns, &caller.name).await?;
        let mut tx = self.pool.begin().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        Ok(SchedulerGuard { tx, _turn: turn })
    }
}

/// A transaction that holds the scheduler's lock. The next request gets its turn when the guard is
/// committed or dropped.
pub struct SchedulerGuard {
    tx: Transaction,
    _turn: Turn,
}

impl SchedulerGuard {
    pub async fn commit(self) -> db::Result<()> {
        self.tx.commit().await
    }
}

impl Deref for SchedulerGuard {
    type Target = Transaction;

    fn deref(&self) -> &Transaction {
        &self.tx
    }
}

impl DerefMut for SchedulerGuard {
    fn deref_mut(&mut self) -> &mut Transaction {
        &mut self.tx
    }
}
