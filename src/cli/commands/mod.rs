//! The commands. The doc comments on their arguments are the text of `regatta --help`.

pub mod apply;
pub mod clusters;
pub mod cp;
pub mod exec;
pub mod health;
pub mod job_sets;
pub mod jobs;
pub mod login;
pub mod logs;
pub mod metrics;
pub mod notify;
pub mod outputs;
pub mod port_forward;
pub mod queues;
pub mod run;
pub mod sbatch;
pub mod setup;
pub mod show;
pub mod simulate;
pub mod stats;
pub mod submit;
pub mod usage;
pub mod wait;
pub mod why;
