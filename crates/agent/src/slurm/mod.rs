//! Slurm's words and numbers, and the two of its commands that scripts need inside a job.
//!
//! The command line and the renderer use these modules too, so that `sbatch` and `srun` agree.

pub mod hostlist;
pub mod options;
pub(crate) mod scontrol;
pub(crate) mod srun;
pub mod tasks;
pub mod time;

/// Only the processes of a step have this variable.
pub(crate) const STEP_VARIABLE: &str = "SLURM_STEP_ID";
/// This variable says who gets the warning of a timeout: [`WARN_SCRIPT`] or [`WARN_STEPS`].
pub const WARN_VARIABLE: &str = "REGATTA_WARN";
pub const WARN_SCRIPT: &str = "script";
pub const WARN_STEPS: &str = "steps";
