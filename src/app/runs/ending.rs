//! Ending a run, and setting its job up for the next one.

use chrono::Utc;
use regatta_model::job::category::Category;
use regatta_model::job::log::{Entry, Stream};
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::job::spec::JobSpec;
use regatta_model::job::{JobState, category, lifecycle};
use regatta_model::protocol::LogBatch;
use regatta_model::queue::Queue;
use regatta_model::queue::quota::Ledger;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::resources::MEMORY;

use crate::app::jobs::submit;
use crate::app::shared::threads::off_thread;
use crate::app::{ClusterControl, Result};
use crate::db::catalogue::{pools, queues, volumes};
use crate::db::jobs::{Change, Sizing, Standing};
use crate::db::logs::{chunks, streams};
use crate::db::runs::{self, tasks};
use crate::db::{Transaction, clusters, jobs, usage};

/// Each is a term in the pods' affinity. The oldest is forgiven first.
const MOST_BAD_NODES: usize = 16;

impl ClusterControl {
    /// The caller holds the job's lock.
    pub async fn end(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        job: Standing,
        mut outcome: Outcome,
        logs_read: bool,
    ) -> Result<()> {
        let (spec, streams) = (
            jobs::spec(tx, &id.job).await?,
            streams::of_job(tx, &id.job, Some(id.attempt)).await?,
        );
        if outcome.verdict == Verdict::Preempted && !spec.is_preemptible() {
            // Kueue or a ready timeout has taken it all the same, and only its own budget may start it again.
            outcome.verdict = Verdict::Interrupted;
        }
        if outcome.verdict == Verdict::Returned
            && tasks::of_run(tx, id)
                .await?
                .iter()
                .any(|task| task.started_at.is_some())
        {
            let message = format!(
                "It started while it was being given back, and was stopped. {}",
                outcome.reason.message
            );
            outcome = Outcome::new(
                Verdict::Interrupted,
                ReasonCode::StartedWhileStopping,
                message,
            );
        }
        outcome.category = category::of(&outcome).map(|category| category.to_string());
        runs::end(
            tx,
            id,
            &outcome,
            logs_read && streams.iter().all(|row| row.stream.closed && !row.has_gap),
        )
        .await?;
        usage::record(tx, id).await?;
        let (mut queue, mut setbacks) = Default::default();
        if outcome.category.is_some() {
            queue = queues::named(tx, Some(&[job.queue]))
                .await?
                .pop()
                .unwrap_or_default();
            setbacks = runs::setbacks(tx, &id.job).await?;
        }
        let Queue {
            requeue_backoff, ..
        } = queue;
        let mut next = lifecycle::after_run(
            &outcome,
            &spec.retry,
            setbacks,
            job.cancellation,
            requeue_backoff,
        );
        if next.state == JobState::Queued {
            if let Some(remark) = self.learn_from(tx, id, &outcome, spec, &queue).await? {
                next.reason = Reason::new(
                    next.reason.code.clone(),
                    format!("{} {remark}", next.reason.message),
                );
            }
            match (job.suspension, next.wait) {
                (Some(suspension), _) => {
                    (next.state, next.reason) = (JobState::Suspended, suspension)
                }
                (None, Some(wait)) => jobs::put_off(tx, &id.job, wait.0).await?,
                (None, None) => {}
            }
        }
        jobs::change(
            tx,
            &[&id.job],
            Change {
                from: job.state,
                to: next.state,
                reason: &next.reason,
            },
        )
        .await?;
        Ok(())
    }

    /// Ends each stream of the run that is still open with a gap that says `what` is missing. If none is open and the
    /// log shows no gap yet, the missing output is that of a container of which nothing was stored.
    pub async fn close_logs(&self, tx: &mut Transaction, run: &RunId, what: &str) -> Result<()> {
        let number = chunks::lock_totals(tx, &run.job)
            .await?
            .batches_of(run.attempt)
            + 1;
        let known = streams::of_job(tx, &run.job, Some(run.attempt)).await?;
        let open = known.iter().filter(|row| !row.stream.closed);
        let mut streams = Vec::from_iter(open.map(|row| Stream {
            closed: true,
            ..row.stream.clone()
        }));
        if streams.is_empty() && !known.iter().any(|row| row.has_gap) {
            streams.push(Stream::unseen(
                known.last().map_or(0, |row| row.stream.number + 1),
            ));
        }
        let now = Utc::now().timestamp_nanos_opt().unwrap_or_default();
        let entries: Vec<_> = streams
            .iter()
            .map(|stream| Entry::gap(stream.number, now, what))
            .collect();
        let chunks = chunks::pack(&entries, self.runs.limits.log_bytes_per_job.units())?;
        self.store_batch(
            tx,
            &LogBatch {
                run: run.clone(),
                number,
                streams,
                entries,
            },
            &chunks,
        )
        .await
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
        if let Some(factor) = spec
            .retry
            .memory_factor
            .filter(|_| outcome.reason.code == ReasonCode::OutOfMemory)
        {
            remark = Some(raise_memory(tx, &mut sizing, factor, spec, queue).await?);
        }
        let bad_nodes = &mut sizing.demand.bad_nodes;
        bad_nodes.extend(
            category::bad_node(outcome)
                .filter(|node| !bad_nodes.contains(node))
                .cloned(),
        );
        bad_nodes.drain(..bad_nodes.len().saturating_sub(MOST_BAD_NODES));
        if outcome.verdict == Verdict::Returned || category::of(outcome) == Some(Category::Cluster)
        {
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
    let is_preemptible = spec.is_preemptible();
    let own_queue = queue.clone();
    let planning = move || {
        regatta_render::plan(
            &spec,
            &own_queue,
            &submit::run_settings(&spec, &own_queue, &volumes),
            &volumes,
        )
    };
    let plan = match off_thread(planning).await? {
        Ok(plan) => plan,
        Err(faults) => return Ok(format!("Its memory cannot be raised: {faults}.")),
    };
    let ledger = Ledger::new(&queues::named(tx, None).await?);
    let memory = plan.requests.get(MEMORY).unwrap_or_default();
    if ledger
        .excess(queue, &plan.requests, is_preemptible)
        .is_some()
    {
        return Ok(format!(
            "Its memory stays as it is, since queue {} cannot hold {memory}.",
            queue.name
        ));
    }
    let can_grow = pools::all(tx)
        .await?
        .iter()
        .any(|pool| pool.autoscaling && queue.lists(&pool.name));
    let largest_node = clusters::nodes(tx, None)
        .await?
        .values()
        .flatten()
        .filter_map(|node| node.room.get(MEMORY))
        .max();
    let largest_pod = plan
        .demand
        .pod_sets
        .iter()
        .filter_map(|set| set.requests.get(MEMORY))
        .max();
    if let Some((_, pod)) = largest_node
        .zip(largest_pod)
        .filter(|(node, pod)| pod > node && !can_grow)
    {
        return Ok(format!(
            "Its memory stays as it is, since no node can hold {pod}."
        ));
    }
    (
        sizing.requests,
        sizing.demand.pod_sets,
        sizing.memory_factor,
    ) = (plan.requests, plan.demand.pod_sets, factor);
    Ok(format!("The next run gets {memory} of memory in all."))
}
