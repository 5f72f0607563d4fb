//! Ray. Without KubeRay, each pod starts Ray itself, and the head runs the command once all have joined.

use regatta_agent::peers::KEY_FILE;
use regatta_model::job::demand::PlainNeeds;
use regatta_model::job::spec::{JobSpec, Role};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::resources::{CPU, MEMORY};

use super::framework::Framework;
use super::peer_folder;
use super::peers::{Group, Launcher, Peers, Plain, Split, Variables};
use crate::kinds::ray;
use crate::layout;
use crate::leaders::{self, RoleCount};
use crate::pod::agent::Place;
use crate::pod::shell;

/// `ray start` prints a page of advice, which matters only if it fails.
const START_HEAD: &str = r#"said=$(ray start --head --node-ip-address="$POD_IP" --port="${REGATTA_RAY_HEAD##*:}" PARAMETERS 2>&1) ||
    { code=$?; printf '%s\n' "$said" >&2; exit $code; }
export RAY_ADDRESS="$POD_IP:${REGATTA_RAY_HEAD##*:}"
[ "$REGATTA_RAY_NODES" = 1 ] || python3 -c '
import os, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["REGATTA_RAY_NODES"]):
    time.sleep(0.2)
'
"#;
const START_WORKER: &str = r#"command -v ray >/dev/null || { echo 'regatta: the image has no program `ray`' >&2; exit 127; }
until ray health-check --address="$REGATTA_RAY_HEAD" >/dev/null 2>&1; do sleep 1; done
exec ray start --block --node-ip-address="$POD_IP" --address="$REGATTA_RAY_HEAD" PARAMETERS
"#;
/// The scripts above depend on these flags, so a job's own, which are meant for KubeRay, are left out.
const RESERVED_FLAGS: [&str; 5] = ["address", "block", "head", "node-ip-address", "port"];
/// These flags of `ray start` take `true` or `false`. Any other is true by being there.
const FLAGS_WITH_TRUTH_VALUE: [&str; 2] = ["include-dashboard", "log-color"];

pub const RAY: Framework = Framework {
    name: "ray",
    roles: &[],
    spread: |replicas| {
        vec![
            RoleCount::new("head", 1),
            RoleCount::new("worker", replicas - 1),
        ]
    },
    kinds: &[&ray::RayJob],
    plain: Some(Plain {
        port: 6379,
        split: Split::ByRole,
        env,
        leaders: leaders::first_pod,
        peers_finish: false,
        launcher: Some(Launcher {
            needs: PlainNeeds::NewExecutor,
            field_needing_operator,
            script,
            files: |_| Vec::new(),
        }),
    }),
    features: &[],
    options: &["rayVersion", "runtimeEnv", "rayStartParams.*"],
};

fn field_needing_operator(spec: &JobSpec) -> Option<String> {
    if spec.options.contains_key("runtimeEnv") {
        return Some("options.runtimeEnv".to_owned());
    }
    let (name, _) = spec.roles.iter().find(|(_, role)| role.command.is_some())?;
    Some(format!("roles.{name}.command"))
}

fn script(
    spec: &JobSpec,
    role: &str,
    settings: &Role,
    _: Place,
) -> Result<String, ValidationErrors> {
    let heads = spec
        .roles
        .get("head")
        .map(|head| head.replicas.unwrap_or(1));
    if !spec.roles.is_empty() && heads != Some(1) {
        return Err(ray::needs_one_head());
    }
    let parameters = shell::quote(&start_parameters(spec, role, settings))?;
    if role != "head" {
        return Ok(START_WORKER.replace("PARAMETERS", &parameters));
    }
    Ok(START_HEAD.replace("PARAMETERS", &parameters) + &ray::script(spec.command.as_ref())?)
}

/// Left to itself, Ray would offer all of the node. The job's own parameters come last, and so win.
fn start_parameters(spec: &JobSpec, role: &str, settings: &Role) -> Vec<String> {
    let mut flags = vec![format!(
        "--num-gpus={}",
        layout::gpus_of(settings).unwrap_or(0)
    )];
    for (flag, resource) in [("num-cpus", CPU), ("memory", MEMORY)] {
        if let Some(amount) = settings.resources.get(resource) {
            flags.push(format!("--{flag}={}", amount.units()));
        }
    }
    for (name, value) in ray::start_parameters(spec, role) {
        match value {
            _ if RESERVED_FLAGS.contains(&name) => {}
            _ if FLAGS_WITH_TRUTH_VALUE.contains(&name) => flags.push(format!("--{name}={value}")),
            "true" => flags.push(format!("--{name}")),
            "false" => {}
            _ => flags.push(format!("--{name}={value}")),
        }
    }
    flags
}

fn env(peers: &Peers<'_>, _: &Group) -> Variables {
    let mut env = Variables::default();
    env.set("REGATTA_RAY_HEAD", peers.all[0].address());
    env.set("REGATTA_RAY_NODES", peers.all.len());
    // From version 2.52 on, Ray then takes orders only from the run's own pods.
    if !peers.layout.spec.env.contains_key("RAY_AUTH_MODE") {
        env.set("RAY_AUTH_MODE", "token");
        env.set("RAY_AUTH_TOKEN_PATH", peer_folder::path_of(KEY_FILE, peers));
    }
    env
}
