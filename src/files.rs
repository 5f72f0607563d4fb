//! Where Regatta keeps files of its own, and how it writes those that hold secrets.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcetera::BaseStrategy;

pub fn config_folder() -> anyhow::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy()?;
    Ok(folders.config_dir().join("regatta"))
}

pub fn data_folder() -> anyhow::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy()?;
    Ok(folders.data_dir().join("regatta"))
}

pub fn cache_folder() -> anyhow::Result<PathBuf> {
    let folders = etcetera::choose_base_strategy()?;
    Ok(folders.cache_dir().join("regatta"))
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    publish(path, text, IfExists::Replace)
}

/// Reads a private file, first making it if it is missing. Two processes that race to make it both
/// read the same text.
pub fn read_or_create(path: &Path, make: impl FnOnce() -> String) -> anyhow::Result<String> {
    if !path.exists() {
        publish(path, &make(), IfExists::Keep)?;
    }
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

enum IfExists {
    Replace,
    Keep,
}

/// Writes a draft and then puts it in place, so that nobody ever reads half a file.
fn publish(path: &Path, text: &str, if_exists: IfExists) -> anyhow::Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().to_string());
    let outcome = write_draft(&draft, text).and_then(|()| put_in_place(&draft, path, if_exists));
    let _ = fs::remove_file(&draft);
    outcome.with_context(|| format!("cannot write {}", path.display()))
}

fn write_draft(draft: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(draft.parent().unwrap_or(Path::new(".")))?;
    let mut file = fs::OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

fn put_in_place(draft: &Path, path: &Path, if_exists: IfExists) -> io::Result<()> {
    match if_exists {
        IfExists::Replace => fs::rename(draft, path),
        // Unlike a rename, a link fails if another process has made the file in the meantime.
        IfExists::Keep => match fs::hard_link(draft, path) {
            Err(_) if path.exists() => Ok(()),
            outcome => outcome,
        },
    }
}
