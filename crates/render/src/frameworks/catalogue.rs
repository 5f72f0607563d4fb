//! The frameworks that a job can name.

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;

use super::distributed;
use super::framework::{Feature, Framework, RoleRule};
use crate::kinds::{job, jobset, spark, trainjob, workflow};
use crate::leaders::RoleCount;

/// Lists every framework. A new framework is added here.
const ALL: &[Framework] = &[
    STANDALONE,
    distributed::PYTORCH,
    distributed::TENSORFLOW,
    distributed::PADDLE,
    distributed::XGBOOST,
    distributed::JAX,
    super::mpi::MPI,
    super::ray::RAY,
    super::slurm::SLURM,
    SPARK,
    TRAINJOB,
    JOBSET,
    ARGO,
];

/// A job that names no framework gets this one.
const STANDALONE: Framework = Framework {
    name: "standalone",
    roles: &[RoleRule::any("main").required()],
    spread: |replicas| vec![RoleCount::new("main", replicas)],
    kinds: &[&job::Job],
    plain: None,
    features: &[],
    options: &[],
};

const SPARK: Framework = Framework {
    name: "spark",
    roles: &[
        RoleRule::single("driver").required().directing(),
        RoleRule::any("executor").required(),
    ],
    spread: |replicas| {
        vec![
            RoleCount::new("driver", 1),
            RoleCount::new("executor", replicas),
        ]
    },
    kinds: &[&spark::SparkApplication],
    plain: None,
    features: &[],
    options: &["mainClass", "sparkVersion", "serviceAccount", "spark.*"],
};

const TRAINJOB: Framework = Framework {
    name: "trainjob",
    roles: &[RoleRule::any("node").required()],
    spread: |replicas| vec![RoleCount::new("node", replicas)],
    kinds: &[&trainjob::TrainJob],
    plain: None,
    features: &[Feature::ProcessesPerPod],
    options: &["runtime"],
};

const JOBSET: Framework = Framework {
    name: "jobset",
    roles: &[],
    spread: |replicas| vec![RoleCount::new("worker", replicas)],
    kinds: &[&jobset::JobSet],
    plain: None,
    features: &[],
    options: &[],
};

const ARGO: Framework = Framework {
    name: "argo",
    roles: &[RoleRule::single("step").required()],
    spread: |replicas| vec![RoleCount::new("step", replicas)],
    kinds: &[&workflow::Workflow],
    plain: None,
    features: &[],
    options: &["serviceAccount"],
};

/// Finds the framework that a job names.
pub fn find(spec: &JobSpec) -> Result<&'static Framework, ValidationErrors> {
    let name = spec.framework.as_deref().unwrap_or(STANDALONE.name);
    if let Some(framework) = ALL.iter().find(|framework| framework.name == name) {
        return Ok(framework);
    }
    let names: Vec<&str> = ALL.iter().map(|framework| framework.name).collect();
    let message = unknown("framework", name, &names);
    Err(ValidationErrors::of("framework", message))
}
