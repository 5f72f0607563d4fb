//! Recognises the losses that the kubelet's rotation causes without a word. Pure.
//!
//! A response serves only the newest file. One that is followed moves on to the newest file too, and so skips both
//! what was written at the moment of rotation and any file that it was too slow to reach.

use regatta_model::job::log::{Entry, EntryKind};

const SECOND: i64 = 1_000_000_000;
/// Just under the kubelet's default size for rotating a log.
const NEARLY_FULL: u64 = 9 << 20;
/// What the container runtime writes before each line.
const LINE_OVERHEAD: u64 = 40;

pub struct Rotations {
    /// How much of the node's current file has been read.
    pub file_bytes: u64,
    /// The time of the first line read from that file.
    file_start: Option<i64>,
    /// The time of the first line in a newer file, which the reader has yet to reach.
    next_file: Option<i64>,
    /// The latest line's time, and how long after that it arrived.
    latest: Option<(i64, i64)>,
    /// The times that a first line can have if earlier ones were rotated away before the reader came.
    late_start: std::ops::Range<i64>,
}

impl Rotations {
    pub fn new(file_bytes: u64) -> Self {
        Self {
            file_bytes,
            file_start: None,
            next_file: None,
            latest: None,
            late_start: 0..0,
        }
    }

    /// The container's start is known only to the second, so a reader that is nearly on time cannot tell.
    pub fn note_first_request(&mut self, started: i64, now: i64) {
        if now - started > 5 * SECOND {
            self.late_start = started + 2 * SECOND..now;
        }
    }

    pub fn is_due(&self) -> bool {
        self.file_bytes >= NEARLY_FULL
    }

    /// Whether the reader keeps up. One that lags may be in an old file, which only its open response can reach.
    pub fn is_current(&self) -> bool {
        self.latest.is_none_or(|(_, lag)| lag < SECOND)
    }

    /// Whether the node should be asked where its current file begins before these entries are judged.
    pub fn wants_probe(&self, entries: &[Entry], now: i64) -> bool {
        let times = || {
            self.latest
                .map(|(time, _)| time)
                .into_iter()
                .chain(entries.iter().map(|entry| entry.time))
        };
        let jumps = times()
            .zip(times().skip(1))
            .any(|(before, after)| after - before >= 2 * SECOND && now - after >= 2 * SECOND);
        self.is_due() || jumps
    }

    pub fn note_current_file(&mut self, first_line: i64) {
        if self.file_start.is_some_and(|start| first_line > start) {
            self.next_file.get_or_insert(first_line);
        }
    }

    /// Takes the next entry, and says whether lines may be missing before it.
    pub fn pass(&mut self, entry: &Entry, now: i64) -> bool {
        if entry.kind == EntryKind::Gap {
            // A new response has begun in a newer file.
            (self.file_start, self.next_file, self.file_bytes) = (None, None, 0);
        }
        self.file_bytes += entry.bytes.len() as u64 + LINE_OVERHEAD;
        if entry.kind != EntryKind::Line {
            return false;
        }
        self.file_start.get_or_insert(entry.time);
        let Some((before, lag)) = self.latest.replace((entry.time, now - entry.time)) else {
            return self.late_start.contains(&entry.time);
        };
        let Some(start) = self.next_file.take_if(|start| entry.time >= *start) else {
            return false;
        };
        // This line may be from a file that is newer still.
        self.file_start = Some(entry.time);
        if before >= start {
            // It is not known how much of this file has been read, so its end may come at any time.
            return false;
        }
        self.file_bytes = 0;
        // A program that was quiet while a reader that keeps up changed files has lost nothing.
        entry.time - before < SECOND || lag >= 2 * SECOND || now - entry.time >= 2 * SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(millisecond: i64) -> Entry {
        Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: millisecond * 1_000_000,
            bytes: "x\n".into(),
        }
    }

    /// Which of the lines get a marker, when they arrive `lag` late and the node's file begins at `rotation`.
    fn marks(times: &[i64], rotation: i64, lag: i64) -> Vec<bool> {
        let mut rotations = Rotations::new(0);
        let pass = |time: &i64| {
            rotations.note_current_file(line(rotation).time);
            rotations.pass(&line(*time), line(time + lag).time)
        };
        times.iter().map(pass).collect()
    }

    #[test]
    fn a_rotation_is_marked_if_the_program_was_printing_or_the_reader_lagged() {
        assert_eq!(marks(&[0, 10, 20, 30], 20, 0), [false, false, true, false]);
        assert_eq!(marks(&[0, 10, 9000, 9010], 9000, 0), [false; 4]);
        assert_eq!(
            marks(&[0, 10, 9000, 9010], 9000, 20_000),
            [false, false, true, false]
        );
        assert_eq!(marks(&[0, 10, 9000, 9010], 0, 20_000), [false; 4]);
    }

    #[test]
    fn the_end_of_a_file_is_expected_after_a_whole_file_was_skipped() {
        let (mut rotations, now) = (Rotations::new(0), line(60_000).time);
        let big = |time| Entry {
            bytes: vec![0; NEARLY_FULL as usize].into(),
            ..line(time)
        };
        rotations.pass(&big(0), now);
        rotations.note_current_file(line(10_000).time);
        assert!(rotations.pass(&line(20_000), now) && !rotations.is_due());
        rotations.pass(&big(20_010), now);
        rotations.note_current_file(line(20_000).time);
        assert!(!rotations.pass(&line(20_020), now) && rotations.is_due());
        rotations.note_current_file(line(20_030).time);
        assert!(rotations.pass(&line(20_030), now));
    }

    #[test]
    fn a_late_reader_doubts_a_log_that_begins_long_after_its_container() {
        for (opened, first_line, expected) in [
            (60_000, 30_000, true),
            (60_000, 500, false),
            (1000, 30_000, false),
        ] {
            let mut rotations = Rotations::new(0);
            rotations.note_first_request(0, line(opened).time);
            assert_eq!(
                rotations.pass(&line(first_line), line(60_000).time),
                expected
            );
        }
    }
}
