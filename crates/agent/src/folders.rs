//! The folders that files are moved to and from, and the paths inside them.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use crate::wire::Folder;

/// Folders can be nested without end, and no path that is longer than this can be stored.
const LONGEST_PATH: usize = 1024;

/// Returns where a folder is. The program finds it by the same variable.
pub fn root(folder: Folder) -> io::Result<PathBuf> {
    let variable = match folder {
        Folder::Work => return env::current_dir(),
        Folder::Outputs => "REGATTA_OUTPUT_DIR",
        Folder::Checkpoints => "REGATTA_CHECKPOINT_DIR",
    };
    let unset = || io::Error::other(format!("{variable} is not set"));
    env::var_os(variable).map(PathBuf::from).ok_or_else(unset)
}

fn roots_of_results() -> impl Iterator<Item = PathBuf> {
    [Folder::Outputs, Folder::Checkpoints]
        .into_iter()
        .flat_map(root)
}

pub fn has_results() -> bool {
    roots_of_results().next().is_some()
}

pub fn create_all() -> io::Result<()> {
    roots_of_results().try_for_each(fs::create_dir_all)
}

/// Makes the folders that lead to a new file, and returns its whole path. It follows no link, so
/// nothing is ever written outside `root`.
pub fn make_way(root: &Path, path: &str) -> io::Result<PathBuf> {
    let outside = || io::Error::other("it leads outside its folder");
    let mut whole = root.to_owned();
    for component in Path::new(path).components() {
        let Component::Normal(name) = component else {
            return Err(outside());
        };
        fs::create_dir_all(&whole)?;
        whole.push(name);
        if whole.is_symlink() {
            return Err(outside());
        }
    }
    Ok(whole)
}

/// Calls `found` with each regular file at or below a path. A link to a file counts as that file,
/// and a link to a folder is followed only if `start` itself is one.
pub fn walk(
    start: &Path,
    found: &mut dyn FnMut(&Path, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let metadata = match fs::metadata(start) {
        // The program goes on making and removing files meanwhile.
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(());
        }
        other => other.map_err(|error| about(start, error))?,
    };
    if metadata.is_file() {
        return found(start, &metadata);
    }
    if !metadata.is_dir() {
        return Ok(());
    }
    if start.as_os_str().len() > LONGEST_PATH {
        return Err(about(start, io::Error::other("the path is too long")));
    }
    for entry in fs::read_dir(start).map_err(|error| about(start, error))? {
        let path = entry?.path();
        if !(path.is_symlink() && path.is_dir()) {
            walk(&path, found)?;
        }
    }
    Ok(())
}

/// Returns the files that have been written to in the last moments.
pub fn changed_within(folder: Folder, period: Duration) -> HashSet<PathBuf> {
    let mut changed = HashSet::new();
    if let Ok(root) = root(folder).and_then(fs::canonicalize) {
        let _ = walk(&root, &mut |path, metadata| {
            if metadata.modified()?.elapsed().unwrap_or_default() < period {
                changed.insert(path.to_owned());
            }
            Ok(())
        });
    }
    changed
}

/// Names the path in an error.
pub fn about(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leads_outside_its_folder() {
        let root = tempfile::TempDir::new().unwrap();
        let elsewhere = tempfile::TempDir::new().unwrap();
        symlink(elsewhere.path(), root.path().join("door")).unwrap();
        for path in ["../a", "/a", "a/../../b", "door", "door/a", "door/new/a"] {
            assert!(make_way(root.path(), path).is_err(), "{path}");
        }
        assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);

        let inside = make_way(root.path(), "pkg/net/a.py").unwrap();
        fs::write(&inside, "").unwrap();
        assert_eq!(inside, root.path().join("pkg/net/a.py"));
    }
}
