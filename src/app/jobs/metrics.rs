//! The metrics that have been read from the logs of a job, or of a set's jobs.

use regatta_model::auth::Caller;
use regatta_model::job::metrics::{Metrics, SetMetrics, SetMetricsQuery};
use regatta_model::text::unknown;

use super::Jobs;
use super::access::check_may_read;
use super::sets::queues_visible_of;
use crate::app::{Error, Result};
use crate::db::logs::readings::{self, SetChoice};

const MOST_RESULTS: usize = 1000;

impl Jobs {
    pub async fn metrics(&self, caller: &Caller, id: &str) -> Result<Metrics> {
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, id).await?;
        Ok(readings::book(&mut connection, id).await?.into_metrics())
    }

    pub async fn metrics_of_set(
        &self,
        caller: &Caller,
        name: &str,
        query: &SetMetricsQuery,
    ) -> Result<SetMetrics> {
        let owner = query.owner.as_deref().unwrap_or(&caller.name);
        let queues = queues_visible_of(caller, owner);
        let choice = SetChoice {
            owner,
            name,
            queues: queues.as_deref(),
            sort: query.sort.as_deref(),
            is_descending: query.descending,
            most: MOST_RESULTS as i64 + 1,
        };
        let mut search = self.searches.begin(&caller.name).await?;
        let mut items = readings::of_set(&mut search, choice).await?;
        if items.is_empty() {
            return Err(Error::not_found("job set", name));
        }
        let mut known: Vec<&String> = items.iter().flat_map(|item| item.metrics.keys()).collect();
        known.sort();
        known.dedup();
        if let Some(sort) = query
            .sort
            .as_ref()
            .filter(|sort| !known.is_empty() && !known.contains(sort))
        {
            return Err(Error::invalid("sort", unknown("metric", sort, &known)));
        }
        let truncated = items.len() > MOST_RESULTS;
        items.truncate(MOST_RESULTS);
        Ok(SetMetrics { items, truncated })
    }
}
