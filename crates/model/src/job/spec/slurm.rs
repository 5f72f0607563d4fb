//! What a Slurm script asks for beyond its pods.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobSpec;
use crate::is_default;
use crate::problem::ValidationErrors;

/// The name of the framework.
pub const SLURM: &str = "slurm";
const MOST_TASKS_PER_NODE: u32 = 1024;
const MOST_ARGUMENT_BYTES: usize = 64 << 10;

/// What `srun` starts unless it is told otherwise. `replicas` is the number of nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Slurm {
    /// The default is `tasksPerNode` on each node.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Option<u32>,
    /// The default is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks_per_node: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpus_per_task: Option<u32>,
    /// With this, each task sees only its own GPUs.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus_per_task: Option<u32>,
    /// The script's arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Vec<String>,
    /// The signal of `warn` goes to the script, and not to the tasks of `srun`.
    #[serde(skip_serializing_if = "is_default")]
    pub warns_script: bool,
}

impl JobSpec {
    pub fn is_slurm(&self) -> bool {
        self.framework.as_deref() == Some(SLURM)
    }

    pub(super) fn check_slurm(&self, errors: &mut ValidationErrors) {
        if self.is_slurm() && self.interactive {
            errors.add(
                "interactive",
                "means nothing to framework slurm; use `regatta exec`",
            );
        }
        let Some(slurm) = &self.slurm else {
            return;
        };
        if !self.is_slurm() {
            errors.add("slurm", "needs `framework: slurm`");
        }
        let nodes = self.replicas.unwrap_or(1);
        let per_node = slurm.tasks_per_node.unwrap_or(MOST_TASKS_PER_NODE);
        let most_tasks = nodes.saturating_mul(per_node);
        if slurm
            .tasks
            .is_some_and(|tasks| !(nodes..=most_tasks).contains(&tasks))
        {
            errors.add(
                "slurm.tasks",
                format!("must be from {nodes} to {most_tasks} on {nodes} nodes"),
            );
        }
        for (field, count) in [
            ("tasksPerNode", slurm.tasks_per_node),
            ("cpusPerTask", slurm.cpus_per_task),
            ("gpusPerTask", slurm.gpus_per_task),
        ] {
            if count.is_some_and(|count| !(1..=MOST_TASKS_PER_NODE).contains(&count)) {
                errors.add(
                    format!("slurm.{field}"),
                    format!("must be from 1 to {MOST_TASKS_PER_NODE}"),
                );
            }
        }
        if slurm
            .arguments
            .iter()
            .map(|word| word.len() + 1)
            .sum::<usize>()
            > MOST_ARGUMENT_BYTES
        {
            errors.add(
                "slurm.arguments",
                "hold more than 64 KiB; send long text in `files`",
            );
        }
    }
}
