//! Lists of jobs. A page of large jobs can come to a gigabyte, so its jobs are loaded a slice at a time.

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

/// How much memory the jobs of one slice take, unless a single job takes more.
const SLICE_BYTES: usize = 6 << 20;
/// A job is held as a row, as a value and as its answer.
pub const COPIES: usize = 3;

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
        let jobs = search::get(&mut *self.db.main.acquire().await?, &ids, Detail::Brief).await?;
        listing.remaining.drain(..ids.len());
        Ok(jobs)
    }

    /// The page ends early if its jobs are large.
    pub async fn list_jobs(
        &self,
        caller: &Caller,
        filter: &JobFilter,
        paging: &Paging,
    ) -> Result<Page<Job>> {
        let mut listing = self.find_jobs(caller, filter, paging).await?;
        let items = self.load_slice(&mut listing).await?;
        // A cursor holds the number that the next page's jobs are below.
        let rest = listing
            .remaining
            .front()
            .map(|next| encode_cursor(next.number + 1));
        Ok(Page {
            items,
            next_cursor: rest.or(listing.next_cursor),
        })
    }

    /// The first of a queue's waiting jobs that the caller may see.
    pub async fn next_in_line(&self, caller: &Caller, queue: &str, most: i64) -> Result<Vec<Job>> {
        let owner = Some(caller.name.as_str())
            .filter(|_| authorize(caller, Action::Read, Resource::JobsIn(queue)).is_err());
        let mut connection = self.searches.begin(&caller.name).await?;
        let ids = admission::first_in_line(&mut connection, queue, owner, most).await?;
        let found = search::measure(&mut connection, &ids, Detail::Brief).await?;
        drop(connection);
        self.load_slice(&mut Listing {
            remaining: found.into(),
            next_cursor: None,
        })
        .await
    }

    /// Loads stored jobs whole, once there is memory for them.
    pub async fn load_jobs(&self, ids: &[String]) -> Result<Vec<Job>> {
        memory::reserve(COPIES * self.footprint_of(ids).await?).await?;
        Ok(search::get(&mut *self.db.main.acquire().await?, ids, Detail::Whole).await?)
    }

    pub async fn footprint_of(&self, ids: &[String]) -> Result<usize> {
        let found =
            search::measure(&mut *self.db.main.acquire().await?, ids, Detail::Whole).await?;
        Ok(found.iter().map(Found::footprint).sum())
    }
}
