//! A job's runs, tasks and events.

use super::jobs::{Access, authorise};
use super::{Result, Service};
use crate::model::access::Caller;
use crate::model::event::Event;
use crate::model::page::{Page, Paging};
use crate::model::run::{Run, Task};
use crate::store::{events, jobs, runs, tasks};

impl Service {
    pub async fn runs(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Run>> {
        let (mut db, window) = (self.store.main.acquire().await?, paging.window()?);
        authorise(caller, id, jobs::standing(&mut db, id).await?, Access::Read)?;
        Ok(window.page(runs::of_job(&mut db, id, &window).await?, |run| run.attempt))
    }

    /// Of one run, or of all.
    pub async fn tasks(&self, caller: &Caller, id: &str, run: Option<i32>, paging: &Paging) -> Result<Page<Task>> {
        let (mut db, window) = (self.store.main.acquire().await?, paging.window()?);
        authorise(caller, id, jobs::standing(&mut db, id).await?, Access::Read)?;
        let found = tasks::of_job(&mut db, id, run, &window).await?;
        Ok(window.page(found, |(number, _)| *number).map(|(_, task)| task))
    }

    pub async fn events(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<Event>> {
        let (mut db, window) = (self.store.main.acquire().await?, paging.window()?);
        authorise(caller, id, jobs::standing(&mut db, id).await?, Access::Read)?;
        Ok(window.page(events::of_job(&mut db, id, &window).await?, |event| event.sequence))
    }
}
