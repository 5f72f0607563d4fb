//! The real passes, driven by a made-up clock. Forecasts and replays are both built on this.
//!
//! A run starts the moment it is admitted, on the nodes that the pass has found for it. A preempted
//! run goes once its grace period is over, and its job later starts from the beginning.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::reason::ReasonCode;
use regatta_model::units::amounts::Amounts;
use regatta_model::units::duration::Period;

use crate::accounting::UsageRecord;
use crate::admit::decide;
use crate::decisions::{Admitted, Decisions};
use crate::job::{Job, RunningJob, WaitingJob};
use crate::plan::Plan;
use crate::world::World;
use crate::world::runs::Moment;

/// Kubernetes' grace period for a pod that sets none.
pub const USUAL_GRACE: Period = Period::seconds(30);

/// What has happened at one moment.
#[derive(Default)]
pub struct Happenings {
    pub started: Vec<Job>,
    /// A run that was preempted is marked as stopping.
    pub ended: Vec<RunningJob>,
    /// The queues in which a job that the world does not hold may have been next.
    pub cut_short: BTreeSet<String>,
}

pub struct Simulation<F> {
    pub world: World,
    plan: Plan,
    /// Says how long a job runs, given how long it has run so far. `None` means for ever.
    running_time: F,
    /// The jobs' ids, by the ends of their runs.
    endings: BTreeMap<Moment, String>,
    ends: HashMap<String, Moment>,
    /// The jobs whose runs a pass of the simulation has stopped.
    preempted: HashSet<String>,
}

impl<F: Fn(&Job, TimeDelta) -> Option<TimeDelta>> Simulation<F> {
    pub fn new(mut world: World, running_time: F) -> Self {
        let now = world.now;
        // Every gang is taken to start, so that none is withdrawn.
        let starting = world.runs().filter(|run| run.started_at.is_none());
        for mut run in starting.cloned().collect::<Vec<_>>() {
            run.started_at = Some(now);
            world.put_run(run);
        }
        let runs: Vec<_> = world.runs.by_id.values().cloned().collect();
        let mut simulation = Self {
            world,
            plan: Plan::default(),
            running_time,
            endings: BTreeMap::new(),
            ends: HashMap::new(),
            preempted: HashSet::new(),
        };
        for run in runs {
            simulation.plan_end(&run.running);
        }
        simulation
    }

    /// When something will next happen, if nothing more is submitted.
    pub fn next_time(&self) -> Option<DateTime> {
        let ending = self.endings.keys().next().map(|moment| moment.time);
        ending.into_iter().chain(self.plan.wake_at()).min()
    }

    pub fn is_line_empty(&self) -> bool {
        self.world.waiting().next().is_none()
    }

    /// Moves the clock, which must not pass [`Self::next_time`], and does all that is due.
    pub fn advance_to(&mut self, now: DateTime) -> Happenings {
        self.world.set_now(now);
        let mut happenings = Happenings::default();
        while let Some(first) = self.endings.first_entry()
            && first.key().time <= now
        {
            let id = first.remove();
            happenings.ended.extend(self.end(&id));
        }
        loop {
            self.world.settle();
            if !self.plan.is_due(&self.world) {
                return happenings;
            }
            let decisions = decide(&self.world, &mut self.plan, |_| false);
            self.world.forget_changes();
            self.carry_out(decisions, &mut happenings);
        }
    }

    fn carry_out(&mut self, mut decisions: Decisions, happenings: &mut Happenings) {
        // Of the reasons, only `preempting` matters to later passes.
        let lines = &self.world.lines;
        decisions.waits.retain(|wait| {
            wait.reason.code == ReasonCode::Preempting || !lines[wait.queue.0].preempting.is_empty()
        });
        for news in decisions.new_reasons(&self.world) {
            self.world.note_reason(&news);
        }
        for eviction in decisions.evictions.into_values() {
            let stopping = RunningJob {
                is_stopping: true,
                ..eviction.run
            };
            self.plan_end(&stopping);
            self.preempted.insert(stopping.job.id.clone());
            self.world.put_run(stopping);
        }
        for admitted in decisions.admitted {
            happenings.started.push(admitted.job.clone());
            self.start(admitted);
        }
        happenings.cut_short.extend(decisions.cut_short);
    }

    fn start(&mut self, admitted: Admitted) {
        let now = self.world.now;
        if let Some(line) = self.world.line_of(&admitted.job) {
            line.remove(&admitted.job);
        }
        let admission = admitted.admission;
        let run = RunningJob {
            job: admitted.job,
            cluster: admission.cluster,
            pool: admission.pool,
            domains: admission.domains,
            is_over_budget: admission.is_over_budget,
            admitted_at: now,
            started_at: Some(now),
            ..RunningJob::default()
        };
        self.plan_end(&run);
        self.world.versions.holdings += 1;
        self.world.hold(run, Some(admitted.nodes));
    }

    fn plan_end(&mut self, run: &RunningJob) {
        let now = self.world.now;
        let shape = &run.job.shape;
        let began = run.began_at();
        let end = if run.is_stopping {
            let own_grace = Option::zip(shape.longest, shape.timeout)
                .map(|(longest, timeout)| longest.as_delta() - timeout.as_delta());
            Some(now + own_grace.unwrap_or(USUAL_GRACE.as_delta()))
        } else {
            (self.running_time)(&run.job, now - began).map(|length| now.max(began + length))
        };
        if let Some(former) = self.ends.remove(&run.job.id) {
            self.endings.remove(&former);
        }
        if let Some(time) = end {
            let moment = Moment {
                time,
                job_number: run.job.number,
            };
            self.endings.insert(moment, run.job.id.clone());
            self.ends.insert(run.job.id.clone(), moment);
        }
    }

    fn end(&mut self, id: &str) -> Option<RunningJob> {
        self.ends.remove(id);
        let run = self.world.runs.by_id.get(id)?.running.clone();
        let shape = &run.job.shape;
        self.world.remove_run(id);
        self.world.add_usage(&UsageRecord {
            queue: shape.queue.clone(),
            owner: shape.owner.clone(),
            amounts: Amounts::of(&shape.requests),
            times: run.admitted_at..self.world.now,
        });
        // A run that was stopping from the first may have been cancelled, and is not seen again.
        if self.preempted.remove(id) {
            self.world.enqueue(WaitingJob::new(run.job.clone()));
        }
        Some(run)
    }
}
