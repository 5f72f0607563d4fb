//! Takes the agent's marks out of a stream, and checks the stream against the agent's counts.
//!
//! The gaps that come in are only *suspicions*. From the first of them on, entries are held until
//! the next count says whether anything is missing. If none comes soon, the entries go on with no
//! gap, and a loss is marked later, where it has come to light. Nothing here does I/O.

use std::time::Duration;

use chrono::DateTime;
use regatta_agent::marks::{self, Meaning};
use regatta_agent::sampler::Sample;
use regatta_model::job::log::{Entry, EntryKind, Tally};
use tokio::time::Instant;

use super::doubt::Doubt;

/// A program that prints steadily is counted more often than this.
const LONGEST_HOLD: Duration = Duration::from_secs(4);
const MOST_HELD_ENTRIES: usize = 20_000;
const MOST_HELD_BYTES: usize = 1 << 20;
/// A container that is killed within this many nanoseconds of a count was printing fast.
const END_OF_BURST: i64 = 1_000_000_000;
const ROTATION: &str = "because the node rotated the log before they were read";

/// The entries from a suspicion on.
struct Held {
    since: Instant,
    entries: Vec<Entry>,
}

pub struct Audit {
    stream: i32,
    tally: Tally,
    /// The tally has been lost with an older server, and the next count gives it again.
    is_tally_unknown: bool,
    latest_time: i64,
    counted_at: Option<i64>,
    passed: Vec<Entry>,
    held: Option<Held>,
    /// The samples that have not been taken out yet.
    pub samples: Vec<Sample>,
    /// The time of the program's latest line.
    pub printed_at: Option<i64>,
}

impl Audit {
    /// `tally` is `None` for a stream that has been read in part, and nobody knows how far.
    pub fn new(stream: i32, tally: Option<Tally>) -> Self {
        Self {
            stream,
            tally: tally.unwrap_or_default(),
            is_tally_unknown: tally.is_none(),
            latest_time: 0,
            counted_at: None,
            passed: Vec::new(),
            held: None,
            samples: Vec::new(),
            printed_at: None,
        }
    }

    pub fn tally(&self) -> Option<Tally> {
        (!self.is_tally_unknown).then_some(self.tally)
    }

    /// Whether fewer bytes have come than the program has printed in all.
    pub fn is_short_of(&self, total: u64) -> bool {
        self.tally().is_some_and(|tally| tally.bytes < total)
    }

    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    pub fn feed(&mut self, mut entry: Entry) {
        self.latest_time = entry.time;
        if entry.kind == EntryKind::Gap {
            self.held.get_or_insert_with(|| Held {
                since: Instant::now(),
                entries: Vec::new(),
            });
            return self.keep(entry);
        }
        match marks::meaning(&entry.bytes) {
            Meaning::Plain => {}
            Meaning::Broken { length } => entry.bytes.truncate(length),
            Meaning::Guarded { length } => {
                entry.bytes = [&entry.bytes[..length], b"\n"].concat().into()
            }
            Meaning::Count { printed } => return self.take_count(printed, entry.time),
            Meaning::Use(samples) => return self.samples.extend(samples),
        }
        self.printed_at = self.printed_at.max(Some(entry.time));
        entry.kind = if self.tally.is_line_unfinished {
            EntryKind::Continuation
        } else {
            EntryKind::Line
        };
        self.tally.is_line_unfinished = !entry.bytes.ends_with(b"\n");
        // A program can print a count of its own, of any size.
        self.tally.bytes = self.tally.bytes.saturating_add(entry.bytes.len() as u64);
        self.keep(entry);
    }

    fn keep(&mut self, entry: Entry) {
        match &mut self.held {
            Some(held) => held.entries.push(entry),
            None => self.passed.push(entry),
        }
    }

    /// Takes out all entries so far, unless some are still held. The tally holds only for all of them.
    pub fn take(&mut self) -> Option<Vec<Entry>> {
        if let Some(held) = &self.held {
            let bytes: usize = held.entries.iter().map(|entry| entry.bytes.len()).sum();
            let has_room = held.entries.len() < MOST_HELD_ENTRIES && bytes < MOST_HELD_BYTES;
            if has_room && held.since.elapsed() < LONGEST_HOLD {
                return None;
            }
            self.tally.doubted_at.get_or_insert(held.entries[0].time);
            self.release_without_gaps();
        }
        Some(std::mem::take(&mut self.passed))
    }

    fn take_count(&mut self, printed: u64, time: i64) {
        self.counted_at = Some(time);
        let doubted_at = self.tally.doubted_at.take();
        match self.settle(printed) {
            None => self.release_as_suspected(),
            Some(0) => self.release_without_gaps(),
            Some(missing) if self.held.is_some() && doubted_at.is_none() => {
                self.release_with_loss(missing)
            }
            Some(missing) => {
                self.release_as_suspected();
                self.add_gap(time, &describe_earlier_loss(missing, doubted_at));
            }
        }
        // A count stands between two lines, even if the end of the first is lost.
        self.tally.is_line_unfinished = false;
    }

