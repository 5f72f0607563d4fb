//! Reads that may go through many rows. They have connections of their own, which users share
//! fairly.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::memory::Budget;
use super::turns::{Turn, Turns};
use crate::app::Result;
use crate::db::{Connection, Db, DbPool, Transaction};

/// A read-only transaction, which ends when this is dropped.
pub struct Search {
    tx: Transaction,
    _turn: Turn,
}

#[derive(Clone)]
pub struct Searches {
    pool: DbPool,
    turns: Arc<Turns>,
    memory: Arc<Budget>,
}

impl Searches {
    pub fn new(db: &Db, memory: Arc<Budget>) -> Self {
        Self {
            pool: db.searches.clone(),
            turns: Arc::new(Turns::new(db.search_connections as usize)),
            memory,
        }
    }

    /// Waits for the user's turn, and begins a read whose statements are planned for their values.
    pub async fn begin(&self, user: &str) -> Result<Search> {
        let turn = self.memory.turn(&self.turns, user).await?;
        Ok(Search {
            tx: self.pool.begin_search().await?,
            _turn: turn,
        })
    }

    /// Begins a long read that finds its rows by key.
    pub async fn begin_keyed(&self, user: &str) -> Result<Search> {
        let turn = self.memory.turn(&self.turns, user).await?;
        Ok(Search {
            tx: self.pool.begin_keyed().await?,
            _turn: turn,
        })
    }
}

impl Deref for Search {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.tx
    }
}

impl DerefMut for Search {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.tx
    }
}
