//! Whether this server can do its work, for probes, monitoring and people.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_model::auth::Caller;
use regatta_model::cluster::Cluster;
use regatta_model::health::{Health, HealthCheck};
use regatta_model::job::JobState;

use super::clusters::{self};
use super::{Error, Result};
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory::Budget;
use crate::app::shared::searches::Searches;
use crate::app::shared::task_status::{Loop, TaskBoard, TaskStatus};
use crate::db::{self, Db, writes};

/// The name under which scrapes take their turns at the database. No account can have it.
const SCRAPER: &str = "";
const DISK_FULL: &str = "The database's disk is full, so it takes no writes.";

/// Figures for monitoring that come from the database.
pub struct Census {
    /// Those that have not ended, by state.
    pub jobs: Vec<(JobState, i64)>,
    pub clusters: Vec<Cluster>,
    pub webhook_calls: i64,
}

/// Figures for monitoring that this server knows by itself.
pub struct Vitals {
    pub loops: BTreeMap<&'static str, LoopVitals>,
    pub refused_writes: u64,
    pub reserved_bytes: usize,
}

#[derive(Default)]
pub struct LoopVitals {
    /// How long ago the chore that has gone longest without success last had one.
    pub age: Duration,
    pub is_failing: bool,
    pub failures: u64,
}

pub struct Monitor {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) memory: Arc<Budget>,
    pub(super) tasks: Arc<TaskBoard>,
}

impl Monitor {
    /// Succeeds if the database answers and takes writes.
    pub async fn check_database(&self) -> Result<()> {
        db::installation_id(&mut *self.db.main.acquire().await?).await?;
        if writes::is_disk_full() {
            return Err(Error::Upstream(DISK_FULL));
        }
        if self.tasks.is_failing(Loop::Database) {
            // It may have come back since the last probe, and a replica that is ready should not have to wait for the next.
            let probe = writes::probe(&mut *self.db.main.acquire().await?).await;
            return probe
                .map_err(Error::from)
                .map_err(|_| Error::Upstream("The database takes no writes."));
        }
        Ok(())
    }

    pub async fn probe_database(&self) -> Result<()> {
        Ok(writes::probe(&mut *self.db.main.acquire().await?).await?)
    }

    pub async fn analyse_grown_tables(&self) -> Result<()> {
        Ok(db::statistics::analyse_grown_tables(&mut *self.db.main.acquire().await?).await?)
    }

    pub async fn health(&self, caller: &Caller) -> Result<Health> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let mut troubles = BTreeMap::new();
        for status in self.tasks.statuses() {
            let trouble = troubles.entry(status.part_of).or_insert(None);
            if status.is_failing() {
                *trouble = Some(describe(&status, caller));
            }
        }
        if writes::is_disk_full() {
            troubles.insert(Loop::Database, Some(DISK_FULL.to_owned()));
        }
        let mut checks = Vec::from_iter(
            troubles
                .into_iter()
                .map(|(of, trouble)| HealthCheck::new(of.as_str(), trouble)),
        );
        for cluster in clusters::views(&mut *self.db.main.acquire().await?, None).await? {
            let name = format!("cluster/{}", cluster.settings.name);
            checks.push(HealthCheck {
                name,
                healthy: cluster.healthy,
                trouble: cluster.trouble,
            });
        }
        Ok(Health::of(checks))
    }

    pub async fn census(&self) -> Result<Census> {
        let mut connection = self.searches.begin(SCRAPER).await?;
        Ok(Census {
            jobs: db::jobs::count_live(&mut connection).await?,
            clusters: clusters::views(&mut connection, None).await?,
            webhook_calls: db::events::webhooks::count_pending(&mut connection).await?,
        })
    }

    pub fn vitals(&self) -> Vitals {
        let mut loops = BTreeMap::<_, LoopVitals>::new();
        for status in self.tasks.statuses() {
            let vitals = loops.entry(status.part_of.as_str()).or_default();
            vitals.age = vitals.age.max(status.succeeded_at.elapsed());
            vitals.is_failing |= status.is_failing();
            vitals.failures += status.failures;
        }
        Vitals {
            loops,
            refused_writes: writes::refusal_count(),
            reserved_bytes: self.memory.reserved_bytes(),
        }
    }
}

fn describe(status: &TaskStatus, caller: &Caller) -> String {
    let seconds = status.succeeded_at.elapsed().as_secs();
    let sentence = format!(
        "The server has not been able to {} for {seconds} seconds",
        status.purpose
    );
    match status
        .error
        .as_ref()
        .filter(|_| authorize(caller, Action::Change, Resource::Installation).is_ok())
    {
        Some(error) => format!("{sentence}: {error}"),
        None => format!("{sentence}."),
    }
}
