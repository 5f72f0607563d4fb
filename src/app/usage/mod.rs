//! What queues, users and labels have used.

pub mod statistics;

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

pub struct UsageReports {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) http: OutboundHttp,
    pub(super) jobs: Jobs,
}

impl UsageReports {
    /// Job by job, of the runs that [`UsageReports::usage`] covers.
    pub async fn gpu_use(
        &self,
        caller: &Caller,
        queues: &[String],
        times: std::ops::Range<DateTime>,
    ) -> Result<Vec<GpuUse>> {
        let found = usage::gpu_use(
            &mut *self.searches.begin(&caller.name).await?,
            &visible_jobs(caller),
            queues,
            times,
            MOST_JOBS + 1,
        )
        .await?;
        if found.len() as i64 > MOST_JOBS {
            return Err(Error::invalid(
                "",
                format!("the range holds more than {MOST_JOBS} jobs; choose a shorter one"),
            ));
        }
        Ok(found)
    }

    /// Covers the caller's own runs, and all in the queues that they may view.
    pub async fn usage(&self, caller: &Caller, query: &UsageQuery) -> Result<Usage> {
        let until = query
            .until
            .unwrap_or_else(Utc::now)
            .max(DateTime::UNIX_EPOCH);
        let since = query
            .since
            .unwrap_or(until - TimeDelta::days(30))
            .max(DateTime::UNIX_EPOCH);
        if since >= until {
            return Err(Error::invalid("since", "must be before `until`"));
        }
        let mut grouping = Grouping {
            by_queue: false,
            by_user: false,
            by_label: None,
        };
        for word in query.group_by.as_deref().unwrap_or("queue,user").split(',') {
            match (word, word.strip_prefix("label:")) {
                ("queue", _) => grouping.by_queue = true,
                ("user", _) => grouping.by_user = true,
                (_, Some(_)) if grouping.by_label.is_some() => {
                    return Err(Error::invalid("groupBy", "can name one label"));
                }
                (_, Some(key)) => {
                    grouping.by_label = Some(
                        names::qualified(key)
                            .map(|()| key)
                            .map_err(|message| Error::invalid("groupBy", message))?,
                    )
                }
                _ => {
                    return Err(Error::invalid(
                        "groupBy",
                        unknown("grouping", word, &["queue", "user", "label:KEY"]),
                    ));
                }
            }
        }
        let items = usage::report(
            &mut *self.searches.begin(&caller.name).await?,
            &visible_jobs(caller),
            query,
            since..until,
            grouping,
        )
        .await?;
        Ok(Usage {
            since,
            until,
            items,
        })
    }
}
