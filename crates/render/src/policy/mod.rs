//! Checks of what a user wrote: whether it is well formed, and whether the queue allows it.
//!
//! [`shape`] checks field names and types, [`checks`] checks values, and [`kueue`] checks the
//! labels and annotations that Kueue reads. The [`Inspector`] applies the queue's pod policy.

pub mod checks;
mod choices;
mod inspector;
pub mod kueue;
mod parameters;
mod rules;
pub mod shape;

pub use choices::Choices;
pub use inspector::{Inspector, check_new_annotations};
pub use rules::names_config_map;
