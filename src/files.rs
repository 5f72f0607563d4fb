//! Where Regatta keeps files of its own, and how it writes those that hold secrets.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use etcetera::BaseStrategy;

pub fn config_folder() -> anyhow::Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?
        .config_dir()
        .join("regatta"))
}

pub fn data_folder() -> anyhow::Result<PathBuf> {
    Ok(etcetera::choose_base_strategy()?.data_dir().join("regatta"))
}

/// Replaces a file in one step with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    publish(path, text, |draft, path| fs::rename(draft, path))
}

/// Reads a private file, first making it if it is missing. Of two processes that race, both read the same text.
pub fn read_or_create(path: &Path, make: impl FnOnce() -> String) -> anyhow::Result<String> {
    if !path.exists() {
        publish(path, &make(), |draft, path| {
            fs::hard_link(draft, path)
                .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
        })?;
    }
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn publish(
    path: &Path,
    text: &str,
    put_in_place: fn(&Path, &Path) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let draft = path.with_extension(uuid::Uuid::new_v4().to_string());
    let write = || {
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        let mut file = fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        put_in_place(&draft, path)
    };
    let written = write();
    let _ = fs::remove_file(&draft);
    written.with_context(|| format!("cannot write {}", path.display()))
}
