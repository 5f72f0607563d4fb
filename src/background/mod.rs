//! The work that the server does without being asked.

pub mod driver;
pub mod loops;
pub mod retention;
