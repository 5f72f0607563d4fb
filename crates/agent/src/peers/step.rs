//! Runs one step: starts its tasks on their pods, and passes on input, output, signals and endings.

use std::collections::HashMap;
use std::ffi::c_int;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use super::Roster;
use super::handshake::Purpose;
use super::messages::{Launch, News, Order, Stream};
use crate::system::{self, SIGKILL, SIGTERM};

/// This many messages may wait to be printed. Beyond that, the tasks wait.
const MOST_WAITING_EVENTS: usize = 64;
/// The tasks of an aborted step get this long between SIGTERM and SIGKILL, as in Slurm.
const KILL_WAIT: Duration = Duration::from_secs(30);
const INPUT_BYTES: usize = 32 << 10;
/// A step that has lost a pod exits with this code, as ssh does.
const LOST: u8 = 255;

/// The part of a step that runs on one pod.
pub struct Part {
    pub rank: usize,
    pub launch: Launch,
}

#[derive(Default)]
pub struct Step {
    /// The step's messages begin with this.
    pub program: &'static str,
    pub parts: Vec<Part>,
    /// Each line begins with the number of its task.
    pub labels_lines: bool,
    pub reports_failures: bool,
    pub kills_on_failure: bool,
    /// The other tasks are killed this long after the first has ended.
    pub wait_after_first_end: Option<Duration>,
    pub time_limit: Option<Duration>,
}

enum Event {
    News { part: usize, news: io::Result<News> },
    Input(Vec<u8>),
    Signal(c_int),
}

/// The connection to one pod, until its tasks are done.
struct Link {
    stream: TcpStream,
    owes_receipt_of_input: bool,
}

impl Step {
    /// Returns the highest of the tasks' exit codes.
    pub fn run(&self, roster: &Roster) -> io::Result<u8> {
        let (events, inbox) = mpsc::sync_channel(MOST_WAITING_EVENTS);
        // All pods are reached before any task starts, so that a step starts whole or not at all.
        let mut streams = Vec::new();
        for part in &self.parts {
            match roster.connect(part.rank, Purpose::Step) {
                Ok(stream) => streams.push(stream),
                Err(error) => {
                    self.complain(&format!(
                        "cannot reach {}: {error}",
                        roster.names[part.rank]
                    ));
                    return Ok(LOST);
                }
            }
        }
        let signals = system::catch_signals()?;
        let of_signals = events.clone();
        thread::spawn(move || {
            signals
                .map(Event::Signal)
                .try_for_each(|it| of_signals.send(it))
        });

        let mut links = Vec::new();
        for (part, mut stream) in streams.into_iter().enumerate() {
            // A failure to write shows again when the connection is read.
            let _ = stream.write_all(&Order::Launch(self.parts[part].launch.clone()).encode());
            let reader = stream.try_clone()?;
            let events = events.clone();
            thread::Builder::new().spawn(move || read_news(part, reader, &events))?;
            links.push(Some(Link {
                stream,
                owes_receipt_of_input: false,
            }));
        }
        let (more_input, input_wanted) = mpsc::channel();
        thread::spawn(move || read_input(&events, &input_wanted));

        let mut running = Running {
            step: self,
            roster,
            links,
            more_input,
            open_lines: HashMap::new(),
            deadline: self.time_limit.map(|limit| Instant::now() + limit),
            stage: Stage::Working,
            code: 0,
        };
        Ok(running.follow(&inbox))
    }

