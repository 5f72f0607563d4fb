//! Deals with the ticks that are due.
//!
//! A replica claims a schedule, submits the tick's job, and then records the tick. If it dies or
//! stalls in between, another claims the same tick. The job is submitted with an idempotency key
//! that names the tick, so it is still made only once.

use std::time::Duration;

use chrono::Utc;
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::job::spec::{Condition, Dependency};
use regatta_model::job::submission::Submission;
use regatta_model::schedule::{Overlap, Step, Tick};
use regatta_model::text::clean;

use super::Schedules;
use crate::app::shared::task_status::Pulse;
use crate::app::{Error, Result};
use crate::db;
use crate::db::auth::users;
use crate::db::schedules::{self, StoredSchedule};

const CLAIM_LASTS: Duration = Duration::from_secs(20);
/// With `overlap: queue`, a tick waits for no more jobs than this.
const MOST_AWAITED: usize = 100;

/// The id of the job that a tick has made, or why it has made none.
type Fired = std::result::Result<String, String>;

impl Schedules {
    pub async fn fire_due(&self, pulse: &Pulse) -> Result<()> {
        loop {
            let mut connection = self.db.main.acquire().await?;
            let Some(claimed) = schedules::claim_due(&mut connection, CLAIM_LASTS).await? else {
                return Ok(());
            };
            let now = db::now(&mut connection).await?;
            drop(connection);
            self.deal_with(&claimed, now).await?;
            pulse.beat();
        }
    }

    async fn deal_with(&self, claimed: &StoredSchedule, now: DateTime) -> Result<()> {
        let calendar = claimed.spec.calendar()?;
        let mut time = claimed.next_at.unwrap_or(now);
        let key = format!("schedule {} {}", claimed.id, time.timestamp());
        let fired = match self.jobs.first_job_with_key(&claimed.owner, &key).await? {
            Some(job) => Ok(job),
            None => match calendar.step(time, now, claimed.spec.catch_up) {
                Step::Fire => self.fire(claimed, time, &key).await?,
                Step::Miss { count, last } => {
                    let since = std::mem::replace(&mut time, last).format("%F %R UTC");
                    Err(format!(
                        "No server was at work in time. Missed ticks since {since}: {count}."
                    ))
                }
            },
        };
        if let Ok(job) = &fired
            && claimed.spec.overlap == Overlap::Replace
        {
            self.cancel_replaced(claimed, job).await?;
        }
        let tick = Tick {
            time,
            job: fired.clone().ok(),
            skipped: fired.err().map(|why| clean(&why)),
        };
        let mut connection = self.db.main.acquire().await?;
        Ok(
            schedules::record_tick(&mut connection, claimed, &tick, calendar.after(time).next())
                .await?,
        )
    }

    /// The old jobs go only once the new one exists, so that a refused tick costs no work.
    async fn cancel_replaced(&self, claimed: &StoredSchedule, successor: &str) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        let Some(owner) = users::caller(&mut connection, &claimed.owner).await? else {
            return Ok(());
        };
        let replaced = schedules::live_jobs_before(&mut connection, successor).await?;
        drop(connection);
        for id in replaced {
            match self.jobs.cancel_job(&owner, &id).await {
                Ok(_) | Err(Error::NotFound(_) | Error::Forbidden(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Fails only for what may pass, so that the tick is tried again.
    async fn fire(&self, claimed: &StoredSchedule, time: DateTime, key: &str) -> Result<Fired> {
        let owner = users::caller(&mut *self.db.main.acquire().await?, &claimed.owner).await?;
        let Some(owner) = owner else {
            return Ok(Err(format!("Its owner {} is disabled.", claimed.owner)));
        };
        match self.submit(claimed, &owner, time, key).await {
            Err(error @ (Error::Unavailable(_) | Error::Busy)) => Err(error),
            Err(error @ Error::Internal(_)) => {
                tracing::error!(%error, schedule = claimed.spec.name, "could not submit a schedule's job");
                Ok(Err("The server failed. Its log has the cause.".to_owned()))
            }
            Err(refusal) => Ok(Err(format!("Its job was refused: {refusal}"))),
            fired => fired,
        }
    }

    async fn submit(
        &self,
        claimed: &StoredSchedule,
        owner: &Caller,
        time: DateTime,
        key: &str,
    ) -> Result<Fired> {
        let spec = &claimed.spec;
        let mut job = spec.job_at(time);
        let mut connection = self.db.main.acquire().await?;
        let live = schedules::live_jobs(
            &mut connection,
            &owner.name,
            spec.job_set(),
            MOST_AWAITED as i64 + 1,
        )
        .await?;
        drop(connection);
        match (spec.overlap_at(time, Utc::now()), live.first()) {
            (Overlap::Allow, _) | (_, None) => {}
            (Overlap::Skip, Some(newest)) => {
                return Ok(Err(format!("Job {newest} had not ended.")));
            }
            (Overlap::Queue, _) if live.len() > MOST_AWAITED => {
                return Ok(Err(format!(
                    "More than {MOST_AWAITED} of its jobs had not ended."
                )));
            }
            (Overlap::Queue | Overlap::Replace, _) => {
                job.depends_on.extend(live.into_iter().map(|id| Dependency {
                    job: Some(id),
                    when: Some(Condition::Ended),
                    ..Dependency::default()
                }));
            }
        }
        let submitted = self
            .jobs
            .submit(owner, Submission::of(vec![job]), Some(key))
            .await?;
        Ok(submitted
            .jobs
            .into_iter()
            .next()
            .map(|job| job.id)
            .ok_or("It has made no job.".to_owned()))
    }
}
