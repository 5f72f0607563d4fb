//! What the server does, apart from how it is asked.
//!
//! Each part is a struct that holds only what it needs, and has its SQL in the folder of `db` with
//! the same name. An operation takes the caller, asks [`authorize`](auth::authorize::authorize)
//! first, and knows nothing of HTTP. [`App::open`] builds the parts, and shows which of them depend
//! on which.

pub mod auth;
pub mod blobs;
pub mod catalogue;
pub mod clusters;
mod error;
pub mod events;
pub mod health;
pub mod jobs;
mod limits;
pub mod logs;
#[cfg(test)]
mod rig;
pub mod runs;
pub mod schedules;
pub mod scheduling;
pub mod sessions;
pub mod shared;
pub mod usage;

use std::sync::Arc;

pub use auth::sso::Oidc;
pub use error::{Error, Result};
pub use health::{Census, Vitals};
pub use jobs::listing::Listing;
pub use jobs::sets::SetName;
pub use jobs::submit::Submitted;
pub use limits::Limits;
pub use logs::{LogReader, Piece};
use regatta_model::cluster::kubeconfig::Allowances;
use regatta_model::webhook::Destinations;
pub use runs::control::ClusterControl;
use shared::memory::Budget;
use shared::outbound::OutboundHttp;
use shared::scheduler_lock::SchedulerLock;
pub use shared::sealing::SecretKey;
use shared::searches::Searches;
use shared::signals::Signals;
use shared::task_status::TaskBoard;

pub use crate::db::blobs::results::FolderEntry;
pub use crate::db::events::FeedEntry;
pub use crate::db::jobs::search::RecentNames;
use crate::db::{self, Db};

/// What the server may be made to reach or run.
#[derive(Clone, Default)]
pub struct Permits {
    pub kubeconfigs: Allowances,
    pub webhooks: Destinations,
    pub mailer: Option<events::mail::Mailer>,
    /// Notifications link to pages below this URL.
    pub public_url: String,
    pub oidc: Option<Oidc>,
    pub objects: Option<blobs::Objects>,
    pub replica: sessions::Replica,
}

/// All parts of the application. Routes, pages and background tasks each call the part they need.
pub struct App {
    pub auth: auth::Auth,
    pub blobs: blobs::Blobs,
    pub catalogue: catalogue::Catalogue,
    pub clusters: clusters::Clusters,
    pub events: events::Events,
    pub health: health::Monitor,
    pub jobs: jobs::Jobs,
    pub logs: logs::Logs,
    pub runs: runs::Runs,
    pub schedules: schedules::Schedules,
    pub scheduling: Arc<scheduling::Scheduling>,
    pub sessions: sessions::Sessions,
    pub usage: usage::UsageReports,
    pub memory: Arc<Budget>,
    pub signals: Arc<Signals>,
    pub tasks: Arc<TaskBoard>,
}

impl App {
    /// Builds the parts, and makes what a first start needs.
    pub async fn open(
        db: Db,
        limits: Limits,
        permits: Permits,
        key: SecretKey,
    ) -> Result<Arc<Self>> {
        let installation = db::installation_id(&mut *db.main.acquire().await?).await?;
        let limits = Arc::new(limits);
        let key = Arc::new(key);
        let app = Self::new(db, installation.into(), limits, permits, key);
        app.catalogue.create_defaults().await?;
        let created = app.logs.create_partitions().await;
        let dropped = app.logs.drop_old_partitions().await;
        if let Err(error) = created.and(dropped) {
            tracing::warn!(
                %error,
                "could not bring the log partitions up to date, and will try again"
            );
        }
        Ok(Arc::new(app))
    }

    fn new(
        db: Db,
        installation: Arc<str>,
        limits: Arc<Limits>,
        permits: Permits,
        key: Arc<SecretKey>,
    ) -> Self {
        let memory = Arc::new(Budget::default());
        let signals = Arc::new(Signals::default());
        let tasks = Arc::new(TaskBoard::default());
        let http = OutboundHttp::default();
        let searches = Searches::new(&db, memory.clone());
        let scheduler_lock = SchedulerLock::new(&db, memory.clone());

        let scheduling = Arc::new(scheduling::Scheduling::new(
            &db,
            &limits,
            searches.clone(),
            signals.clone(),
            tasks.clone(),
            memory.clone(),
        ));

        let auth = auth::Auth {
            db: db.clone(),
            searches: searches.clone(),
            limits: limits.clone(),
            key: key.clone(),
            sso: permits
                .oidc
                .map(|settings| auth::sso::Issuer::new(settings, http.clone())),
            callers: Default::default(),
            hashing: Arc::new(tokio::sync::Semaphore::new(auth::HASHES_AT_ONCE)),
        };

        let blobs = blobs::Blobs {
            db: db.clone(),
            limits: limits.clone(),
            objects: permits.objects.clone(),
        };

        let catalogue = catalogue::Catalogue {
            db: db.clone(),
            searches: searches.clone(),
            scheduler_lock: scheduler_lock.clone(),
            scheduling: scheduling.clone(),
            signals: signals.clone(),
        };

        let clusters = clusters::Clusters {
            db: db.clone(),
            searches: searches.clone(),
            signals: signals.clone(),
            key: key.clone(),
            allowances: permits.kubeconfigs,
        };

        let events = events::Events {
            db: db.clone(),
            searches: searches.clone(),
            signals: signals.clone(),
            limits: limits.clone(),
            key: key.clone(),
            http: http.clone(),
            destinations: Arc::new(permits.webhooks),
            mailer: permits.mailer,
            public_url: permits.public_url.into(),
            followers: Arc::default(),
        };

        let jobs = jobs::Jobs {
            db: db.clone(),
            searches: searches.clone(),
            scheduler_lock,
            scheduling: scheduling.clone(),
            signals: signals.clone(),
            limits: limits.clone(),
            installation: installation.clone(),
            events: events.clone(),
            intake: Arc::default(),
        };

        let logs = logs::Logs {
            db: db.clone(),
            signals: signals.clone(),
            limits: limits.clone(),
            readers: Arc::default(),
            objects: permits.objects,
        };

        let sessions = sessions::Sessions {
            db: db.clone(),
            signals: signals.clone(),
            replica: Arc::new(permits.replica),
            most_per_user: limits.sessions_per_user,
            waiting: Arc::default(),
        };
        let runs = runs::Runs {
            db: db.clone(),
            signals: signals.clone(),
            limits: limits.clone(),
            installation,
            key,
            logs: logs.clone(),
            blobs: blobs.clone(),
            sessions: sessions.clone(),
            metric_names: Arc::default(),
        };

        let schedules = schedules::Schedules {
            db: db.clone(),
            jobs: jobs.clone(),
        };

        let usage = usage::UsageReports {
            db: db.clone(),
            searches: searches.clone(),
            http,
            jobs: jobs.clone(),
        };

        let health = health::Monitor {
            db,
            searches,
            memory: memory.clone(),
            tasks: tasks.clone(),
        };

        Self {
            auth,
            blobs,
            catalogue,
            clusters,
            events,
            health,
            jobs,
            logs,
            runs,
            schedules,
            scheduling,
            sessions,
            usage,
            memory,
            signals,
            tasks,
        }
    }
}