    /// Returns how many bytes are missing since the last count, if that can be told. Other processes
    /// can print into the container's log too, so there may be more than were counted.
    fn settle(&mut self, printed: u64) -> Option<u64> {
        let missing = self
            .tally()
            .map(|tally| printed.saturating_sub(tally.bytes));
        self.tally.bytes = printed;
        self.is_tally_unknown = false;
        missing
    }

    /// Returns the stream's last entries. `total` is the agent's last count, and `doubt` says why the
    /// end may not have been read.
    pub fn finish(&mut self, total: Option<u64>, doubt: Option<Doubt>, now: i64) -> Vec<Entry> {
        let doubted_at = self.tally.doubted_at.take();
        match total.and_then(|total| self.settle(total)) {
            Some(0) => self.release_without_gaps(),
            Some(missing) if self.held.is_some() && doubted_at.is_none() && doubt.is_none() => {
                self.release_with_loss(missing);
            }
            Some(missing) => {
                let is_elsewhere = self.held.is_some() || doubted_at.is_some();
                self.release_as_suspected();
                let sentence = match doubt {
                    _ if is_elsewhere => {
                        format!("{missing} bytes of output are missing here or above")
                    }
                    Some(doubt) => doubt.describe_loss(missing),
                    None => format!(
                        "the last {missing} bytes of output are missing, because the node did not keep them"
                    ),
                };
                self.add_gap(now, &sentence);
            }
            None => {
                self.release_as_suspected();
                if let Some(time) = doubted_at {
                    self.add_gap(
                        now,
                        &format!("lines may be missing above, at {}, {ROTATION}", clock(time)),
                    );
                }
                let was_in_burst = self
                    .counted_at
                    .is_some_and(|time| self.latest_time.saturating_sub(time) < END_OF_BURST);
                if let Some(doubt) = doubt.or(was_in_burst.then_some(Doubt::Killed)) {
                    self.add_gap(now, &doubt.describe());
                }
            }
        }
        std::mem::take(&mut self.passed)
    }

    fn add_gap(&mut self, time: i64, sentence: &str) {
        self.passed.push(Entry::gap(self.stream, time, sentence));
    }

    fn release_without_gaps(&mut self) {
        let held = self.held.take().into_iter().flat_map(|held| held.entries);
        self.passed
            .extend(held.filter(|entry| entry.kind != EntryKind::Gap));
    }

    /// Gives the first suspicion the size of the loss. Any others may have a part in it, and stay.
    fn release_with_loss(&mut self, missing: u64) {
        if let Some(held) = &mut self.held {
            held.entries[0].bytes =
                format!("{missing} bytes of output are missing here, {ROTATION}").into();
        }
        self.release_as_suspected();
    }

    fn release_as_suspected(&mut self) {
        let mut follows_gap = false;
        for mut entry in self.held.take().into_iter().flat_map(|held| held.entries) {
            if follows_gap && entry.kind == EntryKind::Continuation {
                entry.kind = EntryKind::Line;
            }
            follows_gap = entry.kind == EntryKind::Gap;
            self.passed.push(entry);
        }
    }
}

fn describe_earlier_loss(missing: u64, doubted_at: Option<i64>) -> String {
    match doubted_at {
        Some(time) => format!(
            "{missing} bytes of output are missing above, at {}, {ROTATION}",
            clock(time)
        ),
        None => format!(
            "{missing} bytes of output are missing above, because the node did not keep them"
        ),
    }
}

