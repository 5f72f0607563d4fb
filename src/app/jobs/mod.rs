//! Submitting, finding and changing jobs.

pub mod history;
pub mod listing;
pub mod objects;
pub mod one;
pub mod pausing;
pub mod sets;
pub mod submit;
