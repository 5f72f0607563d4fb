//! What users, queues and cohorts have used, for turns by history and for budgets.
//!
//! Each setting that needs a sum gets a *gauge*, which the queues under it feed. Live runs accrue
//! by the clock. A run that ends is taken out again, and counts through its usage record, unless
//! the infrastructure lost it. A new gauge is *seeded* with the sum of the records so far.

pub(crate) mod budgets;
mod history;
mod meter;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

pub use meter::Weighing;
use meter::{Load, Meter};
use regatta_model::DateTime;
use regatta_model::queue::tree::MemberId;
use regatta_model::units::amounts::Amounts;

use crate::job::{RunningJob, Shape};
use crate::world::World;
use crate::world::setup::Catalogue;

/// What a run that has ended held, and when.
#[derive(Clone, Debug)]
pub struct UsageRecord {
    pub queue: String,
    pub owner: String,
    pub amounts: Amounts,
    pub times: Range<DateTime>,
}

/// The weighed hours of one user's records in one queue.
pub struct PastUse {
    pub queue: String,
    pub owner: String,
    pub hours: Amounts,
}

/// What a gauge adds up. Two gauges with the same subject have the same sums.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    weighing: Weighing,
    queues: BTreeSet<String>,
    by_user: bool,
}

#[derive(Clone, Debug)]
struct Gauge {
    subject: Arc<Subject>,
    is_seeded: bool,
    total: Meter,
    users: HashMap<String, Meter>,
}

impl Gauge {
    fn meters(&mut self) -> impl Iterator<Item = &mut Meter> {
        self.users.values_mut().chain([&mut self.total])
    }

    /// Changes the total, and the user's own meter.
    fn change(&mut self, user: &str, now: DateTime, change: impl Fn(&mut Meter, Weighing)) {
        let weighing = self.subject.weighing;
        let by_user = self.subject.by_user;
        let own = by_user.then(|| self.users.entry(user.to_owned()).or_default());
        for meter in own.into_iter().chain([&mut self.total]) {
            *meter = meter.at(weighing, now);
            change(meter, weighing);
        }
    }

    /// Reads one user's meter, or the total for `None`.
    fn read(&self, user: Option<&str>, now: DateTime) -> Meter {
        let meter = match user {
            Some(user) => self.users.get(user).copied().unwrap_or_default(),
            None => self.total,
        };
        meter.at(self.subject.weighing, now)
    }
}

/// The gauges that concern one queue or cohort, by their indexes.
#[derive(Clone, Debug, Default)]
struct Wiring {
    /// A queue feeds these.
    feeds: Vec<usize>,
    /// A queue's users take turns by this one.
    of_users: Option<usize>,
    /// The member takes turns in its cohort by this one.
    in_cohort: Option<usize>,
    budget: Option<usize>,
    /// What the use of its users or members is a share of.
    whole: Amounts,
}

/// It is cheap to clone, so that a pass can count its own admissions on a copy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Accounting {
    gauges: Vec<Arc<Gauge>>,
    wiring: Arc<[Wiring]>,
    /// When the next period of some budget begins.
    pub renews_at: Option<DateTime>,
}

impl Accounting {
    /// Makes the gauges that the catalogue calls for, with no live run. Those that there were before
    /// keep what ended runs have used.
    pub fn renewed(&self, catalogue: &Catalogue, now: DateTime) -> Self {
        let tree = catalogue.tree();
        let former: BTreeMap<&Subject, &Gauge> = self
            .gauges
            .iter()
            .map(|gauge| (gauge.subject.as_ref(), gauge.as_ref()))
            .collect();
        let mut gauges = Vec::new();
        let mut wiring = vec![Wiring::default(); tree.ids().len()];
        let mut renewals = Vec::new();

        for member in tree.ids() {
            let mut add_gauge = |weighing: Weighing, by_user: bool| {
                let mut queues = BTreeSet::new();
                for queue in tree.queues_under(member) {
                    wiring[queue.0].feeds.push(gauges.len());
                    queues.insert(tree.member(queue).name.clone());
                }
                let subject = Subject {
                    weighing,
                    queues,
                    by_user,
                };
                gauges.push(Arc::new(gauge_of(subject, &former)));
                gauges.len() - 1
            };
            let own_half_life = catalogue.half_life(member);
            let of_users = own_half_life
                .filter(|_| tree.is_queue(member))
                .map(|half_life| add_gauge(Weighing::HalfLife(half_life), true));
            let cohort = tree.member(member).parent;
            let in_cohort = cohort
                .and_then(|cohort| catalogue.half_life(cohort))
                .map(|half_life| add_gauge(Weighing::HalfLife(half_life), false));
            let budget = catalogue.budget(member).map(|budget| {
                let period = budget.period_at(now);
                renewals.push(period.end);
                let by_user = !regatta_model::is_default(&budget.per_user);
                add_gauge(Weighing::Since(period.start), by_user)
            });

            let own = &mut wiring[member.0];
            own.of_users = of_users;
            own.in_cohort = in_cohort;
            own.budget = budget;
            if own_half_life.is_some() {
                own.whole = history::whole_of(catalogue, member);
            }
        }
        Self {
            gauges,
            wiring: wiring.into(),
            renews_at: renewals.into_iter().min(),
        }
    }

