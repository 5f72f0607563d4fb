//! What administrators have set up, read once for each revision of it.

pub mod flavours;
pub mod pools;
pub mod queues;
pub mod timestamps;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use regatta_model::queue::quota::Ledger;
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{Flavour, Pool, Queue};
use uuid::Uuid;

use super::{Connection, Result};

pub struct CatalogueSnapshot {
    pub revision: Uuid,
    pub queues: BTreeMap<String, Queue>,
    /// With nothing in use, so that it tells what could ever be had.
    pub ledger: Ledger,
    pub pools: Vec<Pool>,
    pub flavours: Vec<Flavour>,
    pub volumes: Vec<Volume>,
}

impl CatalogueSnapshot {
    /// The named queues and all that share a cohort with one of them. Some may come twice.
    pub fn with_cohorts<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<&Queue> {
        let named = Vec::from_iter(names.filter_map(|name| self.queues.get(name)));
        let cohorts = BTreeSet::from_iter(named.iter().filter_map(|queue| queue.cohort.as_ref()));
        let partners = self.queues.values().filter(|queue| {
            queue
                .cohort
                .as_ref()
                .is_some_and(|own| cohorts.contains(own))
        });
        partners.chain(named).collect()
    }
}

pub async fn revision(connection: &mut Connection) -> Result<Uuid> {
    sqlx::query_scalar!("SELECT revision FROM installation")
        .fetch_one(connection)
        .await
}

#[derive(Default)]
pub struct Cache(Mutex<Option<Arc<CatalogueSnapshot>>>);

impl Cache {
    fn kept(&self) -> MutexGuard<'_, Option<Arc<CatalogueSnapshot>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn at(&self, revision: Uuid) -> Option<Arc<CatalogueSnapshot>> {
        self.kept().clone().filter(|kept| kept.revision == revision)
    }

    /// Not for a transaction that has changed the catalogue, since the revision moves only at commit.
    pub async fn current(&self, connection: &mut Connection) -> Result<Arc<CatalogueSnapshot>> {
        // The revision is read first, so what is kept under it is never older.
        let revision = revision(connection).await?;
        if let Some(kept) = self.at(revision) {
            return Ok(kept);
        }
        let queues = queues::named(connection, None).await?;
        let catalogue = Arc::new(CatalogueSnapshot {
            revision,
            ledger: Ledger::new(&queues),
            queues: queues
                .into_iter()
                .map(|queue| (queue.name.clone(), queue))
                .collect(),
            pools: pools::all(connection).await?,
            flavours: flavours::all(connection).await?,
            volumes: volumes::all(connection).await?,
        });
        *self.kept() = Some(catalogue.clone());
        Ok(catalogue)
    }
}
