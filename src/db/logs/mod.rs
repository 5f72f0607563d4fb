//! Stored logs.

pub mod chunks;
pub mod codec;
pub mod partitions;
pub mod streams;
