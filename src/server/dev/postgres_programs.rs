//! Finds PostgreSQL's server programs, which most systems keep off the PATH.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::Command;

use anyhow::bail;

use crate::files;

/// Folders that hold a folder for each installed version, and how those folders' names begin.
const VERSIONED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
];
const OLDEST_VERSION: u32 = 14;

struct Installation {
    major_version: u32,
    folder: PathBuf,
}

/// Finds the programs of the `wanted` major version, or the newest if any version will do.
pub fn find(wanted: Option<u32>) -> anyhow::Result<PathBuf> {
    let is_usable = |installation: &Installation| match wanted {
        Some(version) => installation.major_version == version,
        None => installation.major_version >= OLDEST_VERSION,
    };
    // Of equal versions the first candidate wins, whereas `max_by_key` would take the last.
    let newest = candidate_folders()
        .into_iter()
        .filter_map(installation_in)
        .filter(is_usable)
        .min_by_key(|installation| Reverse(installation.major_version));
    if let Some(installation) = newest {
        return Ok(installation.folder);
    }
    match wanted {
        Some(version) => bail!(
            "the data was written by PostgreSQL {version}, which is not installed; install it, or \
             use another --data-dir"
        ),
        None => bail!(
            "PostgreSQL {OLDEST_VERSION} or later is not installed; run scripts/quickstart, or \
             name its bin folder in REGATTA_POSTGRES_BIN"
        ),
    }
}

fn candidate_folders() -> Vec<PathBuf> {
    if let Some(folder) = std::env::var_os("REGATTA_POSTGRES_BIN")
        && !folder.is_empty()
    {
        return vec![folder.into()];
    }
    let mut folders = Vec::new();
    for (parent, prefix) in VERSIONED {
        let Ok(children) = std::fs::read_dir(parent) else {
            continue;
        };
        for child in children.flatten() {
            if child.file_name().to_string_lossy().starts_with(prefix) {
                folders.push(child.path().join("bin"));
            }
        }
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    folders.extend(std::env::split_paths(&path));
    if let Ok(data_folder) = files::data_folder() {
        folders.push(data_folder.join("postgresql/bin"));
    }
    folders
}

fn installation_in(folder: PathBuf) -> Option<Installation> {
    if !folder.join("initdb").is_file() {
        return None;
    }
    let output = Command::new(folder.join("postgres"))
        .arg("--version")
        .output()
        .ok()?;
    // The output reads like "postgres (PostgreSQL) 16.4".
    let major_version = String::from_utf8_lossy(&output.stdout)
        .split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())?;
    Some(Installation {
        major_version,
        folder,
    })
}
