//! Working out forecasts on a copy of the world, so that admission never waits for them.
//!
//! One *round* gives the forecasts of all the jobs that it holds, and is made only when somebody
//! asks. A request waits for a round if rounds are quick. If they are slow, it gets the last one's
//! answer, and the next is made in the background. Each round is followed by a rest, so that questions
//! about many long lines cannot keep a core busy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::job::explanation::Forecast;
use regatta_scheduler::forecast::{Forecasts, TOO_FAR_BACK, TypicalTimes};
use regatta_scheduler::{Job, Shape, Versions, WaitingJob, World};
use tokio::sync::OwnedMutexGuard;

use super::Scheduling;
use super::lines::{self, Depth, SHALLOW};
use super::shapes::Shapes;
use crate::app::Result;
use crate::app::shared::threads::off_thread;
use crate::db::jobs::longest_seconds;
use crate::db::jobs::submissions::NewJob;
use crate::db::scheduling::accounts;

/// A round reads this far back in the line that was asked about.
pub const LAST_FORECAST_POSITION: usize = 5000;
/// The other lines share this many jobs among them.
const JOBS_OF_OTHER_LINES: usize = 15_000;
/// Each of a round's three runs forward may take this long.
const TIME_PER_RUN: Duration = Duration::from_secs(1);
const QUICK: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A round answers for this many times as long as it took, whatever has changed since.
const PACE: u32 = 10;
/// It answers for this long while nothing changes, or while a slow round is under way.
const LONGEST_USE: Duration = Duration::from_secs(120);

struct Round {
    forecasts: Forecasts,
    versions: Versions,
    /// The queues with jobs further back than the round has read.
    partial_lines: BTreeSet<String>,
    began: Instant,
    took: Duration,
}

#[derive(Default)]
pub struct Forecaster {
    latest: Mutex<Option<Arc<Round>>>,
    /// One round is made at a time.
    turn: Arc<tokio::sync::Mutex<()>>,
}

/// A waiting job, and the world in which it was asked about.
pub struct Question {
    pub job: Job,
    pub versions: Versions,
    pub now: DateTime,
}

impl Round {
    fn answer(&self, question: &Question) -> Option<Forecast> {
        let is_usable = self.began.elapsed() < LONGEST_USE;
        let forecast = self.forecasts.for_job(&question.job.id, question.now);
        forecast.filter(|_| is_usable)
    }

    fn is_resting(&self) -> bool {
        self.began.elapsed() < self.took * PACE
    }
}

/// What a round starts from.
struct Start {
    world: World,
    typical_times: TypicalTimes,
}

impl Scheduling {
    pub(super) async fn forecast(self: &Arc<Self>, question: Question) -> Forecast {
        let forecaster = &self.forecaster;
        let latest = forecaster.latest.lock().clone();
        let last_answer = latest.as_ref().and_then(|round| round.answer(&question));
        let queue = question.job.shape.queue.clone();
        let under_way = || Forecast::unknown("It is being worked out. Ask again in a minute.");

        if let Some(round) = &latest {
            let is_current = round.versions == question.versions || round.is_resting();
            if is_current && let Some(forecast) = last_answer {
                return forecast;
            }
            if round.is_resting() && round.partial_lines.contains(&queue) {
                return under_way();
            }
            if round.took > QUICK {
                if !round.is_resting()
                    && let Ok(turn) = forecaster.turn.clone().try_lock_owned()
                {
                    tokio::spawn(self.clone().make_round(queue, turn));
                }
                return last_answer.unwrap_or_else(under_way);
            }
        }

        let asked_at = Instant::now();
        let answer_since_then = || {
            let round = forecaster.latest.lock().clone()?;
            round.answer(&question).filter(|_| round.began >= asked_at)
        };
        let waiting = async {
            let turn = forecaster.turn.clone().lock_owned().await;
            if answer_since_then().is_none() {
                // The round goes on if the request does not wait for its end.
                let _ = tokio::spawn(self.clone().make_round(queue, turn)).await;
            }
        };
        let _ = tokio::time::timeout(LONGEST_WAIT, waiting).await;
        answer_since_then()
            .or(last_answer)
            .unwrap_or_else(under_way)
    }

    async fn make_round(self: Arc<Self>, queue: String, _turn: OwnedMutexGuard<()>) {
        let began = Instant::now();
        let making = async {
            let start = self.start_of_round(&queue).await?;
            off_thread(move || Round {
                forecasts: start.run(None),
                versions: start.world.versions(),
                partial_lines: start.world.partial_lines(),
                began,
                took: began.elapsed(),
            })
            .await
        };
        match making.await {
            Ok(round) => *self.forecaster.latest.lock() = Some(Arc::new(round)),
            Err(error) => tracing::warn!(%error, "could not work out forecasts"),
        }
    }

