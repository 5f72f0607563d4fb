//! What the options of `srun` ask for.

use std::path::PathBuf;
use std::time::Duration;

use crate::slurm::options::{Given, SHARED, Table};
use crate::slurm::{hostlist, tasks, time};

const OPTIONS: &str = "
    accel-bind= bcast? bcast-exclude= compress? cpu-bind= cpu_bind= disable-status/X epilog= exact
    external-launcher het-group= immediate/I? jobid= kill-on-bad-exit/K? label/l mpi= msg-timeout=
    multi-prog overlap? preserve-env/E prolog= pty? quit-on-interrupt relative/r= resv-ports? send-libs?
    slurmd-debug= task-epilog= task-prolog= threads/T= unbuffered/u wait/W= whole x11?";

#[derive(Debug, Default)]
pub struct Request {
    pub command: Vec<String>,
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub gpus: Option<Gpus>,
    pub ignores_gpu_binding: bool,
    pub required_hosts: Vec<String>,
    pub excluded_hosts: Vec<String>,
    pub relative: usize,
    pub is_cyclic: bool,
    pub is_exact: bool,
    pub overlaps: bool,
    pub folder: Option<PathBuf>,
    pub export: Option<String>,
    pub labels_lines: bool,
    pub kills_on_failure: bool,
    pub wait: Option<Duration>,
    pub time_limit: Option<Duration>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Gpus {
    PerNode(u32),
    PerTask(u32),
    InAll(u32),
}

impl Request {
    pub fn read(words: &[String]) -> Result<Self, String> {
        let table = Table::new(&[OPTIONS, SHARED]);
        let (options, command) = table.read(words).map_err(|mistake| mistake.to_string())?;
        let mut request = Self {
            command: command.to_vec(),
            ..Self::default()
        };
        for option in &options {
            request
                .take(option)
                .map_err(|why| format!("--{}={} {why}", option.name, option.text()))?;
        }
        if command.is_empty() {
            return Err("name a program to run".to_owned());
        }
        Ok(request)
    }

    /// Options that only tune the binding or the accounting of tasks are passed over in silence.
    fn take(&mut self, option: &Given) -> Result<(), String> {
        let text = option.text();
        let number = || {
            text.parse::<u32>()
                .map_err(|_| "is not a number".to_owned())
        };
        match option.name.as_str() {
            "nodes" => self.nodes = Some(tasks::node_count(text)?),
            "ntasks" => self.tasks = Some(tasks::count(text)?),
            "ntasks-per-node" | "tasks-per-node" => self.tasks_per_node = Some(tasks::count(text)?),
            "cpus-per-task" => self.cpus_per_task = Some(tasks::count(text)?),
            "gres" => self.gpus = Some(Gpus::PerNode(tasks::gpus_in_gres(text)?.count)),
            "gpus-per-node" => self.gpus = Some(Gpus::PerNode(tasks::gpus(text)?.count)),
            "gpus-per-task" => self.gpus = Some(Gpus::PerTask(tasks::gpus(text)?.count)),
            "gpus" => self.gpus = Some(Gpus::InAll(tasks::gpus(text)?.count)),
            "gpu-bind" => self.ignores_gpu_binding = text.ends_with("none"),
            "nodelist" => self.required_hosts = hostlist::expand(text)?,
            "exclude" => self.excluded_hosts = hostlist::expand(text)?,
            "relative" => self.relative = number()? as usize,
            "distribution" => self.is_cyclic = text.starts_with("cyclic"),
            "exact" | "exclusive" => self.is_exact = true,
            "overlap" => self.overlaps = true,
            "chdir" => self.folder = Some(text.into()),
            "export" => self.export = Some(text.to_owned()),
            "label" => self.labels_lines = true,
            "kill-on-bad-exit" => self.kills_on_failure = text != "0",
            "wait" => {
                self.wait = Some(Duration::from_secs(number()?.into())).filter(|it| !it.is_zero())
            }
            "time" => self.time_limit = time::limit(text)?,
            "output" | "error" => self.ignore(option, "all output goes to the job's log"),
            "container-image" | "container" => self.ignore(option, "tasks run in the job's image"),
            "container-mounts" => self.ignore(option, "tasks have the job's volumes"),
            "mpi" if text != "none" => self.ignore(option, "start MPI programs with mpirun"),
            "bcast" | "epilog" | "het-group" | "input" | "multi-prog" | "nodefile" | "prolog"
            | "pty" | "task-epilog" | "task-prolog" | "test-only" => {
                return Err("does not work under Regatta".to_owned());
            }
            _ => {}
        }
        Ok(())
    }

    fn ignore(&mut self, option: &Given, why: &str) {
        self.warnings
            .push(format!("--{} is ignored; {why}", option.name));
    }
}
