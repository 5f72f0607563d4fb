//! Local files that are sent with a job.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use anyhow::{Context, ensure};
use regatta_model::job::spec::File;

/// Well past what a server takes, and small enough to refuse a data set before reading it.
const MOST_BYTES: u64 = 4 << 20;
const MOST_FILES: usize = 1000;

/// Each argument is `PATH` or `PATH:DESTINATION`, of a file or a folder.
pub fn read(arguments: &[String]) -> anyhow::Result<BTreeMap<String, File>> {
    let (mut files, mut bytes) = (BTreeMap::new(), 0);
    for argument in arguments {
        let (source, destination) = match argument.rsplit_once(':') {
            Some((source, destination)) => (Path::new(source), destination.to_owned()),
            None => (
                Path::new(argument),
                default_destination(Path::new(argument)),
            ),
        };
        add(
            source,
            destination.trim_end_matches('/'),
            &mut files,
            &mut bytes,
        )?;
    }
    Ok(files)
}

/// A path below the current folder stays as it is, so that the same command finds it. Any other keeps its name.
fn default_destination(source: &Path) -> String {
    let steps: Vec<_> = source
        .components()
        .filter(|step| *step != Component::CurDir)
        .collect();
    let is_below = steps
        .iter()
        .all(|step| matches!(step, Component::Normal(_)));
    let kept = if is_below {
        &steps[..]
    } else {
        &steps[steps.len() - 1..]
    };
    let names = kept
        .iter()
        .filter(|step| matches!(step, Component::Normal(_)))
        .map(|step| step.as_os_str().to_string_lossy());
    names.collect::<Vec<_>>().join("/")
}

fn add(
    source: &Path,
    destination: &str,
    files: &mut BTreeMap<String, File>,
    bytes: &mut u64,
) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read {}", source.display());
    let metadata = fs::metadata(source).with_context(unreadable)?;
    if metadata.is_dir() {
        for child in fs::read_dir(source).with_context(unreadable)? {
            let child = child?;
            let name = child.file_name().to_string_lossy().into_owned();
            // Hidden files hold version history and credentials, which nobody means to send.
            if !name.starts_with('.') && name != "__pycache__" {
                let destination = if destination.is_empty() {
                    name
                } else {
                    format!("{destination}/{name}")
                };
                add(&child.path(), &destination, files, bytes)?;
            }
        }
        return Ok(());
    }
    *bytes += metadata.len();
    ensure!(
        *bytes <= MOST_BYTES && files.len() < MOST_FILES,
        "{} is too much to send with a job; put it in the image",
        source.display()
    );
    let file = File::from_bytes(
        fs::read(source).with_context(unreadable)?,
        metadata.permissions().mode() & 0o111 != 0,
    );
    ensure!(
        files.insert(destination.to_owned(), file).is_none(),
        "two files would be named {destination}; use PATH:DESTINATION"
    );
    Ok(())
}
