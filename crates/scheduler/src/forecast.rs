//! When waiting jobs will start, found by running the scheduler forward.
//!
//! One run lets jobs take as long as their owners' similar jobs have, and another lets them reach
//! their timeouts. A job that ends early can close a gap that a later job would have used, so a
//! third run also has every job wait its turn. `latest` is the last of the three starts.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::explanation::{ExpectedStart, Forecast};
use regatta_model::queue::Order;
use regatta_model::units::amounts::Amounts;

use crate::job::{Job, Shape};
use crate::simulation::Simulation;
use crate::world::World;

pub const TOO_FAR_BACK: &str = "Too many jobs come before it to tell.";
pub const NOWHERE_TO_RUN: &str = "It cannot run anywhere at present.";
const HORIZON: TimeDelta = TimeDelta::days(366);

/// Jobs are similar if they have the same owner and size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Similarity {
    owner: String,
    amounts: [u64; 3],
}

impl Similarity {
    pub fn new(owner: &str, amounts: Amounts) -> Self {
        Self {
            owner: owner.to_owned(),
            amounts: amounts.to_column().map(f64::to_bits),
        }
    }

    pub(crate) fn of(shape: &Shape) -> Self {
        Self::new(&shape.owner, Amounts::of(&shape.requests))
    }
}

/// The median running time of recent jobs.
pub type TypicalTimes = HashMap<Similarity, TimeDelta>;

/// The starts that one run forward has seen, by the jobs' ids.
#[derive(Debug, Default)]
struct Starts {
    times: HashMap<String, DateTime>,
    /// The run has ended for a lack of time or of known jobs, so more jobs may start later.
    is_partial: bool,
}

#[derive(Debug)]
pub struct Forecasts {
    /// The jobs that were looked at.
    jobs: HashMap<String, Arc<Shape>>,
    typical: Starts,
    with_timeouts: Starts,
    in_turn: Starts,
    /// The shapes that could run nowhere.
    hopeless: Vec<Arc<Shape>>,
}

impl Forecasts {
    /// `is_time_up` is asked before each step, and is told which of the three runs that is of. With a
    /// `target`, a run ends as soon as that job has started.
    pub fn of(
        world: &World,
        typical_times: &TypicalTimes,
        target: Option<&str>,
        mut is_time_up: impl FnMut(usize) -> bool,
    ) -> Self {
        let until_timeout = |job: &Job, _| Some(job.shape.longest?.as_delta());
        let as_usual = |job: &Job, so_far: TimeDelta| {
            let typical = typical_times.get(&Similarity::of(&job.shape));
            // A run that has outlived its like is taken to be half done.
            let expected = typical.map(|time| if *time > so_far { *time } else { so_far * 2 });
            expected.into_iter().chain(until_timeout(job, so_far)).min()
        };
        let typical = run_forward(world.clone(), as_usual, target, || is_time_up(0));
        let with_timeouts = run_forward(world.clone(), until_timeout, target, || is_time_up(1));

        let mut strict = world.clone();
        let mut setup = world.setup().clone();
        for queue in &mut setup.queues {
            queue.order = Order::Strict;
        }
        strict.set_setup(setup);
        let in_turn = run_forward(strict, until_timeout, target, || is_time_up(2));

        let jobs = world.waiting().map(|waiting| &waiting.job);
        let groups = world.lines.iter().flat_map(|line| line.groups.values());
        let shapes = groups.filter_map(|group| Some(&group.jobs.values().next()?.job));
        Self {
            jobs: jobs
                .map(|job| (job.id.clone(), job.shape.clone()))
                .collect(),
            hopeless: shapes
                .filter(|job| !typical.times.contains_key(&job.id))
                .filter(|job| world.obstacle(&job.shape).is_some())
                .map(|job| job.shape.clone())
                .collect(),
            typical,
            with_timeouts,
            in_turn,
        }
    }

    /// Returns `None` for a job that the world did not hold.
    pub fn for_job(&self, id: &str, now: DateTime) -> Option<Forecast> {
        let shape = self.jobs.get(id)?;
        if self.hopeless.iter().any(|other| Arc::ptr_eq(other, shape)) {
            return Some(Forecast::unknown(NOWHERE_TO_RUN));
        }
        let start_in = |run: &Starts| Some(run.times.get(id)?.max(&now).to_owned());
        let with_timeouts = start_in(&self.with_timeouts);
        let typical = start_in(&self.typical);
        let earliest = typical.into_iter().chain(with_timeouts).min();
        // A job that starts at once has no gap to lose.
        let latest = if with_timeouts == Some(now) {
            with_timeouts
        } else {
            let later = typical.max(start_in(&self.in_turn));
            with_timeouts.map(|time| later.map_or(time, |later| later.max(time)))
        };
        let why = if self.with_timeouts.is_partial {
            TOO_FAR_BACK
        } else {
            "It waits for jobs that have no timeout, or for an administrator to change something."
        };
        Some(Forecast {
            expected_start: earliest.map(|earliest| ExpectedStart { earliest, latest }),
            start_unknown: latest.is_none().then(|| why.to_owned()),
        })
    }
}

fn run_forward(
    world: World,
    running_time: impl Fn(&Job, TimeDelta) -> Option<TimeDelta>,
    target: Option<&str>,
    mut is_time_up: impl FnMut() -> bool,
) -> Starts {
    let catalogue = world.catalogue.clone();
    let tree = catalogue.tree();
    let root_of = |queue: &str| tree.queue(queue).map(|id| tree.root(id));
    let horizon = world.now + HORIZON;
    let mut next = Some(world.now);
    let mut simulation = Simulation::new(world, running_time);
    let mut starts = Starts::default();
    // Once a job that is not known would have started, nothing more can be said of its tree.
    let mut unknown_trees = BTreeSet::new();

    while let Some(time) = next.filter(|time| *time < horizon) {
        if is_time_up() {
            starts.is_partial = true;
            break;
        }
        let happenings = simulation.advance_to(time);
        for job in happenings.started {
            if !unknown_trees.contains(&root_of(&job.shape.queue)) {
                starts.times.entry(job.id).or_insert(time);
            }
        }
        unknown_trees.extend(happenings.cut_short.iter().map(|queue| root_of(queue)));
        if simulation.is_line_empty() || target.is_some_and(|id| starts.times.contains_key(id)) {
            break;
        }
        next = simulation.next_time();
    }
    starts.is_partial |= !unknown_trees.is_empty();
    starts
}
