//! Stored logs: their chunks, the streams that they come from, and the partitions that hold them.

pub mod chunks;
pub mod codec;
pub mod moved;
pub mod partitions;
pub mod readings;
pub mod streams;
