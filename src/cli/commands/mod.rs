//! The commands.

pub mod apply;
pub mod clusters;
pub mod follow;
pub mod health;
pub mod job_sets;
pub mod jobs;
pub mod login;
pub mod reports;
pub mod run;
pub mod setup;
pub mod show;
pub mod submit;

use super::{SavedLogins, attachments, output, pair, progress};
