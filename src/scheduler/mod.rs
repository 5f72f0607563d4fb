//! Decides which waiting jobs start and where, and which runs make way for them.

mod decide;
mod gates;
mod obstacles;
mod preemption;
mod seating;
mod snapshot;
mod world;

#[cfg(test)]
mod tests;

use decide::decide;
pub use gates::pass_on_endings;
pub use seating::suits_pool;
use snapshot::{Candidate, ClusterRoom, Decision, Decisions, Holder, PREEMPTING, Snapshot};

use crate::model::demand::Toleration;
use crate::model::duration::Period;
use crate::model::explanation::PoolStanding;
use crate::model::job::{JobState, Reason};
use crate::model::node::{Node, NodeState};
use crate::model::run::{Outcome, Verdict};
use crate::store::admission::{self, JobRow};
use crate::store::jobs::Change;
use crate::store::{self, Connection, Lock, Pool, Transaction, clusters, jobs, pools, queues, runs};

/// How far into each queue one pass looks, or with a cap for each user, into each user's jobs.
const LOOK_AHEAD: i64 = 500;

/// One pass: reads a snapshot, decides and records. Says whether it started, stopped, ended or parked any job.
///
/// Checking and reserving happen in one transaction under one lock, so replicas cannot admit into the same room.
pub async fn pass(pool: &Pool, most_runs: u32) -> store::Result<bool> {
    let mut tx = pool.begin().await?;
    store::lock(&mut tx, Lock::Scheduler).await?;
    let mut changed = pass_on_endings(&mut tx, None).await?;
    if admission::any_to_decide(&mut tx).await? {
        // Runs are read first: whatever was changed before one ended is then seen by the time its room is given away.
        let mut snapshot = snapshot(&mut tx, Vec::new(), most_runs).await?;
        unpark(&mut tx, &snapshot).await?;
        snapshot.waiting = admission::heads_of_queues(&mut tx, LOOK_AHEAD).await?.into_iter().map(candidate).collect();
        changed |= record(&mut tx, &snapshot, decide(&snapshot)).await?;
    }
    tx.commit().await?;
    Ok(changed)
}

/// Puts back in line the parked jobs whose obstacle has gone or changed.
async fn unpark(tx: &mut Transaction, snapshot: &Snapshot) -> store::Result<()> {
    let parked: Vec<_> =
        admission::parked(tx).await?.into_iter().map(|row| (row.reason.code.clone(), candidate(row))).collect();
    let empty = world::World::empty(snapshot);
    let is_freed = |(code, job): &&(String, Candidate)| {
        let obstacle = snapshot.queues.get(&job.queue).and_then(|queue| obstacles::sites(&empty, queue, job).err());
        obstacle.is_none_or(|now| now.code != *code && obstacles::PARKING.contains(&now.code.as_str()))
    };
    let freed: Vec<_> = parked.iter().filter(is_freed).map(|(_, job)| job.id.as_str()).collect();
    if !freed.is_empty() {
        admission::unpark(tx, &freed).await?;
    }
    Ok(())
}

/// What the next pass would say of a job that could start, and how it stands in each pool. Nothing is changed.
pub async fn explain(
    db: &mut Connection,
    id: &str,
    most_runs: u32,
) -> store::Result<Option<(Reason, Vec<PoolStanding>)>> {
    let Some(job) = admission::eligible(db, id).await? else { return Ok(None) };
    let mut waiting = admission::heads_of_queues(db, LOOK_AHEAD).await?;
    let head = waiting.iter().position(|head| head.id == id);
    let place = head.unwrap_or_else(|| {
        waiting.push(job);
        waiting.len() - 1
    });
    let snapshot = snapshot(db, waiting, most_runs).await?;
    let reason = match decide(&snapshot).waiting.swap_remove(place) {
        Decision::Admit(_) if head.is_none() => {
            Reason::new("queued", "Waiting behind more jobs than the scheduler looks at in one pass.")
        }
        Decision::Admit(admission) => {
            Reason::new("next", format!("It is about to be admitted to pool {}.", admission.pool))
        }
        Decision::Wait(reason) => reason,
    };
    Ok(Some((reason, obstacles::standings(&snapshot, &snapshot.waiting[place]))))
}

fn candidate(row: JobRow) -> Candidate {
    let JobRow { id, queue, owner, priority, created_at, requests, demand, longest_seconds, preemptible, reason } = row;
    let longest = longest_seconds.map(|seconds| Period::seconds(seconds.unsigned_abs()));
    Candidate {
        id,
        queue,
        owner,
        priority,
        submitted_at: created_at,
        requests,
        demand,
        longest,
        is_protected: !preemptible,
        is_preempting: reason.code == PREEMPTING,
    }
}

