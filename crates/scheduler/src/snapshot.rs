//! What the scheduler decides from, and what it decides.

use std::collections::{BTreeMap, BTreeSet};

use regatta_model::DateTime;
use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::node::Node;
use regatta_model::job::demand::Demand;
use regatta_model::protocol::Domain;
use regatta_model::queue::{Pool, Queue};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use regatta_model::units::resources::Resources;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: DateTime,
    pub clusters: Vec<ClusterRoom>,
    pub pools: BTreeMap<String, Pool>,
    pub queues: BTreeMap<String, Queue>,
    /// In the order of admission.
    pub running: Vec<RunningJob>,
    /// Highest priority first, then oldest.
    pub waiting: Vec<Candidate>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterRoom {
    pub name: String,
    pub namespace: String,
    pub trouble: Option<String>,
    pub is_cordoned: bool,
    pub most_runs: u32,
    pub info: ClusterInfo,
    /// The ready ones, without the taints that every pod there tolerates.
    pub nodes: Option<Vec<Node>>,
}

/// A job, whether it waits or runs.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub id: String,
    pub queue: String,
    pub owner: String,
    pub priority: i32,
    pub submitted_at: DateTime,
    pub requests: Resources,
    pub demand: Demand,
    /// Its timeout and grace period together.
    pub longest: Option<Period>,
    /// It cannot be preempted, and so may not borrow.
    pub is_protected: bool,
    /// An earlier pass has stopped others for it.
    pub is_preempting: bool,
    /// If it can start, so may a job behind it that is not in the snapshot.
    pub hides_others: bool,
    /// What it has last been told.
    pub reason: Option<Reason>,
}

impl Candidate {
    /// Whether the two could run at the same sites, if they are in the same queue.
    pub fn has_same_needs(&self, other: &Self) -> bool {
        self.requests == other.requests
            && self.demand == other.demand
            && self.is_protected == other.is_protected
    }
}

/// A run that has not ended.
#[derive(Clone, Debug, Default)]
pub struct RunningJob {
    pub job: Candidate,
    pub attempt: i32,
    pub cluster: String,
    pub pool: String,
    pub domains: Vec<Domain>,
    pub admitted_at: DateTime,
    pub started_at: Option<DateTime>,
    pub is_stopping: bool,
}

impl RunningJob {
    /// When its timeout will have ended it, if that is known.
    pub fn ends_by(&self, now: DateTime) -> Option<DateTime> {
        Some(self.started_at.unwrap_or(now) + self.job.longest?.as_delta())
    }
}

/// Where admission has put a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub cluster: String,
    pub namespace: String,
    pub pool: String,
    pub domains: Vec<Domain>,
    pub excludes_bad_nodes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit(Admission),
    Wait(Reason),
}

#[derive(Debug, Default)]
pub struct Decisions {
    /// One for each waiting job, in the same order, but for the rest of a line that is cut short.
    pub waiting: Vec<Option<Decision>>,
    /// The queues in which a job that is not in the snapshot may be next.
    pub cut_short: BTreeSet<String>,
    /// The queues that may have something to decide even if nothing changes in them or their cohorts.
    pub blocked_queues: BTreeSet<String>,
    /// The runs to send back to their queues, by their place in `running`.
    pub evictions: BTreeMap<usize, Eviction>,
    /// Deciding stopped before every line had been gone through.
    pub ran_out_of_time: bool,
}

#[derive(Debug)]
pub struct Eviction {
    pub reason: Reason,
    /// A job of another queue, which not every reader of the reason may know of.
    pub unnamed_preemptor: Option<Preemptor>,
}

#[derive(Debug)]
pub struct Preemptor {
    pub job: String,
    pub queue: String,
}

const PREEMPTED_FOR_QUEUE: &str = "Preempted to give queue";

impl Eviction {
    pub fn because(reason: Reason) -> Self {
        Self {
            reason,
            unnamed_preemptor: None,
        }
    }

    pub fn of(victim: &Candidate, preemptor: &Candidate) -> Self {
        if victim.queue == preemptor.queue {
            let message = format!(
                "Preempted for job {}, which has a higher priority.",
                preemptor.id
            );
            return Self::because(Reason::new(ReasonCode::Preempted, message));
        }
        Self {
            reason: Reason::new(
                ReasonCode::Preempted,
                format!("{PREEMPTED_FOR_QUEUE} {} its share.", preemptor.queue),
            ),
            unnamed_preemptor: Some(Preemptor {
                job: preemptor.id.clone(),
                queue: preemptor.queue.clone(),
            }),
        }
    }
}

/// A stored message about a preemption for another queue, as someone with a role on that queue reads it.
pub fn name_preemptor(message: &str, job: &str) -> String {
    message.replacen(
        PREEMPTED_FOR_QUEUE,
        &format!("Preempted for job {job}, to give queue"),
        1,
    )
}
