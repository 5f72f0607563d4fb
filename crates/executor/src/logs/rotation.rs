//! Recognises the losses that the kubelet's rotation of a log causes without a word.
//!
//! A response serves only the newest file. One that is followed moves on to the newest file too,
//! and so skips both what was written at the moment of rotation and any file that it was too slow
//! to reach.
//!
//! This module counts bytes to tell when a rotation is due. The follower then *probes*: it asks the
//! node where its current file begins. Nothing here does I/O, and all times are in nanoseconds.

use std::ops::Range;

use regatta_model::job::log::{Entry, EntryKind};

const SECOND: i64 = 1_000_000_000;
/// A file of this size is just under the kubelet's default size for rotating a log.
const NEARLY_FULL: u64 = 9 << 20;
/// The container runtime writes about this many bytes before each line.
const LINE_OVERHEAD: u64 = 40;
/// A line that arrives this long after it was written may have come from an old file.
const LONG_LAG: i64 = 2 * SECOND;
/// A jump of this length between the times of two lines may be a file that was skipped.
const LONG_JUMP: i64 = 2 * SECOND;

/// When a line was written, and how long after that it was read.
#[derive(Clone, Copy)]
struct Arrival {
    time: i64,
    lag: i64,
}

/// What is known of the node's files for one stream.
pub struct Rotations {
    /// How much of the node's current file has been read.
    file_bytes: u64,
    /// The time of the first line read from that file.
    file_start: Option<i64>,
    /// The time of the first line in a newer file, which the reader has yet to reach.
    next_file_start: Option<i64>,
    latest_line: Option<Arrival>,
    /// A first line with a time in this range suggests that earlier lines were rotated away before
    /// the reader came.
    late_start: Range<i64>,
}

impl Rotations {
    pub fn new(file_bytes: u64) -> Self {
        Self {
            file_bytes,
            file_start: None,
            next_file_start: None,
            latest_line: None,
            late_start: 0..0,
        }
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// Notes how late the reader has come. The container's start is known only to the second, so a
    /// reader that is nearly on time cannot tell whether it has missed anything.
    pub fn note_first_request(&mut self, container_start: i64, now: i64) {
        if now - container_start > 5 * SECOND {
            self.late_start = container_start + 2 * SECOND..now;
        }
    }

    /// Returns whether the current file is so full that the node may rotate it at any time.
    pub fn is_due(&self) -> bool {
        self.file_bytes >= NEARLY_FULL
    }

    /// Returns whether the reader keeps up. One that lags may be in an old file, which only its
    /// open response can reach.
    pub fn is_keeping_up(&self) -> bool {
        self.latest_line.is_none_or(|line| line.lag < SECOND)
    }

    /// Returns whether the node should be asked where its current file begins before these entries
    /// are judged.
    pub fn wants_probe(&self, entries: &[Entry], now: i64) -> bool {
        if self.is_due() {
            return true;
        }
        let mut previous_time = self.latest_line.map(|line| line.time);
        for entry in entries {
            let is_jump = previous_time.is_some_and(|time| entry.time - time >= LONG_JUMP);
            if is_jump && now - entry.time >= LONG_LAG {
                return true;
            }
            previous_time = Some(entry.time);
        }
        false
    }

    /// Takes in the answer to a probe, which is the time of the first line in the node's file.
    pub fn note_current_file(&mut self, first_line: i64) {
        let is_newer_file = self.file_start.is_some_and(|start| first_line > start);
        if is_newer_file && self.next_file_start.is_none() {
            self.next_file_start = Some(first_line);
        }
    }

    /// Takes in the next entry, and returns whether lines may be missing before it.
    pub fn advance(&mut self, entry: &Entry, now: i64) -> bool {
        if entry.kind == EntryKind::Gap {
            // A new response has begun in a newer file.
            self.file_start = None;
            self.next_file_start = None;
            self.file_bytes = 0;
        }
        self.file_bytes += entry.bytes.len() as u64 + LINE_OVERHEAD;
        if entry.kind != EntryKind::Line {
            return false;
        }
        self.advance_to_line(Arrival {
            time: entry.time,
            lag: now - entry.time,
        })
    }

    fn advance_to_line(&mut self, line: Arrival) -> bool {
        if self.file_start.is_none() {
            self.file_start = Some(line.time);
        }
        let Some(previous) = self.latest_line.replace(line) else {
            return self.late_start.contains(&line.time);
        };
        let Some(new_file_start) = self.next_file_start.take_if(|start| line.time >= *start) else {
            return false;
        };
        // This line may be from a file that is newer still, so its own time is what counts.
        self.file_start = Some(line.time);
        if previous.time >= new_file_start {
            // The reader was in the new file already. It is not known how much of that has been
            // read, so its end may come at any time.
            return false;
        }
        self.file_bytes = 0;
        // A program that was quiet while a reader that keeps up changed files has lost nothing.
        let was_printing = line.time - previous.time < SECOND;
        let was_lagging = previous.lag >= LONG_LAG || line.lag >= LONG_LAG;
        was_printing || was_lagging
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The tests give all times in milliseconds.
    fn at(milliseconds: i64) -> i64 {
        milliseconds * 1_000_000
    }

    fn line(time: i64) -> Entry {
        Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: at(time),
            bytes: "x\n".into(),
        }
    }

    fn line_that_fills_a_file(time: i64) -> Entry {
        Entry {
            bytes: vec![0; NEARLY_FULL as usize].into(),
            ..line(time)
        }
    }

    /// Returns which of the lines get a gap before them, when each arrives `lag` late and the
    /// node's file begins at `rotation`.
    fn gaps(times: &[i64], rotation: i64, lag: i64) -> Vec<bool> {
        let mut rotations = Rotations::new(0);
        let mut gaps = Vec::new();
        for &time in times {
            rotations.note_current_file(at(rotation));
            gaps.push(rotations.advance(&line(time), at(time + lag)));
        }
        gaps
    }

    #[test]
    fn a_rotation_is_marked_if_the_program_was_printing_or_the_reader_lagged() {
        let printing = [0, 10, 20, 30];
        let pausing = [0, 10, 9000, 9010];
        assert_eq!(gaps(&printing, 20, 0), [false, false, true, false]);
        assert_eq!(gaps(&pausing, 9000, 0), [false; 4]);
        assert_eq!(gaps(&pausing, 9000, 20_000), [false, false, true, false]);
        assert_eq!(gaps(&pausing, 0, 20_000), [false; 4]);
    }

    #[test]
    fn the_end_of_a_file_is_expected_after_a_whole_file_was_skipped() {
        let mut rotations = Rotations::new(0);
        let now = at(60_000);

        rotations.advance(&line_that_fills_a_file(0), now);
        rotations.note_current_file(at(10_000));
        assert!(rotations.advance(&line(20_000), now));
        assert!(!rotations.is_due());

        rotations.advance(&line_that_fills_a_file(20_010), now);
        rotations.note_current_file(at(20_000));
        assert!(!rotations.advance(&line(20_020), now));
        assert!(rotations.is_due());

        rotations.note_current_file(at(20_030));
        assert!(rotations.advance(&line(20_030), now));
    }

    #[test]
    fn a_late_reader_doubts_a_log_that_begins_long_after_its_container() {
        let begins_with_gap = |first_request: i64, first_line: i64| {
            let mut rotations = Rotations::new(0);
            rotations.note_first_request(0, at(first_request));
            rotations.advance(&line(first_line), at(60_000))
        };
        assert!(begins_with_gap(60_000, 30_000));
        assert!(!begins_with_gap(60_000, 500));
        assert!(!begins_with_gap(1000, 30_000));
    }
}
