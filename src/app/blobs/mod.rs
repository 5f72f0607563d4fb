//! Jobs' code, outputs and checkpoints, and the blobs that hold their content.
//!
//! # Terms
//!
//! - A user *holds* the blobs that they have uploaded, or that their jobs have written. They can
//!   refer to no others, so knowing a hash gives nothing. What they hold counts against their limit.
//! - A *snapshot* is a folder of code, and a *result* one output or checkpoint. These two refer to
//!   blobs, and jobs refer to them.
//! - A blob is *arriving* from its upload until something refers to it.
//!
//! # Invariants
//!
//! - Content is written first, and the row that refers to it afterwards. A transfer that breaks
//!   leaves only blobs that nothing refers to.
//! - A reference is checked and added under a lock that keeps [`orphans`] away. So a stored file
//!   never lacks a blob.

mod archives;
mod content;
mod objects;
mod orphans;
mod results;
mod snapshots;

use std::sync::Arc;

pub(super) use content::{LONGEST_UPLOAD, OBJECTS_AT_ONCE};
pub use objects::{Objects, Storage};
pub use results::Wanted;
pub use snapshots::check_may_upload;

use crate::app::Limits;
use crate::db::Db;

#[derive(Clone)]
pub struct Blobs {
    pub(super) db: Db,
    pub(super) limits: Arc<Limits>,
    /// New blobs go here if it is set, and otherwise into the database.
    pub(super) objects: Option<Objects>,
}
