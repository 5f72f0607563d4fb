//! The frameworks that a PaddleFlow job can use, and what each one's roles are called.

use regatta_model::text::quoted;

use super::refuse;
use crate::http::paddleflow::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framework {
    /// A single job, which is one pod.
    Standalone,
    Paddle,
    PyTorch,
    TensorFlow,
    Mpi,
    Ray,
    Spark,
    /// A workflow job, which is an Argo Workflow and names no framework.
    Workflow,
}

impl Framework {
    const DISTRIBUTED: [Self; 6] = [
        Self::Paddle,
        Self::PyTorch,
        Self::TensorFlow,
        Self::Mpi,
        Self::Ray,
        Self::Spark,
    ];

    pub fn of_distributed_job(name: &str) -> Result<Self> {
        for framework in Self::DISTRIBUTED {
            if framework.name() == name {
                return Ok(framework);
            }
        }
        refuse(format!(
            "Regatta does not run the framework {}; use paddle, pytorch, tensorflow, mpi, ray or \
             spark.",
            quoted(name)
        ))
    }

    /// Returns PaddleFlow's name, which for a distributed framework is also Regatta's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Paddle => "paddle",
            Self::PyTorch => "pytorch",
            Self::TensorFlow => "tensorflow",
            Self::Mpi => "mpi",
            Self::Ray => "ray",
            Self::Spark => "spark",
            Self::Workflow => "",
        }
    }

    /// Returns the kind of Kubernetes object that an `extensionTemplate` must be.
    pub fn template_kind(self) -> &'static str {
        match self {
            Self::Standalone => "Pod",
            Self::Paddle => "PaddleJob",
            Self::PyTorch => "PyTorchJob",
            Self::TensorFlow => "TFJob",
            Self::Mpi => "MPIJob",
            Self::Ray => "RayJob",
            Self::Spark => "SparkApplication",
            Self::Workflow => "Workflow",
        }
    }

    /// Maps each of PaddleFlow's roles to Regatta's.
    fn role_table(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Standalone => &[("worker", "main")],
            Self::Paddle | Self::PyTorch => &[
                ("pserver", "master"),
                ("master", "master"),
                ("worker", "worker"),
            ],
            Self::TensorFlow => &[("pserver", "ps"), ("master", "ps"), ("worker", "worker")],
            Self::Mpi => &[("master", "launcher"), ("worker", "worker")],
            Self::Ray => &[("master", "head"), ("worker", "worker")],
            Self::Spark => &[("driver", "driver"), ("executor", "executor")],
            Self::Workflow => &[],
        }
    }

    /// Returns Regatta's name for one of PaddleFlow's roles, if this framework has that role.
    pub fn role_name(self, paddleflow_role: &str) -> Option<&'static str> {
        self.role_table()
            .iter()
            .find(|(paddleflow, _)| *paddleflow == paddleflow_role)
            .map(|(_, regatta)| *regatta)
    }

    pub fn paddleflow_roles(self) -> Vec<&'static str> {
        self.role_table()
            .iter()
            .map(|(paddleflow, _)| *paddleflow)
            .collect()
    }
}
