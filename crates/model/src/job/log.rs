//! Logs: what an executor ships, and what the API serves.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::*;
use bytes::Bytes;
use regex::bytes::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::{IntoParams, ToSchema};

use super::JobState;
use super::run::ContainerKind;
use crate::{DateTime, is_default, word_enum};

pub const ESCAPE: u8 = 0x1b;

/// Removes the sequences that colour a terminal's text or move its cursor.
pub fn without_escapes(line: &[u8]) -> Cow<'_, [u8]> {
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        // These are a control sequence, a command such as a link, and a choice of character set.
        let pattern = r"(?-u)\x1b(?:\[[0-9;:?]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|\(.)";
        Regex::new(pattern).expect("the pattern is valid")
    });
    match memchr::memchr(ESCAPE, line) {
        Some(_) => SEQUENCE.replace_all(line, &b""[..]),
        None => line.into(),
    }
}

/// The output of one start of one container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// The number is unique within the run.
    pub number: i32,
    pub task: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: String,
    pub kind: ContainerKind,
    pub restart: i32,
    /// The run has no other task, so its lines need no prefix.
    pub alone: bool,
    /// Where reading resumes. The position is stored in the same transaction as the text before it.
    pub position: Option<Position>,
    /// How much of the node's current log file has been read, which tells when a rotation is due.
    pub file_bytes: u64,
    /// The stream has ended, and no more entries will come.
    pub closed: bool,
    /// Only a stream that the agent counts has this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tally: Option<Tally>,
    /// When the program of such a stream last printed. The position moves with the agent's lines too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub printed_at: Option<i64>,
}

/// How much of what a program has printed is accounted for, up to its stream's position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Tally {
    /// The bytes that are stored, and those that are marked as missing.
    pub bytes: u64,
    pub is_line_unfinished: bool,
    /// Output may have been lost at this time, and no count has settled that yet.
    pub doubted_at: Option<i64>,
}

impl Stream {
    /// Makes a stream for output of which not even the container is known, so that a gap can be
    /// marked in it.
    pub fn unseen(number: i32) -> Self {
        Self {
            number,
            task: "unknown".to_owned(),
            pod: String::new(),
            pod_uid: String::new(),
            container: "unknown".to_owned(),
            kind: ContainerKind::Main,
            restart: 0,
            alone: true,
            position: None,
            file_bytes: 0,
            closed: true,
            tally: None,
            printed_at: None,
        }
    }

    /// Returns when the container's program last printed, in nanoseconds.
    pub fn last_output(&self) -> Option<i64> {
        let position = self.position.filter(|_| self.tally.is_none());
        self.printed_at.or(position.map(|position| position.anchor))
    }
}

/// A place in a container's log that can be found again in a new request.
///
/// Timestamps are not in order, and not unique. But the first line to bear the highest timestamp so
/// far is unique, and the bytes after it always come in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    /// The highest timestamp so far, in nanoseconds.
    pub anchor: i64,
    /// The bytes of output taken since the start of the first line with that timestamp.
    pub offset: u64,
    /// The lowest timestamp since that line, which a new request must not filter out.
    pub earliest: i64,
}

impl Position {
    /// Returns the time from which a new request should ask. It is a little early, because the
    /// kubelet filters by whole seconds, and stdout and stderr can be slightly out of order.
    pub fn resume_time(self) -> DateTime {
        const MARGIN_SECONDS: i64 = 2;

        let earliest_second = self.earliest.div_euclid(1_000_000_000);
        DateTime::from_timestamp(earliest_second - MARGIN_SECONDS, 0).unwrap_or_default()
    }
}

word_enum!(
    /// What an entry is: the start of a line, more of the line before it, or a note that text is missing.
    EntryKind { Line = "line", Continuation = "continuation", Gap = "gap" }
);

/// A line, a piece of one, or a gap. A line's last piece ends in its newline, if it had one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub stream: i32,
    pub kind: EntryKind,
    /// The time counts nanoseconds since 1970.
    pub time: i64,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bytes: Bytes,
}

