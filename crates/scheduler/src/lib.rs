//! Decides which waiting jobs start and where, and which runs make way for them. No I/O.

pub mod admit;
pub mod nodes;
pub mod obstacles;
mod order;
mod preempt;
pub mod snapshot;
pub mod state;

#[cfg(test)]
mod tests;

pub use nodes::suits_pool;
pub use snapshot::name_preemptor;
