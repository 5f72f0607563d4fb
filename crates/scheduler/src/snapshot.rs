//! The scheduler's input, a [`Snapshot`], and its output, the [`Decisions`].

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

/// Everything that one pass decides from.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The time of the pass. The scheduler reads no clock of its own.
    pub now: DateTime,
    pub clusters: Vec<ClusterRoom>,
    /// The pools, by name.
    pub pools: BTreeMap<String, Pool>,
    /// The queues, by name.
    pub queues: BTreeMap<String, Queue>,
    /// The runs that have not ended, in the order of their admission.
    pub running: Vec<RunningJob>,
    /// The jobs to decide, highest priority first and then oldest.
    pub waiting: Vec<Candidate>,
}

impl Snapshot {
    pub(crate) fn cluster_index(&self, name: &str) -> Option<usize> {
        self.clusters
            .iter()
            .position(|cluster| cluster.name == name)
    }

    /// The queue's pools, in the order in which they are tried.
    pub(crate) fn pools_of(&self, queue: &Queue) -> Vec<&Pool> {
        queue
            .allotments()
            .iter()
            .filter_map(|allotment| self.pools.get(&allotment.pool))
            .collect()
    }

    /// The indexes of the clusters that the queue may use, in its order of preference.
    pub(crate) fn clusters_of(&self, queue: &Queue) -> Vec<usize> {
        if queue.clusters.is_empty() {
            return (0..self.clusters.len()).collect();
        }
        queue
            .clusters
            .iter()
            .filter_map(|name| self.cluster_index(name))
            .collect()
    }

    /// Whether the two names are of the same queue, or of queues in the same cohort.
    pub(crate) fn shares_quota(&self, queue: &str, other_queue: &str) -> bool {
        if queue == other_queue {
            return true;
        }
        let cohort = self.cohort_of(queue);
        cohort.is_some() && cohort == self.cohort_of(other_queue)
    }

    fn cohort_of(&self, queue: &str) -> Option<&str> {
        self.queues.get(queue)?.cohort.as_deref()
    }

    /// Whether Kueue decides when the queue's jobs get their pods.
    pub(crate) fn uses_kueue(&self, queue: &str) -> bool {
        self.queues
            .get(queue)
            .is_some_and(|queue| queue.kueue.is_some())
    }
}

/// A cluster, as far as admission needs to know it.
#[derive(Clone, Debug, Default)]
pub struct ClusterRoom {
    pub name: String,
    /// The namespace for the runs of queues that name none.
    pub namespace: String,
    /// Why the cluster is out of reach, if it is.
    pub trouble: Option<String>,
    /// Its executor is connected, but the end of a run may not get through. It still gets new runs.
    pub has_failing_reports: bool,
    /// A cordoned cluster keeps its runs, but gets no new ones.
    pub is_cordoned: bool,
    /// How many runs the cluster may hold at once.
    pub max_runs: u32,
    pub info: ClusterInfo,
    /// The ready nodes, without the taints that every pod there tolerates. `None` means that the
    /// nodes are not known.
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
    /// What a run of the job is charged against quota.
    pub requests: Resources,
    /// What the job needs of a cluster and its nodes.
    pub demand: Demand,
    /// The longest that a run can last: the job's timeout and grace period together.
    pub longest: Option<Period>,
    /// A protected job cannot be preempted, and so may not borrow.
    pub is_protected: bool,
    /// Whether an earlier pass has stopped other runs for this job.
    pub is_preempting: bool,
    /// The snapshot holds only part of a long line. This marks a job that stands for others behind
    /// it that were left out: if it can start, they may be able to as well.
    pub hides_others: bool,
    /// The reason that the job was last given.
    pub reason: Option<Reason>,
}

impl Candidate {
    /// Whether the two jobs have the same placements, given that they are in the same queue.
    pub fn has_same_needs(&self, other: &Self) -> bool {
        self.requests == other.requests
            && self.demand == other.demand
            && self.is_protected == other.is_protected
    }

    /// Whether what keeps one of the two jobs waiting would keep the other waiting too.
    pub(crate) fn has_same_shape(&self, other: &Self) -> bool {
        self.has_same_needs(other) && self.owner == other.owner && self.longest == other.longest
    }

    pub(crate) fn pod_count(&self) -> u32 {
        self.demand.pod_sets.iter().map(|set| set.count).sum()
    }

    pub(crate) fn is_gang(&self) -> bool {
        self.pod_count() > 1
    }
}

