//! Starts programs on the other pods of a run, for `srun` and for MPI.
//!
//! In each pod a [`listener`] takes the place of the job's command. The one of rank 0 is the *leader*.
//! It waits until all its *peers* answer, runs the command, and dismisses them when that has succeeded.
//!
//! A *step* is one program that is started as several *tasks*. The [`step`] connects to each pod that
//! gets any, and there a process of its own looks after these [`tasks`]. That process kills whatever
//! they have started as soon as the connection ends, so nothing outlives its step. Steps that run at
//! once share the pods out through the leader's [`bookings`].
//!
//! Each connection begins with a [`handshake`], by which both sides show that they hold the run's key.
//! All pods of a run have the same agent, so the [`messages`] can change freely between versions.

pub(crate) mod bookings;
mod handshake;
pub(crate) mod listener;
pub(crate) mod messages;
pub(crate) mod remote_shell;
pub(crate) mod step;
pub(crate) mod tasks;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{env, fs, io};

use handshake::{Key, Purpose};

use crate::slurm::hostlist;
use crate::system;

/// The host names of all pods in rank order, as a [`hostlist`].
pub const NAMES_VARIABLE: &str = "REGATTA_PEER_NAMES";
/// What follows each name in DNS. Local processes have none, and each has a port of its own.
pub const DOMAIN_VARIABLE: &str = "REGATTA_PEER_DOMAIN";
pub const PORT_VARIABLE: &str = "REGATTA_PEER_PORT";
/// A pod's rank is the sum of these two, which the kubelet cannot add up.
pub const FIRST_RANK_VARIABLE: &str = "REGATTA_PEER_FIRST_RANK";
pub const INDEX_VARIABLE: &str = "REGATTA_INDEX";
/// This folder holds the run's key, and programs such as `srun`.
pub const FOLDER_VARIABLE: &str = "REGATTA_PEER_FOLDER";
pub const KEY_FILE: &str = "key";
/// The leader hands down the addresses that have answered, since some DNS server may still remember
/// that a name was unknown.
const ADDRESSES_VARIABLE: &str = "REGATTA_PEER_ADDRESSES";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The pods of the run, and how to reach them.
pub(crate) struct Roster {
    pub names: Vec<String>,
    own_rank: usize,
    domain: Option<String>,
    port: u16,
    known_addresses: Vec<SocketAddr>,
    folder: PathBuf,
    key: Key,
}

/// Reads one of the variables that Regatta sets.
pub(crate) fn variable<T: FromStr>(name: &str) -> io::Result<T> {
    let value = env::var(name).ok().and_then(|text| text.parse().ok());
    value.ok_or_else(|| io::Error::other(format!("the variable {name} is missing or changed")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the agent")
}

impl Roster {
    pub fn from_environment() -> io::Result<Self> {
        let folder: PathBuf = variable(FOLDER_VARIABLE)?;
        let names: String = variable(NAMES_VARIABLE)?;
        let first_rank: usize = variable(FIRST_RANK_VARIABLE)?;
        let index: usize = variable(INDEX_VARIABLE)?;
        let addresses = env::var(ADDRESSES_VARIABLE).unwrap_or_default();
        Ok(Self {
            names: hostlist::expand(&names).map_err(io::Error::other)?,
            own_rank: first_rank + index,
            domain: env::var(DOMAIN_VARIABLE).ok(),
            port: variable(PORT_VARIABLE)?,
            known_addresses: addresses.split(',').flat_map(str::parse).collect(),
            key: Key::from_hex(&fs::read_to_string(folder.join(KEY_FILE))?)?,
            folder,
        })
    }

    /// Finds a pod by its host name, with or without a domain.
    pub fn rank_of(&self, host: &str) -> Option<usize> {
        self.names.iter().position(|name| {
            let rest = host.strip_prefix(name.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    pub fn own_address(&self) -> Option<IpAddr> {
        Some(self.address(self.own_rank).ok()?.ip())
    }

    /// The second address is for a node without IPv6.
    fn addresses_to_listen_on(&self) -> Vec<SocketAddr> {
        match self.domain {
            Some(_) => vec![
                (Ipv6Addr::UNSPECIFIED, self.port).into(),
                (Ipv4Addr::UNSPECIFIED, self.port).into(),
            ],
            None => vec![self.local_address(self.own_rank)],
        }
    }

    fn local_address(&self, rank: usize) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port + rank as u16).into()
    }

    fn address(&self, rank: usize) -> io::Result<SocketAddr> {
        if let Some(address) = self.known_addresses.get(rank) {
            return Ok(*address);
        }
        let Some(domain) = &self.domain else {
            return Ok(self.local_address(rank));
        };
        system::look_up_without_plugins();
        let mut found = format!("{}.{domain}:{}", self.names[rank], self.port).to_socket_addrs()?;
        found.next().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn connect(&self, rank: usize, purpose: Purpose) -> io::Result<TcpStream> {
        self.connect_at(&self.address(rank)?, rank, purpose)
    }

    fn connect_at(
        &self,
        address: &SocketAddr,
        rank: usize,
        purpose: Purpose,
    ) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?;
        handshake::call(&mut stream, &self.key, rank, purpose)?;
        Ok(stream)
    }
}