    fn complain(&self, sentence: &str) {
        let line = format!("{}: error: {sentence}\n", self.program);
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

fn read_news(part: usize, stream: TcpStream, events: &SyncSender<Event>) {
    let mut reader = BufReader::new(stream);
    loop {
        let news = News::read(&mut reader);
        let is_last = matches!(news, Ok(News::Done) | Err(_));
        if events.send(Event::News { part, news }).is_err() || is_last {
            return;
        }
    }
}

fn read_input(events: &SyncSender<Event>, wanted: &Receiver<()>) {
    let mut buffer = vec![0; INPUT_BYTES];
    loop {
        let length = io::stdin().read(&mut buffer).unwrap_or(0);
        let _ = events.send(Event::Input(buffer[..length].to_vec()));
        if length == 0 || wanted.recv().is_err() {
            return;
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Working,
    /// The tasks have been sent SIGTERM, and may be saving their work.
    Stopping,
    /// The step is ending its own tasks, whose exit codes then say nothing.
    Aborted,
}

struct Source {
    task: u64,
    stream: Stream,
}

struct Running<'a> {
    step: &'a Step,
    roster: &'a Roster,
    links: Vec<Option<Link>>,
    more_input: Sender<()>,
    /// This says which task has left the last labelled line of a stream unfinished.
    open_lines: HashMap<Stream, u64>,
    deadline: Option<Instant>,
    stage: Stage,
    code: u8,
}

impl Running<'_> {
    fn follow(&mut self, inbox: &Receiver<Event>) -> u8 {
        while self.links.iter().any(Option::is_some) {
            let left = self
                .deadline
                .map(|time| time.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                self.pass_deadline();
                continue;
            }
            match inbox.recv_timeout(left.unwrap_or(Duration::MAX)) {
                Ok(Event::News { part, news }) => self.hear(part, news),
                Ok(Event::Input(bytes)) => {
                    self.tell_all(&Order::Input(bytes));
                    for link in self.links.iter_mut().flatten() {
                        link.owes_receipt_of_input = true;
                    }
                }
                Ok(Event::Signal(number)) => {
                    if number == SIGTERM && self.stage == Stage::Working {
                        self.stage = Stage::Stopping;
                    }
                    self.tell_all(&Order::Signal(number));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.code
    }

    fn tell_all(&mut self, order: &Order) {
        let frame = order.encode();
        for link in self.links.iter_mut().flatten() {
            let _ = link.stream.write_all(&frame);
        }
    }

    fn hear(&mut self, part: usize, news: io::Result<News>) {
        let host = &self.roster.names[self.step.parts[part].rank];
        match news {
            Ok(News::Printed {
                task,
                stream,
                bytes,
            }) => self.print(Source { task, stream }, &bytes),
            Ok(News::Ended { task, status }) => self.note_end(host, task, status),
            Ok(News::InputTaken) => self.note_receipt(part),
            Ok(News::Done) => self.close(part),
            Err(error) => {
                self.close(part);
                let cause = format!("{host} is lost ({error})");
                if self.stage == Stage::Working {
                    self.abort(&cause, LOST);
                } else {
                    self.step.complain(&cause);
                    self.code = LOST;
                }
            }
        }
    }

    fn close(&mut self, part: usize) {
        self.note_receipt(part);
        if let Some(link) = self.links[part].take() {
            let _ = link.stream.shutdown(Shutdown::Both);
        }
    }

    fn note_receipt(&mut self, part: usize) {
        let Some(link) = &mut self.links[part] else {
            return;
        };
        let was_owed = std::mem::take(&mut link.owes_receipt_of_input);
        let mut links = self.links.iter().flatten();
        if was_owed && !links.any(|link| link.owes_receipt_of_input) {
            let _ = self.more_input.send(());
        }
    }

    fn note_end(&mut self, host: &str, task: u64, status: ExitStatus) {
        for stream in [Stream::Output, Stream::Errors] {
            if self.open_lines.get(&stream) == Some(&task) {
                self.print(Source { task, stream }, b"\n");
            }
        }
        if self.stage == Stage::Aborted {
            return;
        }
        if let Some(wait) = self.step.wait_after_first_end {
            let latest = Instant::now() + wait;
            self.deadline = Some(self.deadline.map_or(latest, |time| time.min(latest)));
        }
        if status.success() {
            return;
        }
        let code = system::exit_code(status);
        self.code = self.code.max(code);
        if self.step.reports_failures {
            let how = match status.signal() {
                Some(signal) => format!("Killed by signal {signal}"),
                None => format!("Exited with exit code {code}"),
            };
            self.step.complain(&format!("{host}: task {task}: {how}"));
        }
        if self.step.kills_on_failure && self.stage == Stage::Working {
            self.abort(&format!("task {task} has failed"), code);
        }
    }

    fn pass_deadline(&mut self) {
        self.deadline = None;
        if self.stage == Stage::Aborted {
            self.tell_all(&Order::Signal(SIGKILL));
        } else {
            self.abort("the time of --time or --wait is up", 128 + SIGKILL as u8);
        }
    }

    fn abort(&mut self, cause: &str, code: u8) {
        self.step
            .complain(&format!("{cause}, so the step is ended"));
        self.stage = Stage::Aborted;
        self.deadline = Some(Instant::now() + KILL_WAIT);
        self.code = self.code.max(code);
        self.tell_all(&Order::Abort);
    }

    /// A step whose output nobody reads any more ends, as SIGPIPE would end another program.
    fn print(&mut self, source: Source, bytes: &[u8]) {
        let stream = source.stream;
        let labelled;
        let bytes = if self.step.labels_lines {
            labelled = self.label(source, bytes);
            &labelled
        } else {
            bytes
        };
        let written = match stream {
            Stream::Output => io::stdout()
                .write_all(bytes)
                .and_then(|()| io::stdout().flush()),
            Stream::Errors => io::stderr().write_all(bytes),
        };
        if written.is_err() && self.stage != Stage::Aborted {
            self.abort("its output is closed", 1);
        }
    }

    fn label(&mut self, source: Source, bytes: &[u8]) -> Vec<u8> {
        let tasks: usize = self
            .step
            .parts
            .iter()
            .map(|part| part.launch.tasks.len())
            .sum();
        let width = (tasks - 1).to_string().len();
        let label = format!("{:>width$}: ", source.task);
        let open_line = self.open_lines.remove(&source.stream);
        let mut is_within_line = open_line == Some(source.task);
        let mut labelled = Vec::new();
        if open_line.is_some() && !is_within_line {
            labelled.push(b'\n');
        }
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !is_within_line {
                labelled.extend_from_slice(label.as_bytes());
            }
            labelled.extend_from_slice(line);
            is_within_line = !line.ends_with(b"\n");
        }
        if is_within_line {
            self.open_lines.insert(source.stream, source.task);
        }
        labelled
    }
}
