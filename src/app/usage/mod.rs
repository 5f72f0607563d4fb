//! Reports of what queues, users and labels have used, and the statistics of single jobs.

mod measured;
mod metrics;
mod prometheus;
pub mod statistics;

use std::ops::Range;

use chrono::{TimeDelta, Utc};
use regatta_model::auth::Caller;
use regatta_model::queue::usage::{GpuUse, Usage, UsageQuery};
use regatta_model::text::unknown;
use regatta_model::{DateTime, names};

use super::{Error, Result};
use crate::app::auth::authorize::visible_jobs;
use crate::app::jobs::Jobs;
use crate::app::shared::outbound::OutboundHttp;
use crate::app::shared::searches::Searches;
use crate::db::Db;
use crate::db::usage::{self, Grouping};

const MOST_JOBS: i64 = 100_000;
const DEFAULT_SPAN: TimeDelta = TimeDelta::days(30);
const DEFAULT_GROUPING: &str = "queue,user";

pub struct UsageReports {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) http: OutboundHttp,
    pub(super) jobs: Jobs,
}

impl UsageReports {
    /// Reports the use of GPUs job by job, for the runs that [`UsageReports::usage`] covers.
    pub async fn gpu_use(
        &self,
        caller: &Caller,
        queues: &[String],
        times: Range<DateTime>,
    ) -> Result<Vec<GpuUse>> {
        let visible = visible_jobs(caller);
        let mut search = self.searches.begin(&caller.name).await?;
        let found = usage::gpu_use(&mut search, &visible, queues, times, MOST_JOBS + 1).await?;
        if found.len() as i64 > MOST_JOBS {
            let message =
                format!("the range holds more than {MOST_JOBS} jobs; choose a shorter one");
            return Err(Error::invalid("", message));
        }
        Ok(found)
    }

    /// Sums up the caller's own runs, and all runs in the queues that they may view.
    pub async fn usage(&self, caller: &Caller, query: &UsageQuery) -> Result<Usage> {
        let earliest = DateTime::UNIX_EPOCH;
        let until = query.until.unwrap_or_else(Utc::now).max(earliest);
        let since = query.since.unwrap_or(until - DEFAULT_SPAN).max(earliest);
        if since >= until {
            return Err(Error::invalid("since", "must be before `until`"));
        }
        let grouping = parse_grouping(query.group_by.as_deref().unwrap_or(DEFAULT_GROUPING))
            .map_err(|message| Error::invalid("groupBy", message))?;
        let visible = visible_jobs(caller);
        let mut search = self.searches.begin(&caller.name).await?;
        let items = usage::report(&mut search, &visible, query, since..until, grouping).await?;
        Ok(Usage {
            since,
            until,
            items,
        })
    }
}

/// Reads a list such as `queue,label:team`.
fn parse_grouping(text: &str) -> std::result::Result<Grouping<'_>, String> {
    let mut grouping = Grouping::default();
    for word in text.split(',') {
        if word == "queue" {
            grouping.by_queue = true;
        } else if word == "user" {
            grouping.by_user = true;
        } else if word == "day" {
            grouping.by_day = true;
        } else if let Some(key) = word.strip_prefix("label:") {
            if grouping.by_label.is_some() {
                return Err("can name one label".to_owned());
            }
            names::qualified(key)?;
            grouping.by_label = Some(key);
        } else {
            return Err(unknown(
                "grouping",
                word,
                &["queue", "user", "label:KEY", "day"],
            ));
        }
    }
    Ok(grouping)
}
