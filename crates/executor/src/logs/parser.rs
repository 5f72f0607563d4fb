//! Turns one response of the kubelet into entries, leaving out what an earlier response has already given.

use bytes::{Bytes, BytesMut};
use chrono::DateTime;
use regatta_model::job::log::{Entry, EntryKind, Position};

/// Longer lines are stored in pieces, so that memory stays bounded.
const PIECE_BYTES: usize = 64 << 10;
/// Container runtimes store a long line in parts of this size, and a rotation can fall between them.
const RUNTIME_PART: u64 = 16 << 10;
const LONGEST_STAMP: usize = 40;

pub const ROTATED: &str =
    "lines may be missing here, because the node rotated the log before they were read";

enum Line {
    /// Reading the timestamp.
    Head(Vec<u8>),
    /// `begun`: some of it has been given out, in this response or an earlier one.
    Body {
        time: i64,
        begun: bool,
    },
    Discarded,
}

#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    /// Looking for the position's anchor line.
    Seeking,
    /// This many bytes are still known.
    Skipping(u64),
    Over,
}

pub struct Parser {
    stream: i32,
    position: Option<Position>,
    overlap: Overlap,
    line: Line,
    is_first_line: bool,
    pending: BytesMut,
    entries: Vec<Entry>,
    saw_noise: bool,
}

impl Parser {
    pub fn new(stream: i32, position: Option<Position>) -> Self {
        let overlap = if position.is_some() {
            Overlap::Seeking
        } else {
            Overlap::Over
        };
        let (pending, entries) = Default::default();
        Self {
            stream,
            position,
            overlap,
            line: Line::Head(Vec::new()),
            is_first_line: true,
            pending,
            entries,
            saw_noise: false,
        }
    }

    /// Where the entries taken so far end.
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    pub fn take(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    pub fn holds_output(&self) -> bool {
        !self.pending.is_empty() || !self.entries.is_empty()
    }

    /// Whether the response has yet to show the line that the last one ended with.
    pub fn lacks_overlap(&self) -> bool {
        self.overlap == Overlap::Seeking
    }

    /// Whether it held text without a timestamp, which is how the kubelet reports its own errors.
    pub fn saw_noise(&self) -> bool {
        self.saw_noise || matches!(&self.line, Line::Head(head) if !head.is_empty())
    }

    pub fn feed(&mut self, mut input: &[u8]) {
        while !input.is_empty() {
            let (part, rest) =
                input.split_at(memchr::memchr(b'\n', input).map_or(input.len(), |end| end + 1));
            input = rest;
            let body = self.read_head(part);
            self.read_body(body);
            if part.ends_with(b"\n") {
                self.emit(self.pending.len());
                (self.line, self.is_first_line) = (Line::Head(Vec::new()), false);
            }
        }
    }

    /// Gives out a line that has not ended. Unless the log is over, a character that is cut short stays behind.
    pub fn flush(&mut self, log_is_over: bool) {
        self.emit(if log_is_over {
            self.pending.len()
        } else {
            whole_characters(&self.pending)
        });
    }

    /// Returns what follows the timestamp.
    fn read_head<'a>(&mut self, part: &'a [u8]) -> &'a [u8] {
        let Line::Head(head) = &mut self.line else {
            return part;
        };
        let window = &part[..part.len().min(LONGEST_STAMP)];
        let end = memchr::memchr2(b' ', b'\n', window);
        head.extend_from_slice(&window[..end.unwrap_or(window.len())]);
        if end.is_none() && head.len() < LONGEST_STAMP {
            return &[];
        }
        let time = str::from_utf8(head).ok().and_then(|text| {
            DateTime::parse_from_rfc3339(text)
                .ok()?
                .timestamp_nanos_opt()
        });
        match time.zip(end.filter(|end| part[*end] == b' ')) {
            Some((time, end)) => {
                self.line = self.begin_line(time);
                &part[end + 1..]
            }
            None => {
                // A time filter can cut into a long line, whose rest then has no timestamp.
                self.saw_noise |=
                    !(self.is_first_line && self.overlap == Overlap::Seeking && part.len() > 1024);
                self.line = Line::Discarded;
                &[]
            }
        }
    }

    fn begin_line(&mut self, time: i64) -> Line {
        let Some(position) = self.position.filter(|_| self.overlap != Overlap::Over) else {
            return Line::Body { time, begun: false };
        };
        if time > position.anchor {
            if self.overlap == Overlap::Seeking {
                // This may be the rest of a long line that we have read on into the new file.
                if self.is_first_line && position.offset >= RUNTIME_PART {
                    return Line::Discarded;
                }
                self.entries.push(Entry {
                    stream: self.stream,
                    kind: EntryKind::Gap,
                    time,
                    bytes: Bytes::from_static(ROTATED.as_bytes()),
                });
            }
            self.overlap = Overlap::Over;
        } else if self.overlap == Overlap::Seeking {
            if time < position.anchor {
                return Line::Discarded;
            }
            self.overlap = Overlap::Skipping(position.offset);
        }
        Line::Body { time, begun: false }
    }

    fn read_body(&mut self, mut body: &[u8]) {
        let Line::Body { begun, .. } = &mut self.line else {
            return;
        };
        if let Overlap::Skipping(known) = self.overlap {
            let skipped = known.min(body.len() as u64);
            self.overlap = if skipped == known {
                Overlap::Over
            } else {
                Overlap::Skipping(known - skipped)
            };
            *begun |= skipped > 0;
            body = &body[skipped as usize..];
        }
        self.pending.extend_from_slice(body);
        while self.pending.len() > PIECE_BYTES {
            self.emit(whole_characters(&self.pending[..PIECE_BYTES]));
        }
    }

    fn emit(&mut self, length: usize) {
        let Line::Body { time, begun } = &mut self.line else {
            return;
        };
        if length == 0 {
            return;
        }
        let kind = if std::mem::replace(begun, true) {
            EntryKind::Continuation
        } else {
            EntryKind::Line
        };
        let (time, bytes) = (*time, self.pending.split_to(length).freeze());
        self.position = Some(match self.position.filter(|known| time <= known.anchor) {
            Some(known) => Position {
                offset: known.offset + length as u64,
                earliest: known.earliest.min(time),
                ..known
            },
            None => Position {
                anchor: time,
                offset: length as u64,
                earliest: time,
            },
        });
        self.entries.push(Entry {
            stream: self.stream,
            kind,
            time,
            bytes,
        });
    }
}

