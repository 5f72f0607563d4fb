//! What the scheduler reads and writes.

pub mod admission;
pub mod dirty_queues;
