//! A job's progress, which is read from the tqdm bars in its log.

use std::sync::LazyLock;

use chrono::TimeDelta;
use memchr::memmem::FinderRev;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::DateTime;
use crate::job::log::Entry;
use crate::text::{clean, shorten};

/// Only this many of a batch's last bars are read.
const MOST_BARS: usize = 16;
const LONGEST_BAR: usize = 1024;
const LONGEST_LABEL: usize = 60;
/// A bar counts as left behind when it has not been drawn for two of its steps, and for this long.
const SHORTEST_PATIENCE: TimeDelta = TimeDelta::minutes(1);

static MIDDLE: LazyLock<FinderRev<'static>> = LazyLock::new(|| FinderRev::new("%|"));
static BAR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)^(?:\x1b\[[0-9;?]*[A-Za-z])*(?<label>.*?):? *(?<percent>\d{1,3})%\|[^|]*\| *(?<done>[^/ ]+)/(?<total>[^ ]+) \[(?<spent>[\d:]{5,12})<(?<left>[\d:]{5,12}|\?)[,\]]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a progress bar in the job's log has last shown. Of nested bars, this is the outer one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobProgress {
    /// The bar's description, such as `Epoch 3`. It may be empty.
    pub label: String,
    pub percent: u8,
    /// As the bar writes it, such as `450` or `1.20G`.
    pub done: String,
    pub total: String,
    pub seconds_spent: u32,
    /// The bar's own estimate, as of `time`.
    pub seconds_left: Option<u32>,
    pub time: DateTime,
}

impl JobProgress {
    /// Returns the last bars in these entries, oldest first.
    pub fn in_entries(entries: &[Entry]) -> Vec<Self> {
        let with_bars = entries
            .iter()
            .rev()
            .filter(|entry| MIDDLE.rfind(&entry.bytes).is_some());
        let drawings = with_bars.flat_map(|entry| {
            let lines = entry.bytes.rsplit(|byte| *byte == b'\r' || *byte == b'\n');
            lines
                .filter(|line| MIDDLE.rfind(line).is_some())
                .map(|line| Self::parse(line, entry.time))
        });
        let mut bars: Vec<Self> = drawings.take(MOST_BARS).flatten().collect();
        bars.reverse();
        bars
    }

    fn parse(line: &[u8], nanoseconds: i64) -> Option<Self> {
        let found = BAR.captures(&line[..line.len().min(LONGEST_BAR)])?;
        let text = |name: &str| {
            shorten(
                &clean(String::from_utf8_lossy(&found[name]).trim()),
                LONGEST_LABEL,
            )
        };
        Some(Self {
            label: text("label"),
            percent: text("percent")
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)?,
            done: text("done"),
            total: text("total"),
            seconds_spent: seconds(&text("spent"))?,
            seconds_left: seconds(&text("left")),
            time: DateTime::from_timestamp_nanos(nanoseconds),
        })
    }

    pub fn expected_end(&self) -> Option<DateTime> {
        Some(self.time + TimeDelta::seconds(self.seconds_left?.into()))
    }

    /// Chooses between this bar and one that was drawn after it. The one that ends later says more.
    pub fn or_later(self, later: Self) -> Self {
        let is_same_bar = later.total == self.total
            && (later.label == self.label || later.seconds_spent >= self.seconds_spent);
        let steps = self.done.parse::<u32>().unwrap_or(self.percent.into());
        let step = TimeDelta::seconds((self.seconds_spent / steps.max(1)).into());
        let is_left_behind = later.time - self.time > SHORTEST_PATIENCE.max(step * 2);
        let ends_later = self.expected_end() > Some(later.expected_end().unwrap_or(later.time));
        if ends_later && !is_same_bar && !is_left_behind {
            self
        } else {
            later
        }
    }
}

/// Reads `MM:SS` or `H:MM:SS`.
fn seconds(text: &str) -> Option<u32> {
    text.split(':').try_fold(0_u32, |sum, part| {
        sum.checked_mul(60)?.checked_add(part.parse().ok()?)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::log::EntryKind;

    fn shown(drawings: &[(i64, &str)]) -> Option<JobProgress> {
        let entry = |(second, text): &(i64, &str)| Entry {
            stream: 0,
            kind: EntryKind::Line,
            time: second * 1_000_000_000,
            bytes: text.as_bytes().to_vec().into(),
        };
        let entries: Vec<Entry> = drawings.iter().map(entry).collect();
        JobProgress::in_entries(&entries)
            .into_iter()
            .reduce(JobProgress::or_later)
    }

    #[test]
    fn the_last_whole_drawing_of_a_bar_counts() {
        let text = "\rEpoch 3:  44%|████▍     | 440/1000 [00:09<00:13, 45.0it/s]\
                    \rEpoch 3:  45%|████▌     | 450/1000 [00:10<1:02:03, 45.0it/s, loss=0.3]\rEpoch 3:  46%|██";
        let expected = JobProgress {
            label: "Epoch 3".to_owned(),
            percent: 45,
            done: "450".to_owned(),
            total: "1000".to_owned(),
            seconds_spent: 10,
            seconds_left: Some(3723),
            time: DateTime::UNIX_EPOCH,
        };
        assert_eq!(shown(&[(0, text)]), Some(expected));
        assert_eq!(shown(&[(0, "|  45%  60C  P0 |  100%|")]), None);
    }

    #[test]
    fn an_outer_bar_is_shown_until_it_is_left_behind() {
        let outer = (0, "epochs:  20%|##  | 2/10 [04:00<16:00, 120.00s/it]");
        let inner = " 50%|##  | 5/100 [01:00<01:00, 1.00it/s]\x1b[A";
        assert_eq!(shown(&[outer, (200, inner)]).unwrap().percent, 20);
        assert_eq!(shown(&[outer, (300, inner)]).unwrap().percent, 50);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_read_can_be_stored(label in "[^\r\n|]{0,80}", percent in 0..200_u32, time in "[0-9:]{5,12}") {
            let text = format!("{label}: {percent}%|#| 1/2 [{time}<{time}, 1it/s]");
            if let Some(bar) = shown(&[(0, &text), (1, &text)]) {
                prop_assert!(bar.percent <= 100 && !bar.label.contains('\0'));
            }
        }
    }
}
