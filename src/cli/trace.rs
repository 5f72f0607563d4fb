//! Reading a trace: a CSV file with a row for each job.

use anyhow::{Context, anyhow, bail, ensure};
use chrono::TimeDelta;
use csv::{ReaderBuilder, StringRecord, Trim};
use regatta_model::DateTime;
use regatta_model::job::spec::Priority;
use regatta_model::text::quoted;
use regatta_model::units::duration::Period;

pub const MOST_JOBS: usize = 2_000_000;
const MOST_GPUS: u32 = 100_000;
/// Times are between 1970 and about 2286, which also catches those that are in milliseconds.
const MOST_SECONDS: f64 = 1e10;
const LONGEST_RUN: TimeDelta = TimeDelta::days(3650);

#[derive(Debug, PartialEq)]
pub struct TraceRow {
    /// The line of the file on which the row begins.
    pub line: usize,
    pub submitted_at: DateTime,
    pub duration: TimeDelta,
    pub gpus: u32,
    pub queue: Option<String>,
    pub user: Option<String>,
    pub priority: i32,
    pub timeout: Option<Period>,
}

/// A row, with the header that names its cells.
struct Cells<'a> {
    header: &'a StringRecord,
    record: &'a StringRecord,
}

impl Cells<'_> {
    /// Returns `None` for a cell that is empty, or whose column is missing.
    fn optional<T>(
        &self,
        column: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> anyhow::Result<Option<T>> {
        let mut cells = std::iter::zip(self.header, self.record);
        match cells.find(|(name, _)| name.eq_ignore_ascii_case(column)) {
            None | Some((_, "")) => Ok(None),
            Some((_, text)) => parse(text)
                .map(Some)
                .map_err(|hint| anyhow!("{column}: {} {hint}", quoted(text))),
        }
    }

    fn required<T>(&self, column: &str, parse: fn(&str) -> Result<T, String>) -> anyhow::Result<T> {
        self.optional(column, parse)?
            .with_context(|| format!("{column}: is empty"))
    }
}

pub fn parse(bytes: &[u8]) -> anyhow::Result<Vec<TraceRow>> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let before = &bytes[..error.valid_up_to()];
        let line = before.split(|byte| *byte == b'\n').count();
        anyhow!("line {line}: this is not UTF-8 text; save the file as CSV in UTF-8")
    })?;
    let mut reader = ReaderBuilder::new()
        .trim(Trim::All)
        .flexible(true)
        .from_reader(text.as_bytes());
    let header = reader.headers()?.clone();
    check_header(&header)?;

    let mut rows = Vec::new();
    let mut lines = LineCounter::new(text);
    for record in reader.records() {
        let record = record?;
        // Spreadsheets write a row of commas for a row that is empty.
        if record.iter().all(str::is_empty) {
            continue;
        }
        let line = lines.line_at(record.position().map_or(0, |it| it.byte() as usize));
        ensure!(rows.len() < MOST_JOBS, "has more than {MOST_JOBS} jobs");
        let cells = Cells {
            header: &header,
            record: &record,
        };
        rows.push(read_row(&cells, line).with_context(|| format!("line {line}"))?);
    }
    ensure!(!rows.is_empty(), "has no jobs");
    Ok(rows)
}

/// The reader's own count stops at the end of the row before, and so misses empty lines and the
/// second half of a CRLF.
struct LineCounter<'a> {
    text: &'a str,
    counted_to: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text,
            counted_to: 0,
            line: 1,
        }
    }

    fn line_at(&mut self, offset: usize) -> usize {
        let rest = self.text[offset..].trim_start_matches(['\r', '\n']);
        let start = self.text.len() - rest.len();
        let passed = &self.text[self.counted_to..start];
        self.line += passed
            .matches('\n')
            .count()
            .max(passed.matches('\r').count());
        self.counted_to = start;
        self.line
    }
}

fn check_header(header: &StringRecord) -> anyhow::Result<()> {
    for column in ["submission_time", "duration", "num_gpu"] {
        let named = header
            .iter()
            .filter(|name| name.eq_ignore_ascii_case(column));
        match named.count() {
            1 => {}
            0 => bail!(
                "line 1: there is no column `{column}`; the first line must name the columns, \
                 with commas between them, and is {}",
                quoted(&header.iter().collect::<Vec<_>>().join(","))
            ),
            _ => bail!("line 1: there are two columns `{column}`"),
        }
    }
    Ok(())
}

