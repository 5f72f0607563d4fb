//! Operations, with their permission checks.

mod accounts;
mod catalogue;
mod clusters;
mod control;
mod error;
mod explain;
mod feed;
mod grants;
mod history;
mod job_sets;
mod jobs;
mod login;
mod logs;
mod loops;
mod pausing;
mod pools;
mod reports;
mod sealing;
mod secrets;
mod signals;
mod submit;
mod tokens;
mod usage;
mod volumes;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use control::ClusterControl;
pub use error::{Error, Result};
pub use job_sets::SetName;
pub use logs::{LogReader, Piece};
pub use sealing::SecretKey;
use serde::Deserialize;
pub use submit::Submitted;
use tokio::sync::Semaphore;

use crate::model::access::Caller;
use crate::model::cluster::Cluster;
use crate::model::duration::Period;
use crate::model::job::JobState;
use crate::model::quantity::Quantity;
use crate::model::queue::{DEFAULT_POOL, DEFAULT_QUEUE, Pool, Queue};
use crate::store::{self, Store};

/// The `limits` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    pub log_bytes_per_job: Quantity,
    pub log_retention: Period,
    pub event_feed_retention: Period,
    pub login_attempts: u16,
    pub login_window: Period,
    pub login_lifetime: Period,
    pub runs_per_cluster: u32,
    pub executor_hold: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            log_bytes_per_job: Quantity::from_units(256 << 20),
            log_retention: Period::days(30),
            event_feed_retention: Period::days(7),
            login_attempts: 10,
            login_window: Period::seconds(300),
            login_lifetime: Period::days(30),
            runs_per_cluster: 5000,
            executor_hold: Period::seconds(10),
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Service {
    store: Store,
    limits: Arc<Limits>,
    key: Arc<SecretKey>,
    installation: Arc<str>,
    signals: Arc<signals::Signals>,
    /// A password hash takes 19 MiB and a core, so few are computed at once.
    hashing: Arc<Semaphore>,
}

impl Service {
    /// Makes what a first start needs: the default queue and pool, and today's log partition.
    pub async fn open(store: Store, limits: Limits, key: SecretKey) -> Result<Self> {
        let mut tx = store.main.begin().await?;
        let installation = store::installation_id(&mut tx).await?.into();
        store::queues::insert_if_new(&mut tx, &Queue::named(DEFAULT_QUEUE)).await?;
        store::pools::insert_if_new(&mut tx, &Pool { name: DEFAULT_POOL.to_owned(), ..Pool::default() }).await?;
        store::log_partitions::maintain(&mut tx, limits.log_retention.as_delta()).await?;
        tx.commit().await?;
        let (limits, key, hashing) = (Arc::new(limits), Arc::new(key), Arc::new(Semaphore::new(2)));
        Ok(Self { store, limits, key, installation, signals: Arc::default(), hashing })
    }

    /// Succeeds if the database answers.
    pub async fn check_database(&self) -> Result<()> {
        store::installation_id(&mut *self.store.main.acquire().await?).await?;
        Ok(())
    }

    pub async fn census(&self) -> Result<Census> {
        let mut db = self.store.main.acquire().await?;
        let clusters = store::clusters::all(&mut db).await?.into_iter().map(clusters::view).collect();
        Ok(Census { jobs: store::jobs::count_live(&mut db).await?, clusters })
    }
}

/// Figures for monitoring.
pub struct Census {
    /// Those that have not ended, by state.
    pub jobs: Vec<(JobState, i64)>,
    pub clusters: Vec<Cluster>,
}

fn require_admin(caller: &Caller) -> Result<()> {
    if caller.admin { Ok(()) } else { Err(Error::Forbidden("Only an administrator may do this.".to_owned())) }
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref().to_vec()
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// Runs work that would hold up other requests on this thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Internal(error.to_string()))
}
