//! Reads a job's metrics from its log batches, one batch after another.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::recorder::Recorder;
use super::{MetricPoint, Metrics, NotFinite, scan};
use crate::DateTime;
use crate::job::log::{Entry, EntryKind, Stream, without_escapes};
use crate::job::run::ContainerKind;

/// Of an unfinished line, this much of the end is kept for the next batch.
const LONGEST_OPEN_LINE: usize = 4096;
const MOST_OPEN_LINES: usize = 16;

/// All that is stored of one job's metrics.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MetricBook {
    recorders: BTreeMap<String, Recorder>,
    /// The run that the open lines are of.
    attempt: i32,
    /// Each stream's unfinished line, by the stream's number. A number in it may be cut short.
    open_lines: BTreeMap<i32, Vec<u8>>,
}

struct Reading<'a> {
    names: Vec<(&'a String, Finder<'a>)>,
    recorders: &'a mut BTreeMap<String, Recorder>,
    run: i32,
    has_found_any: bool,
}

impl MetricBook {
    /// Takes in a batch of a run's log, and returns whether that has changed the book.
    pub fn read(
        &mut self,
        names: &[String],
        attempt: i32,
        streams: &[Stream],
        entries: &[Entry],
    ) -> bool {
        if attempt != self.attempt {
            self.attempt = attempt;
            self.open_lines.clear();
        }
        let mut lines = self.open_lines.clone();
        let mut reading = Reading {
            names: names.iter().map(|name| (name, Finder::new(name))).collect(),
            recorders: &mut self.recorders,
            run: attempt,
            has_found_any: false,
        };
        let by_number: BTreeMap<i32, &Stream> = streams
            .iter()
            .filter(|stream| stream.kind == ContainerKind::Main)
            .map(|stream| (stream.number, stream))
            .collect();
        for some in entries.chunk_by(|one, next| one.stream == next.stream) {
            if let Some(stream) = by_number.get(&some[0].stream) {
                let open_line = lines.entry(stream.number).or_default();
                for entry in some {
                    reading.read_entry(stream, entry, open_line);
                }
            }
        }
        for stream in streams.iter().filter(|stream| stream.closed) {
            if let Some(line) = lines.remove(&stream.number) {
                reading.read_line(stream, stream.last_output().unwrap_or(0), &line);
            }
        }
        let open_lines = lines.into_iter().filter(|(_, line)| !line.is_empty());
        let open_lines = open_lines.take(MOST_OPEN_LINES).collect();
        let has_changed = reading.has_found_any || open_lines != self.open_lines;
        self.open_lines = open_lines;
        has_changed
    }

    /// Returns each metric's latest value, which is `None` if it is not finite.
    pub fn latest(&self) -> BTreeMap<&str, Option<f64>> {
        let recorders = self.recorders.iter();
        recorders
            .map(|(name, recorder)| (name.as_str(), recorder.latest()))
            .collect()
    }

    pub fn into_metrics(self) -> Metrics {
        let recorders = self.recorders.into_iter();
        Metrics {
            items: recorders
                .map(|(name, recorder)| recorder.into_series(name))
                .collect(),
        }
    }
}

impl Reading<'_> {
    /// A carriage return ends a line too, since a progress bar is drawn again after one.
    fn read_entry(&mut self, stream: &Stream, entry: &Entry, open_line: &mut Vec<u8>) {
        if entry.kind != EntryKind::Continuation {
            open_line.clear();
        }
        if entry.kind == EntryKind::Gap {
            return;
        }
        let mut rest = entry.bytes.as_ref();
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            if open_line.is_empty() {
                self.read_line(stream, entry.time, &rest[..end]);
            } else {
                open_line.extend_from_slice(&rest[..end]);
                self.read_line(stream, entry.time, open_line);
                open_line.clear();
            }
            rest = &rest[end + 1..];
        }
        open_line.extend_from_slice(rest);
        open_line.drain(..open_line.len().saturating_sub(LONGEST_OPEN_LINE));
    }

    fn read_line(&mut self, stream: &Stream, nanoseconds: i64, line: &[u8]) {
        let line = without_escapes(line);
        let mut of_line = None;
        for (name, finder) in &self.names {
            let Some(value) = scan::value_of(finder, &line) else {
                continue;
            };
            let of_line = of_line.get_or_insert_with(|| {
                let epoch = scan::epoch_of(&line);
                MetricPoint {
                    value: None,
                    not_finite: None,
                    // Without an epoch, a bar that starts again would look like work that is done again.
                    step: scan::step_of(&line)
                        .or_else(|| epoch.and_then(|_| scan::count_of_bar(&line))),
                    epoch,
                    run: self.run,
                    time: DateTime::from_timestamp(nanoseconds / 1_000_000_000, 0)
                        .unwrap_or_default(),
                }
            });
            let point = MetricPoint {
                value: value.is_finite().then_some(value),
                not_finite: not_finite(value),
                ..*of_line
            };
            match self.recorders.get_mut(*name) {
                Some(recorder) => recorder.add(&stream.task, point),
                None => {
                    self.recorders
                        .insert((*name).clone(), Recorder::new(&stream.task, point));
                }
            }
            self.has_found_any = true;
        }
    }
}

