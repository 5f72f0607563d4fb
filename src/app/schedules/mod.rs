//! Creating, showing and changing schedules. [`firing`] deals with their ticks.

mod firing;

use chrono::Utc;
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::job::submission::Submission;
use regatta_model::page::{Page, Paging};
use regatta_model::problem::ValidationErrors;
use regatta_model::schedule::{Schedule, ScheduleSpec};
use serde_json::json;

use crate::app::auth::authorize::{Action, Resource, authorize, reachable_account};
use crate::app::jobs::Jobs;
use crate::app::shared::named::patched;
use crate::app::{Error, Result};
use crate::db::auth::{audit, users};
use crate::db::schedules::{self, StoredSchedule};
use crate::db::{Connection, Db};

const MOST_PER_USER: i64 = 100;
const NEXT_SHOWN: usize = 5;
const TICKS_SHOWN: i64 = 20;

pub struct Schedules {
    pub(super) db: Db,
    pub(super) jobs: Jobs,
}

impl Schedules {
    pub async fn create(&self, caller: &Caller, spec: ScheduleSpec) -> Result<Schedule> {
        authorize(caller, Action::Submit, Resource::Queue(spec.job.queue()))?;
        let next_at = first_tick(&spec)?;
        self.check_job(caller, &spec).await?;
        let mut tx = self.db.main.begin().await?;
        if schedules::count_of(&mut tx, &caller.name).await? >= MOST_PER_USER {
            let detail = format!("You have {MOST_PER_USER} schedules already. Delete one first.");
            return Err(Error::Conflict {
                code: "too_many",
                detail,
            });
        }
        if !schedules::insert(&mut tx, &caller.name, &spec, next_at).await? {
            return Err(Error::exists("schedule", &spec.name));
        }
        audit::record(
            &mut tx,
            &caller.name,
            "schedule.create",
            &spec.name,
            json!({"cron": spec.cron}),
        )
        .await?;
        tx.commit().await?;
        self.get(caller, &spec.name).await
    }

    /// Lists the caller's own schedules, or everyone's for an administrator.
    pub async fn list(&self, caller: &Caller, paging: &Paging) -> Result<Page<Schedule>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        let mut found = Vec::new();
        for stored in
            schedules::find(&mut connection, reachable_account(caller), None, &window).await?
        {
            found.push(view(&mut connection, stored, 1).await?);
        }
        Ok(window.page(found, |schedule| schedule.spec.name.clone()))
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<Schedule> {
        let stored = self.find(caller, name).await?;
        view(&mut *self.db.main.acquire().await?, stored, TICKS_SHOWN).await
    }

    pub async fn update(&self, caller: &Caller, name: &str, patch: Document) -> Result<Schedule> {
        let old = self.find(caller, name).await?;
        let spec = patched(&old.spec.0, patch)?;
        let next_at = first_tick(&spec)?;
        if spec.job != old.spec.job {
            // The job will run with its owner's rights, whoever has changed it.
            let owner = users::caller(&mut *self.db.main.acquire().await?, &old.owner).await?;
            let owner = owner.ok_or_else(|| {
                Error::invalid("job", "cannot change while its owner is disabled")
            })?;
            self.check_job(&owner, &spec).await?;
        }
        let has_new_times = spec.cron != old.spec.cron
            || spec.time_zone != old.spec.time_zone
            || spec.paused != old.spec.paused;
        let mut tx = self.db.main.begin().await?;
        if !schedules::update(&mut tx, &old, &spec, has_new_times.then_some(next_at)).await? {
            return Err(Error::unavailable("the schedule was changed meanwhile"));
        }
        let detail = json!({"owner": old.owner, "cron": spec.cron, "paused": spec.paused});
        audit::record(&mut tx, &caller.name, "schedule.update", name, detail).await?;
        tx.commit().await?;
        self.get(caller, name).await
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        let stored = self.find(caller, name).await?;
        let mut tx = self.db.main.begin().await?;
        schedules::delete(&mut tx, stored.id).await?;
        audit::record(
            &mut tx,
            &caller.name,
            "schedule.delete",
            name,
            json!({"owner": stored.owner}),
        )
        .await?;
        Ok(tx.commit().await?)
    }

    async fn find(&self, caller: &Caller, name: &str) -> Result<StoredSchedule> {
        let first_page = Paging::default().window()?;
        let mut connection = self.db.main.acquire().await?;
        let mut found = schedules::find(
            &mut connection,
            reachable_account(caller),
            Some(name),
            &first_page,
        )
        .await?;
        found
            .pop()
            .ok_or_else(|| Error::not_found("schedule", name))
    }

    /// Refuses now what each tick would be refused for.
    async fn check_job(&self, owner: &Caller, spec: &ScheduleSpec) -> Result<()> {
        let submission = Submission::of(vec![spec.job_at(Utc::now())]);
        match self.jobs.check_submission(owner, submission).await {
            Err(Error::Invalid(of_job)) => {
                let mut errors = ValidationErrors::default();
                errors.nest("job", of_job);
                Err(errors.into())
            }
            other => other,
        }
    }
}

fn first_tick(spec: &ScheduleSpec) -> Result<Option<DateTime>> {
    Ok(spec
        .calendar()?
        .after(Utc::now())
        .next()
        .filter(|_| !spec.paused))
}

async fn view(connection: &mut Connection, stored: StoredSchedule, ticks: i64) -> Result<Schedule> {
    let mut next = Vec::new();
    if let Some(first) = stored.next_at
        && let Ok(calendar) = stored.spec.calendar()
    {
        next.push(first);
        next.extend(calendar.after(first).take(NEXT_SHOWN - 1));
    }
    Ok(Schedule {
        ticks: schedules::ticks(connection, stored.id, ticks).await?,
        spec: stored.spec.0,
        owner: stored.owner,
        next,
        created_at: stored.created_at,
    })
}
