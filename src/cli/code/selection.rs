//! Chooses which files of a folder are its code: what git would commit, with `.regattaignore` on top.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;
use ignore::WalkBuilder;
use ignore::gitignore::Gitignore;
use regatta_model::storage::Link;

use super::hash_cache::Stamp;
use crate::cli::git;

const IGNORE_FILE: &str = ".regattaignore";
/// A private key in PEM or OpenSSH's form says so within this many bytes.
const KEY_HEADER_BYTES: u64 = 64;
/// No key file is larger, so larger files need not be opened.
const LARGEST_KEY_BYTES: u64 = 16 << 10;

pub struct SelectedFile {
    pub path: String,
    pub size: u64,
    pub executable: bool,
    pub stamp: Stamp,
}

#[derive(Default)]
pub struct Selection {
    /// The files in the order of their paths.
    pub files: Vec<SelectedFile>,
    pub links: Vec<Link>,
    /// What has been left out that the user may expect to go.
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rules {
    All,
    OnlyOurs,
}

impl Selection {
    pub fn of(root: &Path) -> anyhow::Result<Self> {
        let tracked = std::thread::spawn({
            let root = root.to_owned();
            move || git::tracked(&root)
        });
        let mut paths = walk(root, Rules::All, None)?;
        let tracked = tracked.join().unwrap_or_default();
        // Git's rules do not apply to what it tracks already, but ours do.
        let overlooked = tracked.iter().filter(|path| !paths.contains(*path));
        let leading_there: HashSet<String> = overlooked
            .flat_map(|path| with_folders_above(path))
            .collect();
        if !leading_there.is_empty() {
            paths.extend(walk(root, Rules::OnlyOurs, Some(leading_there))?);
        }

        paths.extend(brought_back(root)?);

        let mut selection = Self::default();
        for path in paths {
            let is_tracked = tracked.contains(&path);
            selection
                .add(root, &path, is_tracked)
                .with_context(|| format!("cannot read {path}"))?;
        }
        Ok(selection)
    }