async fn snapshot(db: &mut Connection, waiting: Vec<JobRow>, most_runs: u32) -> store::Result<Snapshot> {
    let running = admission::live_runs(db).await?.into_iter().map(|(job, run)| Holder {
        job: candidate(job),
        attempt: run.attempt,
        cluster: run.cluster,
        pool: run.pool,
        domains: run.domains,
        admitted_at: run.created_at,
        started_at: run.started_at,
        is_stopping: run.is_stopping,
    });
    let mut nodes = clusters::nodes(db, None).await?;
    let clusters = clusters::named(db, None).await?.into_iter().map(|cluster| ClusterRoom {
        trouble: cluster.trouble(),
        nodes: nodes
            .remove(&cluster.settings.name)
            .map(|nodes| usable(nodes, &cluster.settings.pod_defaults.tolerations)),
        is_cordoned: cluster.settings.cordoned,
        name: cluster.settings.name,
        namespace: cluster.settings.namespace,
        most_runs,
        info: cluster.info,
    });
    Ok(Snapshot {
        now: store::now(db).await?,
        clusters: clusters.collect(),
        pools: pools::all(db).await?.into_iter().map(|pool| (pool.name.clone(), pool)).collect(),
        queues: queues::named(db, None).await?.into_iter().map(|queue| (queue.name.clone(), queue)).collect(),
        running: running.collect(),
        waiting: waiting.into_iter().map(candidate).collect(),
    })
}

fn usable(mut nodes: Vec<Node>, tolerated: &[Toleration]) -> Vec<Node> {
    nodes.retain(|node| node.state == NodeState::Ready);
    nodes.iter_mut().for_each(|node| node.taints.retain(|taint| !tolerated.iter().any(|own| own.tolerates(taint))));
    nodes
}

async fn record(tx: &mut Transaction, snapshot: &Snapshot, decisions: Decisions) -> store::Result<bool> {
    let mut changed = false;
    for (index, reason) in decisions.evictions {
        changed |= evict(tx, &snapshot.running[index], reason).await?;
    }
    let mut groups: Vec<(&str, Decision, Vec<&str>)> = Vec::new();
    for (job, decision) in snapshot.waiting.iter().zip(decisions.waiting) {
        match groups.iter_mut().rfind(|(queue, same, _)| *queue == job.queue && *same == decision) {
            Some((.., ids)) => ids.push(&job.id),
            None => groups.push((&job.queue, decision, vec![&job.id])),
        }
    }
    for (queue, decision, ids) in groups {
        match decision {
            Decision::Wait(reason) if obstacles::PARKING.contains(&reason.code.as_str()) => {
                let locked = admission::lock_waiting(tx, &ids, queue).await?;
                jobs::explain(tx, &ids, JobState::Queued, &reason).await?;
                admission::park(tx, &locked).await?;
                changed |= !locked.is_empty();
            }
            Decision::Wait(reason) => jobs::explain(tx, &ids, JobState::Queued, &reason).await?,
            Decision::Admit(to) => {
                // Since the snapshot, a job may have been cancelled or moved to another queue.
                let ids = admission::lock_waiting(tx, &ids, queue).await?;
                let reason =
                    Reason::new("admitted", format!("Admitted to pool {} of cluster {}.", to.pool, to.cluster));
                let ids = jobs::change(
                    tx,
                    &ids,
                    Change { from: JobState::Queued, to: JobState::Starting, event: "admitted", reason: &reason },
                )
                .await?;
                runs::insert(tx, &ids, &to).await?;
                changed |= !ids.is_empty();
            }
        }
    }
    Ok(changed)
}

async fn evict(tx: &mut Transaction, holder: &Holder, reason: Reason) -> store::Result<bool> {
    let id = &holder.job.id;
    // Since the snapshot, the run may have started or ended.
    let expected = if holder.started_at.is_some() { JobState::Running } else { JobState::Starting };
    let Some(job) = jobs::lock(tx, id).await?.filter(|job| job.attempts == holder.attempt && job.state == expected)
    else {
        return Ok(false);
    };
    let held_up = if reason.code == crate::model::lifecycle::NOT_READY {
        format!(" {}", job.reason.message)
    } else {
        String::new()
    };
    let outcome = Outcome::new(Verdict::Preempted, &reason.code, reason.message + &held_up);
    runs::request_stop(tx, &[id], &outcome).await?;
    jobs::change(
        tx,
        &[id],
        Change { from: job.state, to: JobState::Stopping, event: "stopping", reason: &outcome.reason },
    )
    .await?;
    Ok(true)
}
