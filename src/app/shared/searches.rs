//! Reads that may go through many rows. They have connections of their own, which users share fairly.

use std::ops::{Deref, DerefMut};

use super::turns::Turn;
use crate::app::{Result, Service};
use crate::db::{Connection, Transaction};

/// A read-only transaction, which ends when this is dropped.
pub struct Search {
    tx: Transaction,
    _turn: Turn,
}

impl Service {
    pub async fn search(&self, user: &str) -> Result<Search> {
        let turn = self.memory.turn(&self.searches, user).await?;
        Ok(Search {
            tx: self.db.searches.begin_search().await?,
            _turn: turn,
        })
    }

    /// For a long read that finds its rows by key.
    pub async fn keyed_search(&self, user: &str) -> Result<Search> {
        let turn = self.memory.turn(&self.searches, user).await?;
        Ok(Search {
            tx: self.db.searches.begin_keyed().await?,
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