    fn add(&mut self, root: &Path, path: &str, is_tracked: bool) -> anyhow::Result<()> {
        let whole = root.join(path);
        let metadata = whole.symlink_metadata()?;
        if metadata.is_symlink() {
            match link_inside(root, path)? {
                Some(link) => self.links.push(link),
                None => self.notices.push(format!(
                    "left out {path}, a link that leads outside the folder"
                )),
            }
        } else if !metadata.is_file() {
            self.notices
                .push(format!("left out {path}, which is not a regular file"));
        } else if !is_tracked && holds_secrets(&whole, metadata.len())? {
            self.notices.push(format!(
                "left out {path}, which may hold secrets; see `regatta secret`"
            ));
        } else {
            self.files.push(SelectedFile {
                path: path.to_owned(),
                size: metadata.len(),
                stamp: Stamp::of(&metadata),
                executable: metadata.permissions().mode() & 0o100 != 0,
            });
        }
        Ok(())
    }
}

/// Lists what a `!` line names by its path. Unlike git's, such a line reaches into an ignored folder.
fn brought_back(root: &Path) -> anyhow::Result<BTreeSet<String>> {
    let file = root.join(IGNORE_FILE);
    let text = fs::read_to_string(&file).unwrap_or_default();
    let (rules, _unreadable_lines) = Gitignore::new(&file);
    let mut paths = BTreeSet::new();
    for pattern in text
        .lines()
        .filter_map(|line| line.trim_matches(['\u{feff}', ' ']).strip_prefix('!'))
    {
        let steps = pattern.split('/').filter(|step| !step.is_empty());
        let literal: Vec<&str> = steps
            .take_while(|step| !step.contains(['*', '?', '[']))
            .collect();
        let start = root.join(literal.join("/"));
        if literal.is_empty() || literal.contains(&"..") || !start.exists() {
            continue;
        }
        let mut walker = WalkBuilder::new(start);
        walker
            .standard_filters(false)
            .filter_entry(|entry| !is_never_code(entry));
        let is_named = |path: &String| {
            rules
                .matched_path_or_any_parents(path, false)
                .is_whitelist()
        };
        paths.extend(paths_of(&walker, root)?.into_iter().filter(is_named));
    }
    Ok(paths)
}

fn with_folders_above(path: &str) -> Vec<String> {
    let ancestors = Path::new(path).ancestors();
    ancestors
        .map(|ancestor| ancestor.to_string_lossy().into_owned())
        .collect()
}

/// Lists all but folders. With `only`, it looks at nothing else.
fn walk(
    root: &Path,
    rules: Rules,
    only: Option<HashSet<String>>,
) -> anyhow::Result<BTreeSet<String>> {
    let heeds_git = rules == Rules::All;
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let base = root.to_owned();
    let mut walker = WalkBuilder::new(root);
    walker
        .standard_filters(false)
        .git_ignore(heeds_git)
        .git_exclude(heeds_git)
        .git_global(heeds_git && is_in_repository)
        .parents(is_in_repository)
        .require_git(is_in_repository)
        .add_custom_ignore_filename(IGNORE_FILE)
        .filter_entry(move |entry| {
            let relative = entry.path().strip_prefix(&base).unwrap_or(entry.path());
            let is_wanted = only
                .as_ref()
                .is_none_or(|only| only.contains(&*relative.to_string_lossy()));
            is_wanted && !is_never_code(entry)
        });
    paths_of(&walker, root)
}

fn paths_of(walker: &WalkBuilder, root: &Path) -> anyhow::Result<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for entry in walker.build() {
        let entry = entry?;
        if !entry.file_type().is_some_and(|kind| kind.is_dir()) {
            let relative = entry.path().strip_prefix(root)?;
            let not_text = || {
                format!(
                    "the name {} is not UTF-8; rename it, or name it in {IGNORE_FILE}",
                    relative.display()
                )
            };
            paths.insert(relative.to_str().with_context(not_text)?.to_owned());
        }
    }
    Ok(paths)
}

fn is_never_code(entry: &ignore::DirEntry) -> bool {
    let name = entry.file_name();
    let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
    let is_environment = || {
        ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|mark| entry.path().join(mark).exists())
    };
    name == ".git" || name == "__pycache__" || (is_folder && is_environment())
}

fn holds_secrets(path: &Path, size: u64) -> anyhow::Result<bool> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_sample = [".example", ".sample", ".template"]
        .iter()
        .any(|end| name.ends_with(end));
    if name == ".env" || (name.starts_with(".env.") && !is_sample) {
        return Ok(true);
    }
    if size > LARGEST_KEY_BYTES {
        return Ok(false);
    }
    let mut header = Vec::new();
    File::open(path)?
        .take(KEY_HEADER_BYTES)
        .read_to_end(&mut header)?;
    let header = String::from_utf8_lossy(&header);
    Ok(header.starts_with("-----BEGIN") && header.contains("PRIVATE KEY"))
}

/// Returns a link in a form that works in a copy of the folder, unless it leads outside.
fn link_inside(root: &Path, path: &str) -> anyhow::Result<Option<Link>> {
    let whole = root.join(path);
    let as_written = Link {
        path: path.to_owned(),
        target: fs::read_link(&whole)?.to_string_lossy().into_owned(),
    };
    let Ok(destination) = whole.canonicalize() else {
        // It leads to something that does not exist yet, such as a folder that the job will make.
        return Ok(as_written.stays_inside().then_some(as_written));
    };
    let Ok(from_root) = destination.strip_prefix(root) else {
        return Ok(None);
    };
    if as_written.stays_inside() {
        return Ok(Some(as_written));
    }
    let up = "../".repeat(path.matches('/').count());
    let target = format!("./{up}{}", from_root.display());
    Ok(Some(Link {
        target,
        ..as_written
    }))
}
