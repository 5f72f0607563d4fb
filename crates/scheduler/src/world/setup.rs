//! What administrators have set up, and the form of it that passes look things up in.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::queue::budget::Budget;
use regatta_model::queue::cohort::Cohort;
use regatta_model::queue::quota::{FormerAllotment, Ledger};
use regatta_model::queue::tree::{MemberId, Tree};
use regatta_model::queue::{Pool, Queue};
use regatta_model::units::duration::Period;

use crate::job::RunningJob;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    pub queues: Vec<Queue>,
    pub cohorts: Vec<Cohort>,
    pub pools: Vec<Pool>,
    pub windows: Vec<MaintenanceWindow>,
}

#[derive(Debug, Default)]
pub(crate) struct Catalogue {
    pub setup: Setup,
    /// This ledger has nothing in use, so it tells what a queue could ever have.
    pub ledger: Ledger,
    pools: BTreeMap<String, Arc<Pool>>,
    /// Each queue's pools, in the order in which they are tried.
    pools_by_queue: Vec<Vec<Arc<Pool>>>,
}

impl Catalogue {
    pub fn new<'a>(setup: Setup, runs: impl Iterator<Item = &'a RunningJob>) -> Self {
        let by_name: BTreeMap<&str, &Queue> = setup
            .queues
            .iter()
            .map(|queue| (queue.name.as_str(), queue))
            .collect();
        let mut former = Vec::new();
        for run in runs {
            let shape = &run.job.shape;
            if let Some(queue) = by_name.get(shape.queue.as_str())
                && !queue.has_pool(&run.pool)
            {
                former.extend(shape.requests.iter().map(|(resource, _)| FormerAllotment {
                    queue: &shape.queue,
                    pool: &run.pool,
                    resource,
                }));
            }
        }
        let ledger = Ledger::with_former_pools(&setup.queues, &setup.cohorts, former);

        let pools: BTreeMap<String, Arc<Pool>> = setup
            .pools
            .iter()
            .map(|pool| (pool.name.clone(), Arc::new(pool.clone())))
            .collect();
        let mut pools_by_queue = Vec::new();
        for queue in &setup.queues {
            let allotments = queue.allotments();
            let own = allotments.iter().filter_map(|share| pools.get(&share.pool));
            pools_by_queue.push(own.cloned().collect());
        }
        Self {
            setup,
            ledger,
            pools,
            pools_by_queue,
        }
    }

    pub fn tree(&self) -> &Tree {
        self.ledger.tree()
    }

    pub fn queue(&self, id: MemberId) -> &Queue {
        &self.setup.queues[id.0]
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = MemberId> + use<> {
        (0..self.setup.queues.len()).map(MemberId)
    }

    pub fn pools_of(&self, queue: MemberId) -> &[Arc<Pool>] {
        &self.pools_by_queue[queue.0]
    }

    /// A run's pool may have been deleted, and then has no settings.
    pub fn pool(&self, name: &str) -> Arc<Pool> {
        self.pools.get(name).cloned().unwrap_or_else(|| {
            Arc::new(Pool {
                name: name.to_owned(),
                ..Pool::default()
            })
        })
    }

    /// A cohort that is only named has no definition.
    fn cohort(&self, id: MemberId) -> Option<&Cohort> {
        let index = id.0.checked_sub(self.setup.queues.len())?;
        self.setup.cohorts.get(index)
    }

    pub fn budget(&self, id: MemberId) -> Option<&Budget> {
        match self.setup.queues.get(id.0) {
            Some(queue) => queue.budget.as_ref(),
            None => self.cohort(id)?.budget.as_ref(),
        }
    }

    pub fn half_life(&self, id: MemberId) -> Option<Period> {
        match self.setup.queues.get(id.0) {
            Some(queue) => queue.usage_half_life,
            None => self.cohort(id)?.usage_half_life,
        }
    }
}
