//! Turns Slurm's counts of nodes, tasks, CPUs, GPUs and memory into pods.

use serde_json::{Value, json};

use crate::cli::job_fields::without_blanks;

/// Slurm takes only one of these at a time. Each is in MiB.
#[derive(Clone, Copy)]
pub enum MemoryPer {
    Node(u64),
    Cpu(u64),
    Gpu(u64),
}

#[derive(Default)]
pub struct Sizes {
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub least_cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub gpus_per_node: Option<u32>,
    pub gpus_per_task: Option<u32>,
    pub memory: Option<MemoryPer>,
    pub disk_mebibytes: Option<u64>,
}

impl Sizes {
    /// A job that names no nodes gets as few as its tasks need, and no node is left without a task.
    fn node_count(&self) -> u32 {
        match (self.nodes, self.tasks, self.tasks_per_node) {
            (Some(nodes), tasks, _) => nodes.min(tasks.unwrap_or(nodes)),
            (None, Some(tasks), Some(per_node)) => tasks.div_ceil(per_node),
            _ => 1,
        }
    }

    /// Names the options that have less effect than they seem to.
    pub fn warnings(&self) -> Vec<String> {
        let has_gpus = self.gpus.or(self.gpus_per_node).is_some();
        let has_any_gpus = has_gpus || self.gpus_per_task.is_some();
        let is_per_gpu = matches!(self.memory, Some(MemoryPer::Gpu(_)));
        let doubts = [
            (
                self.nodes > Some(self.node_count()),
                "--nodes is lowered to the number of tasks",
            ),
            (
                is_per_gpu && !has_any_gpus,
                "--mem-per-gpu is ignored: the job has no GPUs",
            ),
            (
                self.cpus_per_gpu.is_some() && (!has_any_gpus || self.cpus_per_task.is_some()),
                "--cpus-per-gpu is ignored: it needs GPUs, and no --cpus-per-task",
            ),
            (
                self.tasks_per_gpu.is_some() && (!has_gpus || self.tasks_per_node.is_some()),
                "--ntasks-per-gpu is ignored: it needs --gpus, --gpus-per-node or --gres, and no --ntasks-per-node",
            ),
        ];
        doubts
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, warning)| warning.to_owned())
            .collect()
    }

    /// Returns the job's fields. All pods are alike, so each is as large as the fullest node.
    pub fn to_fields(&self) -> Value {
        let nodes = self.node_count();
        let stated_gpus = self
            .gpus_per_node
            .or(self.gpus.map(|all| all.div_ceil(nodes)));
        let tasks_by_gpus = self
            .tasks_per_gpu
            .zip(stated_gpus)
            .map(|(each, gpus)| each.saturating_mul(gpus));
        let tasks_per_node = self.tasks_per_node.or(tasks_by_gpus);
        let tasks_on_node = self.tasks.map(|all| all.div_ceil(nodes)).or(tasks_per_node);
        let tasks_on_node = u64::from(tasks_on_node.unwrap_or(1));

        let gpus_by_tasks = self
            .gpus_per_task
            .map(|each| u64::from(each) * tasks_on_node);
        let gpus = stated_gpus.map(u64::from).max(gpus_by_tasks).unwrap_or(0);
        let cpus_by_tasks = self
            .cpus_per_task
            .map(|each| u64::from(each) * tasks_on_node);
        let cpus_by_gpus = self
            .cpus_per_gpu
            .map(|each| gpus.saturating_mul(each.into()));
        let cpus = cpus_by_tasks
            .or(cpus_by_gpus)
            .max(self.least_cpus.map(u64::from));
        let memory = self.memory.map(|memory| match memory {
            MemoryPer::Node(amount) => amount,
            MemoryPer::Cpu(amount) => amount.saturating_mul(cpus.unwrap_or(tasks_on_node)),
            MemoryPer::Gpu(amount) => amount.saturating_mul(gpus),
        });

        let some = |amount: Option<u64>| amount.filter(|amount| *amount > 0);
        let as_bytes = |mebibytes: Option<u64>| some(mebibytes).map(|amount| format!("{amount}Mi"));
        json!({
            "replicas": nodes,
            "resources": without_blanks(json!({
                "cpu": some(cpus),
                "gpu": some(Some(gpus)),
                "memory": as_bytes(memory),
                "ephemeral-storage": as_bytes(self.disk_mebibytes),
            })),
            "slurm": without_blanks(json!({
                "tasks": self.tasks,
                "tasksPerNode": tasks_per_node,
                "cpusPerTask": self.cpus_per_task,
                "gpusPerTask": some(self.gpus_per_task.map(u64::from)),
            })),
        })
    }
}
