//! Steering a job's next run away from what ended its last: too little memory, a bad node or a bad
//! cluster.

use regatta_model::job::category::{self, Category};
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::job::spec::JobSpec;
use regatta_model::queue::Queue;
use regatta_model::queue::quota::{Borrowing, Ledger};
use regatta_model::reason::ReasonCode;
use regatta_model::units::resources::MEMORY;

use crate::app::Result;
use crate::app::jobs::submit;
use crate::app::shared::threads::off_thread;
use crate::db::catalogue::{cohorts, pools, queues, volumes};
use crate::db::clusters::nodes;
use crate::db::jobs::Sizing;
use crate::db::{Transaction, jobs};

/// Each bad node is a term in the pods' affinity, so only this many are remembered.
const MAX_BAD_NODES: usize = 16;

/// Adjusts a job after its run on `cluster` has ended. Returns a sentence for the job's reason, if
/// there is something that the user should know.
pub async fn adjust(
    tx: &mut Transaction,
    ended: &RunId,
    cluster: &str,
    outcome: &Outcome,
    spec: JobSpec,
    queue: &Queue,
) -> Result<Option<String>> {
    let mut sizing = jobs::sizing(tx, &ended.job).await?;
    let mut remark = None;
    if outcome.reason.code == ReasonCode::OutOfMemory
        && let Some(factor) = spec.retry.memory_factor
    {
        remark = Some(raise_memory(tx, &mut sizing, factor, spec, queue).await?);
    }

    let bad_nodes = &mut sizing.demand.bad_nodes;
    if let Some(node) = category::bad_node(outcome)
        && !bad_nodes.iter().any(|known| known == node)
    {
        bad_nodes.push(node.to_owned());
    }
    // The oldest are forgiven first.
    let excess = bad_nodes.len().saturating_sub(MAX_BAD_NODES);
    bad_nodes.drain(..excess);

    if outcome.verdict == Verdict::Returned || category::of(outcome) == Some(Category::Cluster) {
        sizing.demand.bad_cluster = Some(cluster.to_owned());
    }
    jobs::resize(tx, &ended.job, &sizing).await?;
    Ok(remark)
}

/// Multiplies the job's memory by `factor`, unless the job could then never run. Returns a sentence
/// that says which it was.
async fn raise_memory(
    tx: &mut Transaction,
    sizing: &mut Sizing,
    factor: f64,
    spec: JobSpec,
    queue: &Queue,
) -> Result<String> {
    let total_factor = sizing.memory_factor * factor;
    let all_volumes = volumes::all(tx).await?;
    let spec = spec.with_memory_times(total_factor);
    let borrowing = Borrowing::for_job(&spec);
    let own_queue = queue.clone();
    let planning = move || {
        let settings = submit::run_settings(&spec, &own_queue, &all_volumes);
        regatta_render::plan(&spec, &own_queue, &settings, &all_volumes)
    };
    let mut plan = match off_thread(planning).await? {
        Ok(plan) => plan,
        Err(errors) => return Ok(format!("Its memory cannot be raised: {errors}.")),
    };
    plan.keep_devices_of(&sizing.demand);

    let ledger = Ledger::new(&queues::named(tx, None).await?, &cohorts::all(tx).await?);
    let memory = plan.requests.get(MEMORY).unwrap_or_default();
    if ledger.excess(queue, &plan.requests, borrowing).is_some() {
        return Ok(format!(
            "Its memory stays as it is, since queue {} cannot hold {memory}.",
            queue.name
        ));
    }

    // A pool that scales may bring up a larger node than any that there is now.
    let all_pools = pools::all(tx).await?;
    let can_grow = all_pools
        .iter()
        .any(|pool| pool.autoscaling && queue.has_pool(&pool.name));
    let largest_node = nodes::most_memory(tx).await?;
    let largest_pod = plan
        .demand
        .pod_sets
        .iter()
        .filter_map(|set| set.requests.get(MEMORY))
        .max();
    if !can_grow
        && let Some(node) = largest_node
        && let Some(pod) = largest_pod
        && pod > node
    {
        return Ok(format!(
            "Its memory stays as it is, since no node can hold {pod}."
        ));
    }

    sizing.requests = plan.requests;
    sizing.demand.pod_sets = plan.demand.pod_sets;
    sizing.memory_factor = total_factor;
    Ok(format!("The next run gets {memory} of memory in all."))
}
