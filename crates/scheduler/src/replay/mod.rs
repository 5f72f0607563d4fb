//! Replaying a trace of jobs under a set-up, to see what the waits would have been.

mod report;
mod trace;

use std::collections::{BTreeMap, HashMap, VecDeque};

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::explanation::ExpectedStart;
use regatta_model::queue::DEFAULT_CLUSTER;
use regatta_model::units::amounts::Amounts;
pub use report::{ForecastReport, QueueReport, Report, SizeReport, Waits};
use trace::Arrival;
pub use trace::{Nodes, TracedJob};

use crate::forecast::{Forecasts, Similarity, TypicalTimes};
use crate::job::{Job, WaitingJob};
use crate::simulation::Simulation;
use crate::world::World;
use crate::world::clusters::ClusterRoom;
use crate::world::setup::Setup;

/// Typical times are the median of this many of the latest similar jobs, as on a server.
pub const SIMILAR_JOBS: usize = 20;
/// A replay goes on for at most this long after the last submission or ending.
const PATIENCE: TimeDelta = TimeDelta::days(366);

pub struct Replay<'a> {
    pub setup: &'a Setup,
    /// Without nodes, quota alone decides.
    pub nodes: Option<Nodes>,
    /// Forecasts are made for one in this many of the jobs that have to wait.
    pub forecast_every: Option<usize>,
}

/// What has been counted for one queue.
#[derive(Default)]
struct Tally {
    held: Amounts,
    waiting: usize,
    preemptions: usize,
    timed_out: usize,
    counted_until: DateTime,
    /// These two are in amounts times seconds.
    used: Amounts,
    used_while_waiting: Amounts,
    seconds_waiting: f64,
}

impl Tally {
    fn count_until(&mut self, time: DateTime) {
        let seconds = (time - self.counted_until).as_seconds_f64();
        self.used += self.held * seconds;
        if self.waiting > 0 {
            self.used_while_waiting += self.held * seconds;
            self.seconds_waiting += seconds;
        }
        self.counted_until = time;
    }
}

/// What the replay has seen so far.
#[derive(Default)]
struct Record {
    tallies: BTreeMap<String, Tally>,
    /// Use is counted until the last submission, since the tail after it is empty by nature.
    last_submission: DateTime,
    starts: HashMap<i64, DateTime>,
    forecasts: HashMap<i64, ExpectedStart>,
    had_to_wait: usize,
    recent_times: HashMap<Similarity, VecDeque<TimeDelta>>,
}

impl Record {
    fn tally(&mut self, queue: &str, now: DateTime) -> &mut Tally {
        let tally = self.tallies.entry(queue.to_owned()).or_default();
        tally.count_until(now.min(self.last_submission));
        tally
    }

    fn typical_times(&self) -> TypicalTimes {
        let mut typical = TypicalTimes::new();
        for (similarity, times) in &self.recent_times {
            let mut times = Vec::from(times.clone());
            times.sort_unstable();
            typical.insert(similarity.clone(), times[times.len() / 2]);
        }
        typical
    }
}

