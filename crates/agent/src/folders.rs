//! The folders that files are moved to and from, and the paths inside them.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use std::{env, io};

use crate::wire::Folder;

/// Folders can be nested without end, and no path that is longer than this can be stored.
const LONGEST_PATH: usize = 1024;
/// Folders that link to each other have more paths than any walk could visit.
const MOST_LINKED_FOLDERS: usize = 10_000;
/// Pods lock this file while they copy checkpoints, and it has text once one has finished.
const RESUMED_MARK: &str = ".regatta-resumed";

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

pub fn create_all() -> io::Result<()> {
    roots_of_results().try_for_each(fs::create_dir_all)
}

/// Makes the folders that lead to a new file, and returns its whole path. It follows no link, so
/// nothing is ever written outside `root`.
pub fn make_way(root: &Path, path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let outside = || io::Error::other("it leads outside its folder");
    let mut whole = root.to_owned();
    for component in path.as_ref().components() {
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

/// What a walk has come upon.
pub enum Entry {
    File(Metadata),
    /// A folder at the greatest depth, which is not entered.
    Folder,
    Unreadable(io::Error),
}

type Visitor<'a> = dyn FnMut(&Path, Entry) -> io::Result<()> + 'a;

/// Visits all that is at or below a path, down to a depth. A link counts as what it leads to.
pub fn walk(start: &Path, depth: u64, visit: &mut Visitor<'_>) -> io::Result<()> {
    let mut walk = Walk {
        above: Vec::new(),
        linked_folders: 0,
        visit,
    };
    walk.below(start, depth)
}

struct Walk<'a, 'b> {
    /// The real paths of the folders that are being walked, so that a cycle is seen.
    above: Vec<PathBuf>,
    linked_folders: usize,
    visit: &'a mut Visitor<'b>,
}

impl Walk<'_, '_> {
    fn below(&mut self, path: &Path, depth: u64) -> io::Result<()> {
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return (self.visit)(path, Entry::Unreadable(error));
            }
            // It is a link to nothing, or the program has just removed it.
            Err(_) => return Ok(()),
        };
        if metadata.is_file() {
            return (self.visit)(path, Entry::File(metadata));
        }
        let Ok(real) = path.canonicalize() else {
            return Ok(());
        };
        if !metadata.is_dir() || self.above.contains(&real) || is_systems(&real) {
            return Ok(());
        }
        if depth == 0 {
            return (self.visit)(path, Entry::Folder);
        }
        if path.as_os_str().len() > LONGEST_PATH {
            let error = io::Error::other("the path is too long");
            return (self.visit)(path, Entry::Unreadable(error));
        }
        self.linked_folders += usize::from(path.is_symlink());
        if self.linked_folders > MOST_LINKED_FOLDERS {
            let why = format!("links lead to folders more than {MOST_LINKED_FOLDERS} times");
            return Err(about(path, io::Error::other(why)));
        }
        let entries = match fs::read_dir(path) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return (self.visit)(path, Entry::Unreadable(error)),
        };
        self.above.push(real);
        for entry in entries.flatten() {
            self.below(&entry.path(), depth - 1)?;
        }
        self.above.pop();
        Ok(())
    }
}

/// Many images start in `/`, from where a walk comes to the kernel's folders and to Regatta's.
fn is_systems(folder: &Path) -> bool {
    folder.starts_with("/proc") || folder.starts_with("/sys") || folder == Path::new("/regatta")
}

/// Returns the checkpoints that pass a test.
pub fn checkpoints(is_wanted: impl Fn(&Metadata) -> bool) -> HashSet<PathBuf> {
    let mut found = HashSet::new();
    if let Ok(root) = root(Folder::Checkpoints).and_then(fs::canonicalize) {
        let _ = walk(&root, u64::MAX, &mut |path, entry| {
            if matches!(entry, Entry::File(metadata) if is_wanted(&metadata)) {
                found.insert(path.to_owned());
            }
            Ok(())
        });
    }
    found
}

/// Copies another job's checkpoints to this job's, unless a pod of any of its runs has done so.
pub fn resume_from(source: &Path) -> io::Result<()> {
    let target = root(Folder::Checkpoints)?;
    let mut options = File::options();
    let mut mark = options
        .create(true)
        .append(true)
        .open(target.join(RESUMED_MARK))?;
    mark.lock()?;
    if mark.metadata()?.len() > 0 {
        return Ok(());
    }
    let mut copied = 0;
    walk(source, u64::MAX, &mut |path, entry| {
        let relative = path.strip_prefix(source).map_err(io::Error::other)?;
        match entry {
            Entry::Unreadable(error) => return Err(about(relative, error)),
            Entry::File(_) if relative != Path::new(RESUMED_MARK) => {
                let copy = target.join(relative);
                fs::create_dir_all(copy.parent().unwrap_or(&target))?;
                fs::copy(path, copy).map_err(|error| about(relative, error))?;
                copied += 1;
            }
            Entry::File(_) | Entry::Folder => {}
        }
        Ok(())
    })?;
    if copied == 0 {
        return Err(io::Error::other("that job has none on this volume"));
    }
    writeln!(mark, "{copied} files were copied from another job.")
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

    #[test]
    fn a_walk_through_folders_that_all_link_to_each_other_ends_with_an_error() {
        let root = tempfile::TempDir::new().unwrap();
        for from in 0..15 {
            let folder = root.path().join(from.to_string());
            fs::create_dir(&folder).unwrap();
            for to in 0..15 {
                symlink(format!("../{to}"), folder.join(to.to_string())).unwrap();
            }
        }
        let error = walk(root.path(), u64::MAX, &mut |_, _| Ok(())).unwrap_err();
        assert!(
            error.to_string().contains("links lead to folders"),
            "{error}"
        );
    }
}
