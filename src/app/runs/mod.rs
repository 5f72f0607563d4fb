//! The server's side of the executor protocol.

pub mod control;
pub mod ending;
pub mod expiry;
pub mod fleet;
pub mod message_parts;
pub mod reports;
#[cfg(test)]
mod tests;
