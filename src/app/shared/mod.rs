//! What several parts of the application use.

pub mod batcher;
pub mod crypto;
pub mod memory;
pub mod named;
pub mod outbound;
pub mod scheduler_lock;
pub mod sealing;
pub mod searches;
pub mod signals;
pub mod task_status;
pub mod threads;
pub mod turns;
