//! Reading a log as records, across broken connections and restarts of the server.

use std::time::{Duration, Instant};

use eventsource_stream::Eventsource;
use futures::{Stream, StreamExt};
use regatta_model::job::log::{LogQuery, LogRecord, RecordType};
use reqwest::{Method, Response, header};

use crate::{Client, Error, Result};

const PAUSE: Duration = Duration::from_millis(500);
/// A followed response that ends sooner than this, with no record, has failed and was not merely idle.
const IMMEDIATE: Duration = Duration::from_secs(2);
/// In a row. The pauses between them grow, and come to 14 seconds.
const MOST_BREAKS: u32 = 7;
const EVENT_STREAM: &str = "text/event-stream";

impl Client {
    /// When following, this waits out any outage, and `on_trouble` hears of each once. It ends with the `end` record, a
    /// lasting error, or when the server answers but its responses keep breaking off.
    pub fn log_records(
        &self,
        job: &str,
        mut query: LogQuery,
        on_trouble: impl Fn(&Error),
    ) -> impl Stream<Item = Result<LogRecord>> {
        async_stream::try_stream! {
            let (mut has_connected, mut is_troubled) = (false, false);
            let mut breaks = 0;
            'reading: loop {
                let request = self.request(Method::GET, &["jobs", job, "logs"]).query(&query).header(header::ACCEPT, EVENT_STREAM);
                let response = match self.send(request).await {
                    Err(error @ Error::Unreachable(_)) if has_connected && query.follow => {
                        if !std::mem::replace(&mut is_troubled, true) {
                            on_trouble(&error);
                        }
                        tokio::time::sleep(PAUSE).await;
                        continue;
                    }
                    response => response?,
                };
                (has_connected, is_troubled) = (true, false);
                self.check_is_event_stream(&response)?;
                let opened = Instant::now();
                let mut has_progressed = false;
                let mut events = response.bytes_stream().eventsource();
                loop {
                    let event = match events.next().await {
                        Some(Ok(event)) => event,
                        None if !query.follow => break 'reading,
                        None | Some(Err(_)) => break,
                    };
                    let record: LogRecord = serde_json::from_str(&event.data).map_err(|error| Error::Unexpected(error.to_string()))?;
                    let is_last = record.kind == RecordType::End;
                    query.cursor = Some(record.cursor.clone());
                    has_progressed = true;
                    yield record;
                    if is_last {
                        break 'reading;
                    }
                }
                let was_idle = query.follow && opened.elapsed() >= IMMEDIATE;
                breaks = if has_progressed || was_idle { 0 } else { breaks + 1 };
                tokio::time::sleep(pause_after(breaks, job)?).await;
            }
        }
    }

    /// A proxy's login page would otherwise read as an empty log.
    fn check_is_event_stream(&self, response: &Response) -> Result<()> {
        let kind = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        if kind.is_some_and(|kind| kind.starts_with(EVENT_STREAM)) {
            Ok(())
        } else {
            Err(Error::Unexpected(format!(
                "{} did not answer with a log, as Regatta does",
                self.url()
            )))
        }
    }
}

/// How long to wait before reading on, after this many responses in a row have brought nothing.
fn pause_after(breaks: u32, job: &str) -> Result<Duration> {
    if breaks < MOST_BREAKS {
        return Ok(PAUSE * (breaks + 1));
    }
    Err(Error::Unexpected(format!(
        "the log of job {job} broke off {breaks} times at the same place; the job is not affected, and the log of the \
         server or of a proxy before it has the cause"
    )))
}
