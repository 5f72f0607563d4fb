//! Decides what becomes of each of Slurm's options.

use std::collections::BTreeMap;

use anyhow::ensure;
use regatta_agent::slurm::{tasks, time};
use regatta_model::notification::Occasion;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};

use super::Directive;
use super::sizes::{MemoryPer, Sizes};
use super::values::{self, Awaited};
use crate::cli::job_fields::without_blanks;

/// A constraint or a type of GPU, which is honoured if a pool has that name.
pub struct PoolWish {
    pub directive: Directive,
    /// Any one of these will do.
    pub names: Vec<String>,
}

#[derive(Default)]
pub struct Translation {
    /// These are the job's fields, but for its command, its pool and its dependencies.
    pub fields: Value,
    pub pool_wishes: Vec<PoolWish>,
    pub awaited: Vec<Awaited>,
    /// The command stays until the job has ended.
    pub waits: bool,
    pub is_dry_run: bool,
    pub warnings: Vec<String>,
    sizes: Sizes,
    warns_script: bool,
}

impl Translation {
    /// Of an option that is given twice, the later counts. The error names every refused one.
    pub fn of(directives: &[Directive]) -> anyhow::Result<Self> {
        let mut last_by_name = BTreeMap::new();
        for (position, directive) in directives.iter().enumerate() {
            last_by_name.insert(&directive.option.name, position);
        }
        let mut translation = Self::default();
        let mut refusals = Vec::new();
        for (position, directive) in directives.iter().enumerate() {
            if last_by_name[&directive.option.name] == position
                && let Err(why) = translation.take(directive)
            {
                refusals.push(format!("{directive} {why}"));
            }
        }
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));

        for (field, value) in translation
            .sizes
            .to_fields()
            .as_object()
            .into_iter()
            .flatten()
        {
            translation.fields[field] = value.clone();
        }
        translation.warnings.extend(translation.sizes.warnings());
        if translation.warns_script {
            translation.fields["slurm"]["warnsScript"] = true.into();
        }
        translation.fields = without_blanks(translation.fields);
        Ok(translation)
    }

    fn take(&mut self, directive: &Directive) -> Result<(), String> {
        let text = directive.option.text();
        let sizes = &mut self.sizes;
        match directive.option.name.as_str() {
            "nodes" => sizes.nodes = Some(tasks::node_count(text)?),
            "ntasks" => sizes.tasks = Some(tasks::count(text)?),
            "ntasks-per-node" | "tasks-per-node" => {
                sizes.tasks_per_node = Some(tasks::count(text)?)
            }
            "ntasks-per-gpu" => sizes.tasks_per_gpu = Some(tasks::count(text)?),
            "cpus-per-task" => sizes.cpus_per_task = Some(tasks::count(text)?),
            "cpus-per-gpu" => sizes.cpus_per_gpu = Some(tasks::count(text)?),
            "mincpus" => sizes.least_cpus = Some(tasks::count(text)?),
            "tmp" => sizes.disk_mebibytes = Some(values::mebibytes(text)?),
            "mem" => self.take_memory(directive, MemoryPer::Node)?,
            "mem-per-cpu" => self.take_memory(directive, MemoryPer::Cpu)?,
            "mem-per-gpu" => self.take_memory(directive, MemoryPer::Gpu)?,
            "gres" => {
                self.sizes.gpus_per_node = self.take_gpus(directive, tasks::gpus_in_gres(text)?)
            }
            "gpus-per-task" => {
                self.sizes.gpus_per_task = self.take_gpus(directive, tasks::gpus(text)?)
            }
            "gpus-per-node" => {
                self.sizes.gpus_per_node = self.take_gpus(directive, tasks::gpus(text)?);
                self.fields["env"]["SLURM_GPUS_PER_NODE"] = text.into();
            }
            "gpus" => {
                self.sizes.gpus = self.take_gpus(directive, tasks::gpus(text)?);
                self.fields["env"]["SLURM_GPUS"] = text.into();
            }
            "constraint" => self.take_constraint(directive),
            "job-name" if text.is_empty() => {}
            "job-name" => self.fields["name"] = text.into(),
            "partition" => self.take_partition(directive),
            "time" => self.fields["timeout"] = json!(time::limit(text)?.map(Period)),
            "begin" => self.fields["notBefore"] = json!(values::beginning(text)?),
            "comment" => self.fields["annotations"]["comment"] = text.into(),
            "chdir" if text.starts_with('/') => self.fields["workingDir"] = text.into(),
            "chdir" if matches!(text, "." | "./") => {}
            "array" => self.take_array(values::array(text)?),
            "dependency" => self.awaited = values::dependencies(text)?,
            "signal" => {
                let signal = values::signal(text)?;
                self.fields["warn"] = json!(signal.warning);
                self.warns_script = signal.is_for_script;
            }
            "mail-type" => self.take_mail_type(directive),
            "mail-user" if text.parse::<lettre::Address>().is_ok() => {
                self.fields["notify"]["email"] = text.into()
            }
            "mail-user" => self.ignore(directive, "it is not one e-mail address"),
            "export" => self.take_export(directive),
            "no-requeue" => self.fields["retry"] = json!({"infrastructure": 0}),
            "requeue" => self.fields["retry"] = Value::Null,
            "container-image" if !text.ends_with(".sqsh") && !text.starts_with(['/', '.']) => {
                // Pyxis writes `#` after the registry.
                self.fields["image"] = text
                    .trim_start_matches("docker://")
                    .replace('#', "/")
                    .into();
            }
            "wait" => self.waits = true,
            "test-only" => self.is_dry_run = true,
            // Regatta does what these ask for in any case.
            "ignore-pbs" | "parsable" | "quiet" | "verbose" | "wait-all-nodes" => {}
            name => {
                if let Some(why) = cause_of_refusal(name) {
                    return Err(format!("cannot be honoured: {why}"));
                }
                self.ignore(directive, cause_for_ignoring(name));
            }
        }
        Ok(())
    }

    fn ignore(&mut self, directive: &Directive, why: &str) {
        self.warnings.push(format!("{directive} is ignored: {why}"));
    }

    fn take_memory(
        &mut self,
        directive: &Directive,
        kind: fn(u64) -> MemoryPer,
    ) -> Result<(), String> {
        let mebibytes = values::mebibytes(directive.option.text())?;
        if mebibytes == 0 {
            self.ignore(
                directive,
                "a pod cannot ask for all of a node's memory, so it gets the queue's default",
            );
        }
        if self.sizes.memory.replace(kind(mebibytes)).is_some() {
            self.warnings.push(format!(
                "{directive} takes the place of an earlier option for memory"
            ));
        }
        Ok(())
    }

    /// A type of GPU says more about the pool than a constraint does, so it comes first.
    fn take_gpus(&mut self, directive: &Directive, gpus: tasks::GpuCount) -> Option<u32> {
        if let Some(kind) = gpus.kind {
            let directive = directive.clone();
            self.pool_wishes.insert(
                0,
                PoolWish {
                    directive,
                    names: vec![kind],
                },
            );
        }
        Some(gpus.count)
    }

    fn take_constraint(&mut self, directive: &Directive) {
        let text = directive.option.text().trim_matches(['[', ']']);
        if text.contains(['&', ',', '*', '(']) {
            return self.ignore(
                directive,
                "a constraint can name only a pool, or several with `|`; use --pool",
            );
        }
        self.pool_wishes.push(PoolWish {
            directive: directive.clone(),
            names: text.split('|').map(str::to_owned).collect(),
        });
    }

    fn take_partition(&mut self, directive: &Directive) {
        let text = directive.option.text();
        let first = text.split(',').next().unwrap_or_default();
        if first != text {
            self.warnings.push(format!(
                "{directive}: a job waits in one queue, so only the first counts"
            ));
        }
        self.fields["queue"] = first.into();
    }

    fn take_array(&mut self, array: values::ArrayIndexes) {
        let indexes: Vec<u32> = array.indexes.into_iter().collect();
        let parameters: Vec<Value> = indexes
            .iter()
            .map(|index| json!({"SLURM_ARRAY_TASK_ID": index}))
            .collect();
        self.fields["array"] = json!({"parameters": parameters, "parallelism": array.parallelism});

        let steps: Vec<u32> = indexes.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let even_step = steps
            .first()
            .filter(|first| steps.iter().all(|step| step == *first));
        let env = &mut self.fields["env"];
        env["SLURM_ARRAY_TASK_COUNT"] = indexes.len().into();
        env["SLURM_ARRAY_TASK_MIN"] = json!(indexes.first());
        env["SLURM_ARRAY_TASK_MAX"] = json!(indexes.last());
        env["SLURM_ARRAY_TASK_STEP"] = json!(even_step.unwrap_or(&1));
    }

    fn take_mail_type(&mut self, directive: &Directive) {
        let mut occasions = Vec::new();
        for kind in directive.option.text().to_uppercase().split(',') {
            match kind {
                "BEGIN" => occasions.push(Occasion::Start),
                "END" => occasions.push(Occasion::End),
                "FAIL" => occasions.push(Occasion::Fail),
                "ALL" => occasions.extend([Occasion::Start, Occasion::End, Occasion::Fail]),
                "NONE" => {}
                _ => self.warnings.push(format!(
                    "{directive}: {kind} is ignored: only BEGIN, END and FAIL are told"
                )),
            }
        }
        self.fields["notify"]["when"] = json!(occasions);
    }

    /// A shell's variables describe this machine and may hold credentials, so only named ones are sent.
    fn take_export(&mut self, directive: &Directive) {
        for entry in directive.option.text().split(',') {
            match entry.split_once('=') {
                Some((name, value)) => self.fields["env"][name] = value.into(),
                None if entry.eq_ignore_ascii_case("ALL") => self.warnings.push(format!(
                    "{directive}: ALL is ignored: the job gets only the variables that are named, and its image's"
                )),
                None => {
                    if let Ok(value) = std::env::var(entry) {
                        self.fields["env"][entry] = value.into();
                    }
                }
            }
        }
    }

    /// Picks the first of the queue's pools that is wished for, and warns of the wishes that it does not meet.
    pub fn pick_pool(&mut self, pools: &[String]) {
        let is_met_by = |wish: &PoolWish, pool: &str| {
            wish.names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(pool))
        };
        let wishes = std::mem::take(&mut self.pool_wishes);
        let picked = wishes
            .iter()
            .find_map(|wish| pools.iter().find(|pool| is_met_by(wish, pool)));
        for wish in &wishes {
            let why = match picked {
                Some(pool) if is_met_by(wish, pool) => continue,
                Some(pool) => format!("the job runs in pool {pool}"),
                None => format!(
                    "the queue has no pool named {}, so any node will do",
                    wish.names.join(" or ")
                ),
            };
            self.warnings.push(format!(
                "{}: the kind of node is ignored: {why}",
                wish.directive
            ));
        }
        if let Some(pool) = picked {
            self.fields["pool"] = pool.as_str().into();
        }
    }
}

