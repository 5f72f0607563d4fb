//! What several parts of the application use.

pub mod batcher;
pub mod memory;
pub mod sealing;
pub mod searches;
pub mod signals;
pub mod turns;
