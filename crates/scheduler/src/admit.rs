//! The scheduler's decisions, as a pure function of a snapshot.
//!
//! Queues take turns, the one that has borrowed least first. A job starts if it fits the present and spoils no promise.
//! A promise is a later world in which a blocked job has started: once its victims are gone, or once enough runs have
//! ended by themselves.

use std::collections::{BTreeMap, BTreeSet};

use regatta_model::DateTime;
use regatta_model::queue::{Allotment, Order, Queue, QueueState};
use regatta_model::reason::{Reason, ReasonCode};

use crate::obstacles;
use crate::order::{Line, Turns};
use crate::preempt::Search;
use crate::snapshot::{Admission, Candidate, Decision, Decisions, Eviction, RunningJob, Snapshot};
use crate::state::{Allocation, ClusterState, Placement};

/// Room that is kept for a blocked job.
struct Reservation<'a> {
    job: &'a Candidate,
    world: ClusterState<'a>,
    /// When that world will have come, if timeouts tell.
    by: Option<DateTime>,
    borrows: bool,
    /// Until it has quota, a job keeps room only from those that share that quota.
    has_quota: bool,
}

struct Planner<'a> {
    snapshot: &'a Snapshot,
    empty: ClusterState<'a>,
    now: ClusterState<'a>,
    /// Once the runs that are stopping have gone, and the jobs that wait for just that have started.
    soon: ClusterState<'a>,
    /// Of `snapshot.running`.
    claims: Vec<Allocation<'a>>,
    reservations: Vec<Reservation<'a>>,
    /// Of `snapshot.running`. Nothing can be learnt of such a run, and it cannot be stopped, until its cluster is back.
    is_out_of_reach: Vec<bool>,
    evictions: BTreeMap<usize, Eviction>,
    blocked_queues: BTreeSet<&'a str>,
}

/// `is_time_up` is asked before each job, and is told whether there is something to commit yet. The decisions up to any
/// job are right by themselves.
pub fn decide(snapshot: &Snapshot, mut is_time_up: impl FnMut(bool) -> bool) -> Decisions {
    let mut planner = Planner::new(snapshot);
    let mut turns = Turns::new(snapshot, &planner.soon.ledger);
    let mut decisions = Decisions {
        waiting: vec![None; snapshot.waiting.len()],
        ..Decisions::default()
    };
    let mut has_moved_a_job = false;
    while let Some(line) = turns.next(&planner.soon.ledger) {
        if is_time_up(has_moved_a_job || !planner.evictions.is_empty()) {
            decisions.ran_out_of_time = true;
            break;
        }
        let Some((index, job)) = line.jobs.pop_front() else {
            break;
        };
        line.preempting -= usize::from(job.is_preempting);
        let evictions_before = planner.evictions.len();
        let outcome = planner.consider(line, job);
        let is_parked = outcome.as_ref().is_err_and(|reason| reason.code.parks());
        let starts_soon = outcome
            .as_ref()
            .err()
            .is_none_or(|reason| reason.code.awaits_stopping_runs());
        if job.hides_others && starts_soon {
            line.jobs.clear();
        }
        if job.hides_others && (starts_soon || is_parked) {
            decisions.cut_short.insert(job.queue.clone());
        }
        if planner.evictions.len() > evictions_before {
            turns.rank_cohort_again(&planner.soon.ledger);
        }
        has_moved_a_job |= outcome.is_ok() || is_parked;
        decisions.waiting[index] = Some(outcome.map_or_else(Decision::Wait, Decision::Admit));
    }
    let blocked_queues = planner.blocked_queues.into_iter().chain(turns.unfinished());
    decisions.blocked_queues = blocked_queues
        .map(str::to_owned)
        .chain(decisions.cut_short.clone())
        .collect();
    decisions.evictions = planner.evictions;
    decisions
}

fn is_within_reach(snapshot: &Snapshot, holder: &RunningJob) -> bool {
    snapshot
        .clusters
        .iter()
        .any(|cluster| cluster.name == holder.cluster && cluster.trouble.is_none())
}

