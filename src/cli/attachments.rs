//! Local files that are sent with a job.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, anyhow, ensure};
use ignore::{DirEntry, WalkBuilder};
use regatta_model::job::spec::File;

use super::git;
use super::output::note;

/// These limits are well past what a server takes. They serve to refuse a data set before it is
/// read.
const MOST_BYTES: u64 = 4 << 20;
const MOST_FILES: usize = 1000;

const EXECUTABLE_BITS: u32 = 0o111;

/// Reads the files, and returns them by their path in the job. Each argument is `PATH` or
/// `PATH:DESTINATION`, of a file or a folder.
pub fn read(arguments: &[String]) -> anyhow::Result<BTreeMap<String, File>> {
    let mut attachments = Attachments::default();
    for argument in arguments {
        if let Some((source, destination)) = argument.rsplit_once(':') {
            attachments.add(Path::new(source), destination.trim_end_matches('/'))?;
        } else {
            let source = Path::new(argument);
            attachments.add(source, &default_destination(source))?;
        }
    }
    Ok(attachments.files)
}

/// A path below the current folder stays as it is, so that the same command finds it in the job.
/// Any other path keeps only its last name.
fn default_destination(source: &Path) -> String {
    let mut names = Vec::new();
    for component in source.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => {
                let last_name = source.file_name().unwrap_or_default();
                return last_name.to_string_lossy().into_owned();
            }
        }
    }
    names.join("/")
}

#[derive(Default)]
struct Attachments {
    files: BTreeMap<String, File>,
    total_bytes: u64,
}

impl Attachments {
    /// Adds a file, a folder, or whatever a symbolic link points to.
    fn add(&mut self, source: &Path, destination: &str) -> anyhow::Result<()> {
        let metadata = fs::metadata(source).with_context(|| cannot_read(source))?;
        if metadata.is_dir() {
            self.add_folder(source, destination)
        } else {
            self.add_file(source, &metadata, destination)
        }
    }

    fn add_folder(&mut self, folder: &Path, destination: &str) -> anyhow::Result<()> {
        // The walker would take the name `-` for stdin.
        let folder = if folder == Path::new("-") {
            Path::new("./-")
        } else {
            folder
        };
        // Ignore files do not count. Links are left for `add` to follow, so that a broken one with
        // an unwanted name is skipped, and not reported.
        let walk = WalkBuilder::new(folder)
            .standard_filters(false)
            .filter_entry(is_wanted)
            .build();
        let ignored = git::ignored(folder);
        for entry in walk {
            let entry = entry.map_err(|error| walk_error(folder, &error))?;
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            if entry.depth() == 0 || is_folder {
                continue;
            }
            let below_folder = entry.path().strip_prefix(folder)?.to_string_lossy();
            if ignored.contains(&*below_folder) {
                note(format!(
                    "warning: sending {}, which git ignores; --code leaves such files out",
                    entry.path().display()
                ));
            }
            if destination.is_empty() {
                self.add(entry.path(), &below_folder)?;
            } else {
                self.add(entry.path(), &format!("{destination}/{below_folder}"))?;
            }
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        source: &Path,
        metadata: &Metadata,
        destination: &str,
    ) -> anyhow::Result<()> {
        self.total_bytes += metadata.len();
        ensure!(
            self.total_bytes <= MOST_BYTES && self.files.len() < MOST_FILES,
            "{} is too much to send with a job; put it in the image",
            source.display()
        );
        let bytes = fs::read(source).with_context(|| cannot_read(source))?;
        let is_executable = metadata.permissions().mode() & EXECUTABLE_BITS != 0;
        let file = File::from_bytes(bytes, is_executable);
        let replaced = self.files.insert(destination.to_owned(), file);
        ensure!(
            replaced.is_none(),
            "two files would be named {destination}; use PATH:DESTINATION"
        );
        Ok(())
    }
}

/// Hidden files hold version history and credentials, which nobody means to send.
fn is_wanted(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with('.') && name != "__pycache__"
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Words a failed walk like any other failure to read. The walker's own text names the path twice.
fn walk_error(folder: &Path, error: &ignore::Error) -> anyhow::Error {
    let path = match error {
        ignore::Error::WithPath { path, .. } => path.as_path(),
        _ => folder,
    };
    let cause = match error.io_error().and_then(Error::source) {
        Some(system_error) => system_error.to_string(),
        None => error.to_string(),
    };
    anyhow!(cause).context(cannot_read(path))
}
