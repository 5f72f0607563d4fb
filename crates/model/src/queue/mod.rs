//! Queues, pools and flavours.
//!
//! A job waits in a [`Queue`]. A [`Pool`] is a class of nodes, and a queue has an [`Allotment`] of
//! quota in each pool that it uses. A [`Flavour`] is a named size that a job can ask for.

pub mod budget;
pub mod cohort;
pub mod idle;
mod job_defaults;
pub mod policy;
pub mod quota;
pub mod tree;
pub mod usage;
mod validate;
pub mod volume;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::demand::Toleration;
use crate::job::spec::Priority;
use crate::queue::policy::PodPolicy;
use crate::units::duration::Period;
use crate::units::quantity::Quantity;
use crate::units::resources::{CPU, MEMORY, Resources};
use crate::{StringMap, word_enum};

pub const DEFAULT_QUEUE: &str = "default";
pub const DEFAULT_CLUSTER: &str = "default";
pub const DEFAULT_POOL: &str = "default";

/// Where jobs wait, and the terms on which they run. Only `name` is required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({
    "name": "research",
    "quota": {"cpu": "64", "memory": "256Gi", "gpu": "8"}
}))]
pub struct Queue {
    pub name: String,
    /// Where its pods run. The default is the cluster's namespace for jobs.
    pub namespace: Option<String>,
    /// Where its jobs may go, in order of preference. Without any, they may go to every cluster.
    pub clusters: Vec<String>,
    pub state: QueueState,
    /// Its own share of the pool `default`. A resource that is not listed is unlimited.
    pub quota: Resources,
    /// The most that it may use above its quota. A resource that is not listed has no limit.
    pub borrowing_limit: Resources,
    /// The most of its quota that others may use. A resource that is not listed is all on offer.
    pub lending_limit: Resources,
    /// In place of the three fields above: a share of each of several pools, which are tried in order.
    pub pools: Vec<Allotment>,
    /// Try every pool's own quota before borrowing in any.
    pub avoid_borrowing: bool,
    /// Queues of one cohort lend each other the quota that they do not use.
    pub cohort: Option<String>,
    /// Its claim on what the cohort has to lend, relative to the others'.
    pub weight: u32,
    /// The most that one user's runs may hold.
    pub user_quota: Resources,
    /// The highest priority that anyone but its managers may ask for.
    pub max_priority: Option<Priority>,
    /// The `timeout` of jobs that give none. The default is `maxTimeout`.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub default_timeout: Option<Period>,
    /// The longest `timeout` that anyone but its managers may set, at submission or later.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_timeout: Option<Period>,
    /// `false` refuses `preemptible: false` from all but its managers.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub allow_non_preemptible: Option<bool>,
    /// The most jobs that one user may have in it that have not ended.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_jobs_per_user: Option<u32>,
    /// With this, the user who has used least lately goes first within a priority. Past use counts half after this time.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub usage_half_life: Option<Period>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub budget: Option<budget::Budget>,
    pub order: Order,
    /// How long smaller jobs may pass a blocked one, where timeouts do not show whether they would delay it.
    pub reserve_after: Period,
    pub preemption: Preemption,
    /// How long a gang may take to start all of its pods before it is withdrawn.
    pub ready_timeout: Period,
    /// How long a job waits after it has been withdrawn or given back. It doubles each time, up to an hour.
    pub requeue_backoff: Period,
    /// What a pod gets where its job names no amount. CPU and memory default to 1 and 1Gi.
    pub defaults: Resources,
    /// An image, volumes and variables for the jobs that do not name their own.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub job_defaults: job_defaults::JobDefaults,
    /// A registered volume that holds its jobs' checkpoints. Without one, they are stored as outputs are.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub checkpoint_volume: Option<String>,
    /// The longest that a failed run is kept for a shell. The default is an hour, and 0 allows no hold.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_hold: Option<Period>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub idle: Option<idle::IdleRule>,
    pub pod_policy: PodPolicy,
    /// Leaves admission to Kueue, through the LocalQueue of this name. The queue then has no quota of its own.
    pub kueue: Option<String>,
    /// Leaves the placing of gangs to Volcano, through its Queue of this name.
    pub volcano: Option<String>,
    /// Notes that mean nothing to the scheduler.
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
}

word_enum!(
    /// `held` starts no job. `draining` also sends running jobs back to wait. `closed` takes no new job.
    QueueState { Open = "open", Held = "held", Draining = "draining", Closed = "closed" }
);

word_enum!(
    /// Jobs go by priority, then age. Under `strict` none passes one that is blocked.
    Order { BestEffort = "bestEffort", Strict = "strict" }
);

word_enum!(Reclaim { Any = "any", LowerPriority = "lowerPriority", Never = "never" });

/// Whose runs a queue's jobs may stop to make room for themselves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemption {
    /// Those of lower priority in the same queue.
    pub within_queue: bool,
    /// Those of queues that are borrowing, for a job that fits this queue's own quota.
    pub reclaim: Reclaim,
    /// Those of queues that have borrowed more than their weight gives them, for a job that borrows too.
    pub fair_share: bool,
    /// This queue's own runs are no victims until they have run for this long.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub min_runtime: Option<Period>,
}