/// Passing over these options would run another job than the one that was meant.
fn cause_of_refusal(name: &str) -> Option<&'static str> {
    Some(match name {
        "hold" => "use --begin, or `regatta suspend` afterwards",
        "input" => "the script has no input; redirect a file within it",
        "uid" | "gid" => "the job runs as its image's user",
        "export-file" => "name the variables with --export or --env",
        "gpus-per-socket" => "use --gpus-per-node",
        "tres-per-task" | "ntasks-per-tres" => "use --cpus-per-task and --gpus-per-task",
        "wrap" => "it goes on the command line, in place of a script",
        _ => return None,
    })
}

fn cause_for_ignoring(name: &str) -> &'static str {
    match name {
        "output" | "error" | "open-mode" => "`regatta logs` shows all output",
        "account" | "qos" | "wckey" => "the queue decides limits and charges",
        "nice" | "priority" => "use `regatta update --priority`",
        "exclusive" | "oversubscribe" | "overcommit" => {
            "a pod gets what it asks for, and may share its node"
        }
        "nodelist" | "nodefile" | "exclude" | "reservation" | "prefer" | "cluster" | "clusters" => {
            "Regatta picks the nodes; --pool narrows them down"
        }
        "chdir" => "only an absolute path in the container can be the working directory",
        "container" | "container-image" => "use --image, with an image from a registry",
        "container-mounts" => "use --volume",
        "hint" | "threads-per-core" | "cores-per-socket" | "sockets-per-node"
        | "ntasks-per-core" | "ntasks-per-socket" | "mem-bind" | "gpu-bind" | "distribution" => {
            "Regatta does not bind tasks to cores"
        }
        _ => "Regatta has nothing like it",
    }
}
