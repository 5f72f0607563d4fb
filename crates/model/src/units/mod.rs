//! MODULE

pub mod duration;
pub mod quantity;
pub mod resources;
pub mod size;
