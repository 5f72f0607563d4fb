//! Adding up use over time.

use std::f64::consts::LN_2;

use regatta_model::DateTime;
use regatta_model::units::amounts::Amounts;
use regatta_model::units::duration::Period;

/// How much an hour of the past counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weighing {
    /// It counts half for each such period that has passed since.
    HalfLife(Period),
    /// It counts in full if it was after this time, and otherwise not at all.
    Since(DateTime),
}

pub fn hours_between(start: DateTime, end: DateTime) -> f64 {
    (end - start).as_seconds_f64() / 3600.0
}

pub fn hours_of(period: Period) -> f64 {
    period.0.as_secs_f64() / 3600.0
}

impl Weighing {
    /// What is left at `now` of what counted as 1 at `then`.
    fn decay(self, then: DateTime, now: DateTime) -> f64 {
        match self {
            Self::HalfLife(half_life) => (-hours_between(then, now) / hours_of(half_life)).exp2(),
            Self::Since(_) => 1.0,
        }
    }

    /// How many hours the time from `start` to `end` counts as at `now`.
    fn hours(self, start: DateTime, end: DateTime, now: DateTime) -> f64 {
        match self {
            Self::HalfLife(half_life) => {
                hours_of(half_life) / LN_2 * (self.decay(end, now) - self.decay(start, now))
            }
            Self::Since(origin) => hours_between(start.max(origin), end.max(origin)),
        }
    }
}

/// What one live run adds to a meter.
#[derive(Clone, Copy)]
pub struct Load {
    pub amounts: Amounts,
    pub since: DateTime,
    /// When its timeout passes.
    pub until: Option<DateTime>,
}

/// The use of one user, queue or cohort. The sums are in hours, as they stood at `at`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    at: DateTime,
    /// What runs that have ended have used.
    ended: Amounts,
    live: Live,
}

#[derive(Clone, Copy, Debug, Default)]
struct Live {
    runs: u32,
    used: Amounts,
    held: Amounts,
    /// What the runs that have a timeout hold, and what they may still use.
    held_with_timeout: Amounts,
    set_aside: Amounts,
}

impl Meter {
    /// The meter as it stands at a later time.
    pub fn at(mut self, weighing: Weighing, now: DateTime) -> Self {
        let decay = weighing.decay(self.at, now);
        let live = &mut self.live;
        self.ended = self.ended * decay;
        live.used = live.used * decay + live.held * weighing.hours(self.at, now, now);
        live.set_aside = live.set_aside - live.held_with_timeout * hours_between(self.at, now);
        self.at = now;
        self
    }

    pub fn used(&self) -> Amounts {
        self.ended + self.live.used
    }

    pub fn held(&self) -> Amounts {
        self.live.held
    }

    pub fn set_aside(&self) -> Amounts {
        self.live.set_aside
    }

    pub fn add_ended(&mut self, hours: Amounts) {
        self.ended += hours;
    }

    pub fn add_ended_run(
        &mut self,
        weighing: Weighing,
        amounts: Amounts,
        times: &std::ops::Range<DateTime>,
    ) {
        self.ended += amounts * weighing.hours(times.start, times.end, self.at);
    }

    pub fn forget_ended(&mut self) {
        self.ended = Amounts::default();
    }

    pub fn forget_live(&mut self) {
        self.live = Live::default();
    }

    pub fn start(&mut self, weighing: Weighing, load: Load) {
        self.live.runs += 1;
        self.add(weighing, load, load.amounts);
    }

    /// Undoes [`Self::start`]. What the run has used comes back with its record.
    pub fn stop(&mut self, weighing: Weighing, load: Load) {
        self.live.runs -= 1;
        if self.live.runs == 0 {
            // This also clears what rounding has left.
            self.forget_live();
        } else {
            self.add(weighing, load, load.amounts * -1.0);
        }
    }

    fn add(&mut self, weighing: Weighing, load: Load, amounts: Amounts) {
        let live = &mut self.live;
        live.held += amounts;
        live.used += amounts * weighing.hours(load.since, self.at, self.at);
        if let Some(until) = load.until {
            live.held_with_timeout += amounts;
            live.set_aside += amounts * hours_between(self.at, until);
        }
    }
}
