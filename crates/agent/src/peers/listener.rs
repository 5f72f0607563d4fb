//! Takes the calls of a pod's peers, and on the leader runs the job's command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use super::bookings::Bookings;
use super::handshake::{self, Purpose};
use super::{ADDRESSES_VARIABLE, Roster, lock};
use crate::command_line::{OWN_FAULT, cannot_run};
use crate::system::{self, SIGTERM};

/// Beyond this many callers that have not yet shown the key, the oldest is dropped. So slow strangers
/// cannot keep a peer out.
const MOST_UNPROVEN: usize = 128;
const RETRY_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_RETRY_PERIOD: Duration = Duration::from_secs(2);
/// The log says whom the leader waits for after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// A cluster notices a dead node in about a minute.
const LONGEST_WAIT_FOR_VERDICT: Duration = Duration::from_secs(120);
const STOPPED: u8 = 128 + SIGTERM as u8;

/// `agent` are the words that start this program.
pub fn run(agent: Vec<OsString>, command: &[OsString]) -> io::Result<u8> {
    let roster = Arc::new(Roster::from_environment()?);
    let listener = TcpListener::bind(&roster.addresses_to_listen_on()[..]).map_err(|error| {
        io::Error::other(format!("cannot listen on port {}: {error}", roster.port))
    })?;
    let door = Arc::new(Door {
        roster: roster.clone(),
        agent,
        unproven: Mutex::default(),
        bookings: Bookings::default(),
    });
    if roster.own_rank != 0 {
        door.serve(&listener)
    }
    thread::spawn(move || door.serve(&listener));
    Leader::new(&roster)?.run(command)
}

struct Door {
    roster: Arc<Roster>,
    agent: Vec<OsString>,
    /// These are in the order in which they came.
    unproven: Mutex<BTreeMap<u64, TcpStream>>,
    bookings: Bookings,
}

impl Door {
    fn serve(self: Arc<Self>, listener: &TcpListener) -> ! {
        let mut number = 0;
        loop {
            number += 1;
            if self.admit(listener, number).is_err() {
                thread::sleep(RETRY_PERIOD);
            }
        }
    }

    fn admit(self: &Arc<Self>, listener: &TcpListener, number: u64) -> io::Result<()> {
        let (stream, _) = listener.accept()?;
        let mut unproven = lock(&self.unproven);
        if unproven.len() >= MOST_UNPROVEN
            && let Some((_, oldest)) = unproven.pop_first()
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        unproven.insert(number, stream.try_clone()?);
        let door = self.clone();
        thread::Builder::new().spawn(move || door.take_call(stream, number))?;
        Ok(())
    }

    /// Strangers are not mentioned, since they could otherwise fill the job's log.
    fn take_call(&self, mut stream: TcpStream, number: u64) {
        let purpose = handshake::answer(&mut stream, &self.roster.key, self.roster.own_rank);
        lock(&self.unproven).remove(&number);
        match purpose {
            Ok(Purpose::RollCall) | Err(_) => {}
            Ok(Purpose::Dismissal) => process::exit(0),
            Ok(Purpose::Booking) => drop(self.bookings.serve(stream)),
            Ok(Purpose::Step) => {
                if let Err(error) = self.run_tasks(stream) {
                    eprintln!("regatta-agent: cannot start a step's tasks: {error}");
                }
            }
        }
    }

    /// The process has a group of its own, so that it can clean up after a pod's group is killed.
    fn run_tasks(&self, stream: TcpStream) -> io::Result<()> {
        let mut command = Command::new(&self.agent[0]);
        command.args(&self.agent[1..]).arg("tasks").process_group(0);
        let mut child = command.stdin(OwnedFd::from(stream)).spawn()?;
        // The command holds a copy of the connection, which would hide the end of the process.
        drop(command);
        child.wait().map(drop)
    }
}

struct Leader<'a> {
    roster: &'a Roster,
    /// This gets a message for each SIGTERM. The command is in the same group, and gets its own.
    stops: Receiver<()>,
}

impl<'a> Leader<'a> {
    fn new(roster: &'a Roster) -> io::Result<Self> {
        let (sender, stops) = mpsc::channel();
        let signals = system::catch_signals()?;
        thread::spawn(move || {
            let mut stops = signals.filter(|number| *number == SIGTERM);
            stops.try_for_each(|_| sender.send(()))
        });
        Ok(Self { roster, stops })
    }

    fn is_stopped_within(&self, time: Duration) -> bool {
        self.stops.recv_timeout(time) != Err(RecvTimeoutError::Timeout)
    }

    fn run(&self, words: &[OsString]) -> io::Result<u8> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let Some(addresses) = self.gather() else {
            return Ok(STOPPED);
        };
        let listed: Vec<String> = addresses.iter().map(SocketAddr::to_string).collect();
        let mut path = OsString::from(&self.roster.folder);
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_default());
        let ending = Command::new(program)
            .args(arguments)
            .env("PATH", path)
            .env(ADDRESSES_VARIABLE, listed.join(","))
            .status();
        let code = ending.map_or_else(|error| cannot_run(program, &error), system::exit_code);
        if self.is_stopped_within(Duration::ZERO) {
            return Ok(code);
        }

        if !self.are_all_there(&addresses) {
            return Ok(if code == 0 { OWN_FAULT } else { code });
        }
        // After a failure the other pods stay, since the job may be held for a shell.
        if code == 0 {
            self.call_others(&addresses, Purpose::Dismissal);
        }
        Ok(code)
    }

    /// If a pod is lost, this waits for the run to be stopped. Ending at once would blame the program.
    fn are_all_there(&self, addresses: &[SocketAddr]) -> bool {
        let Some(loss) = self.call_others(addresses, Purpose::RollCall) else {
            return true;
        };
        eprintln!("regatta-agent: {loss}; waiting for the cluster to say why");
        let deadline = Instant::now() + LONGEST_WAIT_FOR_VERDICT;
        while Instant::now() < deadline && !self.is_stopped_within(LONGEST_RETRY_PERIOD) {
            if self.call_others(addresses, Purpose::RollCall).is_none() {
                eprintln!("regatta-agent: all pods answer again");
                return true;
            }
        }
        false
    }

    /// Waits until each pod answers, and returns their addresses unless the run is stopped first.
    fn gather(&self) -> Option<Vec<SocketAddr>> {
        let mut addresses = Vec::new();
        for (rank, name) in self.roster.names.iter().enumerate() {
            let mut complain_at = Some(Instant::now() + PATIENCE);
            let mut pause = RETRY_PERIOD;
            loop {
                let answered = self.roster.connect(rank, Purpose::RollCall);
                match answered.and_then(|stream| stream.peer_addr()) {
                    Ok(address) => break addresses.push(address),
                    Err(error) if complain_at.take_if(|time| *time < Instant::now()).is_some() => {
                        eprintln!(
                            "regatta-agent: waiting for {name}, which does not answer: {error}"
                        );
                    }
                    Err(_) => {}
                }
                if self.is_stopped_within(pause) {
                    return None;
                }
                pause = (pause + RETRY_PERIOD).min(LONGEST_RETRY_PERIOD);
            }
        }
        Some(addresses)
    }

    /// Calls the other pods in turn, and says which is the first that does not answer.
    fn call_others(&self, addresses: &[SocketAddr], purpose: Purpose) -> Option<String> {
        let mut others = addresses.iter().enumerate().skip(1);
        others.find_map(|(rank, address)| {
            let error = self.roster.connect_at(address, rank, purpose).err()?;
            Some(format!("{} is lost ({error})", self.roster.names[rank]))
        })
    }
}
