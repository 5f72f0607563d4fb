//! Decides which waiting jobs start, and where.

mod decide;

use std::collections::BTreeMap;

pub use decide::{ClusterRoom, Decision, QueueUse, Snapshot, WaitingJob, decide};

use crate::model::job::{JobState, Reason};
use crate::store::{self, Lock, Pool, Transaction, clusters, jobs, queues, runs};

/// How far into each queue one pass looks. Jobs further back keep the reason they were submitted with.
const LOOK_AHEAD: i64 = 200;

/// One pass: reads a snapshot, decides and records. Returns how many jobs it admitted.
///
/// Checking and reserving happen in one transaction under one lock, so replicas cannot admit into the same room.
pub async fn pass(pool: &Pool, max_runs_per_cluster: u32) -> store::Result<usize> {
    let mut tx = pool.begin().await?;
    store::lock(&mut tx, Lock::Scheduler).await?;
    let waiting = jobs::heads_of_queues(&mut tx, LOOK_AHEAD).await?;
    if waiting.is_empty() {
        return tx.commit().await.map(|()| 0);
    }
    let snapshot = snapshot(&mut tx, waiting, max_runs_per_cluster).await?;
    let admitted = record(&mut tx, &snapshot, decide(&snapshot)).await?;
    tx.commit().await?;
    Ok(admitted)
}

async fn snapshot(tx: &mut Transaction, waiting: Vec<jobs::Waiting>, max_runs: u32) -> store::Result<Snapshot> {
    let holdings = runs::holdings(tx).await?;
    let mut queues: BTreeMap<_, _> = (queues::named(tx, None).await?.into_iter())
        .map(|queue| (queue.name.clone(), QueueUse { queue, used: Default::default() }))
        .collect();
    for holding in &holdings {
        if let Some(queue) = queues.get_mut(&holding.queue) {
            queue.used.add(&holding.requests.times(u32::try_from(holding.runs).unwrap_or(u32::MAX)));
        }
    }
    let clusters = clusters::all(tx).await?.into_iter().map(|cluster| {
        let live: i64 =
            holdings.iter().filter(|holding| holding.cluster == cluster.name).map(|holding| holding.runs).sum();
        let free_runs = u32::try_from(i64::from(max_runs) - live).unwrap_or(0);
        ClusterRoom {
            trouble: cluster.trouble(),
            name: cluster.name,
            namespace: cluster.namespace,
            free_runs,
            info: cluster.info,
        }
    });
    let waiting = waiting.into_iter().map(|job| WaitingJob {
        id: job.id,
        queue: job.queue,
        requests: job.requests,
        demand: job.demand,
    });
    Ok(Snapshot { clusters: clusters.collect(), queues, waiting: waiting.collect() })
}

async fn record(tx: &mut Transaction, snapshot: &Snapshot, decisions: Vec<Decision>) -> store::Result<usize> {
    let mut groups: Vec<(&str, Decision, Vec<&str>)> = Vec::new();
    for (job, decision) in snapshot.waiting.iter().zip(decisions) {
        match groups.iter_mut().rfind(|(queue, same, _)| *queue == job.queue && *same == decision) {
            Some((.., ids)) => ids.push(&job.id),
            None => groups.push((&job.queue, decision, vec![&job.id])),
        }
    }
    let mut admitted = 0;
    for (queue, decision, ids) in groups {
        match decision {
            Decision::Wait(reason) => jobs::explain(tx, &ids, JobState::Queued, &reason).await?,
            Decision::Admit { cluster, namespace } => {
                // Since the snapshot, a job may have been cancelled or moved to another queue.
                let ids = jobs::lock_waiting(tx, &ids, queue).await?;
                let ids: Vec<_> = ids.iter().map(String::as_str).collect();
                let reason =
                    Reason::new("admitted", format!("Admitted to cluster {cluster}; its pods are being created."));
                let change =
                    jobs::Change { from: JobState::Queued, to: JobState::Starting, event: "admitted", reason: &reason };
                let ids = jobs::change(tx, &ids, change).await?;
                runs::insert(tx, &ids, &cluster, &namespace).await?;
                admitted += ids.len();
            }
        }
    }
    Ok(admitted)
}