impl Default for Preemption {
    fn default() -> Self {
        Self {
            within_queue: true,
            reclaim: Reclaim::Any,
            fair_share: false,
            min_runtime: None,
        }
    }
}

/// A queue's or a cohort's share of one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Allotment {
    #[serde(alias = "name")]
    pub pool: String,
    pub quota: Resources,
    pub borrowing_limit: Resources,
    pub lending_limit: Resources,
}

impl Allotment {
    fn of_default_pool(
        quota: &Resources,
        borrowing_limit: &Resources,
        lending_limit: &Resources,
    ) -> Self {
        Self {
            pool: DEFAULT_POOL.to_owned(),
            quota: quota.clone(),
            borrowing_limit: borrowing_limit.clone(),
            lending_limit: lending_limit.clone(),
        }
    }

    /// The resources that it names. Some may come twice.
    fn resources(&self) -> impl Iterator<Item = &str> {
        [&self.quota, &self.borrowing_limit, &self.lending_limit]
            .into_iter()
            .flat_map(Resources::iter)
            .map(|(name, _)| name)
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            name: String::new(),
            namespace: None,
            clusters: Vec::new(),
            state: QueueState::Open,
            quota: Resources::default(),
            borrowing_limit: Resources::default(),
            lending_limit: Resources::default(),
            pools: Vec::new(),
            avoid_borrowing: false,
            cohort: None,
            weight: 1,
            user_quota: Resources::default(),
            max_priority: None,
            default_timeout: None,
            max_timeout: None,
            allow_non_preemptible: None,
            max_jobs_per_user: None,
            usage_half_life: None,
            budget: None,
            order: Order::BestEffort,
            reserve_after: Period::seconds(600),
            preemption: Preemption::default(),
            ready_timeout: Period::seconds(1800),
            requeue_backoff: Period::seconds(60),
            defaults: Resources::default(),
            pod_policy: PodPolicy::default(),
            kueue: None,
            volcano: None,
            job_defaults: Default::default(),
            checkpoint_volume: None,
            max_hold: None,
            idle: None,
            annotations: StringMap::new(),
        }
    }
}

impl Queue {
    /// Returns the timeout of a job that gives none.
    pub fn implied_timeout(&self) -> Option<Period> {
        self.default_timeout.or(self.max_timeout)
    }

    /// Makes a queue with this name and every setting at its default.
    pub fn named(name: &str) -> Self {
        let queue = Self {
            name: name.to_owned(),
            ..Self::default()
        };
        queue.with_defaults()
    }

    /// Fills in the CPU and memory that pods get by default, where the queue does not say.
    pub fn with_defaults(mut self) -> Self {
        let mut built_in = Resources::default();
        built_in.set(CPU, Quantity::from_units(1));
        built_in.set(MEMORY, Quantity::from_units(1 << 30));
        self.defaults.fill_from(&built_in);
        self
    }

    /// Returns the queue's share of each pool, in the order in which they are tried. A queue
    /// without `pools` has one share, of the default pool.
    pub fn allotments(&self) -> Vec<Allotment> {
        if !self.pools.is_empty() {
            return self.pools.clone();
        }
        vec![Allotment::of_default_pool(
            &self.quota,
            &self.borrowing_limit,
            &self.lending_limit,
        )]
    }

    pub fn longest_hold(&self) -> Period {
        self.max_hold.unwrap_or(Period::seconds(3600))
    }

    /// Whether the queue has a share of this pool.
    pub fn has_pool(&self, pool: &str) -> bool {
        if self.pools.is_empty() {
            pool == DEFAULT_POOL
        } else {
            self.pools.iter().any(|allotment| allotment.pool == pool)
        }
    }
}

/// A class of nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({
    "name": "spot",
    "nodeSelector": {"capacity": "spot"},
    "tolerations": [{"key": "spot", "operator": "Exists"}]
}))]
pub struct Pool {
    pub name: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub node_selector: StringMap,
    pub tolerations: Vec<Toleration>,
    /// Jobs are admitted whether or not its nodes have room, so that their pods make it grow.
    pub autoscaling: bool,
}

/// A named size.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "name": "gpu-small",
    "resources": {"cpu": "4", "memory": "16Gi", "gpu": "1"}
}))]
pub struct Flavour {
    pub name: String,
    pub resources: Resources,
}

/// What a queue's jobs hold and wait for.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueStatus {
    pub name: String,
    /// What its runs are charged, by pool.
    pub used: BTreeMap<String, Resources>,
    pub runs: u32,
    /// Its queued jobs, counted up to 10,000.
    pub waiting: i64,
    /// Its own budget and those of the cohorts above it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<budget::BudgetStanding>,
    /// With `usageHalfLife`: each user's part of its recent use, from 0 to 1. The least goes first.
    #[serde(
        default,
        rename = "recentUse",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub recent_use: BTreeMap<String, f64>,
}
