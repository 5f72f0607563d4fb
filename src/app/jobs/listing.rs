//! Finding and loading jobs.
//!
//! A page of large jobs can come to a gigabyte, so its jobs are found first, and then loaded a
//! slice at a time.

use std::collections::VecDeque;

use regatta_model::auth::Caller;
use regatta_model::job::{Job, JobFilter};
use regatta_model::page::{Page, Paging, encode_cursor};

use super::Jobs;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize, visible_jobs};
use crate::app::shared::memory;
use crate::db::jobs::search::{self, Detail, Found};
use crate::db::scheduling::admission;

/// The jobs of one slice take this much memory, unless a single job takes more.
const SLICE_BYTES: usize = 6 << 20;
/// A job is held in memory three times: as a row, as a value and as its answer.
const COPIES: usize = 3;

/// A page of jobs that have been found, and are yet to be loaded.
pub struct Listing {
    remaining: VecDeque<Found>,
    pub next_cursor: Option<String>,
}

impl Listing {
    pub fn is_finished(&self) -> bool {
        self.remaining.is_empty()
    }
}

impl Jobs {
    /// Finds one page of jobs, to be loaded with [`Self::load_slice`].
    pub async fn find_jobs(
        &self,
        caller: &Caller,
        filter: &JobFilter,
        paging: &Paging,
    ) -> Result<Listing> {
        let window = paging.window()?;
        let mut connection = self.searches.begin(&caller.name).await?;
        let found = search::find(&mut connection, &visible_jobs(caller), filter, &window).await?;
        let page = window.page(found, |job| job.number);
        Ok(Listing {
            remaining: page.items.into(),
            next_cursor: page.next_cursor,
        })
    }

    /// Loads the next jobs of a listing. If this fails, it can be tried again.
    pub async fn load_slice(&self, listing: &mut Listing) -> Result<Vec<Job>> {
        let mut ids = Vec::new();
        let mut bytes = 0;
        for job in &listing.remaining {
            if !ids.is_empty() && bytes + job.footprint() > SLICE_BYTES {
                break;
            }
            ids.push(job.id.clone());
            bytes += job.footprint();
        }
        memory::reserve(COPIES * bytes).await?;
        let mut connection = self.db.main.acquire().await?;
        let jobs = search::get(&mut connection, &ids, Detail::Brief).await?;
        listing.remaining.drain(..ids.len());
        Ok(jobs)
    }

    /// Finds and loads one page of jobs. The page ends early if its jobs are large.
    pub async fn list_jobs(
        &self,
        caller: &Caller,
        filter: &JobFilter,
        paging: &Paging,
    ) -> Result<Page<Job>> {
        let mut listing = self.find_jobs(caller, filter, paging).await?;
        let items = self.load_slice(&mut listing).await?;
        let next_cursor = match listing.remaining.front() {
            // A cursor holds the number that the next page's jobs are below.
            Some(next) => Some(encode_cursor(next.number + 1)),
            None => listing.next_cursor,
        };
        Ok(Page { items, next_cursor })
    }

    /// Returns the first of a queue's waiting jobs that the caller may see.
    pub async fn next_in_line(&self, caller: &Caller, queue: &str, limit: i64) -> Result<Vec<Job>> {
        let may_see_all = authorize(caller, Action::Read, Resource::JobsIn(queue)).is_ok();
        let only_owner = if may_see_all {
            None
        } else {
            Some(caller.name.as_str())
        };
        let mut connection = self.searches.begin(&caller.name).await?;
        let ids = admission::first_in_line(&mut connection, queue, only_owner, limit).await?;
        let found = search::measure(&mut connection, &ids, Detail::Brief).await?;
        drop(connection);

        let mut listing = Listing {
            remaining: found.into(),
            next_cursor: None,
        };
        self.load_slice(&mut listing).await
    }

    /// Loads stored jobs whole, once there is memory for them.
    pub(super) async fn load_jobs(&self, ids: &[String]) -> Result<Vec<Job>> {
        self.reserve_for_loading(ids).await?;
        let mut connection = self.db.main.acquire().await?;
        Ok(search::get(&mut connection, ids, Detail::Whole).await?)
    }

    /// Waits until there is memory for loading these jobs whole and answering with them.
    pub(super) async fn reserve_for_loading(&self, ids: &[String]) -> Result<()> {
        let footprint = self.footprint_of(ids).await?;
        memory::reserve(COPIES * footprint).await
    }

    /// Estimates how much memory one copy of these jobs takes.
    pub(super) async fn footprint_of(&self, ids: &[String]) -> Result<usize> {
        let mut connection = self.db.main.acquire().await?;
        let found = search::measure(&mut connection, ids, Detail::Whole).await?;
        Ok(found.iter().map(Found::footprint).sum())
    }
}
