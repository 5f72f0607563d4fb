//! A job's runs, tasks and events.

use regatta_model::auth::Caller;
use regatta_model::job::event::Event;
use regatta_model::job::run::{Run, Task};
use regatta_model::page::{Page, Paging};
use regatta_model::reason::Reason;

use super::Jobs;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::db::runs::preemptions::{self, Preemption};
use crate::db::runs::{self, tasks};
use crate::db::{Connection, events, jobs};

impl Jobs {
    pub async fn runs(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Run>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        authorize_job(
            caller,
            Action::Read,
            id,
            jobs::standing(&mut connection, id).await?,
        )?;
        let mut found = runs::of_job(&mut connection, id, &window).await?;
        let preemptors = Preemptors::known_to(&mut connection, caller, id).await?;
        for run in &mut found {
            if let Some(outcome) = &mut run.outcome {
                preemptors.name_in(&mut outcome.reason, run.attempt);
            }
        }
        Ok(window.page(found, |run| run.attempt))
    }

    /// Of one run, or of all.
    pub async fn tasks(
        &self,
        caller: &Caller,
        id: &str,
        run: Option<i32>,
        paging: &Paging,
    ) -> Result<Page<Task>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        authorize_job(
            caller,
            Action::Read,
            id,
            jobs::standing(&mut connection, id).await?,
        )?;
        let found = tasks::of_job(&mut connection, id, run, &window).await?;
        Ok(window
            .page(found, |(number, _)| *number)
            .map(|(_, task)| task))
    }

    pub async fn events(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Event>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        authorize_job(
            caller,
            Action::Read,
            id,
            jobs::standing(&mut connection, id).await?,
        )?;
        let mut found = events::of_job(&mut connection, id, &window).await?;
        let preemptors = Preemptors::known_to(&mut connection, caller, id).await?;
        for event in &mut found {
            preemptors.name_in(&mut event.reason, event.attempt);
        }
        Ok(window.page(found, |event| event.sequence))
    }
}

/// The jobs of other queues for which a job was preempted. A stored reason does not name them, since not everyone who
/// reads it has a role on their queues.
struct Preemptors(Vec<Preemption>);

impl Preemptors {
    async fn known_to(connection: &mut Connection, caller: &Caller, job: &str) -> Result<Self> {
        let mut all = preemptions::of_job(connection, job).await?;
        all.retain(|preemption| {
            authorize(caller, Action::Read, Resource::Queue(&preemption.for_queue)).is_ok()
        });
        Ok(Self(all))
    }

    fn name_in(&self, reason: &mut Reason, attempt: i32) {
        if let Some(preemption) = self
            .0
            .iter()
            .find(|preemption| preemption.attempt == attempt)
        {
            reason.message =
                regatta_scheduler::name_preemptor(&reason.message, &preemption.for_job);
        }
    }
}
