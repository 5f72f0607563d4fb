//! Passes the program's output on to the container's own, with [`marks`](crate::marks) in it.
//!
//! Some container runtimes drop what they have not read when the container ends. The agent cannot
//! see how far the runtime is, so it stays for as long as the latest output can plausibly take.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use crate::marks::Marker;
use crate::sampler::{Sample, Sampler};
use crate::state::{Mark, State};
use crate::system;

const BUFFER_BYTES: usize = 64 << 10;
/// An unfinished line is broken after this long.
const LONGEST_UNFINISHED: Duration = Duration::from_millis(900);
/// Output of at least this weight is counted after [`COUNT_PERIOD`].
const WORTH_COUNTING: u64 = 32 << 10;
const COUNT_PERIOD: Duration = Duration::from_secs(3);
/// What the program has left running may go on printing for this long.
const AFTER_THE_END: Duration = Duration::from_millis(100);
/// The runtime of a loaded node stores a byte in this time.
const TIME_PER_BYTE: Duration = Duration::from_micros(20);
/// The runtime's buffers take this long to empty at that rate.
const LONGEST_BACKLOG: Duration = Duration::from_secs(2);
/// Those buffers hold less than twice as much as the agent's own pipe, and the node may slow down.
const PIPES_OF_BACKLOG: u32 = 5;
/// The time of the latest output is noted at most this often.
const NOTING_PERIOD: Duration = Duration::from_millis(500);
const MOST_DELAYED_SAMPLES: usize = 20;
const TICK: Duration = Duration::from_millis(2);

pub struct Relay {
    /// Closing this tells the thread that the program has ended.
    end: PipeWriter,
    thread: JoinHandle<Relayed>,
}

/// What is known once all output has been passed on.
pub struct Relayed {
    marker: Marker,
    /// When the runtime should have stored it all.
    stored_at: Instant,
}

impl Relay {
    /// Returns the relay, and the pipe into which the program is to print.
    pub fn start(sampler: Sampler, state: Option<State>) -> io::Result<(Self, PipeWriter)> {
        let (input, for_program) = io::pipe()?;
        let (ended, end) = io::pipe()?;
        let now = Instant::now();
        let mut pump = Pump {
            input,
            output: io::stdout().as_fd().try_clone_to_owned()?.into(),
            relayed: Relayed {
                marker: Marker::default(),
                stored_at: now,
            },
            buffer: vec![0; BUFFER_BYTES],
            marked: Vec::new(),
            break_at: None,
            count_at: None,
            sampler,
            samples: Vec::new(),
            state,
            noted_at: None,
        };
        pump.note_output(now);
        let thread = thread::Builder::new().spawn(move || {
            // After an error the input is closed, and the program learns of it as it would alone.
            let _ = pump.follow(&ended).and_then(|()| pump.drain());
            pump.relayed
        })?;
        Ok((Self { end, thread }, for_program))
    }

    /// Passes on the rest of what a program that has ended has printed.
    pub fn finish(self) -> Option<Relayed> {
        drop(self.end);
        self.thread.join().ok()
    }
}

impl Relayed {
    pub fn total(&self) -> String {
        self.marker.total()
    }

    /// Gives the runtime the time to store the output, but not beyond the deadline.
    pub fn linger(&self, deadline: Instant) {
        let began = Instant::now();
        let backlog = self.stored_at.saturating_duration_since(began);
        while system::unread(io::stdout().as_fd()) > 0 && Instant::now() < deadline {
            thread::sleep(TICK);
        }
        let needed = backlog.max(began.elapsed() * PIPES_OF_BACKLOG);
        thread::sleep(needed.min(deadline.saturating_duration_since(Instant::now())));
    }
}

struct Pump {
    input: PipeReader,
    output: File,
    relayed: Relayed,
    buffer: Vec<u8>,
    marked: Vec<u8>,
    break_at: Option<Instant>,
    count_at: Option<Instant>,
    sampler: Sampler,
    /// Samples wait here while the program is in the middle of a character.
    samples: Vec<Sample>,
    state: Option<State>,
    noted_at: Option<Instant>,
}

impl Pump {
    /// Relays until the program has ended. One that has closed its output is still measured.
    fn follow(&mut self, ended: &PipeReader) -> io::Result<()> {
        let mut is_input_open = true;
        loop {
            let due = [self.break_at, self.count_at, Some(self.sampler.due())];
            let due = due.into_iter().flatten().min();
            let input = if is_input_open {
                self.input.as_fd()
            } else {
                ended.as_fd()
            };
            let [has_output, has_ended] = system::readable([input, ended.as_fd()], due);
            if has_ended {
                return Ok(());
            }
            if has_output {
                is_input_open = self.read()? > 0;
            }
            self.add_due_marks();
            self.write()?;
        }
    }

    /// Relays all that is in the pipe now, however long that takes, and a little of what follows.
    fn drain(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + AFTER_THE_END;
        let mut owed = system::unread(self.input.as_fd());
        while owed > 0 || Instant::now() < deadline {
            let [has_output] = system::readable([self.input.as_fd()], Some(deadline));
            if !has_output {
                continue;
            }
            match self.read()? {
                0 => break,
                length => owed = owed.saturating_sub(length),
            }
            self.write()?;
        }
        let marker = &mut self.relayed.marker;
        marker.break_line(&mut self.marked);
        self.samples.extend(self.sampler.finish());
        marker.add_samples(&self.samples, &mut self.marked);
        self.write()
    }

    fn read(&mut self) -> io::Result<usize> {
        let length = self.input.read(&mut self.buffer)?;
        let output = &self.buffer[..length];
        let Relayed { marker, stored_at } = &mut self.relayed;
        let weight_before = marker.weight();
        marker.pass(output, &mut self.marked);
        if output.contains(&b'\n') {
            self.break_at = None;
        }
        let now = Instant::now();
        let added = TIME_PER_BYTE * (marker.weight() - weight_before) as u32;
        *stored_at = (now.max(*stored_at) + added).min(now + LONGEST_BACKLOG);
        self.note_output(now);
        Ok(length)
    }

    /// Tells the service that the program lives, which the executor asks before it calls a stall.
    fn note_output(&mut self, now: Instant) {
        if let Some(state) = &self.state
            && self.noted_at.is_none_or(|time| now - time >= NOTING_PERIOD)
        {
            self.noted_at = Some(now);
            let _ = File::create(state.path(Mark::Printed))
                .and_then(|mark| mark.set_modified(SystemTime::now()));
        }
    }

    fn add_due_marks(&mut self) {
        let now = Instant::now();
        let marker = &mut self.relayed.marker;
        if self.sampler.due() <= now {
            self.samples.extend(self.sampler.tick());
        }
        if !marker.is_within_character() || self.samples.len() > MOST_DELAYED_SAMPLES {
            marker.add_samples(&std::mem::take(&mut self.samples), &mut self.marked);
        }
        if marker.can_break() && *self.break_at.get_or_insert(now + LONGEST_UNFINISHED) <= now {
            marker.break_line(&mut self.marked);
        }
        if !marker.can_break() {
            self.break_at = None;
        }
        let is_worth_counting = |marker: &Marker| marker.uncounted() >= WORTH_COUNTING;
        if is_worth_counting(marker) && *self.count_at.get_or_insert(now + COUNT_PERIOD) <= now {
            marker.count(&mut self.marked);
        }
        if !is_worth_counting(marker) {
            self.count_at = None;
        }
    }

    fn write(&mut self) -> io::Result<()> {
        self.output.write_all(&self.marked)?;
        self.marked.clear();
        Ok(())
    }
}
