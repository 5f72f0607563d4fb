//! What a pass has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_model::protocol::Domain;
use regatta_model::queue::tree::MemberId;
use regatta_model::reason::{Reason, ReasonCode};

use crate::job::{Job, Place, RunningJob, WaitingJob};
use crate::nodes::NodeUsage;
use crate::world::World;
use crate::world::lines::ShapeKey;

#[derive(Debug, Default)]
pub struct Decisions {
    /// The jobs to start, in the order in which they were chosen.
    pub admitted: Vec<Admitted>,
    /// The runs to send back to their queues, by their jobs' ids.
    pub evictions: BTreeMap<String, Eviction>,
    pub(crate) waits: Vec<Wait>,
    /// The queues in which a job that the world does not hold may be next.
    pub cut_short: BTreeSet<String>,
    /// Whether the pass stopped before it had gone through every line.
    pub ran_out_of_time: bool,
}

#[derive(Debug)]
pub struct Admitted {
    pub job: Job,
    pub admission: Admission,
    /// Where the pass found room. Kubernetes may choose other nodes.
    pub(crate) nodes: Vec<NodeUsage>,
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
    pub is_over_budget: bool,
}

/// The reason of one job, or of that job and all later ones of its shape.
#[derive(Debug)]
pub(crate) struct Wait {
    pub queue: MemberId,
    pub shape: ShapeKey,
    pub first: Place,
    pub holds_for_rest: bool,
    pub reason: Arc<Reason>,
}

impl Wait {
    fn jobs<'w>(&self, world: &'w World) -> impl Iterator<Item = &'w WaitingJob> {
        let group = &world.lines[self.queue.0].groups[&self.shape];
        let count = if self.holds_for_rest { usize::MAX } else { 1 };
        group
            .jobs
            .range(self.first..)
            .take(count)
            .map(|(_, job)| job)
    }
}

/// Jobs of one queue that are to be given the same new reason.
#[derive(Debug)]
pub struct NewReason {
    pub jobs: Vec<Job>,
    pub reason: Arc<Reason>,
    /// The jobs have this code already, and only its words change.
    pub is_rewording: bool,
}

impl Decisions {
    /// The reasons that differ from those that their jobs have. A reason that parks counts as new,
    /// since a job that is in a line is not parked yet. `world` must be as the pass found it.
    pub fn new_reasons(&self, world: &World) -> Vec<NewReason> {
        let mut news: Vec<NewReason> = Vec::new();
        let mut indexes_by_queue: BTreeMap<MemberId, Vec<usize>> = BTreeMap::new();
        for wait in &self.waits {
            let reason = &wait.reason;
            let indexes = indexes_by_queue.entry(wait.queue).or_default();
            for waiting in wait.jobs(world) {
                let old = waiting.reason.as_ref().filter(|_| !reason.code.parks());
                if old == Some(reason) {
                    continue;
                }
                let is_rewording = old.is_some_and(|old| old.code == reason.code);
                let is_alike =
                    |it: &NewReason| it.is_rewording == is_rewording && it.reason == *reason;
                match indexes.iter().rfind(|at| is_alike(&news[**at])) {
                    Some(index) => news[*index].jobs.push(waiting.job.clone()),
                    None => {
                        indexes.push(news.len());
                        news.push(NewReason {
                            jobs: vec![waiting.job.clone()],
                            reason: reason.clone(),
                            is_rewording,
                        });
                    }
                }
            }
        }
        news
    }

    /// Why a job of the world's lines goes on waiting, if the pass has said so.
    pub fn reason_of(&self, job: &Job) -> Option<&Arc<Reason>> {
        let covers = |wait: &&Wait| {
            wait.shape == ShapeKey::of(&job.shape)
                && (wait.first == job.place() || (wait.holds_for_rest && wait.first < job.place()))
        };
        Some(&self.waits.iter().find(covers)?.reason)
    }

    pub fn admission_of(&self, job: &Job) -> Option<&Admission> {
        let mut admitted = self.admitted.iter();
        Some(
            &admitted
                .find(|each| each.job.number == job.number)?
                .admission,
        )
    }
}

/// Why a run is sent back to its queue.
#[derive(Debug)]
pub struct Eviction {
    pub run: RunningJob,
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
    pub(crate) fn because(run: &RunningJob, reason: Reason) -> Self {
        Self {
            run: run.clone(),
            reason,
            unnamed_preemptor: None,
        }
    }

    /// The eviction of `victim` to make room for `preemptor`.
    pub(crate) fn of(victim: &RunningJob, preemptor: &Job) -> Self {
        let queue = &preemptor.shape.queue;
        if victim.job.shape.queue == *queue {
            let why = if victim.is_over_budget {
                "is within its budget"
            } else {
                "has a higher priority"
            };
            let message = format!("Preempted for job {}, which {why}.", preemptor.id);
            return Self::because(victim, Reason::new(ReasonCode::Preempted, message));
        }
        let message = format!("{PREEMPTED_FOR_QUEUE} {queue} its share.");
        Self {
            run: victim.clone(),
            reason: Reason::new(ReasonCode::Preempted, message),
            unnamed_preemptor: Some(Preemptor {
                job: preemptor.id.clone(),
                queue: queue.clone(),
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
