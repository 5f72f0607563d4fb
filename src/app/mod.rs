//! Operations, with their permission checks.

pub mod auth;
pub mod catalogue;
mod clusters;
mod error;
pub mod events;
mod health;
pub mod jobs;
mod logs;
pub mod runs;
pub mod scheduling;
pub mod shared;
mod usage;

use std::sync::Arc;

pub use auth::sso::Oidc;
pub use error::{Error, Result};
pub use health::{Census, Vitals};
pub use jobs::listing::Listing;
pub use jobs::sets::SetName;
pub use jobs::submit::Submitted;
pub use logs::{LogReader, Piece};
use regatta_model::auth::Caller;
use regatta_model::cluster::kubeconfig::Allowances;
use regatta_model::queue::{DEFAULT_POOL, DEFAULT_QUEUE, Pool, Queue};
use regatta_model::units::duration::Period;
use regatta_model::units::quantity::Quantity;
use regatta_model::webhook::Destinations;
pub use runs::control::ClusterControl;
use serde::Deserialize;
pub use shared::sealing::SecretKey;
use tokio::sync::Semaphore;

pub use crate::db::events::FeedEntry;
use crate::db::{self, Db};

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
    pub db: Db,
    pub callers: auth::callers::Callers,
    pub intake: jobs::submit::Intake,
    pub readers: logs::LogReaders,
    pub followers: events::feed::Followers,
    pub chores: crate::background::driver::Chores,
    pub memory: Arc<shared::memory::Budget>,
    pub searches: shared::turns::Turns,
    /// A pass of the scheduler can hold its lock for seconds. Requests wait for that here, where they hold no connection.
    pub scheduler_lock: shared::turns::Turns,
    pub limits: Arc<Limits>,
    pub permits: Arc<Permits>,
    pub sso: Option<Arc<auth::sso::Issuer>>,
    pub key: Arc<SecretKey>,
    pub installation: Arc<str>,
    pub signals: Arc<shared::signals::Signals>,
    /// For webhooks, Prometheus and the issuer. It is made on first use, since loading certificates takes time.
    pub http: Arc<std::sync::OnceLock<std::result::Result<reqwest::Client, String>>>,
    /// A password hash takes 19 MiB and a core, so few are computed at once.
    pub hashing: Arc<Semaphore>,
}

impl Service {
    /// Makes what a first start needs: the default queue and pool, and today's log partition.
    pub async fn open(db: Db, limits: Limits, permits: Permits, key: SecretKey) -> Result<Self> {
        let mut tx = db.main.begin().await?;
        let installation = db::installation_id(&mut tx).await?.into();
        db::catalogue::queues::insert_if_new(&mut tx, &Queue::named(DEFAULT_QUEUE)).await?;
        db::catalogue::pools::insert_if_new(
            &mut tx,
            &Pool {
                name: DEFAULT_POOL.to_owned(),
                ..Pool::default()
            },
        )
        .await?;
        tx.commit().await?;
        let created = db::logs::partitions::create_ahead(&db).await;
        let dropped =
            db::logs::partitions::drop_expired(&db, limits.log_retention.as_delta()).await;
        if let Err(error) = created.and(dropped) {
            tracing::warn!(%error, "could not bring the log partitions up to date, and will try again");
        }
        let (limits, key, hashing) = (Arc::new(limits), Arc::new(key), Arc::new(Semaphore::new(2)));
        Ok(Self(Arc::new(Parts {
            searches: shared::turns::Turns::new(db.search_connections as usize),
            scheduler_lock: shared::turns::Turns::new(1),
            followers: Default::default(),
            chores: Default::default(),
            memory: Arc::default(),
            db,
            callers: Default::default(),
            intake: Default::default(),
            readers: Default::default(),
            limits,
            sso: permits.oidc.clone().map(auth::sso::Issuer::new),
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
        let builder = || {
            reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .user_agent("regatta")
        };
        self.http
            .get_or_init(|| builder().build().map_err(|error| error.to_string()))
            .as_ref()
            .map_err(String::clone)
    }

    pub fn memory(&self) -> Arc<shared::memory::Budget> {
        self.memory.clone()
    }

    /// Begins a transaction during which no pass of the scheduler runs. The turn must be kept until it ends.
    async fn begin_between_passes(
        &self,
        caller: &Caller,
    ) -> Result<(db::Transaction, shared::turns::Turn)> {
        let turn = self.memory.turn(&self.scheduler_lock, &caller.name).await?;
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, db::Lock::Scheduler).await?;
        Ok((tx, turn))
    }
}

fn require_admin(caller: &Caller) -> Result<()> {
    if caller.admin {
        Ok(())
    } else {
        Err(Error::Forbidden(
            "Only an administrator may do this.".to_owned(),
        ))
    }
}

fn sha256(bytes: &[u8]) -> Vec<u8> {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)
        .as_ref()
        .to_vec()
}

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// Runs work that would hold up other requests on this thread.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::Internal(error.to_string()))
}
