//! Decides which waiting jobs start and where, and which runs make way for them.

mod decide;
mod gates;
mod obstacles;
mod preemption;
mod seating;
mod snapshot;
mod survey;
mod turns;
mod world;

#[cfg(test)]
mod tests;

pub use gates::pass_on_endings;
pub use seating::suits_pool;
use snapshot::{Candidate, Decision, Decisions, Holder, Snapshot};
use survey::{Survey, candidate};

use crate::model::explanation::PoolStanding;
use crate::model::job::{JobState, Reason};
use crate::model::queue::QueueState;
use crate::model::run::{Outcome, Verdict};
use crate::store::jobs::Change;
use crate::store::{self, Connection, Lock, Store, Transaction, admission, agenda, jobs, runs};

const QUEUES_PER_PASS: usize = 100;
/// How far back a job's place in line is counted.
const LAST_POSITION: i64 = 10_000;

/// One pass over the queues that have changed or that wait for more than their own quota. Says whether it started,
/// stopped, ended or parked any job, or left some queue for the next.
///
/// Checking and reserving happen in one transaction under one lock, so replicas cannot admit into the same room.
pub async fn pass(store: &Store, most_runs: u32) -> store::Result<bool> {
    let mut tx = store.main.begin().await?;
    store::lock(&mut tx, Lock::Scheduler).await?;
    let mut changed = pass_on_endings(&mut tx, None).await?;
    let (due, contenders) =
        (agenda::take_due(&mut tx, QUEUES_PER_PASS as i64).await?, agenda::contenders(&mut tx).await?);
    changed |= due.len() == QUEUES_PER_PASS;
    if !due.is_empty() || !contenders.is_empty() {
        let catalogue = store.catalogue.current(&mut tx).await?;
        let queues = catalogue.with_cohorts(due.iter().chain(&contenders));
        let is_draining = queues.iter().any(|queue| queue.state == QueueState::Draining);
        let names = Vec::from_iter(queues.iter().map(|queue| queue.name.as_str()));
        if contenders.is_empty() && !is_draining && !admission::any_in_line(&mut tx, &names).await? {
            return tx.commit().await.map(|()| changed);
        }
        let mut survey = Survey::begin(&mut tx, &catalogue, queues, most_runs).await?;
        if !contenders.is_empty() {
            survey.read_other_runs(&mut tx).await?;
        }
        // A queue that has just parked a job is a contender by that pass's decision.
        let parking = if contenders.is_empty() { Vec::new() } else { unpark(&mut tx, &survey.snapshot).await? };
        let mut decisions = survey.decide(&mut tx).await?;
        decisions.contenders.extend(parking);
        changed |= record(&mut tx, &survey.snapshot, &mut decisions).await?;
        if decisions.contenders != contenders.into_iter().collect() {
            agenda::set_contenders(&mut tx, &Vec::from_iter(decisions.contenders)).await?;
        }
    }
    tx.commit().await?;
    Ok(changed)
}

/// Puts back in line the parked jobs whose obstacle has gone or changed. Gives the queues that had parked jobs.
async fn unpark(tx: &mut Transaction, snapshot: &Snapshot) -> store::Result<Vec<String>> {
    let parked = Vec::from_iter(admission::parked(tx).await?.into_iter().map(candidate));
    let empty = world::World::empty(snapshot);
    let is_freed = |job: &&Candidate| {
        let obstacle = snapshot.queues.get(&job.queue).and_then(|queue| obstacles::sites(&empty, queue, job).err());
        let code = job.reason.as_ref().map(|reason| &reason.code);
        obstacle.is_none_or(|now| Some(&now.code) != code && obstacles::PARKING.contains(&now.code.as_str()))
    };
    let freed: Vec<_> = parked.iter().filter(is_freed).map(|job| job.id.as_str()).collect();
    if !freed.is_empty() {
        admission::unpark(tx, &freed).await?;
    }
    Ok(parked.into_iter().map(|job| job.queue).collect())
}

pub struct Outlook {
    pub reason: Reason,
    pub pools: Vec<PoolStanding>,
    pub position: Option<i64>,
}

/// What the next pass would say of a job that could start. Nothing is changed.
pub async fn explain(store: &Store, db: &mut Connection, id: &str, most_runs: u32) -> store::Result<Option<Outlook>> {
    let Some(job) = admission::eligible(db, id).await? else { return Ok(None) };
    let position = admission::position(db, &job, LAST_POSITION).await?;
    let (catalogue, queues) = (store.catalogue.current(db).await?, agenda::contenders(db).await?);
    let mut survey =
        Survey::begin(db, &catalogue, catalogue.with_cohorts(queues.iter().chain([&job.queue])), most_runs).await?;
    survey.include(job);
    survey.read_other_runs(db).await?;
    let decisions = survey.decide(db).await?.waiting;
    let Some((job, decision)) = survey.snapshot.waiting.iter().zip(decisions).find(|(job, _)| job.id == id) else {
        return Ok(None);
    };
    let reason = match decision {
        None => Reason::new("queued", "Waiting behind more jobs than the scheduler starts in one pass."),
        Some(Decision::Admit(to)) => Reason::new("next", format!("It is about to be admitted to pool {}.", to.pool)),
        Some(Decision::Wait(reason)) => reason,
    };
    Ok(Some(Outlook { reason, pools: obstacles::standings(&survey.snapshot, job), position }))
}

async fn record(tx: &mut Transaction, snapshot: &Snapshot, decisions: &mut Decisions) -> store::Result<bool> {
    let mut changed = false;
    for (index, reason) in std::mem::take(&mut decisions.evictions) {
        changed |= evict(tx, &snapshot.running[index], reason).await?;
    }
    let mut groups: Vec<(&str, Decision, Vec<&str>)> = Vec::new();
    for (job, decision) in snapshot.waiting.iter().zip(std::mem::take(&mut decisions.waiting)) {
        let is_known = |reason: &Reason| {
            Some(reason) == job.reason.as_ref() && !obstacles::PARKING.contains(&reason.code.as_str())
        };
        let Some(decision) =
            decision.filter(|decision| !matches!(decision, Decision::Wait(reason) if is_known(reason)))
        else {
            continue;
        };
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
                let (wanted, ids) = (ids.len(), admission::lock_waiting(tx, &ids, queue).await?);
                decisions.contenders.extend((ids.len() < wanted).then(|| queue.to_owned()));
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
