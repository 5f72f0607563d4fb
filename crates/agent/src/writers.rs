//! Finds the files that processes have open for writing, which may therefore be half written.
//!
//! This reads `/proc`, so on other systems than Linux it finds none.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The link of a descriptor has this permission if it was opened for writing.
const OWNER_MAY_WRITE: u32 = 0o200;

/// The files that each process had open for writing when it was last seen alive.
#[derive(Default)]
pub struct Writers(HashMap<PathBuf, HashSet<PathBuf>>);

impl Writers {
    pub fn now() -> Self {
        let mut writers = Self::default();
        writers.look_again();
        writers
    }

    /// Updates the processes that still live. One that has died keeps the files that it never closed.
    pub fn look_again(&mut self) {
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let is_process = entry.file_name().to_string_lossy().parse::<u32>().is_ok();
            if is_process && let Some(files) = written_by(&entry.path()) {
                self.0.insert(entry.path(), files);
            }
        }
    }

    pub fn into_files(self) -> HashSet<PathBuf> {
        self.0.into_values().flatten().collect()
    }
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
