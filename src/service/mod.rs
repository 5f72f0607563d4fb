//! Operations, with their permission checks.

mod accounts;
mod batcher;
mod callers;
mod catalogue;
mod chores;
mod clusters;
mod control;
mod ending;
mod error;
mod expiry;
mod explain;
mod feed;
mod fleet;
mod grants;
mod health;
mod history;
mod job_sets;
mod jobs;
mod listing;
mod login;
mod logs;
mod loops;
pub mod memory;
mod message_parts;
mod objects;
mod pausing;
mod pools;
mod reports;
mod retention;
mod sealing;
mod searches;
mod secrets;
mod signals;
mod sso;
mod statistics;
mod submit;
mod tokens;
mod turns;
mod usage;
mod volumes;
mod webhook_calls;
mod webhooks;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use control::ClusterControl;
pub use error::{Error, Result};
pub use health::{Census, Vitals};
pub use job_sets::SetName;
pub use listing::Listing;
pub use logs::{LogReader, Piece};
pub use sealing::SecretKey;
use serde::Deserialize;
pub use sso::Oidc;
pub use submit::Submitted;
use tokio::sync::Semaphore;

use crate::model::access::Caller;
use crate::model::cluster::kubeconfig::Allowances;
use crate::model::duration::Period;
use crate::model::quantity::Quantity;
use crate::model::queue::{DEFAULT_POOL, DEFAULT_QUEUE, Pool, Queue};
use crate::model::webhook::Destinations;
pub use crate::store::events::FeedEntry;
use crate::store::{self, Store};

/// The `limits` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    pub log_bytes_per_job: Quantity,
    pub log_retention: Period,
    pub event_feed_retention: Period,
    pub job_retention: Period,
    pub audit_retention: Period,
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
            job_retention: Period::days(90),
            audit_retention: Period::days(400),
            login_attempts: 10,
            login_window: Period::seconds(300),
            login_lifetime: Period::days(30),
            runs_per_cluster: 5000,
            executor_hold: Period::seconds(10),
        }
    }
}

/// What the server may be made to reach or run.
#[derive(Clone, Default)]
pub struct Permits {
    pub kubeconfigs: Allowances,
    pub webhooks: Destinations,
    pub oidc: Option<Oidc>,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Service(Arc<Parts>);

impl std::ops::Deref for Service {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

pub struct Parts {
    store: Store,
    callers: callers::Callers,
    intake: submit::Intake,
    audience: logs::Audience,
    followers: feed::Followers,
    chores: chores::Chores,
    memory: Arc<memory::Budget>,
    searches: turns::Turns,
    /// A pass of the scheduler can hold its lock for seconds. Requests wait for that here, where they hold no connection.
    scheduler_lock: turns::Turns,
    limits: Arc<Limits>,
    permits: Arc<Permits>,
    sso: Option<Arc<sso::Issuer>>,
    key: Arc<SecretKey>,
    installation: Arc<str>,
    signals: Arc<signals::Signals>,
    /// For webhooks, Prometheus and the issuer. It is made on first use, since loading certificates takes time.
    http: Arc<std::sync::OnceLock<std::result::Result<reqwest::Client, String>>>,
    /// A password hash takes 19 MiB and a core, so few are computed at once.
    hashing: Arc<Semaphore>,
}

impl Service {
    /// Makes what a first start needs: the default queue and pool, and today's log partition.
    pub async fn open(store: Store, limits: Limits, permits: Permits, key: SecretKey) -> Result<Self> {
        let mut tx = store.main.begin().await?;
        let installation = store::installation_id(&mut tx).await?.into();
        store::queues::insert_if_new(&mut tx, &Queue::named(DEFAULT_QUEUE)).await?;
        store::pools::insert_if_new(&mut tx, &Pool { name: DEFAULT_POOL.to_owned(), ..Pool::default() }).await?;
        tx.commit().await?;
        let created = store::log_partitions::create_ahead(&store).await;
        let dropped = store::log_partitions::drop_expired(&store, limits.log_retention.as_delta()).await;
        if let Err(error) = created.and(dropped) {
            tracing::warn!(%error, "could not bring the log partitions up to date, and will try again");
        }
        let (limits, key, hashing) = (Arc::new(limits), Arc::new(key), Arc::new(Semaphore::new(2)));
        Ok(Self(Arc::new(Parts {
            searches: turns::Turns::new(store.search_connections as usize),
            scheduler_lock: turns::Turns::new(1),
            followers: Default::default(),
            chores: Default::default(),
            memory: Arc::default(),
            store,
            callers: Default::default(),
            intake: Default::default(),
            audience: Default::default(),
            limits,
            sso: permits.oidc.clone().map(sso::Issuer::new),
            permits: Arc::new(permits),
            key,
            installation,
            signals: Arc::default(),
            http: Arc::default(),
            hashing,
        })))
    }

    /// A redirect could lead anywhere, so none is followed.
    fn http(&self) -> std::result::Result<&reqwest::Client, String> {
        let builder = || reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent("regatta");
        self.http.get_or_init(|| builder().build().map_err(|error| error.to_string())).as_ref().map_err(String::clone)
    }

    pub fn memory(&self) -> Arc<memory::Budget> {
        self.memory.clone()
    }

    /// Begins a transaction during which no pass of the scheduler runs. The turn must be kept until it ends.
    async fn begin_between_passes(&self, caller: &Caller) -> Result<(store::Transaction, turns::Turn)> {
        let turn = self.memory.turn(&self.scheduler_lock, &caller.name).await?;
        let mut tx = self.store.main.begin().await?;
        store::lock(&mut tx, store::Lock::Scheduler).await?;
        Ok((tx, turn))
    }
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