fn is_gang(job: &Candidate) -> bool {
    job.demand.pod_sets.iter().map(|set| set.count).sum::<u32>() > 1
}

/// Why a run has to go back to its queue, whoever else is waiting.
fn withdrawal(snapshot: &Snapshot, holder: &RunningJob) -> Option<Reason> {
    let queue = snapshot.queues.get(&holder.job.queue)?;
    if queue.state == QueueState::Draining && !holder.job.is_protected {
        return Some(Reason::new(
            ReasonCode::Drained,
            format!("Queue {} is being drained.", queue.name),
        ));
    }
    // Nothing is known of a run while its cluster cannot be reached, and under Kueue the waiting is Kueue's.
    let is_watched = queue.kueue.is_none() && is_within_reach(snapshot, holder);
    let is_late = holder.started_at.is_none()
        && snapshot.now - holder.admitted_at >= queue.ready_timeout.as_delta();
    (is_gang(&holder.job) && is_watched && is_late).then(|| {
        Reason::new(
            ReasonCode::NotReady,
            format!(
                "Not all of its pods started within {}, so it was withdrawn.",
                queue.ready_timeout
            ),
        )
    })
}

impl<'a> Planner<'a> {
    /// Begins with what becomes of the runs, whoever is waiting.
    fn new(snapshot: &'a Snapshot) -> Self {
        let (now, claims) = ClusterState::current(snapshot);
        let mut planner = Planner {
            snapshot,
            empty: ClusterState::empty(snapshot),
            soon: now.clone(),
            now,
            claims,
            reservations: Vec::new(),
            is_out_of_reach: snapshot
                .running
                .iter()
                .map(|holder| !is_within_reach(snapshot, holder))
                .collect(),
            evictions: BTreeMap::new(),
            blocked_queues: BTreeSet::new(),
        };
        for (index, holder) in snapshot.running.iter().enumerate() {
            if planner.is_out_of_reach[index] {
                // Nothing puts its queue on the agenda when the cluster comes back.
                planner.blocked_queues.insert(&holder.job.queue);
            }
            if holder.is_stopping {
                planner.expect_to_leave(index);
            } else if let Some(reason) = withdrawal(snapshot, holder) {
                planner.evict(index, Eviction::because(reason));
            } else if holder.started_at.is_none() && is_gang(&holder.job) {
                planner.blocked_queues.insert(&holder.job.queue);
            }
        }
        planner
    }

    fn consider(&mut self, line: &mut Line<'a>, job: &'a Candidate) -> Result<Admission, Reason> {
        let is_like = |other: &Candidate| {
            other.has_same_needs(job) && other.owner == job.owner && other.longest == job.longest
        };
        if let Some((_, reason)) = line.last_wait.as_ref().filter(|(other, _)| is_like(other)) {
            return Err(reason.clone());
        }
        let was_blocked = line.is_blocked;
        let outcome = self.admit_or_explain(line, job);
        let is_settled = match outcome.as_ref().map_err(|reason| &reason.code) {
            Ok(_) => !is_gang(job),
            Err(ReasonCode::QueueHeld | ReasonCode::UserQuota) => true,
            Err(ReasonCode::Quota | ReasonCode::Queued | ReasonCode::Reserved) => {
                (was_blocked && line.queue.order == Order::Strict)
                    || !self.has_quota(line.queue, job)
            }
            // The end of the run that holds its quota puts the queue on the agenda. If that run's cluster goes silent,
            // nothing does, and with other clusters there may then be another way for the job.
            Err(ReasonCode::Next) if self.snapshot.clusters.len() == 1 => {
                let fits = |Allotment { pool, .. }: &Allotment| {
                    self.now.has_quota(
                        job,
                        Placement {
                            pool,
                            cluster: 0,
                            without: &[],
                        },
                    )
                };
                !line.queue.allotments().iter().any(fits)
            }
            Err(_) => false,
        };
        if !is_settled {
            self.blocked_queues.insert(&job.queue);
        }
        if let Err(reason) = &outcome
            && was_blocked == line.is_blocked
            && !reason.code.awaits_stopping_runs()
        {
            line.last_wait = Some((job, reason.clone()));
        }
        outcome
    }