impl Replay<'_> {
    /// The jobs may come in any order. Those of the same moment keep theirs.
    pub fn run(&self, jobs: &[TracedJob]) -> Report {
        let trace = trace::arrivals(jobs, self.setup, self.nodes);
        let first = trace.first().map(|traced| traced.job.submitted_at);
        let last = trace.last().map(|traced| traced.job.submitted_at);
        let mut record = Record {
            last_submission: last.unwrap_or_default(),
            ..Record::default()
        };
        let running_time = |job: &Job, _| {
            let duration = trace[job.number as usize].duration;
            let timeout = job.shape.timeout.map(|timeout| timeout.as_delta());
            Some(timeout.map_or(duration, |timeout| timeout.min(duration)))
        };
        let mut simulation = Simulation::new(self.world(first.unwrap_or_default()), running_time);
        let mut arrivals = trace.iter().map(|traced| &traced.job).peekable();
        let mut last_activity = record.last_submission;

        loop {
            let next_arrival = arrivals.peek().map(|job| job.submitted_at);
            let next = next_arrival.into_iter().chain(simulation.next_time()).min();
            let is_busy = simulation.world.run_count() > 0;
            let Some(now) = next.filter(|time| is_busy || *time < last_activity + PATIENCE) else {
                break;
            };
            let mut arrived = Vec::new();
            while let Some(job) = arrivals.next_if(|job| job.submitted_at <= now) {
                record.tally(&job.shape.queue, now).waiting += 1;
                simulation.world.enqueue(WaitingJob::new(job.clone()));
                arrived.push(job);
            }

            let happenings = simulation.advance_to(now);
            for run in &happenings.ended {
                last_activity = last_activity.max(now);
                let shape = &run.job.shape;
                let tally = record.tally(&shape.queue, now);
                tally.held = tally.held - Amounts::of(&shape.requests);
                if run.is_stopping {
                    tally.preemptions += 1;
                    tally.waiting += 1;
                } else {
                    let times = record.recent_times.entry(Similarity::of(shape));
                    let times = times.or_default();
                    times.push_front(now - run.admitted_at);
                    times.truncate(SIMILAR_JOBS);
                }
            }
            for job in &happenings.started {
                let tally = record.tally(&job.shape.queue, now);
                tally.held += Amounts::of(&job.shape.requests);
                tally.waiting -= 1;
                record.starts.entry(job.number).or_insert(now);
            }
            for job in arrived {
                self.forecast(&simulation.world, job, &mut record);
            }
        }
        self.report(&simulation.world, &trace, record)
    }

    /// One cluster stands for all, since a trace does not say where jobs ran.
    fn world(&self, now: DateTime) -> World {
        let mut setup = self.setup.clone();
        for queue in &mut setup.queues {
            queue.clusters.clear();
        }
        for window in &mut setup.windows {
            window.cluster = None;
        }
        for pool in &mut setup.pools {
            pool.node_selector.clear();
        }
        let mut world = World::default();
        world.set_now(now);
        world.set_setup(setup);
        world.set_clusters(vec![ClusterRoom {
            name: DEFAULT_CLUSTER.to_owned(),
            max_runs: u32::MAX,
            knows_nodes: self.nodes.is_some(),
            ..ClusterRoom::default()
        }]);
        for node in self.nodes.into_iter().flat_map(Nodes::all) {
            world.put_node(DEFAULT_CLUSTER, node);
        }
        world
    }

    fn forecast(&self, world: &World, job: &Job, record: &mut Record) {
        let Some(every) = self.forecast_every else {
            return;
        };
        if record.starts.contains_key(&job.number) {
            return;
        }
        record.had_to_wait += 1;
        if record.had_to_wait.is_multiple_of(every) {
            let all = Forecasts::of(world, &record.typical_times(), Some(&job.id), |_| false);
            let forecast = all.for_job(&job.id, world.now);
            if let Some(start) = forecast.and_then(|forecast| forecast.expected_start) {
                record.forecasts.insert(job.number, start);
            }
        }
    }

    fn report(&self, world: &World, trace: &[Arrival], mut record: Record) -> Report {
        let mut by_queue: BTreeMap<&str, Vec<Option<f64>>> = BTreeMap::new();
        let mut by_size: BTreeMap<u64, Vec<Option<f64>>> = BTreeMap::new();
        for Arrival { job, duration } in trace {
            let is_cut = job
                .shape
                .timeout
                .is_some_and(|it| it.as_delta() < *duration);
            record
                .tally(&job.shape.queue, record.last_submission)
                .timed_out += usize::from(is_cut);
            let start = record.starts.get(&job.number);
            let wait = start.map(|start| (*start - job.submitted_at).as_seconds_f64());
            let gpus = Amounts::of(&job.shape.requests).gpus as u64;
            by_queue.entry(&job.shape.queue).or_default().push(wait);
            by_size.entry(gpus).or_default().push(wait);
        }

        let first = trace.first().map(|traced| traced.job.submitted_at);
        let seconds = (record.last_submission - first.unwrap_or_default()).as_seconds_f64();
        let mut queues = Vec::new();
        for (name, waits) in by_queue {
            let whole = self.whole(world, name);
            let part = |used: Amounts, seconds: f64| {
                let is_known = seconds > 0.0 && whole != Amounts::default();
                is_known.then(|| used.dominant_share(whole) / seconds)
            };
            let tally = record.tally(name, record.last_submission);
            queues.push(QueueReport {
                name: name.to_owned(),
                waits: Waits::of(&waits),
                utilisation: part(tally.used, seconds),
                utilisation_while_waiting: part(tally.used_while_waiting, tally.seconds_waiting),
                preemptions: tally.preemptions,
                timed_out: tally.timed_out,
            });
        }
        let sizes = by_size.into_iter().map(|(gpus, waits)| SizeReport {
            gpus,
            waits: Waits::of(&waits),
        });
        Report {
            queues,
            sizes: sizes.collect(),
            forecasts: self.forecast_every.map(|_| check_forecasts(&record)),
        }
    }

    /// The queue's own quota. If it has none, that of the nearest cohort will do, or else the nodes.
    fn whole(&self, world: &World, queue: &str) -> Amounts {
        let ledger = &world.catalogue.ledger;
        let path = ledger.tree().queue(queue).into_iter();
        let path = path.flat_map(|id| ledger.tree().path(id));
        let mut quotas = path.map(|member| Amounts::of(&ledger.total_quota(member)));
        let of_nodes = Amounts {
            gpus: self
                .nodes
                .map_or(0.0, |it| f64::from(it.count) * f64::from(it.gpus_each)),
            ..Amounts::default()
        };
        quotas
            .find(|it| *it != Amounts::default())
            .unwrap_or(of_nodes)
    }
}

fn check_forecasts(record: &Record) -> ForecastReport {
    let mut report = ForecastReport::default();
    for (number, expected) in &record.forecasts {
        if let Some(latest) = expected.latest {
            let start = record.starts.get(number);
            report.made += 1;
            report.held += usize::from(start.is_some_and(|start| *start <= latest));
            report.early += usize::from(start.is_some_and(|start| *start < expected.earliest));
        }
    }
    report
}