    /// Says when a job would start if it were submitted now.
    pub async fn forecast_for_new(&self, caller: &Caller, new: &NewJob) -> Result<Forecast> {
        let spec = &new.family.first;
        let is_put_off = spec
            .not_before
            .is_some_and(|time| time > chrono::Utc::now());
        if new.dependency_count > 0 || is_put_off {
            return Ok(Forecast::unknown(super::explain::NOT_IN_LINE));
        }
        let turn = self.forecaster.turn.clone().lock_owned();
        let Ok(turn) = tokio::time::timeout(LONGEST_WAIT, turn).await else {
            return Ok(Forecast::unknown("Other forecasts are being worked out."));
        };
        let mut start = self.start_of_round(spec.queue()).await?;
        let job = Job {
            id: new.id.clone(),
            number: i64::MAX,
            priority: spec.priority.0,
            submitted_at: start.world.now(),
            shape: Arc::new(Shape {
                queue: spec.queue().to_owned(),
                owner: caller.name.clone(),
                requests: new.family.requests.clone(),
                demand: new.family.demand.clone(),
                timeout: spec.timeout,
                longest: longest_seconds(spec).map(super::shapes::period),
                is_protected: !spec.is_preemptible(),
            }),
        };
        off_thread(move || {
            let _turn = turn;
            start.world.enqueue(WaitingJob::new(job.clone()));
            let forecast = start.run(Some(&job.id)).for_job(&job.id, job.submitted_at);
            forecast.unwrap_or_else(|| Forecast::unknown(TOO_FAR_BACK))
        })
        .await
    }

    /// Copies the world, and reads more of its lines than passes need.
    async fn start_of_round(&self, queue: &str) -> Result<Start> {
        let mirror = self.current_mirror().await?;
        let mut world = off_thread(move || mirror.world.clone()).await?;
        let mut others: BTreeSet<String> = world.partial_lines();
        let own: BTreeSet<String> = others.take(queue).into_iter().collect();
        let jobs_of_each = JOBS_OF_OTHER_LINES / others.len().max(1);
        if jobs_of_each <= SHALLOW.jobs {
            others.clear();
        }

        let mut tx = self.db.main.begin_keyed().await?;
        let mut shapes = Shapes::default();
        let mut read = lines::Lines::new();
        for (queues, jobs) in [(own, LAST_FORECAST_POSITION), (others, jobs_of_each)] {
            let depth = Depth {
                jobs: jobs.min(LAST_FORECAST_POSITION),
                ..SHALLOW
            };
            read.extend(lines::read(&mut tx, &queues, depth, &mut shapes).await?);
        }
        let typical_times = accounts::typical_times(&mut tx).await?;
        tx.commit().await?;
        world.lengthen_lines(read);
        Ok(Start {
            world,
            typical_times,
        })
    }
}

impl Start {
    fn run(&self, target: Option<&str>) -> Forecasts {
        let mut began = [None; 3];
        Forecasts::of(&self.world, &self.typical_times, target, |run| {
            began[run].get_or_insert_with(Instant::now).elapsed() > TIME_PER_RUN
        })
    }
}

#[cfg(test)]
mod tests {
    use regatta_model::input::{Document, decode};
    use serde_json::json;

    use super::*;
    use crate::app::rig::Rig;

    /// Makes a round that holds no job, and rests for as long as the test runs.
    fn resting_round(partial_line: &str) -> Arc<Round> {
        let start = Start {
            world: World::default(),
            typical_times: TypicalTimes::default(),
        };
        Arc::new(Round {
            forecasts: start.run(None),
            versions: start.world.versions(),
            partial_lines: BTreeSet::from([partial_line.to_owned()]),
            began: Instant::now() + Duration::from_secs(3600),
            took: QUICK,
        })
    }

    #[tokio::test]
    async fn a_rest_is_cut_short_for_a_new_job_but_not_to_read_further_back() {
        let rig = Rig::new().await;
        let spec = decode(&Document::from(&json!({"image": "x"}))).unwrap();
        let id = rig.submit(vec![spec]).await.remove(0).id;
        let scheduling = &rig.app.scheduling;
        let forecaster = &scheduling.forecaster;

        for (partial_line, makes_round) in [("default", false), ("other", true)] {
            let resting = resting_round(partial_line);
            *forecaster.latest.lock() = Some(resting.clone());
            scheduling.explain(&rig.root, &id).await.unwrap();

            let _no_round_under_way = forecaster.turn.lock().await;
            let latest = forecaster.latest.lock().clone().unwrap();
            assert_eq!(!Arc::ptr_eq(&latest, &resting), makes_round);
        }
        rig.close().await;
    }
}
