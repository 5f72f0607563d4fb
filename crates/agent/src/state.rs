//! The files through which the supervisor and the service tell each other how far the run is.
//!
//! They are in a volume, so they outlast a restart of the container.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::wire::Stage;

#[derive(Clone, Copy)]
pub enum Mark {
    /// Some of the job's files have been written.
    Receiving,
    /// All of them are in place. The mark lists the checkpoints among them, and whatever changes after
    /// its time is the program's work.
    Ready,
    /// The program has ended. The mark lists the files that it left half written.
    Ended,
    /// The container may end. The mark says what went wrong, if anything did.
    Released,
    /// The program has failed, and its container is kept for a shell. The mark has its exit code.
    Held,
    /// As `Held`, but the kernel has killed some process for want of memory.
    HeldOutOfMemory,
    /// The time of this mark is when the program last printed, or else when it started.
    Printed,
    /// The program has been warned of the timeout that the mark has.
    Warned,
    /// The mark has the command of an interactive job, for a session to take.
    Offered,
    /// A session has taken that command.
    Attached,
    /// The mark has the id of the command's process.
    Started,
    /// The command has ended. The mark has its exit code.
    Left,
}

#[derive(Clone)]
pub struct State {
    folder: PathBuf,
}

impl State {
    pub fn at(folder: impl AsRef<Path>) -> Self {
        Self {
            folder: folder.as_ref().to_owned(),
        }
    }

    pub fn path(&self, mark: Mark) -> PathBuf {
        self.folder.join(match mark {
            Mark::Receiving => "receiving",
            Mark::Ready => "ready",
            Mark::Ended => "ended",
            Mark::Released => "released",
            Mark::Held => "held",
            Mark::HeldOutOfMemory => "held-out-of-memory",
            Mark::Printed => "printed",
            Mark::Warned => "warned",
            Mark::Offered => "offered",
            Mark::Attached => "attached",
            Mark::Started => "started",
            Mark::Left => "left",
        })
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.path(mark).exists()
    }

    pub fn time(&self, mark: Mark) -> Option<SystemTime> {
        fs::metadata(self.path(mark))
            .and_then(|mark| mark.modified())
            .ok()
    }

    pub fn read(&self, mark: Mark) -> Option<String> {
        fs::read_to_string(self.path(mark)).ok()
    }

    /// Sets a mark, which appears with all of its text at once.
    pub fn set(&self, mark: Mark, text: &str) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let draft = self.path(mark).with_extension("draft");
        fs::write(&draft, text)?;
        fs::rename(draft, self.path(mark))
    }

    pub fn set_paths(&self, mark: Mark, paths: &HashSet<PathBuf>) -> io::Result<()> {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        self.set(mark, &paths.join("\0"))
    }

    pub fn read_paths(&self, mark: Mark) -> HashSet<PathBuf> {
        let text = self.read(mark).unwrap_or_default();
        text.split('\0').map(PathBuf::from).collect()
    }

    pub fn clear(&self, mark: Mark) {
        let _ = fs::remove_file(self.path(mark));
    }

    pub fn stage(&self) -> Stage {
        if self.has(Mark::Ended) {
            Stage::Ended
        } else if self.has(Mark::Ready) {
            Stage::Running
        } else if self.has(Mark::Receiving) {
            Stage::Receiving
        } else {
            Stage::Waiting
        }
    }
}
