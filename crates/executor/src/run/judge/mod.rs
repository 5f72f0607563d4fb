//! The judge, which reads a run's state from its objects.
//!
//! Everything here is a pure function of the evidence and the cluster's settings. The judge does no
//! I/O and reads no clock: it says how long a state may last, and the driver keeps the time.
//!
//! - `ending` says whether the run is over, `verdict` what its controllers have decided, and
//!   `failure` why one of its pods has failed.
//! - `waiting` says why it has not started, and `issues` how long that may go on.
//! - `silence` says when a pod that its node does not report on is given up.
//! - `refusal` tells the cluster's refusals that will pass from those that will not.

mod assessment;
mod ending;
mod evidence;
mod failure;
pub mod issues;
pub mod refusal;
pub mod silence;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;

pub use assessment::{Assessment, assess};
pub use evidence::Evidence;
pub use verdict::has_verdict;
pub use waiting::Wait;
