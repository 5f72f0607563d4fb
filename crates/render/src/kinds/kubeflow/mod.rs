//! The kinds of kubeflow.org. They share one runtime, so each kind is only a constant.

mod base;
mod mpi;
mod training;

pub use base::Kubeflow;
pub use mpi::{MPI_JOB_V1, MPI_JOB_V2};
pub use training::{JAX_JOB, PADDLE_JOB, PYTORCH_JOB, TF_JOB, XGBOOST_JOB};
