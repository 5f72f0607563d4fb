//! The marks that the agent puts in a container's output, and that the executor takes out again.
//!
//! A container runtime holds an unfinished line back, drops a carriage return before a newline, and
//! can lose output without a word. So the agent ends some lines with one of four characters, which
//! a terminal does not show:
//!
//! - A *break* says that the newline is the agent's own, and that the program's line goes on.
//! - A *guard* says that the line is the program's, whatever comes before the guard.
//! - A *count* ends a line of the agent's, which says how many bytes the program has printed so far.
//! - A *use* ends a line of the agent's that holds [samples](crate::sampler).
//!
//! The *total* is a last count in the termination message, where it outlives the end of the log.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::sampler::Sample;

const USE: &[u8] = "\u{2061}\n".as_bytes();
const GUARD: &[u8] = "\u{2062}\n".as_bytes();
const BREAK: &[u8] = "\u{2063}\n".as_bytes();
const COUNT: &[u8] = "\u{2064}\n".as_bytes();
/// The length of a mark with its newline.
pub const MARK_BYTES: usize = 4;
const BEFORE_NUMBER: &str = "regatta-agent: ";
const AFTER_NUMBER: &str = " bytes of output";
const BEFORE_SAMPLES: &str = "regatta-agent: used ";
const BEFORE_TIME: &str = "regatta-agent: the program ended at ";
/// The container runtime stores about this many bytes with each line.
const LINE_OVERHEAD: u64 = 40;
/// Output is counted at the latest when it weighs this much.
const MOST_UNCOUNTED: u64 = 256 << 10;

/// Puts marks in a program's output.
#[derive(Default)]
pub struct Marker {
    printed: u64,
    weight: u64,
    weight_at_count: u64,
    /// The last bytes of the line that the runtime holds back. It is empty if there is no such line.
    tail: Vec<u8>,
    is_line_unfinished: bool,
}

impl Marker {
    /// Adds the next bytes of the program's output to `marked`.
    pub fn pass(&mut self, output: &[u8], marked: &mut Vec<u8>) {
        for part in output.split_inclusive(|byte| *byte == b'\n') {
            self.printed += part.len() as u64;
            self.weight += part.len() as u64;
            let line = part.strip_suffix(b"\n");
            self.add_text(line.unwrap_or(part), marked);
            self.is_line_unfinished = line.is_none();
            if line.is_some() {
                self.end_line(marked);
            }
        }
    }

