//! What the scheduler reads and writes.

pub mod accounts;
pub mod admission;
pub mod changes;
pub mod term;
