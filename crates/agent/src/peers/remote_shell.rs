//! Stands in for `ssh HOST COMMAND...`, by which `mpirun` starts its daemons.

use std::ffi::{OsStr, OsString};
use std::io;

use super::Roster;
use super::messages::{Launch, Task};
use super::step::{Part, Step};

/// Options before the host are meant for ssh, and are passed over.
pub fn run(arguments: &[OsString]) -> io::Result<u8> {
    let roster = Roster::from_environment()?;
    let mut words = arguments.iter();
    let rank = words.find_map(|word| roster.rank_of(word.to_str()?));
    let rank = rank.ok_or_else(|| io::Error::other("the host is not a pod of this run"))?;
    let script = words.as_slice().join(OsStr::new(" "));
    let launch = Launch {
        command: vec!["/bin/sh".into(), "-c".into(), script],
        inherits_variables: true,
        awaits_orphans: true,
        tasks: vec![Task {
            number: 0,
            variables: Vec::new(),
        }],
        ..Launch::default()
    };
    let step = Step {
        program: "regatta-agent",
        parts: vec![Part { rank, launch }],
        ..Step::default()
    };
    step.run(&roster)
}
