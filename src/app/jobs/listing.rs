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
use crate::app::auth::authorize::visible_jobs;
use crate::app::shared::memory;
use crate::db::jobs::search::{self, Detail, Match, Measured, RecentNames};

/// The jobs of one slice take this much memory, unless a single job takes more.
const SLICE_BYTES: usize = 6 << 20;
/// A job is held in memory three times: as a row, as a value and as its answer.
const COPIES: usize = 3;
/// Measuring a large job takes milliseconds, and other users wait for the connection meanwhile.
const MEASURED_AT_ONCE: usize = 50;

/// A page of jobs that have been found, and are yet to be loaded.
pub struct Listing {
    /// The user whose turns at the database it takes.
    user: String,
    /// These jobs come next.
    measured: VecDeque<Measured>,
    unmeasured: VecDeque<Match>,
    pub next_cursor: Option<String>,
}

impl Listing {
    pub fn is_finished(&self) -> bool {
        self.next_number().is_none()
    }

    fn next_number(&self) -> Option<i64> {
        let of_measured = self.measured.front().map(|job| job.number);
        of_measured.or(self.unmeasured.front().map(|job| job.number))
    }

    fn has_measured_a_slice(&self) -> bool {
        let bytes: usize = self.measured.iter().map(Measured::footprint).sum();
        self.unmeasured.is_empty() || bytes >= SLICE_BYTES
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
            user: caller.name.clone(),
            measured: VecDeque::new(),
            unmeasured: page.items.into(),
            next_cursor: page.next_cursor,
        })
    }

    /// Loads the next jobs of a listing. If this fails, it can be tried again.
    pub async fn load_slice(&self, listing: &mut Listing) -> Result<Vec<Job>> {
        while !listing.has_measured_a_slice() {
            self.measure_more(listing).await?;
        }
        let mut ids = Vec::new();
        let mut bytes = 0;
        for job in &listing.measured {
            if !ids.is_empty() && bytes + job.footprint() > SLICE_BYTES {
                break;
            }
            ids.push(job.id.clone());
            bytes += job.footprint();
        }
        memory::reserve(COPIES * bytes).await?;
        let mut connection = self.db.main.acquire().await?;
        let jobs = search::get(&mut connection, &ids, Detail::Brief).await?;
        listing.measured.drain(..ids.len());
        Ok(jobs)
    }

    async fn measure_more(&self, listing: &mut Listing) -> Result<()> {
        let next = listing.unmeasured.iter().take(MEASURED_AT_ONCE);
        let ids: Vec<String> = next.map(|job| job.id.clone()).collect();
        let mut connection = self.searches.begin_keyed(&listing.user).await?;
        let measured = search::measure(&mut connection, &ids, Detail::Brief).await?;
        listing.measured.extend(measured);
        listing.unmeasured.drain(..ids.len());
        Ok(())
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
        let next_cursor = match listing.next_number() {
            // A cursor holds the number that the next page's jobs are below.
            Some(number) => Some(encode_cursor(number + 1)),
            None => listing.next_cursor,
        };
        Ok(Page { items, next_cursor })
    }

    /// Gives the owners and job sets of the latest jobs that the caller may see.
    pub async fn recent_names(&self, caller: &Caller) -> Result<RecentNames> {
        let mut connection = self.searches.begin(&caller.name).await?;
        Ok(search::recent_names(&mut connection, &visible_jobs(caller)).await?)
    }

    /// Loads those of a page's worth of jobs that exist and that the caller may see, in the given order.
    pub async fn visible_among(&self, caller: &Caller, ids: &[&str]) -> Result<Vec<Job>> {
        let mut connection = self.searches.begin_keyed(&caller.name).await?;
        let mut visible =
            search::visible_among(&mut connection, ids, &visible_jobs(caller)).await?;
        visible.sort_by_key(|id| ids.iter().position(|wanted| wanted == id));
        let found = search::measure(&mut connection, &visible, Detail::Brief).await?;
        drop(connection);

        let mut listing = Listing {
            user: caller.name.clone(),
            measured: found.into(),
            unmeasured: VecDeque::new(),
            next_cursor: None,
        };
        self.load_slice(&mut listing).await
    }

    /// Loads stored jobs whole, once there is memory for them.
    pub(super) async fn load_jobs(&self, caller: &Caller, ids: &[String]) -> Result<Vec<Job>> {
        self.reserve_for_loading(caller, ids).await?;
        let mut connection = self.db.main.acquire().await?;
        Ok(search::get(&mut connection, ids, Detail::Whole).await?)
    }

    /// Waits until there is memory for loading these jobs whole and answering with them.
    pub(super) async fn reserve_for_loading(&self, caller: &Caller, ids: &[String]) -> Result<()> {
        let footprint = self.footprint_of(caller, ids).await?;
        memory::reserve(COPIES * footprint).await
    }

    /// Estimates how much memory one copy of these jobs takes.
    pub(super) async fn footprint_of(&self, caller: &Caller, ids: &[String]) -> Result<usize> {
        // Reading or cancelling one job must not have to wait behind searches.
        if ids.len() == 1 {
            let mut connection = self.db.main.acquire().await?;
            let measured = search::measure(&mut connection, ids, Detail::Whole).await?;
            return Ok(measured.iter().map(Measured::footprint).sum());
        }
        let mut footprint = 0;
        for some in ids.chunks(MEASURED_AT_ONCE) {
            let mut connection = self.searches.begin_keyed(&caller.name).await?;
            let measured = search::measure(&mut connection, some, Detail::Whole).await?;
            footprint += measured.iter().map(Measured::footprint).sum::<usize>();
        }
        Ok(footprint)
    }
}