impl Snapshot {
    /// Whether a run is still within its queue's `minRuntime`. Until it starts, that counts from its admission.
    pub fn is_too_young_to_stop(&self, run: &RunningJob) -> bool {
        let least = self
            .queues
            .get(&run.job.queue)
            .and_then(|queue| queue.preemption.min_runtime);
        least.is_some_and(|least| {
            self.now < run.started_at.unwrap_or(run.admitted_at) + least.as_delta()
        })
    }
}

/// A run that has not ended.
#[derive(Clone, Debug, Default)]
pub struct RunningJob {
    pub job: Candidate,
    pub attempt: i32,
    pub cluster: String,
    pub pool: String,
    /// The zones or racks that were chosen for the run's pods.
    pub domains: Vec<Domain>,
    pub admitted_at: DateTime,
    pub started_at: Option<DateTime>,
    /// A stopping run has been told to stop, but still holds its quota and nodes.
    pub is_stopping: bool,
    /// The run has failed and is kept for a shell, so stopping it loses no work.
    pub is_held: bool,
}

impl RunningJob {
    /// When the run's timeout will have ended it. A run that has not started is taken to start now.
    pub fn ends_by(&self, now: DateTime) -> Option<DateTime> {
        let longest = self.job.longest?;
        let start = self.started_at.unwrap_or(now);
        Some(start + longest.as_delta())
    }
}

/// Where an admitted job is to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub cluster: String,
    pub namespace: String,
    pub pool: String,
    /// The zones or racks that the run's pods must stay within.
    pub domains: Vec<Domain>,
    /// Whether the pods are to be kept off the nodes that failed the job's earlier runs.
    pub excludes_bad_nodes: bool,
}

/// What becomes of one waiting job.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit(Admission),
    Wait(Reason),
}

/// Everything that one pass has decided.
#[derive(Debug, Default)]
pub struct Decisions {
    /// The decision for each job of [`Snapshot::waiting`], in the same order. A job has none if its
    /// line was cut short, or if time ran out before its turn.
    pub waiting: Vec<Option<Decision>>,
    /// The queues in which a job that is not in the snapshot may be next.
    pub cut_short: BTreeSet<String>,
    /// The queues that the next pass must look at even if nothing changes in them or their cohorts,
    /// because they wait for something else, such as nodes or a cluster.
    pub queues_to_revisit: BTreeSet<String>,
    /// The runs to send back to their queues, by their index in [`Snapshot::running`].
    pub evictions: BTreeMap<usize, Eviction>,
    /// Whether the pass stopped before it had gone through every line.
    pub ran_out_of_time: bool,
}

/// Why a run is sent back to its queue.
#[derive(Debug)]
pub struct Eviction {
    pub reason: Reason,
    /// The job that the run makes way for, if that is in another queue. The reason does not name
    /// such a job, since not every reader may know of it.
    pub unnamed_preemptor: Option<Preemptor>,
}

/// The job for which a run is preempted.
#[derive(Debug)]
pub struct Preemptor {
    pub job: String,
    pub queue: String,
}

/// The opening words of the reason that [`name_preemptor`] rewrites.
const PREEMPTED_FOR_QUEUE: &str = "Preempted to give queue";

impl Eviction {
    /// An eviction whose reason tells every reader all there is to know.
    pub fn because(reason: Reason) -> Self {
        Self {
            reason,
            unnamed_preemptor: None,
        }
    }

    /// The eviction of `victim` to make room for `preemptor`.
    pub fn of(victim: &Candidate, preemptor: &Candidate) -> Self {
        if victim.queue == preemptor.queue {
            let message = format!(
                "Preempted for job {}, which has a higher priority.",
                preemptor.id
            );
            return Self::because(Reason::new(ReasonCode::Preempted, message));
        }
        let message = format!("{PREEMPTED_FOR_QUEUE} {} its share.", preemptor.queue);
        Self {
            reason: Reason::new(ReasonCode::Preempted, message),
            unnamed_preemptor: Some(Preemptor {
                job: preemptor.id.clone(),
                queue: preemptor.queue.clone(),
            }),
        }
    }
}

/// Adds the preempting job's id to the stored message about a preemption for another queue. This is
/// for readers who have a role on that queue.
pub fn name_preemptor(message: &str, job: &str) -> String {
    let with_name = format!("Preempted for job {job}, to give queue");
    message.replacen(PREEMPTED_FOR_QUEUE, &with_name, 1)
}
