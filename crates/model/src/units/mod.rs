//! Amounts and their text forms: durations, quantities, sets of resources and sizes of JSON.

pub mod amounts;
pub mod duration;
pub mod quantity;
pub mod resources;
pub mod size;
