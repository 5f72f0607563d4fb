//! A stored entry on its way to a reader, as plain text or as a record.

use std::sync::Arc;

use base64::prelude::*;
use chrono::DateTime;
use regatta_model::job::log::{Entry, EntryKind, LogRecord, PlainText, RecordType, Stream};
use regatta_model::job::run::ContainerKind;

use super::cursor::Cursor;

pub struct Piece {
    /// The number of the entry after this one.
    pub next: i64,
    pub run: i32,
    /// This is `None` for a gap in the whole log.
    pub stream: Option<Arc<Stream>>,
    /// Whether its lines are shown with the name of their task in front.
    pub prefixed: bool,
    pub entry: Entry,
}

impl Piece {
    pub fn write_plain(&self, plain: &mut PlainText, out: &mut Vec<u8>) {
        let prefix = self.prefix();
        let bytes = &self.entry.bytes;
        if self.entry.kind == EntryKind::Gap {
            plain.gap(out, prefix.as_deref(), &String::from_utf8_lossy(bytes));
        } else {
            plain.text(out, self.run, prefix.as_deref(), bytes);
        }
    }

    /// Estimates the memory that the piece takes as a record, and again as that record's JSON.
    pub fn memory_as_record(&self) -> usize {
        2 * (size_of::<LogRecord>() + self.entry.bytes.len())
    }

    pub fn to_record(&self) -> LogRecord {
        let cursor = Cursor {
            run: self.run,
            next: self.next,
        };
        let kind = if self.entry.kind == EntryKind::Gap {
            RecordType::Gap
        } else {
            RecordType::Text
        };
        let bytes = &self.entry.bytes;
        // Bytes that are not UTF-8 are lost in `text`, so the record also carries them exactly.
        let is_binary = str::from_utf8(bytes).is_err();
        LogRecord {
            cursor: cursor.encode(),
            kind,
            number: Some(self.next),
            run: self.run,
            task: self.stream.as_ref().map(|stream| stream.task.clone()),
            container: self.stream.as_ref().map(|stream| stream.container.clone()),
            time: DateTime::from_timestamp_nanos(self.entry.time),
            text: String::from_utf8_lossy(bytes).into_owned(),
            base64: is_binary.then(|| BASE64_STANDARD.encode(bytes)),
            continuation: self.entry.kind == EntryKind::Continuation,
            prefix: self.prefix(),
            state: None,
            exit_code: None,
        }
    }

    fn prefix(&self) -> Option<String> {
        if !self.prefixed {
            return None;
        }
        let stream = self.stream.as_ref()?;
        match stream.kind {
            ContainerKind::Main => Some(format!("[{}] ", stream.task)),
            _ => Some(format!("[{}/{}] ", stream.task, stream.container)),
        }
    }
}
