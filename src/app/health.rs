//! Whether this server can do its work, for probes, monitoring and people.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_model::auth::Caller;
use regatta_model::cluster::Cluster;
use regatta_model::health::{Health, HealthCheck};

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory::Budget;
use crate::app::shared::searches::Searches;
use crate::app::shared::task_status::{Loop, TaskBoard, TaskStatus};
use crate::app::{Error, Result, clusters};
use crate::db::jobs::StateCount;
use crate::db::{self, Db, writes};

/// The name under which scrapes take their turns at the database. No account can have it.
const SCRAPER: &str = "";
const DISK_FULL: &str = "The database's disk is full, so it takes no writes.";

/// Figures for monitoring that come from the database.
pub struct Census {
    /// How many jobs are in each of the states that are not final.
    pub jobs: Vec<StateCount>,
    pub clusters: Vec<Cluster>,
    /// How many calls webhooks are still owed.
    pub webhook_calls: i64,
}

/// Figures for monitoring that this server knows by itself.
pub struct Vitals {
    pub loops: BTreeMap<&'static str, LoopVitals>,
    pub refused_writes: u64,
    pub reserved_bytes: usize,
}

/// The figures of one [`Loop`], which cover all of its tasks.
#[derive(Default)]
pub struct LoopVitals {
    /// The time since the last success, of the task that has gone longest without one.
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
            // The database may have come back since the last probe, and a replica that is ready
            // should not have to wait for the next one.
            let mut connection = self.db.main.acquire().await?;
            if let Err(error) = writes::probe(&mut connection).await {
                writes::note_error(&error);
                return Err(Error::Upstream("The database takes no writes."));
            }
        }
        Ok(())
    }

    /// Writes one row, to find out whether the database takes writes.
    pub async fn probe_database(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        Ok(writes::probe(&mut connection).await?)
    }

    pub async fn analyse_grown_tables(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        Ok(db::statistics::analyse_grown_tables(&mut connection).await?)
    }

    pub async fn sum_up_waiting_jobs(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        Ok(db::jobs::sum_up_tally(&mut connection).await?)
    }

    /// Gives one check for each of this server's loops, and one for each cluster.
    pub async fn health(&self, caller: &Caller) -> Result<Health> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let mut checks = self.loop_checks(caller);
        let mut connection = self.db.main.acquire().await?;
        for cluster in clusters::views(&mut connection, None).await? {
            checks.push(HealthCheck {
                name: format!("cluster/{}", cluster.settings.name),
                healthy: cluster.healthy,
                trouble: cluster.trouble,
            });
        }
        Ok(Health::of(checks))
    }

    fn loop_checks(&self, caller: &Caller) -> Vec<HealthCheck> {
        let mut troubles: BTreeMap<Loop, Option<String>> = BTreeMap::new();
        for status in self.tasks.statuses() {
            let trouble = troubles.entry(status.part_of).or_default();
            if status.is_failing() {
                *trouble = Some(describe_failure(&status, caller));
            }
        }
        if writes::is_disk_full() {
            troubles.insert(Loop::Database, Some(DISK_FULL.to_owned()));
        }
        troubles
            .into_iter()
            .map(|(part_of, trouble)| HealthCheck::new(part_of.as_str(), trouble))
            .collect()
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

/// Says what a task cannot do. Only administrators are shown the error itself.
fn describe_failure(status: &TaskStatus, caller: &Caller) -> String {
    let purpose = status.purpose;
    let seconds = status.succeeded_at.elapsed().as_secs();
    let sentence = format!("The server has not been able to {purpose} for {seconds} seconds");
    let may_see_errors = authorize(caller, Action::Change, Resource::Installation).is_ok();
    match &status.error {
        Some(error) if may_see_errors => format!("{sentence}: {error}"),
        _ => format!("{sentence}."),
    }
}
