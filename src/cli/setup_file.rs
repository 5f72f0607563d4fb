//! The file that describes a server's set-up, for `apply` and `simulate`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, anyhow};
use regatta_client::{Client, Error};
use regatta_model::auth::{NewGrant, NewUser};
use regatta_model::cluster::ClusterSettings;
use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::input;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::cohort::{Cohort, check_tree};
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{DEFAULT_CLUSTER, DEFAULT_POOL, DEFAULT_QUEUE, Flavour, Pool, Queue};
use regatta_model::schedule::ScheduleSpec;
use regatta_model::text::unknown;
use regatta_scheduler::Setup;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::input::read_file;
use super::output::note;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SetupFile {
    pub clusters: Vec<ClusterSettings>,
    pub pools: Vec<Pool>,
    pub flavours: Vec<Flavour>,
    pub cohorts: Vec<Cohort>,
    pub queues: Vec<Queue>,
    pub volumes: Vec<Volume>,
    pub users: Vec<NewUser>,
    pub grants: Vec<NewGrant>,
    pub schedules: Vec<ScheduleSpec>,
    pub windows: Vec<MaintenanceWindow>,
}

/// What a file is laid over.
pub struct Base {
    pub setup: Setup,
    pub clusters: Vec<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Base {
    pub fn of_new_server() -> Self {
        let pool = Pool {
            name: DEFAULT_POOL.to_owned(),
            ..Pool::default()
        };
        Self {
            setup: Setup {
                queues: vec![Queue::named(DEFAULT_QUEUE)],
                pools: vec![pool],
                ..Setup::default()
            },
            clusters: vec![DEFAULT_CLUSTER.to_owned()],
        }
    }

    pub async fn of_server(client: &Client) -> anyhow::Result<Self> {
        let clusters: Vec<Named> = client.list(&["clusters"], &(), usize::MAX).await?;
        Ok(Self {
            setup: Setup {
                queues: client.list(&["queues"], &(), usize::MAX).await?,
                cohorts: list_if_served(client, "cohorts").await?,
                pools: client.list(&["pools"], &(), usize::MAX).await?,
                windows: list_if_served(client, "windows").await?,
            },
            clusters: clusters.into_iter().map(|it| it.name).collect(),
        })
    }
}

/// A server of 0.1.0 lacks some collections.
async fn list_if_served<T: DeserializeOwned>(
    client: &Client,
    route: &str,
) -> Result<Vec<T>, Error> {
    match client.list(&[route], &(), usize::MAX).await {
        Err(Error::Refused(problem)) if problem.status == 404 => Ok(Vec::new()),
        outcome => outcome,
    }
}

impl SetupFile {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let name = file.display();
        let bytes = read_file(file)?;
        let document = input::parse_one(&bytes).map_err(|error| anyhow!("{name}: {error}"))?;
        input::decode(&document).with_context(|| name.to_string())
    }

    /// Whether the file has anything that refers to the rest of the scheduler's set-up.
    pub fn concerns_scheduler(&self) -> bool {
        !(self.cohorts.is_empty()
            && self.queues.is_empty()
            && self.windows.is_empty()
            && self.grants.is_empty()
            && self.schedules.is_empty())
    }

    /// Checks the file, and returns the set-up that applying it would give.
    pub fn laid_over(&self, base: &Base) -> Result<Setup, ValidationErrors> {
        let old = &base.setup;
        let setup = Setup {
            queues: overlaid(&old.queues, &self.queues, |it| &it.name),
            cohorts: overlaid(&old.cohorts, &self.cohorts, |it| &it.name),
            pools: overlaid(&old.pools, &self.pools, |it| &it.name),
            windows: overlaid(&old.windows, &self.windows, |it| &it.name),
        };
        let mut clusters = base.clusters.clone();
        clusters.extend(self.clusters.iter().map(|cluster| cluster.name.clone()));

        let mut errors = ValidationErrors::default();
        for (index, pool) in self.pools.iter().enumerate() {
            errors.take(&format!("pools[{index}]"), pool.validate());
        }
        for (index, cohort) in self.cohorts.iter().enumerate() {
            let place = format!("cohorts[{index}]");
            errors.take(&place, cohort.validate(&setup.pools));
            if errors.is_empty() {
                errors.take(&place, cohort.check_lineage(&setup.cohorts));
            }
        }
        if errors.is_empty() {
            errors.take("cohorts", check_tree(&setup.cohorts));
        }
        for (index, queue) in self.queues.iter().enumerate() {
            errors.take(
                &format!("queues[{index}]"),
                queue.validate(&setup.pools, &clusters),
            );
        }
        for (index, window) in self.windows.iter().enumerate() {
            errors.take(
                &format!("windows[{index}]"),
                window.validate(&setup.pools, &clusters),
            );
        }
        for (index, schedule) in self.schedules.iter().enumerate() {
            errors.take(&format!("schedules[{index}]"), schedule.calendar());
        }
        errors.into_result().map(|()| setup)
    }

    /// Checks the queues that the grants and schedules name.
    pub fn check_queue_names(&self, setup: &Setup) -> Result<(), ValidationErrors> {
        let known: Vec<&str> = setup.queues.iter().map(|it| it.name.as_str()).collect();
        let mut errors = ValidationErrors::default();
        let mut check = |field: String, queue: &str| {
            if !known.contains(&queue) {
                errors.add(field, unknown("queue", queue, &known));
            }
        };
        for (index, grant) in self.grants.iter().enumerate() {
            check(format!("grants[{index}].queue"), &grant.queue);
        }
        for (index, schedule) in self.schedules.iter().enumerate() {
            check(
                format!("schedules[{index}].job.queue"),
                schedule.job.queue(),
            );
        }
        errors.into_result()
    }

    /// Points out what is allowed, and is more often a slip than meant.
    pub fn warn_of_slips(&self, setup: &Setup) {
        let defined: Vec<&String> = setup.cohorts.iter().map(|it| &it.name).collect();
        let queues = self.queues.iter().map(|it| ("queue", &it.name, &it.cohort));
        let cohorts = self
            .cohorts
            .iter()
            .map(|it| ("cohort", &it.name, &it.parent));
        let mut seen = HashSet::new();
        for (kind, name, above) in queues.chain(cohorts) {
            if !seen.insert((kind, name)) {
                note(format!(
                    "warning: the file has {kind} {name} twice, and the later counts"
                ));
            }
            if let Some(above) = above.as_ref().filter(|it| !defined.contains(it))
                && !defined.is_empty()
            {
                let hint = unknown("cohort", above, &defined);
                note(format!(
                    "warning: {kind} {name} will be in a tree of its own: {hint}"
                ));
            }
        }
    }
}

/// Of two items with one name, the later counts. The result is in the order of the names.
fn overlaid<T: Clone>(old: &[T], new: &[T], name: fn(&T) -> &String) -> Vec<T> {
    let by_name: BTreeMap<&String, &T> = old.iter().chain(new).map(|it| (name(it), it)).collect();
    by_name.into_values().cloned().collect()
}
