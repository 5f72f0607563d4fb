//! MPI. Without its operator, the agent takes the place of ssh, so an image needs no sshd and no root.

use regatta_model::job::demand::PlainNeeds;
use regatta_model::job::spec::{Command, JobSpec, Role};
use regatta_model::problem::ValidationErrors;

use super::framework::{Feature, Framework, RoleRule};
use super::peer_folder::{self, PeerFile};
use super::peers::{Group, Launcher, Peers, Plain, Split, Variables};
use crate::kinds::kubeflow;
use crate::leaders::{self, RoleCount};
use crate::pod::agent::Place;
use crate::pod::shell;

const HOST_FILE: &str = "hostfile";
const REMOTE_SHELL: &str = "remote-shell";
const IMPLEMENTATION_OPTION: &str = "mpiImplementation";

pub const MPI: Framework = Framework {
    name: "mpi",
    roles: &[
        RoleRule::single("launcher").required().directing(),
        RoleRule::any("worker").required(),
    ],
    spread: |replicas| {
        vec![
            RoleCount::new("launcher", 1),
            RoleCount::new("worker", replicas),
        ]
    },
    kinds: &[&kubeflow::MPI_JOB_V2, &kubeflow::MPI_JOB_V1],
    plain: Some(Plain {
        port: peer_folder::AGENT_PORT,
        split: Split::ByRole,
        env,
        leaders: leaders::first_pod,
        peers_finish: true,
        launcher: Some(Launcher {
            needs: PlainNeeds::Agent,
            field_needing_operator,
            script,
            files,
        }),
    }),
    features: &[Feature::ProcessesPerPod],
    options: &[IMPLEMENTATION_OPTION],
};

fn field_needing_operator(spec: &JobSpec) -> Option<String> {
    let implementation = spec.options.get(IMPLEMENTATION_OPTION);
    if implementation.is_some_and(|name| name != "OpenMPI") {
        return Some(format!("options.{IMPLEMENTATION_OPTION}"));
    }
    if spec
        .roles
        .get("worker")
        .is_some_and(|role| role.command.is_some())
    {
        return Some("roles.worker.command".to_owned());
    }
    let has_own_command = spec
        .roles
        .get("launcher")
        .is_some_and(|role| role.command.is_some());
    (spec.command.is_none() && !has_own_command).then(|| "a launcher without a command".to_owned())
}

fn script(
    _: &JobSpec,
    role: &str,
    settings: &Role,
    place: Place,
) -> Result<String, ValidationErrors> {
    let words = match &settings.command {
        Some(Command::Shell(script)) if role == "launcher" => {
            shell::quote(&["/bin/sh", "-ec", &format!("trap exit TERM; {script}")])?
        }
        Some(Command::Argv(words)) if role == "launcher" => shell::quote(words)?,
        _ => String::new(),
    };
    Ok(format!("exec {} -- {words}", place.shell_command("peer")))
}

/// Open MPI 5 reads the variables that begin with `PRTE`, and earlier versions the others.
fn env(peers: &Peers<'_>, group: &Group) -> Variables {
    let mut env = peer_folder::variables_of_agent(peers, group);
    let host_file = peer_folder::path_of(HOST_FILE, peers);
    let remote_shell = peer_folder::path_of(REMOTE_SHELL, peers);
    env.set("OMPI_MCA_orte_default_hostfile", &host_file);
    env.set("OMPI_MCA_plm_rsh_agent", &remote_shell);
    env.set("OMPI_MCA_plm_rsh_no_tree_spawn", 1);
    env.set("PRTE_MCA_prte_default_hostfile", &host_file);
    env.set("PRTE_MCA_plm_ssh_agent", &remote_shell);
    env.set("PRTE_MCA_plm_ssh_no_tree_spawn", 1);
    allow_root(&mut env);
    env
}

/// Open MPI refuses to run as root, which is the user of most images.
pub fn allow_root(env: &mut Variables) {
    env.set("OMPI_ALLOW_RUN_AS_ROOT", 1);
    env.set("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", 1);
}

fn files(peers: &Peers<'_>) -> Vec<PeerFile> {
    let slots = peers.layout.processes_per_pod();
    let workers = peers.all[1..].iter();
    let lines = workers.map(|peer| format!("{} slots={slots}\n", peer.name));
    let host_file = PeerFile {
        // This is where the operator puts it.
        also_at: Some("/etc/mpi/hostfile".to_owned()),
        ..PeerFile::new(HOST_FILE, lines.collect())
    };
    vec![host_file, PeerFile::mode_of_agent(REMOTE_SHELL, peers)]
}
