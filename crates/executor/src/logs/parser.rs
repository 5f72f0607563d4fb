//! Turns one response of the kubelet into entries, leaving out what an earlier one has given.
//!
//! Each line of a response is an RFC 3339 timestamp, a space, and the container's output. A
//! response that resumes a stream begins a little before the position. The part of it that is known
//! already is called the *overlap*.

use bytes::BytesMut;
use chrono::DateTime;
use regatta_agent::marks::MARK_BYTES;
use regatta_model::job::log::{Entry, EntryKind, Position};

/// Longer lines are stored in pieces, so that memory stays bounded.
const PIECE_BYTES: usize = 64 << 10;
/// Container runtimes store a long line in parts of this size, and a rotation can fall between
/// them.
const RUNTIME_PART_BYTES: u64 = 16 << 10;
const LONGEST_TIMESTAMP: usize = 40;
/// Text without a timestamp that is longer than this is not an error message of the kubelet.
const LONGEST_KUBELET_ERROR: usize = 1024;

/// The sentence of a gap that a rotation has caused.
pub const ROTATED: &str =
    "lines may be missing here, because the node rotated the log before they were read";

/// How far the parser is in the current line.
enum Line {
    /// The timestamp is being read, and these are its bytes so far.
    Timestamp(Vec<u8>),
    /// The output after the timestamp is being read.
    Output {
        time: i64,
        /// Some of the line has been given out, in this response or an earlier one.
        is_begun: bool,
    },
    /// The rest of the line is ignored.
    Discarded,
}

/// How far the parser is in the overlap.
#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    /// The line that bears the position's anchor has yet to come.
    Seeking,
    /// That line has come, and this many bytes of output are still known.
    Skipping(u64),
    /// All output from here on is new.
    Over,
}

pub struct Parser {
    stream: i32,
    position: Option<Position>,
    overlap: Overlap,
    line: Line,
    is_first_line: bool,
    /// The output of the current line that is not in an entry yet.
    pending: BytesMut,
    entries: Vec<Entry>,
    saw_noise: bool,
}

impl Parser {
    pub fn new(stream: i32, position: Option<Position>) -> Self {
        let overlap = match position {
            Some(_) => Overlap::Seeking,
            None => Overlap::Over,
        };
        Self {
            stream,
            position,
            overlap,
            line: Line::Timestamp(Vec::new()),
            is_first_line: true,
            pending: BytesMut::new(),
            entries: Vec::new(),
            saw_noise: false,
        }
    }

    /// Returns where the entries made so far end.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// Takes out the entries made so far.
    pub fn take(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    /// Returns whether any output has been fed but not taken.
    pub fn holds_output(&self) -> bool {
        !self.pending.is_empty() || !self.entries.is_empty()
    }

    /// Returns whether the response has yet to show the line that the last one ended with.
    pub fn lacks_overlap(&self) -> bool {
        self.overlap == Overlap::Seeking
    }

    /// Returns whether the response held text without a timestamp, which is how the kubelet reports
    /// its own errors.
    pub fn saw_noise(&self) -> bool {
        let ends_in_noise = matches!(&self.line, Line::Timestamp(bytes) if !bytes.is_empty());
        self.saw_noise || ends_in_noise
    }

    /// Takes in the next bytes of the response, which may be cut anywhere.
    pub fn feed(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            let length = match memchr::memchr(b'\n', input) {
                Some(newline) => newline + 1,
                None => input.len(),
            };
            let (part, rest) = input.split_at(length);
            let output = self.read_timestamp(part);
            self.read_output(output);
            if part.ends_with(b"\n") {
                self.end_line();
            }
            input = rest;
        }
    }

    /// Gives out a line that has not ended. A character that is cut short stays behind.
    pub fn flush(&mut self) {
        self.emit(whole_characters(&self.pending));
    }

    /// Gives out all that is left, for when the log is over.
    pub fn finish(&mut self) {
        self.emit(self.pending.len());
    }

    fn end_line(&mut self) {
        self.emit(self.pending.len());
        self.line = Line::Timestamp(Vec::new());
        self.is_first_line = false;
    }

