//! The catalogue: the queues, cohorts, pools, flavours and volumes that administrators have set up.
//!
//! A trigger changes the *revision* whenever the catalogue or anyone's rights change. A server
//! reads the catalogue once for each revision, and keeps it in a [`Cache`].

pub mod cohorts;
pub mod flavours;
pub mod pools;
pub mod queues;
pub mod timestamps;
pub mod volumes;
pub mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regatta_model::queue::quota::Ledger;
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{Flavour, Pool, Queue};
use uuid::Uuid;

use super::{Connection, Result};

pub struct CatalogueSnapshot {
    pub revision: Uuid,
    pub queues: BTreeMap<String, Queue>,
    /// This ledger has nothing in use, so it tells what a queue could ever have.
    pub ledger: Ledger,
    pub pools: Vec<Pool>,
    pub flavours: Vec<Flavour>,
    pub volumes: Vec<Volume>,
}

pub async fn revision(connection: &mut Connection) -> Result<Uuid> {
    sqlx::query_scalar!("SELECT revision FROM installation")
        .fetch_one(connection)
        .await
}

#[derive(Default)]
pub struct Cache(Mutex<Option<Arc<CatalogueSnapshot>>>);

impl Cache {
    /// Gives the cached catalogue, if it is of this revision.
    pub fn at(&self, revision: Uuid) -> Option<Arc<CatalogueSnapshot>> {
        let cached = self.0.lock().clone()?;
        (cached.revision == revision).then_some(cached)
    }

    /// Gives the present catalogue. Do not call this in a transaction that has changed the
    /// catalogue, since the revision moves only at commit.
    pub async fn current(&self, connection: &mut Connection) -> Result<Arc<CatalogueSnapshot>> {
        // The revision is read first, so that what is cached under it is never older than it.
        let revision = revision(connection).await?;
        if let Some(cached) = self.at(revision) {
            return Ok(cached);
        }
        let queues = queues::named(connection, None).await?;
        let catalogue = Arc::new(CatalogueSnapshot {
            revision,
            ledger: Ledger::new(&queues, &cohorts::all(connection).await?),
            queues: queues
                .into_iter()
                .map(|queue| (queue.name.clone(), queue))
                .collect(),
            pools: pools::all(connection).await?,
            flavours: flavours::all(connection).await?,
            volumes: volumes::all(connection).await?,
        });
        *self.0.lock() = Some(catalogue.clone());
        Ok(catalogue)
    }
}
