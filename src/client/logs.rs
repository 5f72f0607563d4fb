//! Reading a log as records, across broken connections and restarts of the server.

use std::time::Duration;

use eventsource_stream::Eventsource;
use futures::{Stream, StreamExt};
use reqwest::{Method, header};

use super::{Client, Error, Result};
use crate::model::log::{LogQuery, LogRecord, RecordType};

const PAUSE: Duration = Duration::from_millis(500);

impl Client {
    /// When following, this ends only with the `end` record or a refusal. `on_trouble` hears of each outage once.
    pub fn log_records(
        &self,
        job: &str,
        mut query: LogQuery,
        on_trouble: impl Fn(&Error),
    ) -> impl Stream<Item = Result<LogRecord>> {
        async_stream::try_stream! {
            let (mut has_connected, mut is_troubled) = (false, false);
            'reading: loop {
                let request = self.request(Method::GET, &["jobs", job, "logs"]).query(&query).header(header::ACCEPT, "text/event-stream");
                let response = match self.send(request).await {
                    Err(error @ Error::Unreachable(_)) if has_connected && query.follow => {
                        if !std::mem::replace(&mut is_troubled, true) {
                            on_trouble(&error);
                        }
                        continue;
                    }
                    response => response?,
                };
                (has_connected, is_troubled) = (true, false);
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
                    yield record;
                    if is_last {
                        break 'reading;
                    }
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