    /// Whether some pool has quota for the job that is not kept for another, whatever its nodes are doing.
    fn has_quota(&self, queue: &Queue, job: &Candidate) -> bool {
        queue.allotments().iter().any(|Allotment { pool, .. }| {
            let promised = self
                .reservations
                .iter()
                .filter(|kept| kept.job.id != job.id && self.binds(kept, job, pool));
            let mut worlds = [&self.now, &self.soon]
                .into_iter()
                .chain(promised.map(|kept| &kept.world));
            worlds.all(|world| {
                world.has_quota(
                    job,
                    Placement {
                        pool,
                        cluster: 0,
                        without: &[],
                    },
                )
            })
        })
    }

    fn shares_quota(&self, one: &Candidate, other: &Candidate) -> bool {
        let cohort = |job: &Candidate| self.snapshot.queues[&job.queue].cohort.as_ref();
        one.queue == other.queue || (cohort(one).is_some() && cohort(one) == cohort(other))
    }

    fn binds(&self, kept: &Reservation<'_>, job: &Candidate, pool: &str) -> bool {
        let ends_by = job
            .longest
            .map(|longest| self.snapshot.now + longest.as_delta());
        if ends_by
            .zip(kept.by)
            .is_some_and(|(end, needed)| end <= needed)
        {
            return false;
        }
        if !self.shares_quota(kept.job, job) {
            return kept.has_quota;
        }
        // A borrower cannot keep another queue of its cohort from that queue's own quota.
        kept.job.queue == job.queue
            || !kept.borrows
            || self
                .now
                .ledger
                .would_borrow(&job.queue, pool, &job.requests)
    }

    fn admit_or_explain(
        &mut self,
        line: &mut Line<'a>,
        job: &'a Candidate,
    ) -> Result<Admission, Reason> {
        let queue = line.queue;
        let mut sites = self.sites(line, job)?;
        self.check_user_quota(line, job)?;
        if queue.avoid_borrowing {
            sites.sort_by_key(|site| {
                self.now
                    .ledger
                    .would_borrow(&job.queue, site.pool, &job.requests)
            });
        }
        if !(line.is_blocked && queue.order == Order::Strict)
            && let Some(admission) = sites.iter().find_map(|site| self.try_admit(job, *site))
        {
            return Ok(admission);
        }
        let fits_now = sites
            .iter()
            .any(|site| ClusterState::fit(&[&self.now], job, *site).is_some());
        if line.is_blocked {
            // A queue's own quota is its right, even while its first job waits to borrow.
            let is_entitled = queue.cohort.is_some()
                && queue.order == Order::BestEffort
                && sites.iter().any(|site| {
                    !self
                        .soon
                        .ledger
                        .would_borrow(&job.queue, site.pool, &job.requests)
                })
                && self
                    .reservations
                    .iter()
                    .all(|kept| kept.job.queue != job.queue);
            if is_entitled
                && !fits_now
                && let Some(reason) = self.make_room(queue, job, &sites)
            {
                return Err(reason);
            }
            // These sentences hold no figures, so that they need not be rewritten for a whole queue at each change.
            return Err(
                match sites.iter().any(|site| self.now.has_quota(job, *site)) {
                    true => Reason::new(
                        ReasonCode::Queued,
                        format!(
                            "Waiting in queue {} behind jobs that come first.",
                            queue.name
                        ),
                    ),
                    false => Reason::new(
                        ReasonCode::Quota,
                        format!(
                            "Waiting for quota of queue {}, behind jobs that come first.",
                            queue.name
                        ),
                    ),
                },
            );
        }
        if !fits_now && let Some(reason) = self.make_room(queue, job, &sites) {
            return Err(reason);
        }
        line.is_blocked = true;
        self.reserve(queue, job, &sites);
        Err(match fits_now {
            true => Reason::new(
                ReasonCode::Reserved,
                "There is room for it, but that is being kept for a job that comes first.",
            ),
            false => obstacles::blockage(&self.now, job, &sites),
        })
    }

