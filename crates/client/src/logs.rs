//! Reads a job's log as records, across broken connections and restarts of the server.
//!
//! Each record bears a cursor, so a new request goes on exactly where the last one stopped.

use std::time::{Duration, Instant};

use eventsource_stream::Eventsource;
use futures::{Stream, StreamExt};
use regatta_model::job::log::{LogQuery, LogRecord, RecordType};
use reqwest::{Method, Response, header};

use crate::{Client, Error, Result};

/// The shortest pause before a log is requested again.
const PAUSE: Duration = Duration::from_millis(500);
/// A followed response without a record was merely idle if it lasted this long. Otherwise it broke.
const IDLE_AFTER: Duration = Duration::from_secs(2);
/// Reading fails when this many responses in a row have broken off without a record. The pauses
/// between them grow, and come to 14 seconds.
const MOST_BREAKS: u32 = 7;
const EVENT_STREAM: &str = "text/event-stream";

impl Client {
    /// Streams a job's log. The stream ends with the `end` record, with a lasting error, or when
    /// the server answers but its responses keep breaking off.
    ///
    /// When following, this waits out any outage, and `on_trouble` hears of each outage once.
    pub fn log_records(
        &self,
        job: &str,
        mut query: LogQuery,
        on_trouble: impl Fn(&Error),
    ) -> impl Stream<Item = Result<LogRecord>> {
        async_stream::try_stream! {
            let mut response = self.open_log(job, &query).await?;
            let mut breaks = 0;
            'reading: loop {
                let opened_at = Instant::now();
                let mut has_progressed = false;
                let mut events = response.bytes_stream().eventsource();
                loop {
                    let event = match events.next().await {
                        Some(Ok(event)) => event,
                        None if !query.follow => break 'reading,
                        None | Some(Err(_)) => break,
                    };
                    let record = parse_record(&event.data)?;
                    let is_last = record.kind == RecordType::End;
                    query.cursor = Some(record.cursor.clone());
                    has_progressed = true;
                    yield record;
                    if is_last {
                        break 'reading;
                    }
                }
                drop(events);

                let was_idle = query.follow && opened_at.elapsed() >= IDLE_AFTER;
                if has_progressed || was_idle {
                    breaks = 0;
                } else {
                    breaks += 1;
                }
                let pause = pause_after(breaks, job)?;
                tokio::time::sleep(pause).await;
                response = self.reopen_log(job, &query, &on_trouble).await?;
            }
        }
    }

    async fn open_log(&self, job: &str, query: &LogQuery) -> Result<Response> {
        let request = self
            .request(Method::GET, &["jobs", job, "logs"])
            .query(query)
            .header(header::ACCEPT, EVENT_STREAM);
        let response = self.send(request).await?;
        // Without this check, a proxy's login page would read as an empty log.
        if !is_event_stream(&response) {
            let message = format!("{} did not answer with a log, as Regatta does", self.url());
            return Err(Error::Unexpected(message));
        }
        Ok(response)
    }

    /// Opens a log that has been open before. When following, this waits for the server to be back.
    async fn reopen_log(
        &self,
        job: &str,
        query: &LogQuery,
        on_trouble: &impl Fn(&Error),
    ) -> Result<Response> {
        let mut is_outage_reported = false;
        loop {
            match self.open_log(job, query).await {
                Err(error @ Error::Unreachable(_)) if query.follow => {
                    if !is_outage_reported {
                        on_trouble(&error);
                        is_outage_reported = true;
                    }
                }
                result => return result,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn is_event_stream(response: &Response) -> bool {
    response
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|content_type| content_type.to_str().ok())
        .is_some_and(|content_type| content_type.starts_with(EVENT_STREAM))
}

fn parse_record(json: &str) -> Result<LogRecord> {
    serde_json::from_str(json).map_err(|error| Error::Unexpected(error.to_string()))
}

/// Returns how long to wait before reading on, after this many responses in a row have brought
/// nothing.
fn pause_after(breaks: u32, job: &str) -> Result<Duration> {
    if breaks < MOST_BREAKS {
        return Ok(PAUSE * (breaks + 1));
    }
    Err(Error::Unexpected(format!(
        "the log of job {job} broke off {breaks} times at the same place; the job is not affected, \
         and the log of the server or of a proxy before it has the cause"
    )))
}
