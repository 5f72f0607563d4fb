//! Turns a container's spec into a command on this machine, with its files, working directory and
//! environment.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use regatta_render::agent::LOCAL_TERMINATION_LOG;
use regatta_render::{Json, WORK_FOLDER};
use serde_json::Value;
use tokio::process::Command;

use super::registry::Registry;
use super::{environment, mounts};

/// Writes a container's files into its pod's folder, and returns the command that runs it.
pub fn prepare(
    registry: &Registry,
    pod_folder: &Path,
    pod: &Value,
    container: &Value,
) -> anyhow::Result<Command> {
    let root = pod_folder.join("root");
    fs::create_dir_all(&root)?;
    mounts::write_all(registry, &root, pod, container)?;
    command(registry, pod_folder, pod, container)
}

/// Returns the command that runs a container whose files are in place.
pub fn command(
    registry: &Registry,
    pod_folder: &Path,
    pod: &Value,
    container: &Value,
) -> anyhow::Result<Command> {
    let root = pod_folder.join("root");
    let working_dir = working_dir(&root, container)?;
    fs::create_dir_all(&working_dir)?;
    let variables = environment::variables(registry, &root, pod, container)?;

    let entry_point = container["command"].items();
    ensure!(
        !entry_point.is_empty(),
        "there are no images here, so a job needs a `command`"
    );
    let words: Vec<String> = entry_point
        .iter()
        .chain(container["args"].items())
        .map(|word| environment::expand(word.text(), &variables))
        .collect();
    let inherited = std::env::vars_os().filter(|(name, _)| !is_server_setting(name));
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .env_clear()
        .envs(inherited)
        .envs(variables)
        .env("PWD", &working_dir)
        .current_dir(working_dir);
    Ok(command)
}

/// Returns what a container has said of its own end, if anything.
pub fn termination_message(pod_folder: &Path) -> Option<String> {
    fs::read_to_string(pod_folder.join("root").join(LOCAL_TERMINATION_LOG)).ok()
}

/// Chooses the container's working directory below `root`, unless only this machine has a folder
/// with that path.
fn working_dir(root: &Path, container: &Value) -> anyhow::Result<PathBuf> {
    let wanted = container["workingDir"].as_str().unwrap_or(WORK_FOLDER);
    let below_root = mounts::below(root, wanted)?;
    if !below_root.exists() && Path::new(wanted).is_dir() {
        Ok(PathBuf::from(wanted))
    } else {
        Ok(below_root)
    }
}

/// Jobs do not inherit the server's own settings, which hold its database password and keys.
fn is_server_setting(variable: &OsStr) -> bool {
    variable
        .to_str()
        .is_some_and(|name| name.starts_with("REGATTA_") || name == "DATABASE_URL")
}