    fn sites(&self, line: &mut Line<'a>, job: &'a Candidate) -> Result<Vec<Placement<'a>>, Reason> {
        if let Some((_, sites)) = line
            .last_sites
            .as_ref()
            .filter(|(other, _)| other.has_same_needs(job))
        {
            return Ok(sites.clone());
        }
        let sites = obstacles::sites(&self.empty, line.queue, job)?;
        line.last_sites = Some((job, sites.clone()));
        Ok(sites)
    }

    /// A job that has waited long for its owner's cap is not passed by their smaller ones.
    fn check_user_quota(&self, line: &mut Line<'a>, job: &'a Candidate) -> Result<(), Reason> {
        let queue = line.queue;
        let is_capped = queue
            .user_quota
            .iter()
            .any(|(name, _)| job.requests.get(name).is_some());
        if let Some(reason) = line
            .users_held
            .get(job.owner.as_str())
            .filter(|_| is_capped)
        {
            return Err(reason.clone());
        }
        let Some(reason) = [&self.now, &self.soon]
            .into_iter()
            .find_map(|world| obstacles::user_quota(world, queue, job))
        else {
            return Ok(());
        };
        if self.is_overdue(queue, job) {
            line.users_held.insert(&job.owner, reason.clone());
        }
        Err(reason)
    }

    fn is_overdue(&self, queue: &Queue, job: &Candidate) -> bool {
        queue.order == Order::Strict
            || self.snapshot.now - job.submitted_at >= queue.reserve_after.as_delta()
    }

    fn try_admit(&mut self, job: &'a Candidate, site: Placement<'a>) -> Option<Admission> {
        if !self.now.has_quota(job, site) {
            return None;
        }
        let binding = Vec::from_iter(
            (0..self.reservations.len())
                .filter(|at| self.binds(&self.reservations[*at], job, site.pool)),
        );
        let promised = binding.iter().map(|at| &self.reservations[*at].world);
        let claim = ClusterState::fit(
            &Vec::from_iter([&self.now, &self.soon].into_iter().chain(promised)),
            job,
            site,
        )?;
        binding
            .into_iter()
            .for_each(|at| self.reservations[at].world.take(&claim));
        self.now.take(&claim);
        self.soon.take(&claim);
        let (cluster, queue) = (
            &self.snapshot.clusters[site.cluster],
            &self.snapshot.queues[&job.queue],
        );
        let namespace = queue
            .namespace
            .clone()
            .unwrap_or_else(|| cluster.namespace.clone());
        Some(Admission {
            cluster: cluster.name.clone(),
            namespace,
            pool: site.pool.to_owned(),
            excludes_bad_nodes: !site.without.is_empty() && !claim.seating.seats.is_empty(),
            domains: claim.seating.domains,
        })
    }

    /// Promises the job what stopping runs will free, and stops more if that is needed and allowed.
    fn make_room(
        &mut self,
        queue: &'a Queue,
        job: &'a Candidate,
        sites: &[Placement<'a>],
    ) -> Option<Reason> {
        let promised = self
            .reservations
            .iter()
            .filter(|kept| kept.has_quota || self.shares_quota(kept.job, job));
        let promised = promised
            .map(|kept| &kept.world)
            .filter(|_| !job.is_preempting);
        let worlds = Vec::from_iter([&self.soon].into_iter().chain(promised));
        if let Some(claim) = sites
            .iter()
            .find_map(|site| ClusterState::fit(&worlds, job, *site))
        {
            self.soon.take(&claim);
            self.reservations
                .iter_mut()
                .for_each(|kept| kept.world.take(&claim));
            return Some(if job.is_preempting {
                preempting()
            } else {
                Reason::new(
                    ReasonCode::Next,
                    "It starts when the jobs that are stopping have gone.",
                )
            });
        }
        let is_stoppable = |index: &usize| {
            !self.snapshot.running[*index].job.is_protected && self.is_staying_within_reach(*index)
        };
        let stoppable: Vec<_> = self
            .claims
            .iter()
            .enumerate()
            .filter(|(index, _)| is_stoppable(index))
            .collect();
        let searches = sites.iter().map(|&site| Search {
            world: &self.soon,
            stoppable: &stoppable,
            job,
            queue,
            site,
        });
        let searches = Vec::from_iter(searches.filter(Search::has_candidates));
        self.blocked_queues
            .extend(searches.first().map(|_| job.queue.as_str()));
        let (victims, claim) = searches
            .iter()
            .filter_map(|search| search.run())
            .find(|(victims, _)| !victims.is_empty())?;
        for victim in victims {
            self.evict(victim, Eviction::of(self.claims[victim].job, job));
        }
        self.soon.take(&claim);
        Some(preempting())
    }

    fn is_staying_within_reach(&self, index: usize) -> bool {
        !self.is_out_of_reach[index]
            && !self.snapshot.running[index].is_stopping
            && !self.evictions.contains_key(&index)
    }

    /// A run that is out of reach may hold its room for ever, so no job is made to wait for that.
    fn expect_to_leave(&mut self, index: usize) {
        if !self.is_out_of_reach[index] {
            self.soon.release(&self.claims[index]);
        }
    }

    fn evict(&mut self, index: usize, eviction: Eviction) {
        self.expect_to_leave(index);
        self.blocked_queues
            .insert(&self.snapshot.running[index].job.queue);
        self.evictions.insert(index, eviction);
    }

    /// Where timeouts show when the job can start, that time is kept at once. Elsewhere others may pass it for a while.
    fn reserve(&mut self, queue: &Queue, job: &'a Candidate, sites: &[Placement<'a>]) {
        let now = self.snapshot.now;
        let staying = (0..self.claims.len()).filter(|index| self.is_staying_within_reach(*index));
        let mut timed: Vec<_> = staying
            .filter_map(|index| Some((self.snapshot.running[index].ends_by(now)?, index)))
            .collect();
        timed.sort_unstable();
        let has_quota = sites.iter().any(|site| self.soon.has_quota(job, *site));
        let untimed = || {
            let site = *sites
                .iter()
                .find(|site| self.soon.has_quota(job, **site))
                .unwrap_or(&sites[0]);
            let mut world = self.soon.for_promise();
            let borrows = world
                .ledger
                .would_borrow(&job.queue, site.pool, &job.requests);
            world.set_aside(job, site);
            Reservation {
                job,
                world,
                by: None,
                borrows,
                has_quota,
            }
        };
        let reservation = self
            .first_world_with_room(job, sites, timed, has_quota)
            .or_else(|| self.is_overdue(queue, job).then(untimed));
        self.reservations.extend(reservation);
    }

    fn first_world_with_room(
        &self,
        job: &'a Candidate,
        sites: &[Placement<'a>],
        endings: Vec<(DateTime, usize)>,
        has_quota: bool,
    ) -> Option<Reservation<'a>> {
        if endings.is_empty() && !has_quota {
            return None;
        }
        let mut world = self.soon.for_promise();
        let mut by = None;
        let mut endings = endings.into_iter();
        loop {
            if let Some(claim) = sites
                .iter()
                .find_map(|site| ClusterState::fit(&[&world], job, *site))
            {
                let borrows = world
                    .ledger
                    .would_borrow(&job.queue, claim.site.pool, &job.requests);
                world.take(&claim);
                return Some(Reservation {
                    job,
                    world,
                    by,
                    borrows,
                    has_quota,
                });
            }
            let (time, index) = endings.next()?;
            world.release(&self.claims[index]);
            by = Some(time);
        }
    }
}

fn preempting() -> Reason {
    Reason::new(
        ReasonCode::Preempting,
        "Other jobs are being stopped to make room for it.",
    )
}