    /// Reads what this part of a line holds of its timestamp, and returns the output after that.
    fn read_timestamp<'a>(&mut self, part: &'a [u8]) -> &'a [u8] {
        let Line::Timestamp(timestamp) = &mut self.line else {
            return part;
        };
        let window = &part[..part.len().min(LONGEST_TIMESTAMP)];
        let end = memchr::memchr2(b' ', b'\n', window);
        timestamp.extend_from_slice(&window[..end.unwrap_or(window.len())]);
        if end.is_none() && timestamp.len() < LONGEST_TIMESTAMP {
            // The timestamp goes on in the next part.
            return &[];
        }
        if let Some(end) = end
            && part[end] == b' '
            && let Some(time) = parse_timestamp(timestamp)
        {
            self.line = self.begin_line(time);
            return &part[end + 1..];
        }
        // A time filter can cut into a long line, whose rest then has no timestamp.
        let is_rest_of_known_line = self.is_first_line
            && self.overlap == Overlap::Seeking
            && part.len() > LONGEST_KUBELET_ERROR;
        if !is_rest_of_known_line {
            self.saw_noise = true;
        }
        self.line = Line::Discarded;
        &[]
    }

    /// Decides by its time what to do with a line, and moves on through the overlap.
    fn begin_line(&mut self, time: i64) -> Line {
        let line = Line::Output {
            time,
            is_begun: false,
        };
        let Some(position) = self.position else {
            return line;
        };
        match self.overlap {
            Overlap::Seeking if time < position.anchor => return Line::Discarded,
            Overlap::Seeking if time == position.anchor => {
                self.overlap = Overlap::Skipping(position.offset);
            }
            // This may be the rest of a long line that an earlier response read on into the new
            // file.
            Overlap::Seeking if self.is_first_line && position.offset >= RUNTIME_PART_BYTES => {
                return Line::Discarded;
            }
            // A newer line has come before the anchor's, so that one is no longer in the file.
            Overlap::Seeking => {
                self.entries.push(Entry::gap(self.stream, time, ROTATED));
                self.overlap = Overlap::Over;
            }
            Overlap::Skipping(_) if time > position.anchor => self.overlap = Overlap::Over,
            Overlap::Skipping(_) | Overlap::Over => {}
        }
        line
    }

    fn read_output(&mut self, mut output: &[u8]) {
        let Line::Output { is_begun, .. } = &mut self.line else {
            return;
        };
        if let Overlap::Skipping(known) = self.overlap {
            let skipped = known.min(output.len() as u64);
            self.overlap = if skipped == known {
                Overlap::Over
            } else {
                Overlap::Skipping(known - skipped)
            };
            if skipped > 0 {
                *is_begun = true;
            }
            output = &output[skipped as usize..];
        }
        self.pending.extend_from_slice(output);
        while self.pending.len() > PIECE_BYTES {
            // A mark of the agent's stays in one piece with its newline.
            self.emit(whole_characters(&self.pending[..PIECE_BYTES - MARK_BYTES]));
        }
    }

    /// Makes an entry of the first `length` pending bytes.
    fn emit(&mut self, length: usize) {
        let Line::Output { time, is_begun } = &mut self.line else {
            return;
        };
        if length == 0 {
            return;
        }
        let kind = if *is_begun {
            EntryKind::Continuation
        } else {
            EntryKind::Line
        };
        *is_begun = true;
        let entry = Entry {
            stream: self.stream,
            kind,
            time: *time,
            bytes: self.pending.split_to(length).freeze(),
        };
        self.position = Some(position_after(self.position, &entry));
        self.entries.push(entry);
    }
}

fn parse_timestamp(bytes: &[u8]) -> Option<i64> {
    let text = str::from_utf8(bytes).ok()?;
    let time = DateTime::parse_from_rfc3339(text).ok()?;
    time.timestamp_nanos_opt()
}

/// Moves a position past an entry. An entry with the highest time so far becomes the anchor.
fn position_after(before: Option<Position>, entry: &Entry) -> Position {
    let length = entry.bytes.len() as u64;
    match before {
        Some(before) if entry.time <= before.anchor => Position {
            anchor: before.anchor,
            offset: before.offset + length,
            earliest: before.earliest.min(entry.time),
        },
        _ => Position {
            anchor: entry.time,
            offset: length,
            earliest: entry.time,
        },
    }
}

