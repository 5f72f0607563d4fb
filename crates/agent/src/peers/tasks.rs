//! Runs one step's tasks on this pod. The step's connection is this process's standard input.

use std::collections::HashMap;
use std::ffi::{OsStr, c_int};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};
use std::{env, mem};

use super::lock;
use super::messages::{Launch, News, Order, Stream, Task};
use crate::processes;
use crate::system::{self, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use crate::wire::malformed;

const BUFFER_BYTES: usize = 32 << 10;
/// An unfinished line is held back for this long, so that the lines of different tasks do not mix.
const LONGEST_UNFINISHED: Duration = Duration::from_secs(1);
/// A task's end is told after its last output, unless something keeps its pipes open for this long.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(200);
/// The pods of a run that stops all get SIGTERM within this time.
const ONE_STOP: Duration = Duration::from_secs(10);

pub fn run() -> io::Result<u8> {
    let mut connection = TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let signals = system::catch_signals()?;
    system::adopt_orphans();
    system::signal_at_parents_end(SIGTERM);
    let Order::Launch(launch) = Order::read(&mut connection)? else {
        return Err(malformed());
    };
    let tasks = Arc::new(Tasks {
        connection: Mutex::new(connection.try_clone()?),
        state: Mutex::default(),
    });

    let obeying = thread::scope(|scope| {
        let mut inputs = Vec::new();
        for task in &launch.tasks {
            inputs.extend(tasks.start(scope, &launch, task));
        }
        // These threads wait for things that may never come, so they are not of the scope.
        let (input, inbox) = mpsc::channel();
        let of_input = tasks.clone();
        thread::spawn(move || of_input.pass_input(&inbox, inputs));
        let of_orders = tasks.clone();
        let obeying = thread::spawn(move || of_orders.obey(connection, &input));
        let of_signals = tasks.clone();
        thread::spawn(move || signals.for_each(|number| of_signals.signal(number)));
        tasks.reap(launch.awaits_orphans);
        obeying
    });
    tasks.tell(&News::Done);
    // Closing with orders unread would reset the connection, and could lose the last news.
    let _ = obeying.join();
    Ok(0)
}

struct Tasks {
    connection: Mutex<TcpStream>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For the process of each task that has not ended, this holds where its status is to go.
    running: HashMap<u32, Sender<ExitStatus>>,
    /// A pod that stops signals its own tasks, and so does their step. They get only the first.
    sigterm_sent_at: Option<Instant>,
    /// Each task leads one of these process groups.
    groups: Vec<u32>,
    is_aborted: bool,
    is_killing: bool,
}

impl Tasks {
    /// A broken connection is noticed by the thread that reads it.
    fn tell(&self, news: &News) {
        let _ = lock(&self.connection).write_all(&news.encode());
    }

    fn complain(&self, task: &Task, sentence: &str) {
        self.tell(&News::Printed {
            task: task.number,
            stream: Stream::Errors,
            bytes: format!("regatta-agent: {sentence}\n").into_bytes(),
        });
    }

    /// Starts a task with the threads that watch it, and returns its input.
    fn start<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        launch: &Launch,
        task: &Task,
    ) -> Option<ChildStdin> {
        let number = task.number;
        let mut child = match self.spawn(launch, task) {
            Ok(child) => child,
            Err(error) => {
                let program = launch.command.first().cloned().unwrap_or_default();
                self.complain(task, &format!("{}: {error}", program.display()));
                // Slurm makes the error's number the exit code.
                let status = ExitStatus::from_raw(error.raw_os_error().unwrap_or(1) << 8);
                self.tell(&News::Ended {
                    task: number,
                    status,
                });
                return None;
            }
        };
        let (ending, ended) = mpsc::channel();
        let mut state = lock(&self.state);
        state.running.insert(child.id(), ending);
        state.groups.push(child.id());
        drop(state);

        let (reading, all_read) = mpsc::channel::<()>();
        let still_reading = reading.clone();
        let output = child.stdout.take()?;
        let errors = child.stderr.take()?;
        scope.spawn(move || self.relay(output, number, Stream::Output, reading));
        scope.spawn(move || self.relay(errors, number, Stream::Errors, still_reading));
        scope.spawn(move || {
            if let Ok(status) = ended.recv() {
                let _ = all_read.recv_timeout(LAST_OUTPUT_WAIT);
                self.tell(&News::Ended {
                    task: number,
                    status,
                });
            }
        });
        child.stdin.take()
    }

    fn spawn(&self, launch: &Launch, task: &Task) -> io::Result<Child> {
        let (program, arguments) = launch
            .command
            .split_first()
            .ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).process_group(0);
        if !launch.inherits_variables {
            command.env_clear();
            command.envs(env::vars_os().filter(|(name, _)| is_of_pod(name)));
        }
        for variable in launch.variables.iter().chain(&task.variables) {
            if !is_of_pod(&variable.name) {
                command.env(&variable.name, &variable.value);
            }
        }
        if launch.folder.is_dir() {
            command.current_dir(&launch.folder);
        } else if !launch.folder.as_os_str().is_empty() {
            let sentence = format!(
                "this pod has no folder {}, so task {} starts in the job's working directory; \
                 pods share only their volumes",
                launch.folder.display(),
                task.number
            );
            self.complain(task, &sentence);
        }
        command.stdin(Stdio::piped());
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    }

    /// Sends a task's output on in whole lines. `_reading` is dropped at its end.
    fn relay(&self, mut pipe: impl Read + AsFd, task: u64, stream: Stream, _reading: Sender<()>) {
        let send = |bytes: Vec<u8>| {
            if !bytes.is_empty() {
                self.tell(&News::Printed {
                    task,
                    stream,
                    bytes,
                });
            }
        };
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut held = Vec::new();
        let mut due = None;
        loop {
            let [has_output] = system::readable([pipe.as_fd()], due);
            if has_output {
                let Ok(length @ 1..) = pipe.read(&mut buffer) else {
                    return send(held);
                };
                held.extend_from_slice(&buffer[..length]);
            }
            if let Some(end) = held.iter().rposition(|byte| b"\n\r".contains(byte)) {
                let unfinished = held.split_off(end + 1);
                send(mem::replace(&mut held, unfinished));
                due = None;
            }
            if held.len() >= BUFFER_BYTES || due.is_some_and(|due| due <= Instant::now()) {
                send(mem::take(&mut held));
            }
            due = due.or(Some(Instant::now() + LONGEST_UNFINISHED));
            due.take_if(|_| held.is_empty());
        }
    }

    fn pass_input(&self, inbox: &Receiver<Vec<u8>>, mut inputs: Vec<ChildStdin>) {
        for bytes in inbox.iter().take_while(|bytes| !bytes.is_empty()) {
            inputs.retain_mut(|input| input.write_all(&bytes).is_ok());
            self.tell(&News::InputTaken);
        }
    }

    /// Follows the step's orders, and kills everything once the step is gone.
    fn obey(&self, mut connection: TcpStream, input: &Sender<Vec<u8>>) {
        loop {
            match Order::read(&mut connection) {
                Ok(Order::Input(bytes)) => drop(input.send(bytes)),
                Ok(Order::Signal(number)) => self.signal(number),
                Ok(Order::Abort) => {
                    lock(&self.state).is_aborted = true;
                    self.signal(SIGTERM);
                }
                Ok(Order::Launch(_)) | Err(_) => return self.signal(SIGKILL),
            }
        }
    }

    fn signal(&self, number: c_int) {
        // These would kill a launcher such as torchrun, and never reach its workers.
        if matches!(number, SIGUSR1 | SIGUSR2) {
            return processes::signal_handlers_below(number);
        }
        let mut state = lock(&self.state);
        let is_repeated = number == SIGTERM
            && state
                .sigterm_sent_at
                .replace(Instant::now())
                .is_some_and(|time| time.elapsed() < ONE_STOP);
        if !is_repeated {
            for task in state.running.keys() {
                system::send_to_group(*task, number);
            }
        }
        state.is_killing |= number == SIGKILL;
        if state.is_killing || (state.is_aborted && state.running.is_empty()) {
            processes::kill_children();
        }
    }

    /// Returns once no process is left. Each that dies hands its own children to this process, so
    /// killing the children again and again reaches even those that have left their groups.
    fn reap(&self, awaits_orphans: bool) {
        while let Some(reaped) = system::reap() {
            let mut state = lock(&self.state);
            if let Some(ending) = state.running.remove(&reaped.process) {
                let _ = ending.send(reaped.status);
            }
            // Those of a task's children that have got its SIGTERM may still be saving their work.
            let is_saving = state.sigterm_sent_at.is_some()
                && state.groups.iter().any(|it| system::has_members(*it));
            let spares_orphans = (awaits_orphans || is_saving) && !state.is_aborted;
            if (state.running.is_empty() && !spares_orphans) || state.is_killing {
                processes::kill_children();
            }
        }
    }
}

/// Tells whether a variable describes the pod, so that another pod's value would be wrong here.
fn is_of_pod(name: &OsStr) -> bool {
    let own = [
        "HOSTNAME",
        "POD_IP",
        "JOB_COMPLETION_INDEX",
        "NVIDIA_VISIBLE_DEVICES",
    ];
    let is_regattas = name.as_bytes().starts_with(b"REGATTA_") && env::var_os(name).is_some();
    is_regattas || own.iter().any(|own| name == *own)
}
