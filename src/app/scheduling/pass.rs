//! One pass of the scheduler: reading, deciding and recording in one transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_model::job::explanation::PoolStanding;
use regatta_model::queue::QueueState;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::snapshot::{Candidate, Decision, Snapshot};

use super::gates::pass_on_endings;
use super::loader::{SnapshotLoader, candidate};
use super::record::{Manner, record};
use super::time_budget::{Pulse, compute};
use crate::db::scheduling::{admission, dirty_queues};
use crate::db::{self, Connection, Db, Lock, Transaction};

const QUEUES_PER_PASS: usize = 100;
/// How far back a job's place in line is counted.
const LAST_POSITION: i64 = 10_000;

/// What a pass has committed.
pub struct Pass {
    /// It has started, stopped, ended or parked some job, or has left some queue for the next pass.
    pub has_changed_jobs: bool,
    /// The database refused the decision for some job. Those for the others are committed.
    pub first_failure: Option<db::Error>,
}

/// One pass over the queues that have changed or that wait for more than their own quota.
///
/// Checking and reserving happen in one transaction under one lock, so replicas cannot admit into the same room.
pub async fn pass(db: &Db, most_runs: u32, pulse: Pulse<'_>) -> db::Result<Pass> {
    match try_pass(db, most_runs, pulse, Manner::Together).await {
        Err(error) if !db::is_transient(&error) => {
            try_pass(db, most_runs, pulse, Manner::OneByOne).await
        }
        outcome => outcome,
    }
}

async fn try_pass(db: &Db, most_runs: u32, pulse: Pulse<'_>, manner: Manner) -> db::Result<Pass> {
    let mut tx = db.main.begin_keyed().await?;
    db::lock(&mut tx, Lock::Scheduler).await?;
    let has_passed_on_endings = pass_on_endings(&mut tx, None).await?;
    let due = dirty_queues::take_due(&mut tx, QUEUES_PER_PASS as i64).await?;
    let blocked_queues = dirty_queues::blocked_queues(&mut tx).await?;
    let mut pass = Pass {
        has_changed_jobs: has_passed_on_endings || due.len() == QUEUES_PER_PASS,
        first_failure: None,
    };
    if due.is_empty() && blocked_queues.is_empty() {
        return tx.commit().await.map(|()| pass);
    }
    let catalogue = db.catalogue.current(&mut tx).await?;
    let queues = catalogue.with_cohorts(due.iter().chain(&blocked_queues));
    let is_draining = queues
        .iter()
        .any(|queue| queue.state == QueueState::Draining);
    let names = Vec::from_iter(queues.iter().map(|queue| queue.name.as_str()));
    if blocked_queues.is_empty() && !is_draining && !admission::any_in_line(&mut tx, &names).await?
    {
        return tx.commit().await.map(|()| pass);
    }

    let mut loader = SnapshotLoader::begin(&mut tx, &catalogue, queues, most_runs).await?;
    let mut next_blocked_queues = BTreeSet::new();
    // A queue that has just parked a job is a contender by that pass's decision.
    if !blocked_queues.is_empty() {
        loader.read_other_runs(&mut tx).await?;
        next_blocked_queues.extend(unpark(&mut tx, loader.snapshot(), pulse).await?);
    }
    let decisions = loader.decide(&mut tx, pulse).await?;
    let recorded = record(&mut tx, &loader.snapshot(), &decisions, manner).await?;
    next_blocked_queues.extend(decisions.blocked_queues);
    next_blocked_queues.extend(recorded.unsettled);
    if next_blocked_queues != blocked_queues.into_iter().collect() {
        dirty_queues::set_blocked_queues(&mut tx, &Vec::from_iter(next_blocked_queues)).await?;
    }
    tx.commit().await?;
    pass.has_changed_jobs |= recorded.has_changed_jobs;
    pass.first_failure = recorded.first_failure;
    Ok(pass)
}

/// Puts back in line the parked jobs whose obstacle has gone or changed. Gives the queues that had parked jobs.
async fn unpark(
    tx: &mut Transaction,
    snapshot: Arc<Snapshot>,
    pulse: Pulse<'_>,
) -> db::Result<Vec<String>> {
    let parked = Vec::from_iter(admission::parked(tx).await?.into_iter().map(candidate));
    if parked.is_empty() {
        return Ok(Vec::new());
    }
    let queues = Vec::from_iter(parked.iter().map(|job| job.queue.clone()));
    let freed = compute(tx, pulse, move |budget| {
        let empty = regatta_scheduler::state::ClusterState::empty(&snapshot);
        let is_freed = |job: &&Candidate| {
            let obstacle = snapshot
                .queues
                .get(&job.queue)
                .and_then(|queue| regatta_scheduler::obstacles::sites(&empty, queue, job).err());
            let code = job.reason.as_ref().map(|reason| &reason.code);
            obstacle.is_none_or(|now| Some(&now.code) != code && now.code.parks())
        };
        let freed = parked
            .iter()
            .take_while(|_| !budget.is_abandoned())
            .filter(is_freed);
        Vec::from_iter(freed.map(|job| job.id.clone()))
    });
    let freed = freed.await?;
    if !freed.is_empty() {
        admission::unpark(tx, &freed).await?;
    }
    Ok(queues)
}

pub struct Outlook {
    pub reason: Reason,
    pub pools: Vec<PoolStanding>,
    pub position: Option<i64>,
}

/// What the next pass would say of a job that could start. Nothing is changed.
pub async fn explain(
    db: &Db,
    connection: &mut Connection,
    id: &str,
    most_runs: u32,
) -> db::Result<Option<Outlook>> {
    let Some(job) = admission::eligible(connection, id).await? else {
        return Ok(None);
    };
    let position = admission::position(connection, &job, LAST_POSITION).await?;
    let catalogue = db.catalogue.current(connection).await?;
    let blocked_queues = dirty_queues::blocked_queues(connection).await?;
    let queues = catalogue.with_cohorts(blocked_queues.iter().chain([&job.queue]));
    let mut loader = SnapshotLoader::begin(connection, &catalogue, queues, most_runs).await?;
    loader.include(job);
    loader.read_other_runs(connection).await?;
    let mut decisions = loader.decide(connection, &|| {}).await?.waiting;
    let snapshot = loader.snapshot();
    let Some(index) = snapshot.waiting.iter().position(|job| job.id == id) else {
        return Ok(None);
    };
    let reason = match decisions.swap_remove(index) {
        None => Reason::new(
            ReasonCode::Queued,
            "Waiting behind more jobs than the scheduler starts in one pass.",
        ),
        Some(Decision::Admit(to)) => Reason::new(
            ReasonCode::Next,
            format!("It is about to be admitted to pool {}.", to.pool),
        ),
        Some(Decision::Wait(reason)) => reason,
    };
    let pools = compute(connection, &|| {}, move |_| {
        regatta_scheduler::obstacles::standings(&snapshot, &snapshot.waiting[index])
    })
    .await?;
    Ok(Some(Outlook {
        reason,
        pools,
        position,
    }))
}
