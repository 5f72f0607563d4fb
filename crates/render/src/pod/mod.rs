//! Pods: editing their templates, and reading what they request and what their status says.

pub mod additions;
pub mod agent;
mod containers;
pub mod defaults;
pub mod overlay;
pub mod request;
pub mod shell;
mod view;

pub use additions::WORK_FOLDER;
pub use view::{DEFAULT_GRACE_SECONDS, Kill, PodFailure, PodView};
