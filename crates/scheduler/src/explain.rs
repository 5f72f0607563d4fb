//! What the next pass would say of one job, and the figures behind that, for `regatta why`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_model::job::explanation::{Holding, PoolStanding, Short};
use regatta_model::queue::Pool;
use regatta_model::queue::quota::Shortage;
use regatta_model::queue::tree::MemberId;
use regatta_model::reason::{Reason, ReasonCode};

use crate::admit::decide_within;
use crate::job::{Job, WaitingJob};
use crate::placements::clusters_of;
use crate::plan::{Plan, Scope};
use crate::state::{Placement, Request};
use crate::world::World;

/// How many of the runs that hold a scarce resource are listed.
const HOLDINGS_SHOWN: usize = 10;
/// Those are sought among this many runs.
const RUNS_LOOKED_AT: usize = 500;
/// If the next pass has more lines than this to look at, the job's own is decided by itself, beside
/// the reservations of the last pass.
const MOST_LINES: usize = 64;

impl World {
    /// Decides as the next pass would, and changes nothing. The job need not be one that the world
    /// holds of its line.
    pub fn outlook(&mut self, plan: &Plan, waiting: WaitingJob) -> Option<Reason> {
        let queue = self.catalogue.tree().queue(&waiting.job.shape.queue)?;
        if let Some(run) = self.runs.by_id.get(&waiting.job.id) {
            let message = format!("It has just been admitted to pool {}.", run.running.pool);
            return Some(Reason::new(ReasonCode::Next, message));
        }
        let known = self.lines[queue.0]
            .jobs()
            .find(|known| known.job.number == waiting.job.number);
        let is_guest = known.is_none();
        let job = known.unwrap_or(&waiting).job.clone();
        if is_guest {
            Arc::make_mut(&mut self.lines[queue.0]).insert(waiting);
        }

        let mut scope = plan.scope(self);
        if scope.lines.len() > MOST_LINES && plan.fits(self) {
            scope = Scope {
                lines: BTreeSet::new(),
                is_everything: false,
            };
        }
        scope.lines.insert(queue);
        let decisions = decide_within(self, &mut plan.clone(), &scope);
        let reason = if let Some(admission) = decisions.admission_of(&job) {
            let message = format!("It is about to be admitted to pool {}.", admission.pool);
            Reason::new(ReasonCode::Next, message)
        } else if let Some(reason) = decisions.reason_of(&job) {
            Reason::clone(reason)
        } else {
            let message = "Waiting behind more jobs than the scheduler starts in one pass.";
            Reason::new(ReasonCode::Queued, message)
        };
        if is_guest {
            Arc::make_mut(&mut self.lines[queue.0]).remove(&job);
        }
        Some(reason)
    }

    /// What the job lacks at present in each pool of its queue.
    pub fn standings(&self, job: &Job) -> Vec<PoolStanding> {
        let Some(queue) = self.catalogue.tree().queue(&job.shape.queue) else {
            return Vec::new();
        };
        let request = Request {
            queue,
            shape: &job.shape,
        };
        let mut standings = Vec::new();
        for pool in self.catalogue.pools_of(queue) {
            let ledger = &self.held.ledger;
            let shortages = ledger.shortages(queue, &pool.name, &job.shape.requests);
            let short = |shortage: Shortage| Short {
                holders: self.largest_holdings(queue, &pool.name, &shortage.resource),
                short: shortage.needed.minus(shortage.available),
                resource: shortage.resource,
                needed: shortage.needed,
                available: shortage.available,
            };
            standings.push(PoolStanding {
                pool: pool.name.clone(),
                shortages: shortages.into_iter().map(short).collect(),
                nodes: self.lack_of_nodes(request, pool),
            });
        }
        standings
    }

    /// The runs of the queue's tree that hold the most of the resource in the pool. In a large tree,
    /// they are sought in the queue itself and then in the nearest cohorts.
    fn largest_holdings(&self, queue: MemberId, pool: &str, resource: &str) -> Vec<Holding> {
        let tree = self.catalogue.tree();
        let mut runs = Vec::new();
        let mut visited = BTreeSet::new();
        let nearest_first = tree.path(queue).flat_map(|above| tree.queues_under(above));
        for other in nearest_first.filter(|other| visited.insert(*other)) {
            let room = RUNS_LOOKED_AT - runs.len();
            runs.extend(self.runs.by_queue[other.0].values().take(room));
            if runs.len() == RUNS_LOOKED_AT {
                break;
            }
        }

        let mut holders: Vec<_> = runs
            .into_iter()
            .filter(|run| run.allocation.pool() == pool)
            .filter_map(|run| Some((run, run.allocation.charge().get(resource)?)))
            .collect();
        holders.sort_unstable_by_key(|(run, amount)| (Reverse(*amount), run.running.job.number));
        let holdings = holders.into_iter().map(|(run, amount)| Holding {
            queue: run.allocation.shape.queue.clone(),
            owner: Some(run.allocation.shape.owner.clone()),
            job: Some(run.id().to_owned()),
            amount,
        });
        holdings.take(HOLDINGS_SHOWN).collect()
    }

    /// If nodes keep the job out of the pool in every cluster of its queue, says why for the first.
    fn lack_of_nodes(&self, request: Request<'_>, pool: &Arc<Pool>) -> Option<String> {
        let mut explanations = Vec::new();
        for cluster in clusters_of(self, self.catalogue.queue(request.queue)) {
            let placement = Placement {
                pool: pool.clone(),
                cluster: Some(cluster),
                avoids_bad_nodes: false,
            };
            explanations.push(self.explain_nodes(&self.held, request, &placement)?);
        }
        explanations.into_iter().next()
    }
}
