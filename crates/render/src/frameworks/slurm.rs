//! Slurm scripts. The script runs on the first pod, and the agent gives it `srun` and `scontrol`.

use regatta_agent::peers::FOLDER_VARIABLE;
use regatta_agent::slurm::{WARN_SCRIPT, WARN_STEPS, WARN_VARIABLE, tasks};
use regatta_model::job::demand::PlainNeeds;
use regatta_model::job::spec::{self, Command, JobSpec, Role};
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::resources::{CPU, MEMORY};

use super::framework::{Framework, RoleRule};
use super::peer_folder::{self, PeerFile};
use super::peers::{Group, Launcher, Peers, Plain, Split, Variables};
use crate::kinds::job;
use crate::layout;
use crate::leaders::{self, RoleCount};
use crate::pod::agent::Place;
use crate::pod::shell;

const SCRIPT_FILE: &str = "slurm_script";
const MOST_LISTED_GPUS: u64 = 64;
/// A script that stops at the first error would otherwise end at its `module load`.
const MODULE: &str = r#"#!/bin/sh
echo "regatta: ignoring 'module $*'; the software has to be in the job's image" >&2
"#;

pub const SLURM: Framework = Framework {
    name: spec::SLURM,
    roles: &[RoleRule::any("node").required()],
    spread: |replicas| vec![RoleCount::new("node", replicas)],
    kinds: &[&job::Job],
    plain: Some(Plain {
        port: peer_folder::AGENT_PORT,
        split: Split::ByRole,
        env,
        leaders: leaders::first_pod,
        peers_finish: true,
        launcher: Some(Launcher {
            needs: PlainNeeds::Agent,
            field_needing_operator: |_| None,
            script,
            files,
        }),
    }),
    features: &[],
    options: &[],
};

/// Returns the program that a script's first line names, with its one argument. The program is
/// started by name, so that a missing one is not reported as a missing script.
fn interpreter(script: &str) -> Vec<&str> {
    let first_line = script.lines().next().unwrap_or_default();
    let Some(named) = first_line.strip_prefix("#!") else {
        return vec!["/bin/sh", "-e"];
    };
    named.trim().splitn(2, [' ', '\t']).map(str::trim).collect()
}

fn script(
    spec: &JobSpec,
    _: &str,
    settings: &Role,
    place: Place,
) -> Result<String, ValidationErrors> {
    let Some(Command::Shell(text)) = &settings.command else {
        return Err(ValidationErrors::of(
            "command",
            "must be the text of a script for framework slurm",
        ));
    };
    let arguments = spec
        .slurm
        .as_ref()
        .map_or(&[][..], |slurm| &slurm.arguments);
    Ok(format!(
        r#"export SLURM_SUBMIT_DIR="$PWD"; exec {} -- {} "${FOLDER_VARIABLE}/{SCRIPT_FILE}" {}"#,
        place.shell_command("peer"),
        shell::quote(&interpreter(text))?,
        shell::quote(arguments)?
    ))
}

fn files(peers: &Peers<'_>) -> Vec<PeerFile> {
    let mut files = vec![
        PeerFile::new("module", MODULE.to_owned()),
        PeerFile::mode_of_agent("srun", peers),
        PeerFile::mode_of_agent("scontrol", peers),
    ];
    // A login shell resets the path, and `regatta exec` never had the folder in it.
    for program in &mut files {
        program.also_at = Some(format!("/usr/local/bin/{}", program.name));
    }
    if let Some(Command::Shell(text)) = &peers.layout.roles[0].settings.command {
        files.push(PeerFile::new(SCRIPT_FILE, text.clone()));
    }
    files
}

/// Slurm's variables, of which several have an older name too.
struct SlurmVariables(Variables);

impl SlurmVariables {
    fn set(&mut self, names: &[&str], value: impl ToString) {
        let value = shell::literal(&value.to_string());
        for name in names {
            self.0.set(&format!("SLURM_{name}"), &value);
        }
    }

    fn set_if_given(&mut self, names: &[&str], value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(names, value);
        }
    }
}

/// As in Slurm, a number of tasks or of CPUs for each is set only if the job has asked for one.
fn env(peers: &Peers<'_>, group: &Group) -> Variables {
    let spec = peers.layout.spec;
    let context = peers.layout.context;
    let settings = &peers.layout.roles[0].settings;
    let slurm = spec.slurm.clone().unwrap_or_default();
    let nodes = peers.all.len() as u32;
    let task_count = slurm.tasks.or(slurm
        .tasks_per_node
        .map(|count| count.saturating_mul(nodes)));
    let shares = tasks::share_out(task_count.unwrap_or(nodes), nodes);
    let cpus = settings
        .resources
        .get(CPU)
        .map_or(1, |amount| amount.units()) as u32;
    let memory = settings.resources.get(MEMORY);
    let restarts = context.run.attempt - 1;

    let mut env = SlurmVariables(peer_folder::variables_of_agent(peers, group));
    env.set(&["JOB_ID", "JOBID"], names::job_number(&context.run.job));
    env.set(
        &["JOB_NAME"],
        spec.name.as_ref().unwrap_or(&context.run.job),
    );
    env.set(&["JOB_PARTITION"], spec.queue());
    env.set(&["JOB_USER"], context.owner);
    env.set(&["CLUSTER_NAME"], context.cluster);
    env.set(&["JOB_NODELIST", "NODELIST"], peer_folder::host_list(peers));
    env.set(&["JOB_NUM_NODES", "NNODES"], nodes);
    env.set(&["SUBMIT_HOST"], &peers.all[0].name);
    env.set(&["PROCID", "LOCALID", "NODEID", "GTIDS"], 0);
    env.set(&["TASKS_PER_NODE"], tasks::write_counts(&shares));
    env.set(&["CPUS_ON_NODE"], cpus);
    env.set(
        &["JOB_CPUS_PER_NODE"],
        tasks::write_counts(&vec![cpus; shares.len()]),
    );
    env.set_if_given(&["NTASKS", "NPROCS"], task_count);
    env.set_if_given(&["NTASKS_PER_NODE"], slurm.tasks_per_node);
    env.set_if_given(&["CPUS_PER_TASK"], slurm.cpus_per_task);
    env.set_if_given(&["GPUS_PER_TASK"], slurm.gpus_per_task);
    env.set_if_given(&["MEM_PER_NODE"], memory.map(|bytes| bytes.units() >> 20));
    env.set_if_given(&["RESTART_COUNT"], (restarts > 0).then_some(restarts));
    if let Some(gpus @ 1..) = layout::gpus_of(settings) {
        let indexes: Vec<String> = (0..gpus.min(MOST_LISTED_GPUS))
            .map(|gpu| gpu.to_string())
            .collect();
        env.set(&["GPUS_ON_NODE"], gpus);
        env.set(&["JOB_GPUS"], indexes.join(","));
    }

    let SlurmVariables(mut env) = env;
    super::mpi::allow_root(&mut env);
    env.set("SLURMD_NODENAME", &peers.all[0].name);
    env.set(
        WARN_VARIABLE,
        if slurm.warns_script {
            WARN_SCRIPT
        } else {
            WARN_STEPS
        },
    );
    env
}
