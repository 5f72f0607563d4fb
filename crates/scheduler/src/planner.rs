//! What a pass keeps track of, and what becomes of the running jobs whoever is waiting.
//!
//! `admit.rs` and `preempt.rs` add the [`Planner`]'s methods for waiting jobs. Throughout, a `run`
//! of type `usize` is an index into [`Snapshot::running`].

use std::collections::{BTreeMap, BTreeSet};

use regatta_model::queue::QueueState;
use regatta_model::reason::{Reason, ReasonCode};

use crate::backfill::{Ending, Reservation};
use crate::occupancy::Occupancy;
use crate::snapshot::{Eviction, RunningJob, Snapshot};
use crate::state::{Allocation, ClusterState};

pub struct Planner<'a> {
    pub snapshot: &'a Snapshot,
    /// The state with nothing running, which shows where a job could ever run.
    pub empty: ClusterState<'a>,
    /// What is held at present, with the jobs that this pass has admitted.
    pub current: ClusterState<'a>,
    /// What will be held once the stopping and evicted runs have gone, and the jobs that were
    /// promised their room have started.
    pub after_evictions: ClusterState<'a>,
    /// The reservations that this pass has made, at most one for each queue.
    pub reservations: Vec<Reservation<'a>>,
    /// What each run holds.
    pub allocations: Vec<Allocation<'a>>,
    /// For each run, whether its cluster can be reached. If not, nothing can be learnt of the run,
    /// and it cannot be stopped.
    is_reachable: Vec<bool>,
    /// The runs that this pass sends back to their queues.
    pub evictions: BTreeMap<usize, Eviction>,
    /// The queues that the next pass must look at even if nothing marks them as dirty.
    pub queues_to_revisit: BTreeSet<&'a str>,
}

impl<'a> Planner<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let occupancy = Occupancy::of(snapshot);
        let is_reachable = snapshot
            .running
            .iter()
            .map(|running_job| is_cluster_reachable(snapshot, &running_job.cluster))
            .collect();
        Self {
            snapshot,
            empty: ClusterState::empty(snapshot),
            current: occupancy.state.clone(),
            after_evictions: occupancy.state,
            reservations: Vec::new(),
            allocations: occupancy.allocations,
            is_reachable,
            evictions: BTreeMap::new(),
            queues_to_revisit: BTreeSet::new(),
        }
    }

    /// Evicts the runs that have to go whoever is waiting, and takes them and the runs that are
    /// already stopping out of `after_evictions`.
    pub fn review_running_jobs(&mut self) {
        let snapshot = self.snapshot;
        for (run, running_job) in snapshot.running.iter().enumerate() {
            let job = &running_job.job;
            if !self.is_reachable[run] {
                // Nothing marks the queue as dirty when the cluster comes back.
                self.queues_to_revisit.insert(&job.queue);
            }
            if running_job.is_stopping {
                self.expect_to_leave(run);
            } else if let Some(reason) = self.reason_to_withdraw(run) {
                self.evict(run, Eviction::because(reason));
            } else if is_starting_gang(running_job) {
                // A later pass has to notice if the gang's time to start runs out.
                self.queues_to_revisit.insert(&job.queue);
            }
        }
    }

    fn reason_to_withdraw(&self, run: usize) -> Option<Reason> {
        let running_job = &self.snapshot.running[run];
        let queue = self.snapshot.queues.get(&running_job.job.queue)?;
        if queue.state == QueueState::Draining
            && (running_job.is_held || !running_job.job.is_protected)
        {
            let message = format!("Queue {} is being drained.", queue.name);
            return Some(Reason::new(ReasonCode::Drained, message));
        }

        // Under Kueue the waiting is Kueue's business, and a run that is out of reach may well have
        // started.
        if queue.kueue.is_some() || !self.is_reachable[run] {
            return None;
        }
        let waited = self.snapshot.now - running_job.admitted_at;
        if is_starting_gang(running_job) && waited >= queue.ready_timeout.as_delta() {
            let message = format!(
                "Not all of its pods started within {}, so it was withdrawn.",
                queue.ready_timeout
            );
            return Some(Reason::new(ReasonCode::NotReady, message));
        }
        None
    }

    /// Sends the run back to its queue. It stays in `current`, since it takes time to stop.
    pub fn evict(&mut self, run: usize, eviction: Eviction) {
        self.expect_to_leave(run);
        self.queues_to_revisit
            .insert(&self.snapshot.running[run].job.queue);
        self.evictions.insert(run, eviction);
    }

    fn expect_to_leave(&mut self, run: usize) {
        // A run that is out of reach may hold its room for ever, so no job is promised that room.
        if self.is_reachable[run] {
            self.after_evictions.release(&self.allocations[run]);
        }
    }

    /// The runs that can be reached and are not on their way out. Only they can still free room.
    pub fn staying_runs(&self) -> impl Iterator<Item = usize> {
        (0..self.snapshot.running.len()).filter(move |run| {
            self.is_reachable[*run]
                && !self.snapshot.running[*run].is_stopping
                && !self.evictions.contains_key(run)
        })
    }

    /// When those of the staying runs that have a timeout will have ended, earliest first.
    pub fn known_endings(&self) -> Vec<Ending> {
        let mut endings = Vec::new();
        for run in self.staying_runs() {
            if let Some(time) = self.snapshot.running[run].ends_by(self.snapshot.now) {
                endings.push(Ending { time, run });
            }
        }
        endings.sort_unstable();
        endings
    }
}

fn is_cluster_reachable(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.clusters.iter().any(|cluster| {
        cluster.name == name && cluster.trouble.is_none() && !cluster.has_failing_reports
    })
}

/// Whether the run has several pods, and has not started yet.
fn is_starting_gang(running_job: &RunningJob) -> bool {
    running_job.started_at.is_none() && running_job.job.is_gang()
}