    fn add_text(&mut self, text: &[u8], marked: &mut Vec<u8>) {
        marked.extend_from_slice(text);
        self.tail
            .extend_from_slice(&text[text.len().saturating_sub(MARK_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(MARK_BYTES));
    }

    fn end_line(&mut self, marked: &mut Vec<u8>) {
        self.tail.push(b'\n');
        let needs_guard = [USE, GUARD, BREAK, COUNT, b"\r\n"]
            .iter()
            .any(|end| self.tail.ends_with(end));
        marked.extend_from_slice(if needs_guard { GUARD } else { b"\n" });
        self.tail.clear();
        self.weight += LINE_OVERHEAD;
        if self.uncounted() >= MOST_UNCOUNTED {
            self.count(marked);
        }
    }

    /// Tells whether the runtime holds back a line that can be broken without cutting a character.
    pub fn can_break(&self) -> bool {
        !self.tail.is_empty() && !self.is_within_character()
    }

    pub fn is_within_character(&self) -> bool {
        let last_start = self.tail.iter().rposition(|byte| byte.leading_ones() != 1);
        let last_character = &self.tail[last_start.unwrap_or(0)..];
        str::from_utf8(last_character).is_err_and(|error| error.error_len().is_none())
    }

    /// Makes the runtime give out the line that it holds back, if there is one.
    pub fn break_line(&mut self, marked: &mut Vec<u8>) {
        if !self.tail.is_empty() {
            marked.extend_from_slice(BREAK);
            self.tail.clear();
        }
    }

    /// Returns the weight of the output since the last count, or 0 while no count can be made.
    pub fn uncounted(&self) -> u64 {
        if self.is_line_unfinished {
            0
        } else {
            self.weight - self.weight_at_count
        }
    }

    /// Adds a count, unless that would split a line of the program's.
    pub fn count(&mut self, marked: &mut Vec<u8>) {
        if self.uncounted() > 0 {
            marked.extend_from_slice(self.total().as_bytes());
            marked.extend_from_slice(COUNT);
            self.weight_at_count = self.weight;
        }
    }

    /// Adds a line of samples, for which an unfinished line of the program's is broken.
    pub fn add_samples(&mut self, samples: &[Sample], marked: &mut Vec<u8>) {
        if samples.is_empty() {
            return;
        }
        self.break_line(marked);
        let texts: Vec<String> = samples.iter().map(|sample| sample.to_text()).collect();
        marked.extend_from_slice(format!("{BEFORE_SAMPLES}{}", texts.join(" ")).as_bytes());
        marked.extend_from_slice(USE);
    }

    /// Returns how many bytes the runtime has had to store.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub fn total(&self) -> String {
        format!("{BEFORE_NUMBER}{}{AFTER_NUMBER}", self.printed)
    }
}

/// What a line of a container's log stands for.
#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// The program has printed just this.
    Plain,
    /// The program has printed this many of the line's bytes.
    Broken {
        length: usize,
    },
    /// The program has printed this many of the line's bytes, and then a newline.
    Guarded {
        length: usize,
    },
    Count {
        printed: u64,
    },
    Use(Vec<Sample>),
}

/// Reads a line, or a piece of one that does not end inside a mark.
pub fn meaning(line: &[u8]) -> Meaning {
    if let Some(text) = line.strip_suffix(BREAK) {
        return Meaning::Broken { length: text.len() };
    }
    if let Some(text) = line.strip_suffix(GUARD) {
        return Meaning::Guarded { length: text.len() };
    }
    if let Some(samples) = line.strip_suffix(USE).and_then(samples_in) {
        return Meaning::Use(samples);
    }
    let count = line
        .strip_suffix(COUNT)
        .and_then(|text| str::from_utf8(text).ok());
    match count.and_then(number_in) {
        Some(printed) => Meaning::Count { printed },
        None => Meaning::Plain,
    }
}

fn samples_in(line: &[u8]) -> Option<Vec<Sample>> {
    let texts = str::from_utf8(line).ok()?.strip_prefix(BEFORE_SAMPLES)?;
    texts.split(' ').map(Sample::from_text).collect()
}

fn number_in(line: &str) -> Option<u64> {
    line.strip_prefix(BEFORE_NUMBER)?
        .strip_suffix(AFTER_NUMBER)?
        .parse()
        .ok()
}

/// A container's termination message, with the agent's lines taken off its end.
#[derive(Debug, PartialEq)]
pub struct LastWords<'a> {
    pub message: &'a str,
    /// When the program ended, in seconds since 1970. Its container may have ended much later.
    pub ended_at: Option<u64>,
    pub printed: Option<u64>,
}

impl<'a> LastWords<'a> {
    pub fn of(whole: &'a str) -> Self {
        let mut message = whole;
        let printed = take_last_line(&mut message, number_in);
        let ended_at = take_last_line(&mut message, |line| {
            line.strip_prefix(BEFORE_TIME)?.parse().ok()
        });
        Self {
            message,
            ended_at,
            printed,
        }
    }
}

/// Returns the line of a termination message that says when the program has ended.
pub fn ended_at(time: SystemTime) -> String {
    let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    format!("{BEFORE_TIME}{}", since_1970.as_secs())
}

fn take_last_line(text: &mut &str, read: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let (rest, line) = text.rsplit_once('\n')?;
    let number = read(line)?;
    *text = rest;
    Some(number)
}
