//! Finds the files that processes have open for writing, which may therefore be half written.
//!
//! This reads `/proc`, so on other systems than Linux it finds none.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::system::SIGTERM;

/// The link of a descriptor has this permission if it was opened for writing.
const OWNER_MAY_WRITE: u32 = 0o200;

/// Returns the files that any process has open for writing now.
pub fn open_files() -> HashSet<PathBuf> {
    processes()
        .filter_map(|process| written_by(&process))
        .flatten()
        .collect()
}

fn processes() -> impl Iterator<Item = PathBuf> {
    crate::processes::all().map(|process| process.folder)
}

/// Follows the files that a SIGTERM may cut short, from just before it is sent.
///
/// A file that a handler opens afterwards is the program's last save, and so is one of a process
/// that starts afterwards. Those are not doubted, since they may be closed only a moment before the end.
pub struct Interrupted(HashMap<PathBuf, Writer>);

struct Writer {
    handles_signal: bool,
    files: HashSet<PathBuf>,
}

impl Interrupted {
    pub fn now() -> Self {
        let mut writers = HashMap::new();
        for process in processes() {
            if let Some(files) = written_by(&process) {
                let handles_signal = handles_sigterm(&process);
                writers.insert(
                    process,
                    Writer {
                        handles_signal,
                        files,
                    },
                );
            }
        }
        Self(writers)
    }

    /// Updates the processes that still live. One that has died keeps the files that it never closed.
    pub fn look_again(&mut self) {
        for (process, writer) in &mut self.0 {
            match written_by(process) {
                Some(open) if writer.handles_signal => {
                    writer.files.retain(|file| open.contains(file))
                }
                Some(open) => writer.files = open,
                None => {}
            }
        }
    }

    pub fn into_files(self) -> impl Iterator<Item = PathBuf> {
        self.0.into_values().flat_map(|writer| writer.files)
    }
}

fn handles_sigterm(process: &Path) -> bool {
    let status = fs::read_to_string(process.join("status")).unwrap_or_default();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
    let mask = caught.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGTERM - 1)) != 0)
}

/// Returns `None` for a process that is dying, since that has lost all of its descriptors at once.
fn written_by(process: &Path) -> Option<HashSet<PathBuf>> {
    let descriptors = process.join("fd");
    let mut files = HashSet::new();
    for descriptor in fs::read_dir(&descriptors).ok()?.flatten() {
        let mode = descriptor
            .metadata()
            .map_or(0, |link| link.permissions().mode());
        if mode & OWNER_MAY_WRITE != 0 {
            files.extend(fs::read_link(descriptor.path()));
        }
    }
    fs::read_dir(&descriptors).ok()?.flatten().next()?;
    Some(files)
}