fn not_finite(value: f64) -> Option<NotFinite> {
    match value {
        f64::INFINITY => Some(NotFinite::Infinity),
        f64::NEG_INFINITY => Some(NotFinite::NegativeInfinity),
        _ => value.is_nan().then_some(NotFinite::Nan),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::metrics::MetricSeries;

    /// Reads one piece of output as a batch, and stores the book and loads it again as the server does.
    fn print(book: &mut MetricBook, attempt: i32, task: &str, text: &[u8]) {
        let stream = Stream {
            task: task.to_owned(),
            closed: false,
            ..Stream::unseen(0)
        };
        let entry = Entry {
            stream: 0,
            kind: EntryKind::Continuation,
            time: 0,
            bytes: text.to_vec().into(),
        };
        let before = serde_json::to_string(book).unwrap();
        let has_changed = book.read(&["loss".to_owned()], attempt, &[stream], &[entry]);
        let stored = if has_changed {
            serde_json::to_string(book).unwrap()
        } else {
            before
        };
        *book = serde_json::from_str(&stored).unwrap();
    }

    fn series(book: MetricBook) -> MetricSeries {
        book.into_metrics().items.remove(0)
    }

    fn values(book: MetricBook) -> Vec<f64> {
        series(book)
            .points
            .iter()
            .map(|point| point.value.unwrap())
            .collect()
    }

    #[test]
    fn a_run_that_resumes_replaces_the_steps_that_it_does_again() {
        let mut book = MetricBook::default();
        print(
            &mut book,
            1,
            "main",
            b"step=1 loss=9\nstep=2 loss=8\nstep=3 loss=7\nstep=4 loss=6",
        );
        print(&mut book, 2, "main", b"step=2 loss=5\nstep=3 loss=4\n");
        assert_eq!(values(book), [9.0, 5.0, 4.0]);
    }

    #[test]
    fn the_task_that_sorts_first_gives_the_series_whichever_prints_first() {
        let mut book = MetricBook::default();
        print(&mut book, 1, "worker-0", b"loss=9\nloss=8\n");
        print(&mut book, 1, "master-0", b"loss=2\n");
        print(&mut book, 1, "worker-0", b"loss=7\n");
        print(&mut book, 1, "master-0", b"loss=1\n");
        let series = series(book);
        assert_eq!(
            (series.task.as_str(), series.points.len(), series.max),
            ("master-0", 2, Some(2.0))
        );
    }

    #[test]
    fn a_value_that_is_replaced_still_counts_as_an_extreme() {
        let mut book = MetricBook::default();
        print(
            &mut book,
            1,
            "main",
            b"epoch 1 loss=2\nepoch 1 loss=9\nepoch 1 loss=3\n",
        );
        let series = series(book);
        assert_eq!(
            (series.points.len(), series.min, series.max),
            (1, Some(2.0), Some(9.0))
        );
    }

    #[test]
    fn a_long_series_is_thinned_evenly_and_keeps_its_ends_and_extremes() {
        let mut book = MetricBook::default();
        let value = |step| if step == 777 { -1 } else { step };
        let lines: String = (0..10_000)
            .map(|step| format!("step {step}: loss={}\n", value(step)))
            .collect();
        print(&mut book, 1, "main", lines.as_bytes());
        let series = series(book);
        let steps: Vec<f64> = series
            .points
            .iter()
            .map(|point| point.step.unwrap())
            .collect();
        let expected: Vec<f64> = (0..10_000)
            .step_by(64)
            .chain([9999])
            .map(f64::from)
            .collect();
        assert_eq!(steps, expected);
        assert_eq!((series.min, series.max), (Some(-1.0), Some(9999.0)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn where_the_batches_end_does_not_matter(size in 1..60_usize) {
            let log = "\rEpoch 0: 50%|█ | 1/2 loss=0.875\rEpoch 0: 100%|██| 2/2 loss=0.75\rEpoch 0: 100%|██| 2/2 loss=0.625\rEpoch 1: val_loss=3 \
                       \x1b[32mloss\x1b[0m=1.25e-1\r\n";
            let mut book = MetricBook::default();
            for piece in log.as_bytes().chunks(size) {
                print(&mut book, 1, "main", piece);
            }
            prop_assert_eq!(values(book), [0.875, 0.625, 0.125]);
        }
    }
}
