//! A stored entry on its way to a reader.

use std::sync::Arc;

use base64::Engine;
use chrono::DateTime;
use regatta_model::job::log::{Entry, EntryKind, LogRecord, PlainText, RecordType, Stream};
use regatta_model::job::run::ContainerKind;
use regatta_model::page::{decode_cursor, encode_cursor};
use regatta_model::problem::ValidationErrors;

pub struct Piece {
    /// The number of the entry after this one.
    pub next: i64,
    pub run: i32,
    /// None for a gap in the whole log.
    pub stream: Option<Arc<Stream>>,
    pub prefixed: bool,
    pub entry: Entry,
}

impl Piece {
    pub fn write_plain(&self, plain: &mut PlainText, out: &mut Vec<u8>) {
        let prefix = self.prefix();
        match self.entry.kind {
            EntryKind::Gap => plain.gap(
                out,
                prefix.as_deref(),
                &String::from_utf8_lossy(&self.entry.bytes),
            ),
            _ => plain.text(out, self.run, prefix.as_deref(), &self.entry.bytes),
        }
    }

    /// About how much memory it takes as a record, and again as that record's JSON.
    pub fn memory_as_record(&self) -> usize {
        2 * (size_of::<LogRecord>() + self.entry.bytes.len())
    }

    pub fn to_record(&self) -> LogRecord {
        let bytes = &self.entry.bytes;
        LogRecord {
            cursor: cursor(self.run, self.next),
            kind: if self.entry.kind == EntryKind::Gap {
                RecordType::Gap
            } else {
                RecordType::Text
            },
            run: self.run,
            task: self.stream.as_ref().map(|stream| stream.task.clone()),
            container: self.stream.as_ref().map(|stream| stream.container.clone()),
            time: DateTime::from_timestamp_nanos(self.entry.time),
            text: String::from_utf8_lossy(bytes).into_owned(),
            base64: str::from_utf8(bytes)
                .is_err()
                .then(|| base64::engine::general_purpose::STANDARD.encode(bytes)),
            continuation: self.entry.kind == EntryKind::Continuation,
            prefix: self.prefix(),
            state: None,
            exit_code: None,
        }
    }

    fn prefix(&self) -> Option<String> {
        self.stream
            .as_ref()
            .filter(|_| self.prefixed)
            .map(|stream| match stream.kind {
                ContainerKind::Main => format!("[{}] ", stream.task),
                _ => format!("[{}/{}] ", stream.task, stream.container),
            })
    }
}

pub fn cursor(run: i32, next: i64) -> String {
    encode_cursor(format!("{run}.{next}"))
}

pub fn parse_cursor(cursor: &str) -> Result<(i32, i64), ValidationErrors> {
    struct Key(i32, i64);

    impl std::str::FromStr for Key {
        type Err = ();

        fn from_str(text: &str) -> Result<Self, ()> {
            let (run, next) = text.split_once('.').ok_or(())?;
            Ok(Self(
                run.parse().map_err(drop)?,
                next.parse().map_err(drop)?,
            ))
        }
    }

    decode_cursor("cursor", cursor).map(|Key(run, next)| (run, next))
}
