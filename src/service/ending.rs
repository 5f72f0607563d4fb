//! Ending a run, and setting its job up for the next one.

use super::{ClusterControl, Result, submit};
use crate::model::job::{JobState, Reason};
use crate::model::queue::Queue;
use crate::model::quota::Ledger;
use crate::model::resources::MEMORY;
use crate::model::run::{Outcome, RunId, Verdict};
use crate::model::spec::JobSpec;
use crate::model::{category, lifecycle};
use crate::runtime;
use crate::store::jobs::{Change, Sizing, Standing};
use crate::store::{Transaction, clusters, jobs, log_streams, pools, queues, runs, tasks, usage, volumes};

/// Each is a term in the pods' affinity. The oldest is forgiven first.
const MOST_BAD_NODES: usize = 16;

impl ClusterControl {
    /// The caller holds the job's lock.
    pub(super) async fn end(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        job: Standing,
        mut outcome: Outcome,
        logs_read: bool,
    ) -> Result<()> {
        let (spec, streams) =
            (jobs::spec(tx, &id.job).await?, log_streams::of_job(tx, &id.job, Some(id.attempt)).await?);
        if outcome.verdict == Verdict::Preempted && !spec.is_preemptible() {
            // Kueue or a ready timeout has taken it all the same, and only its own budget may start it again.
            outcome.verdict = Verdict::Interrupted;
        }
        if outcome.verdict == Verdict::Returned
            && tasks::of_run(tx, id).await?.iter().any(|task| task.started_at.is_some())
        {
            let message =
                format!("It started while it was being given back, and was stopped. {}", outcome.reason.message);
            outcome = Outcome::new(Verdict::Interrupted, "started_while_stopping", message);
        }
        outcome.category = category::of(&outcome).map(str::to_owned);
        runs::end(tx, id, &outcome, logs_read && streams.iter().all(|row| row.stream.closed && !row.has_gap)).await?;
        usage::record(tx, id).await?;
        let (mut queue, mut setbacks) = Default::default();
        if outcome.category.is_some() {
            queue = queues::named(tx, Some(&[job.queue])).await?.pop().unwrap_or_default();
            setbacks = runs::setbacks(tx, &id.job).await?;
        }
        let Queue { requeue_backoff, .. } = queue;
        let mut next = lifecycle::after_run(&outcome, &spec.retry, setbacks, job.cancellation, requeue_backoff);
        if next.state == JobState::Queued {
            if let Some(remark) = self.learn_from(tx, id, &outcome, spec, &queue).await? {
                next.reason = Reason::new(&next.reason.code, format!("{} {remark}", next.reason.message));
            }
            match (job.suspension, next.wait) {
                (Some(suspension), _) => (next.state, next.reason) = (JobState::Suspended, suspension),
                (None, Some(wait)) => jobs::put_off(tx, &id.job, wait.0).await?,
                (None, None) => {}
            }
        }
        let event = if next.state == JobState::Queued { "requeued" } else { next.state.as_str() };
        jobs::change(tx, &[&id.job], Change { from: job.state, to: next.state, event, reason: &next.reason }).await?;
        Ok(())
    }

    /// Steers the next run away from what ended this one. Says what the user should know of it.
    async fn learn_from(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        outcome: &Outcome,
        spec: JobSpec,
        queue: &Queue,
    ) -> Result<Option<String>> {
        let (mut sizing, mut remark) = (jobs::sizing(tx, &id.job).await?, None);
        if let Some(factor) = spec.retry.memory_factor.filter(|_| outcome.reason.code == "out_of_memory") {
            remark = Some(raise_memory(tx, &mut sizing, factor, spec, queue).await?);
        }
        let bad_nodes = &mut sizing.demand.bad_nodes;
        bad_nodes.extend(category::bad_node(outcome).filter(|node| !bad_nodes.contains(node)).cloned());
        bad_nodes.drain(..bad_nodes.len().saturating_sub(MOST_BAD_NODES));
        if outcome.verdict == Verdict::Returned || outcome.category.as_deref() == Some("cluster") {
            sizing.demand.bad_cluster = Some(self.cluster.clone());
        }
        jobs::resize(tx, &id.job, &sizing).await?;
        Ok(remark)
    }
}

async fn raise_memory(
    tx: &mut Transaction,
    sizing: &mut Sizing,
    factor: f64,
    spec: JobSpec,
    queue: &Queue,
) -> Result<String> {
    let (factor, volumes) = (sizing.memory_factor * factor, volumes::all(tx).await?);
    let spec = spec.with_memory_times(factor);
    let plan = match runtime::plan(&spec, queue, &submit::surroundings(&spec, queue, &volumes), &volumes) {
        Ok(plan) => plan,
        Err(faults) => return Ok(format!("Its memory cannot be raised: {faults}.")),
    };
    let ledger = Ledger::new(&queues::named(tx, None).await?);
    let memory = plan.requests.get(MEMORY).unwrap_or_default();
    if ledger.excess(queue, &plan.requests, spec.is_preemptible()).is_some() {
        return Ok(format!("Its memory stays as it is, since queue {} cannot hold {memory}.", queue.name));
    }
    let can_grow = pools::all(tx).await?.iter().any(|pool| pool.autoscaling && queue.lists(&pool.name));
    let largest_node =
        clusters::nodes(tx, None).await?.values().flatten().filter_map(|node| node.room.get(MEMORY)).max();
    let largest_pod = plan.demand.pod_sets.iter().filter_map(|set| set.requests.get(MEMORY)).max();
    if let Some((_, pod)) = largest_node.zip(largest_pod).filter(|(node, pod)| pod > node && !can_grow) {
        return Ok(format!("Its memory stays as it is, since no node can hold {pod}."));
    }
    (sizing.requests, sizing.demand.pod_sets, sizing.memory_factor) = (plan.requests, plan.demand.pod_sets, factor);
    Ok(format!("The next run gets {memory} of memory in all."))
}
