//! Pods: the template that a job describes, what one requests, and what its status says.

mod additions;
pub mod defaults;
pub mod overlay;
pub mod request;
mod shell;
pub mod template;
mod view;

pub use additions::{WORK_FOLDER, additions};
pub use shell::literal;
pub use view::PodView;