impl Entry {
    /// Makes an entry that tells the reader `what` is missing.
    pub fn gap(stream: i32, time: i64, what: &str) -> Self {
        Self {
            stream,
            kind: EntryKind::Gap,
            time,
            bytes: Bytes::copy_from_slice(what.as_bytes()),
        }
    }
}

fn to_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let encoded = String::deserialize(deserializer)?;
    BASE64_STANDARD
        .decode(encoded)
        .map(Bytes::from)
        .map_err(serde::de::Error::custom)
}

word_enum!(RecordType { Text = "text", Gap = "gap", End = "end" });

/// A piece of a job's log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogRecord {
    /// Reading resumes after this record when this is passed as `cursor` or `Last-Event-ID`.
    pub cursor: String,
    /// `end` comes once the job has ended and its whole log has been sent.
    #[serde(rename = "type")]
    pub kind: RecordType,
    /// Its place in the job's whole log, from 1, whatever the query leaves out. `end` has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub number: Option<i64>,
    pub run: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<String>,
    pub time: DateTime,
    /// The output with its newline, what is missing in a gap, or why the job ended.
    pub text: String,
    /// The exact bytes, where they are not valid UTF-8.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base64: Option<String>,
    /// This goes on with the line of the container's previous record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continuation: bool,
    /// What plain text puts before this line, where the run has several tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: Option<String>,
    /// On `end`: the job's final state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<JobState>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// An attempt's number, or `all`. The default is the latest and, when following, those after it.
    pub run: Option<String>,
    /// A task's name, or its pod's.
    pub task: Option<String>,
    pub container: Option<String>,
    /// Start this many lines before the end.
    pub tail: Option<u32>,
    /// Start at the record with this `number`. With `tail`, start that many lines before it.
    pub from: Option<u32>,
    /// Lines from this time on.
    pub since: Option<DateTime>,
    /// Lines before this time.
    pub until: Option<DateTime>,
    /// Lines that hold this text, leaving their colours aside.
    pub search: Option<String>,
    /// Let `search` match in any case.
    #[param(required = false)]
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_case: bool,
    /// Stay until the job, or the chosen run, has ended.
    #[param(required = false)]
    pub follow: bool,
    /// Offer plain text as a file.
    #[param(required = false)]
    pub download: bool,
    /// Go on after this record.
    pub cursor: Option<String>,
    /// Records per page of JSON: 1000 unless given, and at most 10000.
    pub limit: Option<u32>,
}

/// Turns records into plain text: the bytes as printed, with prefixes, and with gap markers on
/// lines of their own.
#[derive(Default)]
pub struct PlainText {
    open_line: Option<OpenLine>,
}

/// Says whose line has been begun but not ended. Only text from the same source may continue it.
struct OpenLine {
    run: i32,
    prefix: Option<String>,
}

impl PlainText {
    pub fn text(&mut self, out: &mut Vec<u8>, run: i32, prefix: Option<&str>, bytes: &[u8]) {
        let continues_line = self
            .open_line
            .as_ref()
            .is_some_and(|line| line.run == run && line.prefix.as_deref() == prefix);
        if !continues_line {
            self.begin_line(out, prefix);
        }
        out.extend_from_slice(bytes);
        self.open_line = if bytes.ends_with(b"\n") {
            None
        } else {
            let prefix = prefix.map(str::to_owned);
            Some(OpenLine { run, prefix })
        };
    }

    pub fn gap(&mut self, out: &mut Vec<u8>, prefix: Option<&str>, what: &str) {
        self.begin_line(out, prefix);
        out.extend_from_slice(format!("[regatta: {what}]\n").as_bytes());
    }

    /// Ends the open line, so that another log can follow.
    pub fn end_line(&mut self, out: &mut Vec<u8>) {
        self.begin_line(out, None);
    }

    /// Ends the open line, if there is one, and writes the prefix of the next.
    fn begin_line(&mut self, out: &mut Vec<u8>, prefix: Option<&str>) {
        if self.open_line.take().is_some() {
            out.push(b'\n');
        }
        out.extend_from_slice(prefix.unwrap_or_default().as_bytes());
    }
}
