//! Asks git about a folder. Outside a repository, or without git, there is nothing to know.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use regatta_model::storage::GitState;
use url::Url;

fn ask(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    let output = git
        .arg("--no-optional-locks")
        .args(arguments)
        .current_dir(folder)
        .output()
        .ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim_end().to_owned())
}

/// Returns the paths, relative to the folder, of the files that git tracks in it.
pub fn tracked(folder: &Path) -> HashSet<String> {
    let listed = ask(folder, &["ls-files", "-z", "--recurse-submodules"]).unwrap_or_default();
    listed.split_terminator('\0').map(str::to_owned).collect()
}

/// Returns the paths, relative to the folder, of the files in it that git ignores.
pub fn ignored(folder: &Path) -> HashSet<String> {
    let listed = ask(
        folder,
        &[
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
        ],
    )
    .unwrap_or_default();
    listed.split_terminator('\0').map(str::to_owned).collect()
}

pub fn state(folder: &Path) -> Option<GitState> {
    let changes = ask(folder, &["status", "--porcelain", "."])?;
    Some(GitState {
        commit: ask(folder, &["rev-parse", "--verify", "HEAD"]),
        branch: ask(folder, &["symbolic-ref", "--short", "HEAD"]),
        dirty: !changes.is_empty(),
        remote: ask(folder, &["remote", "get-url", "origin"]).map(without_credentials),
    })
}

/// A remote of the form `git@host:path` is no URL, and holds no secret.
fn without_credentials(remote: String) -> String {
    let Ok(mut url) = Url::parse(&remote) else {
        return remote;
    };
    let _ = url.set_password(None);
    let _ = url.set_username("");
    url.set_query(None);
    url.into()
}
