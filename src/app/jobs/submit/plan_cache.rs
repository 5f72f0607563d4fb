//! Remembering the latest plans.
//!
//! Rendering is most of the cost of a submission, and the jobs of a sweep differ in little that it
//! looks at. So a job that is like a recent one takes that job's plan.

use std::collections::VecDeque;

use parking_lot::Mutex;
use regatta_model::job::spec::JobSpec;
use regatta_model::queue::Queue;
use regatta_render::Plan;
use uuid::Uuid;

/// This many plans are kept beside the newest.
const OLDER_PLANS_KEPT: usize = 64;

/// A plan, with all that it depends on.
pub struct CachedPlan {
    /// The job's spec without the parts that planning ignores.
    pub key: JobSpec,
    pub queue: Queue,
    pub catalogue_revision: Uuid,
    pub plan: Plan,
}

#[derive(Default)]
pub struct PlanCache {
    newest_first: Mutex<VecDeque<CachedPlan>>,
}

impl PlanCache {
    pub fn get(&self, key: &JobSpec, queue: &Queue, catalogue_revision: Uuid) -> Option<Plan> {
        let plans = self.newest_first.lock();
        let cached = plans.iter().find(|cached| {
            cached.key == *key
                && cached.catalogue_revision == catalogue_revision
                && regatta_render::plans_alike(queue, &cached.queue)
        })?;
        Some(cached.plan.clone())
    }

    pub fn insert(&self, plan: CachedPlan) {
        let mut plans = self.newest_first.lock();
        plans.truncate(OLDER_PLANS_KEPT);
        plans.push_front(plan);
    }
}