/// The length without a last UTF-8 character that is not complete.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_cut = |start: &usize| {
        bytes[*start] >= 0xc0
            && (bytes[*start].leading_ones() as usize).min(4) > bytes.len() - start
    };
    let last_start =
        (bytes.len().saturating_sub(3)..bytes.len()).rfind(|index| bytes[*index] & 0xc0 != 0x80);
    last_start.filter(is_cut).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn response(lines: &[(i64, Vec<u8>)], since: i64) -> Vec<u8> {
        let stamped = |(time, text): &(i64, Vec<u8>)| {
            [
                DateTime::from_timestamp_nanos(*time)
                    .format("%Y-%m-%dT%H:%M:%S%.9fZ ")
                    .to_string()
                    .as_bytes(),
                text,
            ]
            .concat()
        };
        lines
            .iter()
            .filter(|(time, _)| *time >= since)
            .flat_map(stamped)
            .collect()
    }

    fn text(entries: &[Entry]) -> Vec<u8> {
        entries
            .iter()
            .flat_map(|entry| entry.bytes.to_vec())
            .collect()
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        /// Times repeat and run backwards, lines repeat, and responses end anywhere.
        #[test]
        fn every_byte_comes_once_however_responses_are_cut(
            steps in prop::collection::vec((-2..4i64, prop::sample::select(vec!["a\n", "a\n", "\n", "日本語\n", "x\r\0y\n"])), 1..40),
            unfinished_end in any::<bool>(),
            cuts in prop::collection::vec((0..1500usize, 1..60usize, any::<bool>()), 0..8),
        ) {
            let mut highest = 1000 * SECOND;
            let mut lines: Vec<_> = steps.iter().map(|(step, text)| {
                let time = highest + step * SECOND / 3;
                highest = highest.max(time);
                (time, text.as_bytes().to_vec())
            }).collect();
            if unfinished_end {
                lines.push((highest, b"end".to_vec()));
            }
            let (mut position, mut entries) = (None::<Position>, Vec::new());
            for (length, chunk, flush) in cuts.into_iter().chain([(usize::MAX, 7, true)]) {
                let body = response(&lines, position.map_or(0, |position| position.resume_time().timestamp() * SECOND));
                let mut parser = Parser::new(0, position);
                body[..length.min(body.len())].chunks(chunk).for_each(|chunk| parser.feed(chunk));
                if flush {
                    parser.flush(length == usize::MAX);
                }
                entries.extend(parser.take());
                position = parser.position();
            }
            prop_assert_eq!(text(&entries), lines.iter().flat_map(|(_, text)| text.clone()).collect::<Vec<_>>());
            prop_assert_eq!(entries.iter().filter(|entry| entry.kind == EntryKind::Line).count(), lines.len());
            prop_assert!(entries.iter().all(|entry| str::from_utf8(&entry.bytes).is_ok()));
        }
    }

    #[test]
    fn a_response_without_the_last_known_line_begins_with_a_gap() {
        let mut parser = Parser::new(
            0,
            Some(Position {
                anchor: 5,
                offset: 2,
                earliest: 5,
            }),
        );
        parser.feed(&response(&[(9, b"later\n".to_vec())], 0));
        let kinds: Vec<_> = parser.take().iter().map(|entry| entry.kind).collect();
        assert_eq!(kinds, [EntryKind::Gap, EntryKind::Line]);
    }

    #[test]
    fn the_kubelets_own_errors_stay_out_of_the_output() {
        let mut parser = Parser::new(0, None);
        parser.feed(&response(&[(1, b"ours\n".to_vec())], 0));
        assert!(!parser.saw_noise());
        parser.feed(b"failed to create fsnotify watcher: too many open files");
        parser.flush(true);
        assert_eq!(
            (text(&parser.take()), parser.saw_noise()),
            (b"ours\n".to_vec(), true)
        );
    }

    #[test]
    fn an_endless_line_comes_in_bounded_pieces_of_whole_characters() {
        let line = "語".repeat(100_000).into_bytes();
        let mut parser = Parser::new(0, None);
        parser.feed(&response(&[(1, line.clone())], 0));
        parser.flush(true);
        let entries = parser.take();
        assert!(
            entries
                .iter()
                .all(|entry| entry.bytes.len() <= PIECE_BYTES
                    && str::from_utf8(&entry.bytes).is_ok())
        );
        assert!(
            entries[1..]
                .iter()
                .all(|entry| entry.kind == EntryKind::Continuation)
        );
        assert_eq!(text(&entries), line);
    }
}
