//! Finds PostgreSQL's server programs, which most systems keep off the PATH.

use std::path::{Path, PathBuf};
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
const OLDEST: u32 = 14;

/// The folder of the given major version, or else the newest.
pub fn find(wanted: Option<u32>) -> anyhow::Result<PathBuf> {
    let installed = candidates()
        .into_iter()
        .filter_map(|folder| Some((major_version(&folder)?, folder)));
    let usable = installed
        .filter(|(version, _)| wanted.map_or(*version >= OLDEST, |wanted| wanted == *version));
    match (
        usable.min_by_key(|(version, _)| std::cmp::Reverse(*version)),
        wanted,
    ) {
        (Some((_, folder)), _) => Ok(folder),
        (None, Some(version)) => bail!(
            "the data was written by PostgreSQL {version}, which is not installed; install it, or use another --data-dir"
        ),
        (None, None) => bail!(
            "PostgreSQL {OLDEST} or later is not installed; run scripts/quickstart, or name its bin folder in REGATTA_POSTGRES_BIN"
        ),
    }
}

fn candidates() -> Vec<PathBuf> {
    if let Some(folder) =
        std::env::var_os("REGATTA_POSTGRES_BIN").filter(|folder| !folder.is_empty())
    {
        return vec![folder.into()];
    }
    let mut folders = Vec::new();
    for (parent, prefix) in VERSIONED {
        let children = std::fs::read_dir(parent).into_iter().flatten().flatten();
        folders.extend(
            children
                .filter(|child| child.file_name().to_string_lossy().starts_with(prefix))
                .map(|child| child.path().join("bin")),
        );
    }
    folders.extend(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    ));
    folders.extend(files::data_folder().map(|data| data.join("postgresql/bin")));
    folders
}

fn major_version(folder: &Path) -> Option<u32> {
    let output = folder
        .join("initdb")
        .is_file()
        .then(|| {
            Command::new(folder.join("postgres"))
                .arg("--version")
                .output()
        })?
        .ok()?;
    String::from_utf8_lossy(&output.stdout)
        .split(|c: char| !c.is_ascii_digit())
        .find_map(|digits| digits.parse().ok())
}