    fn feed(
        &mut self,
        queue: MemberId,
        user: &str,
        now: DateTime,
        change: impl Fn(&mut Meter, Weighing),
    ) {
        for index in &self.wiring[queue.0].feeds {
            Arc::make_mut(&mut self.gauges[*index]).change(user, now, &change);
        }
    }

    pub fn start(&mut self, queue: MemberId, run: &RunningJob, now: DateTime) {
        self.feed(queue, &run.job.shape.owner, now, |meter, weighing| {
            meter.start(weighing, load_of(run));
        });
    }

    pub fn stop(&mut self, queue: MemberId, run: &RunningJob, now: DateTime) {
        self.feed(queue, &run.job.shape.owner, now, |meter, weighing| {
            meter.stop(weighing, load_of(run));
        });
    }

    /// Counts a run that begins now.
    pub fn admit(&mut self, queue: MemberId, shape: &Shape, now: DateTime) {
        self.feed(queue, &shape.owner, now, |meter, weighing| {
            let load = Load {
                amounts: Amounts::of(&shape.requests),
                since: now,
                until: shape.timeout.map(|timeout| now + timeout.as_delta()),
            };
            meter.start(weighing, load);
        });
    }
}

fn gauge_of(subject: Subject, former: &BTreeMap<&Subject, &Gauge>) -> Gauge {
    let Some(&former) = former.get(&subject) else {
        return Gauge {
            subject: Arc::new(subject),
            is_seeded: false,
            total: Meter::default(),
            users: HashMap::new(),
        };
    };
    let mut gauge = former.clone();
    gauge.meters().for_each(Meter::forget_live);
    gauge
}

fn load_of(run: &RunningJob) -> Load {
    let shape = &run.job.shape;
    Load {
        amounts: Amounts::of(&shape.requests),
        since: run.admitted_at,
        until: shape
            .timeout
            .map(|timeout| run.began_at() + timeout.as_delta()),
    }
}

impl World {
    /// Counts a run that has ended. Each record must come once, or else be part of a seed.
    pub fn add_usage(&mut self, record: &UsageRecord) {
        let Some(queue) = self.catalogue.tree().queue(&record.queue) else {
            return;
        };
        self.accounting
            .feed(queue, &record.owner, self.now, |meter, weighing| {
                meter.add_ended_run(weighing, record.amounts, &record.times);
            });
    }

    /// The ways of weighing for which the records are yet to be added up.
    pub fn unseeded(&self) -> BTreeSet<Weighing> {
        let gauges = self.accounting.gauges.iter();
        let unseeded = gauges.filter(|gauge| !gauge.is_seeded);
        unseeded.map(|gauge| gauge.subject.weighing).collect()
    }

    /// Answers one entry of [`Self::unseeded`] with the sums of all records up to now.
    pub fn seed(&mut self, weighing: Weighing, sums: &[PastUse]) {
        let is_wanted = |gauge: &Gauge| !gauge.is_seeded && gauge.subject.weighing == weighing;
        let Accounting { gauges, wiring, .. } = &mut self.accounting;
        for gauge in gauges.iter_mut().filter(|gauge| is_wanted(gauge)) {
            Arc::make_mut(gauge).meters().for_each(Meter::forget_ended);
        }
        for sum in sums {
            let queue = self.catalogue.tree().queue(&sum.queue);
            for &index in queue.iter().flat_map(|queue| &wiring[queue.0].feeds) {
                if is_wanted(&gauges[index]) {
                    let gauge = Arc::make_mut(&mut gauges[index]);
                    gauge.change(&sum.owner, self.now, |meter, _| meter.add_ended(sum.hours));
                }
            }
        }
        for gauge in gauges.iter_mut().filter(|gauge| is_wanted(gauge)) {
            Arc::make_mut(gauge).is_seeded = true;
        }
    }
}
