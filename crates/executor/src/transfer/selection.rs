//! Finds the results that a pod has, and chooses those that are to be read.

use std::collections::{BTreeMap, HashMap};

use regatta_agent::wire::{Folder, Listed, Reply};
use regatta_model::job::spec::OutputPattern;
use regatta_model::protocol::files::{TakenFile, Wishes};
use regatta_model::storage::{ResultKind, check_path};
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;

use super::Trouble;
use super::connection::Connection;

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The program is running, so what is left out now can be taken later.
    Meanwhile,
    Last,
}

pub struct Found {
    pub folder: Folder,
    pub file: Listed,
}

/// A pod's results of one kind.
pub struct Listing {
    pub files: BTreeMap<String, Found>,
    /// Why some cannot be stored. The others still are.
    refusal: Option<String>,
    most_files: u64,
}

impl Listing {
    pub async fn of(
        agent: &mut Connection,
        kind: ResultKind,
        wishes: &Wishes,
    ) -> Result<Self, Trouble> {
        let mut listing = Self {
            files: BTreeMap::new(),
            refusal: None,
            most_files: wishes.most_files,
        };
        let folder = match kind {
            ResultKind::Output => Folder::Outputs,
            ResultKind::Checkpoint => Folder::Checkpoints,
        };
        agent
            .list(folder, "", u64::MAX, |entry| listing.add(folder, entry))
            .await?;
        for pattern in &wishes.patterns {
            let pattern = OutputPattern::new(pattern).map_err(Trouble::Refused)?;
            listing.add_matching(agent, &pattern).await?;
        }
        Ok(listing)
    }

    /// Enters only the folders that can match, since the working directory may be an image's root.
    async fn add_matching(
        &mut self,
        agent: &mut Connection,
        pattern: &OutputPattern,
    ) -> Result<(), Trouble> {
        let mut folders = Vec::new();
        let sort = |entry: Reply| match entry {
            Reply::Folder(path) if pattern.matches(&path) => folders.push(path),
            Reply::File(Listed { ref path, .. }) | Reply::Unreadable { ref path, .. }
                if pattern.matches(path) =>
            {
                self.add(Folder::Work, entry)
            }
            _ => {}
        };
        agent
            .list(Folder::Work, &pattern.root, pattern.depth, sort)
            .await?;
        for folder in folders {
            agent
                .list(Folder::Work, &folder, u64::MAX, |entry| {
                    self.add(Folder::Work, entry)
                })
                .await?;
        }
        Ok(())
    }

    fn add(&mut self, folder: Folder, entry: Reply) {
        let added = match entry {
            Reply::File(file) => self.add_file(folder, file),
            Reply::Unreadable { path, why } => Err(format!("{}: {why}", quoted(&path))),
            _ => Ok(()),
        };
        if let Err(why) = added {
            self.refusal.get_or_insert(why);
        }
    }

    fn add_file(&mut self, folder: Folder, file: Listed) -> Result<(), String> {
        check_path(&file.path)?;
        match self.files.get(&file.path) {
            Some(earlier) if earlier.folder == folder => Ok(()),
            Some(_) => Err(format!(
                "{} is both in the working directory and in $REGATTA_OUTPUT_DIR",
                quoted(&file.path)
            )),
            None if self.files.len() as u64 >= self.most_files => Err(format!(
                "there are more than {} files; put them in an archive",
                self.most_files
            )),
            None => {
                self.files.insert(file.path.clone(), Found { folder, file });
                Ok(())
            }
        }
    }
}

/// What to do with the files that a pod has.
#[derive(Default)]
pub struct Selection {
    pub to_read: Vec<Found>,
    /// A file has been left out that may be half written.
    pub is_incomplete: bool,
    pub refusal: Option<String>,
}

pub fn select(
    listing: Listing,
    kind: ResultKind,
    wishes: &Wishes,
    occasion: Occasion,
) -> Selection {
    let stored: HashMap<&str, &TakenFile> = wishes
        .stored
        .iter()
        .map(|taken| (taken.file.path.as_str(), taken))
        .collect();
    let mut smallest_first: Vec<Found> = listing.files.into_values().collect();
    smallest_first.sort_by_key(|found| found.file.size);

    let mut selection = Selection {
        refusal: listing.refusal,
        ..Selection::default()
    };
    let mut room = wishes.most_bytes;
    for found in smallest_first {
        let file = &found.file;
        let earlier = stored.get(file.path.as_str());
        // A checkpoint that was only restored is stored already, perhaps as another task's.
        if kind == ResultKind::Checkpoint && !file.is_programs {
            continue;
        }
        let Some(left) = room.checked_sub(file.size) else {
            selection.refusal = Some(format!(
                "{} has {} bytes, and with it the job passes its limit of {}",
                quoted(&file.path),
                file.size,
                Quantity::from_units(wishes.most_bytes)
            ));
            break;
        };
        room = left;
        if earlier.is_some_and(|earlier| {
            earlier.changed_at == file.changed_at as i64 && earlier.file.size == file.size
        }) {
            continue;
        }
        let has_shrunk = earlier.is_some_and(|earlier| file.size < earlier.file.size);
        let is_doubtful = match kind {
            // A program can die between emptying a file and being seen to write it.
            ResultKind::Checkpoint => file.may_be_half_written || (has_shrunk && file.size == 0),
            ResultKind::Output => {
                file.may_be_half_written && (has_shrunk || occasion == Occasion::Meanwhile)
            }
        };
        if is_doubtful {
            selection.is_incomplete = true;
        } else {
            selection.to_read.push(found);
        }
    }
    selection
}