fn read_row(cells: &Cells<'_>, line: usize) -> anyhow::Result<TraceRow> {
    ensure!(
        cells.record.len() == cells.header.len(),
        "has {} cells, and the first line names {} columns",
        cells.record.len(),
        cells.header.len()
    );
    let timeout = cells.optional("timeout", length)?;
    // As for a job, 0 means none.
    let timeout = timeout.filter(|length| !length.is_zero());
    Ok(TraceRow {
        line,
        submitted_at: cells.required("submission_time", time)?,
        duration: cells.required("duration", length)?,
        gpus: cells.required("num_gpu", gpu_count)?,
        queue: cells.optional("queue", |text| Ok(text.to_owned()))?,
        user: cells.optional("user", |text| Ok(text.to_owned()))?,
        priority: cells.optional("priority", priority)?.unwrap_or_default(),
        timeout: timeout.and_then(|length| length.to_std().ok()).map(Period),
    })
}

fn seconds(text: &str) -> Option<TimeDelta> {
    let number: f64 = text.parse().ok()?;
    let is_in_range = (0.0..MOST_SECONDS).contains(&number);
    is_in_range.then(|| TimeDelta::milliseconds((number * 1000.0).round() as i64))
}

fn time(text: &str) -> Result<DateTime, String> {
    let since_epoch = seconds(text).map(|length| DateTime::UNIX_EPOCH + length);
    let time = since_epoch.or_else(|| text.parse().ok());
    time.filter(|time| (0..MOST_SECONDS as i64).contains(&time.timestamp()))
        .ok_or_else(|| "is not a number of seconds, or a time like 2026-01-31T12:00:00Z".to_owned())
}

fn length(text: &str) -> Result<TimeDelta, String> {
    let length = seconds(text).or_else(|| Some(text.parse::<Period>().ok()?.as_delta()));
    length
        .filter(|length| *length <= LONGEST_RUN)
        .ok_or_else(|| {
            "is not a number of seconds, or a length like 90m, of up to ten years".to_owned()
        })
}

/// Data frames write a whole number as `8.0`.
fn without_fraction(text: &str) -> &str {
    text.strip_suffix(".0").unwrap_or(text)
}

fn gpu_count(text: &str) -> Result<u32, String> {
    let count = without_fraction(text).parse().ok();
    count
        .filter(|count| *count <= MOST_GPUS)
        .ok_or_else(|| format!("is not a whole number from 0 to {MOST_GPUS}"))
}

fn priority(text: &str) -> Result<i32, String> {
    let priority = without_fraction(text).parse::<Priority>();
    Ok(priority
        .map_err(|hint| format!("is no priority: {hint}"))?
        .0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "submission_time,duration,num_gpu,user\n0,60,1,a\n5,90,8,b\n";

    fn error_of(bytes: &[u8]) -> String {
        format!("{:#}", parse(bytes).unwrap_err())
    }

    #[test]
    fn a_trace_reads_the_same_however_it_was_saved() {
        let clean = parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(clean[1].line, 3);
        for saved in [
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "\r"),
            format!("\u{feff}{CLEAN}"),
            format!("{CLEAN}\n,,,\n"),
            CLEAN.trim_end().replace(',', " , "),
            CLEAN
                .replace("num_gpu", "\"NUM_GPU\"")
                .replace(",8,", ",8.0,"),
            CLEAN.replace("5,90", "1970-01-01T01:00:05+01:00,1m30s"),
        ] {
            assert_eq!(parse(saved.as_bytes()).unwrap(), clean, "{saved:?}");
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_column() {
        for (broken, wanted) in [
            (CLEAN.replace("90", "-90"), "line 3: duration: `-90` is not"),
            (
                CLEAN.replace("\n5,", "\r\n\r\nNaN,"),
                "line 4: submission_time: `NaN`",
            ),
            (CLEAN.replace(",8,", ",,"), "line 3: num_gpu: is empty"),
            (
                CLEAN.replace(",8,", ",0.5,"),
                "line 3: num_gpu: `0.5` is not a whole",
            ),
            (CLEAN.replace("60", "60,5"), "line 2: has 5 cells"),
            (
                CLEAN.replace(',', ";"),
                "line 1: there is no column `submission_time`",
            ),
            (
                CLEAN.replace("user", "duration"),
                "line 1: there are two columns",
            ),
        ] {
            let error = error_of(broken.as_bytes());
            assert!(error.starts_with(wanted), "{error}");
        }
        assert!(error_of(b"\xff\xfes\0").starts_with("line 1: this is not UTF-8"));
    }

    #[test]
    fn a_damaged_trace_never_causes_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = [
            "\"",
            ",",
            "\r",
            "\n",
            "e99",
            "-",
            "é",
            "\u{feff}",
            "9999999999999",
            "d",
        ];
        let mut accepted = 0;
        for _ in 0..5000 {
            let mut text = CLEAN.to_owned();
            let mut end = text.len();
            for _ in 0..rng.usize(1..4) {
                end = rng.usize(..=end);
                text.insert_str(end, rng.choice(pieces).unwrap());
            }
            accepted += usize::from(parse(text.as_bytes()).is_ok());
        }
        assert!((100..4900).contains(&accepted), "{accepted}");
    }
}
