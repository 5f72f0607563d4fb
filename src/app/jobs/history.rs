//! Listing a job's runs, tasks and events.

use regatta_model::auth::Caller;
use regatta_model::job::event::Event;
use regatta_model::job::run::{Run, Task};
use regatta_model::page::{Page, Paging};
use regatta_model::reason::Reason;

use super::Jobs;
use super::access::check_may_read;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::db::runs::preemptions::{self, Preemption};
use crate::db::runs::{self, tasks};
use crate::db::{Connection, events};

impl Jobs {
    pub async fn runs(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Run>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, id).await?;
        let mut found = runs::of_job(&mut connection, id, &window).await?;
        let preemptors = Preemptors::visible_to(&mut connection, caller, id).await?;
        for run in &mut found {
            if let Some(outcome) = &mut run.outcome {
                preemptors.name_in(&mut outcome.reason, run.attempt);
            }
        }
        Ok(window.page(found, |run| run.attempt))
    }

    /// Lists the tasks of one run, or of all the job's runs if `run` is `None`.
    pub async fn tasks(
        &self,
        caller: &Caller,
        id: &str,
        run: Option<i32>,
        paging: &Paging,
    ) -> Result<Page<Task>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, id).await?;
        let found = tasks::of_job(&mut connection, id, run, &window).await?;
        let page = window.page(found, |row| row.number);
        let mut page = page.map(|row| row.task);
        tasks::add_last_output(&mut connection, id, &mut page.items).await?;
        Ok(page)
    }

    pub async fn events(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Event>> {
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, id).await?;
        let mut found = events::of_job(&mut connection, id, &window).await?;
        let preemptors = Preemptors::visible_to(&mut connection, caller, id).await?;
        for event in &mut found {
            preemptors.name_in(&mut event.reason, event.attempt);
        }
        Ok(window.page(found, |event| event.sequence))
    }
}

/// The jobs of other queues for which a job was preempted.
///
/// A stored reason does not name them, since not everyone who reads it has a role on their queues.
struct Preemptors {
    preemptions: Vec<Preemption>,
}

impl Preemptors {
    async fn visible_to(connection: &mut Connection, caller: &Caller, job: &str) -> Result<Self> {
        let mut preemptions = preemptions::of_job(connection, job).await?;
        preemptions.retain(|preemption| {
            authorize(caller, Action::Read, Resource::Queue(&preemption.for_queue)).is_ok()
        });
        Ok(Self { preemptions })
    }

    /// Adds the preemptor's id to a reason of this attempt, if the attempt was preempted.
    fn name_in(&self, reason: &mut Reason, attempt: i32) {
        let found = self.preemptions.iter().find(|row| row.attempt == attempt);
        if let Some(preemption) = found {
            reason.message =
                regatta_scheduler::name_preemptor(&reason.message, &preemption.for_job);
        }
    }
}