/// Returns the length of `bytes` without a last UTF-8 character that is not complete.
fn whole_characters(bytes: &[u8]) -> usize {
    // A character has four bytes at most, so one that is cut short begins in the last three.
    for start in (bytes.len().saturating_sub(3)..bytes.len()).rev() {
        let width = match bytes[start] {
            0x00..=0x7f => 1,
            // This byte continues a character that began earlier.
            0x80..=0xbf => continue,
            0xc0..=0xdf => 2,
            0xe0..=0xef => 3,
            0xf0..=0xff => 4,
        };
        let is_cut = start + width > bytes.len();
        return if is_cut { start } else { bytes.len() };
    }
    bytes.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: i64 = 1_000_000_000;

    /// A line in the node's log file.
    #[derive(Clone, Debug)]
    struct LoggedLine {
        time: i64,
        text: String,
    }

    fn logged(time: i64, text: &str) -> LoggedLine {
        LoggedLine {
            time,
            text: text.to_owned(),
        }
    }

    /// Returns what the kubelet serves of these lines when it is asked for those from `since` on.
    fn response(lines: &[LoggedLine], since: i64) -> Vec<u8> {
        let mut body = String::new();
        for line in lines.iter().filter(|line| line.time >= since) {
            let time = DateTime::from_timestamp_nanos(line.time);
            body.push_str(&time.format("%Y-%m-%dT%H:%M:%S%.9fZ ").to_string());
            body.push_str(&line.text);
        }
        body.into_bytes()
    }

    fn text(entries: &[Entry]) -> Vec<u8> {
        entries
            .iter()
            .flat_map(|entry| entry.bytes.to_vec())
            .collect()
    }

    /// Makes logs in which times repeat and run backwards, lines repeat, and the last line may lack
    /// its newline.
    fn any_log() -> impl Strategy<Value = Vec<LoggedLine>> {
        let texts = prop::sample::select(vec!["a\n", "a\n", "\n", "日本語\n", "x\r\0y\n"]);
        let steps = prop::collection::vec((-2..4i64, texts), 1..40);
        (steps, any::<bool>()).prop_map(|(steps, has_unfinished_end)| {
            let mut highest = 1000 * SECOND;
            let mut lines = Vec::new();
            for (step, text) in steps {
                let time = highest + step * SECOND / 3;
                highest = highest.max(time);
                lines.push(logged(time, text));
            }
            if has_unfinished_end {
                lines.push(logged(highest, "end"));
            }
            lines
        })
    }

    /// How a response breaks off.
    #[derive(Clone, Debug)]
    struct Cut {
        after_bytes: usize,
        chunk_bytes: usize,
        is_flushed: bool,
    }

    fn any_cut() -> impl Strategy<Value = Cut> {
        let fields = (0..1500usize, 1..60usize, any::<bool>());
        fields.prop_map(|(after_bytes, chunk_bytes, is_flushed)| Cut {
            after_bytes,
            chunk_bytes,
            is_flushed,
        })
    }

    /// Reads a log through responses that break off, and then through one that is whole.
    fn read_with_cuts(lines: &[LoggedLine], cuts: &[Cut]) -> Vec<Entry> {
        let response_from = |position: Option<Position>| match position {
            Some(position) => response(lines, position.resume_time().timestamp() * SECOND),
            None => response(lines, 0),
        };
        let mut position = None;
        let mut entries = Vec::new();
        for cut in cuts {
            let mut body = response_from(position);
            body.truncate(cut.after_bytes);
            let mut parser = Parser::new(0, position);
            for chunk in body.chunks(cut.chunk_bytes) {
                parser.feed(chunk);
            }
            if cut.is_flushed {
                parser.flush();
            }
            entries.extend(parser.take());
            position = parser.position();
        }
        let mut parser = Parser::new(0, position);
        for chunk in response_from(position).chunks(7) {
            parser.feed(chunk);
        }
        parser.finish();
        entries.extend(parser.take());
        entries
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn every_byte_comes_once_however_responses_are_cut(
            lines in any_log(),
            cuts in prop::collection::vec(any_cut(), 0..8),
        ) {
            let entries = read_with_cuts(&lines, &cuts);

            let printed: String = lines.iter().map(|line| line.text.as_str()).collect();
            prop_assert_eq!(text(&entries), printed.into_bytes());
            let line_starts = entries.iter().filter(|entry| entry.kind == EntryKind::Line);
            prop_assert_eq!(line_starts.count(), lines.len());
            prop_assert!(entries.iter().all(|entry| str::from_utf8(&entry.bytes).is_ok()));
        }
    }

    #[test]
    fn a_response_without_the_last_known_line_begins_with_a_gap() {
        let position = Position {
            anchor: 5,
            offset: 2,
            earliest: 5,
        };
        let mut parser = Parser::new(0, Some(position));
        parser.feed(&response(&[logged(9, "later\n")], 0));

        let kinds: Vec<_> = parser.take().iter().map(|entry| entry.kind).collect();
        assert_eq!(kinds, [EntryKind::Gap, EntryKind::Line]);
    }

    #[test]
    fn the_kubelets_own_errors_stay_out_of_the_output() {
        let mut parser = Parser::new(0, None);
        parser.feed(&response(&[logged(1, "ours\n")], 0));
        assert!(!parser.saw_noise());

        parser.feed(b"failed to create fsnotify watcher: too many open files");
        parser.finish();
        assert_eq!(text(&parser.take()), b"ours\n");
        assert!(parser.saw_noise());
    }

    #[test]
    fn an_endless_line_comes_in_bounded_pieces_of_whole_characters() {
        let line = "語".repeat(100_000);
        let mut parser = Parser::new(0, None);
        parser.feed(&response(&[logged(1, &line)], 0));
        parser.finish();

        let entries = parser.take();
        for entry in &entries {
            assert!(entry.bytes.len() <= PIECE_BYTES);
            assert!(str::from_utf8(&entry.bytes).is_ok());
        }
        for entry in &entries[1..] {
            assert_eq!(entry.kind, EntryKind::Continuation);
        }
        assert_eq!(text(&entries), line.into_bytes());
    }
}