fn clock(nanoseconds: i64) -> String {
    DateTime::from_timestamp_nanos(nanoseconds)
        .format("%H:%M:%S UTC")
        .to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regatta_agent::marks::{LastWords, Marker};

    use super::*;

    #[derive(Clone, Debug)]
    enum Step {
        Print(Vec<u8>),
        Break,
        Count,
    }

    fn any_steps() -> impl Strategy<Value = Vec<Step>> {
        let texts = [
            "a",
            "\n",
            "b\n",
            "\r",
            "語",
            "\u{2062}",
            "\u{2063}",
            "\u{2064}",
            "regatta-agent: 1 bytes of output",
        ];
        let text = prop::collection::vec(prop::sample::select(texts.to_vec()), 1..5);
        let print = (text, any::<prop::sample::Index>()).prop_map(|(text, cut)| {
            let bytes = text.concat().into_bytes();
            let (first, second) = bytes.split_at(cut.index(bytes.len()));
            vec![
                Step::Print(first.to_vec()),
                Step::Break,
                Step::Print(second.to_vec()),
            ]
        });
        let steps = prop_oneof![4 => print, 1 => Just(vec![Step::Count])];
        prop::collection::vec(steps, 0..30).prop_map(|steps| steps.concat())
    }

    struct Logged {
        printed: Vec<u8>,
        entries: Vec<Entry>,
        total: Option<u64>,
    }

    /// Runs the steps through the agent's marker, and through a runtime that drops a carriage return
    /// before a newline.
    fn log_of(steps: &[Step]) -> Logged {
        let mut marker = Marker::default();
        let mut printed = Vec::new();
        let mut marked = Vec::new();
        for step in steps {
            match step {
                Step::Print(bytes) => {
                    printed.extend(bytes);
                    marker.pass(bytes, &mut marked);
                }
                Step::Break if marker.can_break() => marker.break_line(&mut marked),
                Step::Break => {}
                Step::Count => marker.count(&mut marked),
            }
        }
        marker.break_line(&mut marked);
        let lines = String::from_utf8(marked).unwrap().replace("\r\n", "\n");
        let entries = lines.split_inclusive('\n').map(|line| Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: 0,
            bytes: line.to_owned().into(),
        });
        let total = LastWords::of(&format!("\n{}", marker.total())).printed;
        Logged {
            printed,
            entries: entries.collect(),
            total,
        }
    }

    fn audited(entries: Vec<Entry>, total: Option<u64>) -> Vec<Entry> {
        let mut audit = Audit::new(0, Some(Tally::default()));
        let mut result = Vec::new();
        for entry in entries {
            audit.feed(entry);
            if let Some(entries) = audit.take() {
                result.extend(entries);
                // Another executor may take over wherever entries have been stored.
                audit = Audit::new(0, audit.tally());
            }
        }
        result.extend(audit.finish(total, None, 0));
        result
    }

    fn text(entries: &[Entry]) -> Vec<u8> {
        let output = entries.iter().filter(|entry| entry.kind != EntryKind::Gap);
        output.flat_map(|entry| entry.bytes.to_vec()).collect()
    }

    fn gaps(entries: &[Entry]) -> Vec<&str> {
        let gaps = entries.iter().filter(|entry| entry.kind == EntryKind::Gap);
        gaps.map(|gap| str::from_utf8(&gap.bytes).unwrap())
            .collect()
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn what_was_printed_comes_out_exactly_whatever_is_suspected(
            steps in any_steps(),
            suspicion: prop::sample::Index,
        ) {
            let Logged { printed, mut entries, total } = log_of(&steps);
            entries.insert(suspicion.index(entries.len() + 1), Entry::gap(0, 0, "suspected"));
            let result = audited(entries, total);
            prop_assert_eq!(gaps(&result), Vec::<&str>::new());
            let lines = result.iter().filter(|entry| entry.kind == EntryKind::Line).count();
            prop_assert_eq!(lines, printed.split_inclusive(|byte| *byte == b'\n').count());
            prop_assert_eq!(text(&result), printed);
        }

        #[test]
        fn a_loss_is_marked_once_with_its_size_and_in_its_place_if_that_was_suspected(
            steps in any_steps(),
            ends: [prop::sample::Index; 2],
            is_suspected: bool,
        ) {
            let Logged { printed, mut entries, total } = log_of(&steps);
            let mut ends = ends.map(|end| end.index(entries.len() + 1));
            ends.sort_unstable();
            let before = text(&audited(entries[..ends[0]].to_vec(), None));
            entries.splice(ends[0]..ends[1], is_suspected.then(|| Entry::gap(0, 0, "suspected")));

            let result = audited(entries, total);
            let missing = printed.len() - text(&result).len();
            prop_assert_eq!(gaps(&result).len(), usize::from(missing > 0));
            if let Some(place) = result.iter().position(|entry| entry.kind == EntryKind::Gap) {
                let size = missing.to_string();
                prop_assert!(gaps(&result)[0].split(' ').any(|word| word == size));
                prop_assert!(!is_suspected || text(&result[..place]) == before);
            }
        }
    }

    #[test]
    fn output_goes_on_after_the_largest_count_that_a_program_can_forge() {
        let forged = format!("regatta-agent: {} bytes of output\u{2064}\n", u64::MAX);
        let entries = [forged, "later\n".to_owned()].map(|line| Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: 0,
            bytes: line.into(),
        });
        assert_eq!(text(&audited(entries.to_vec(), None)), b"later\n");
    }

    #[test]
    fn an_end_that_was_not_read_is_marked_with_its_size_and_its_cause() {
        let last = Audit::new(0, Some(Tally::default())).finish(Some(9), Some(Doubt::Rotated), 0);
        assert_eq!(
            gaps(&last),
            [format!(
                "the last 9 bytes of output are missing, {ROTATION}"
            )]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspicion_holds_output_back_only_briefly_and_is_not_forgotten() {
        let mut audit = Audit::new(0, Some(Tally::default()));
        audit.feed(Entry::gap(0, 0, "suspected"));
        for entry in log_of(&[Step::Print(b"later\n".to_vec())]).entries {
            audit.feed(entry);
        }
        assert!(audit.take().is_none());
        tokio::time::sleep(LONGEST_HOLD).await;
        assert_eq!(audit.take().unwrap().len(), 1);

        let last = Audit::new(0, audit.tally()).finish(None, None, 0);
        assert!(gaps(&last)[0].starts_with("lines may be missing above, at 00:00:00 UTC"));
    }
}
