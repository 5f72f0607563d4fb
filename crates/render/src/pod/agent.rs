//! Has the agent start the command of a job that moves files.

use regatta_model::job::spec::{JobSpec, Outputs};
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::{DEFAULT_GRACE_SECONDS, shell};
use crate::context::Context;
use crate::json::Json;
use crate::kinds::Runtime;
use crate::workload::PodSet;

const PROGRAM_FOLDER: &str = "/regatta/agent";
/// This volume holds the agent's state, and the folders for outputs and checkpoints.
const RUN_FOLDER: &str = "/regatta/run";
/// A pod that has to stop gets this long beyond the job's grace period, for its results to be taken.
const SECONDS_FOR_RESULTS: u64 = 600;
const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
/// The local back end puts the path of Regatta's own program in this variable.
pub const LOCAL_PROGRAM_VARIABLE: &str = "REGATTA_PROGRAM";
/// The local back end reads a container's termination message from this file of its root.
pub const LOCAL_TERMINATION_LOG: &str = "termination-log";

/// Says where things are for a container. On the local back end, all paths are below a root.
#[derive(Clone, Copy)]
pub enum Place {
    Pod,
    Local,
}

impl Place {
    pub fn of(is_local: bool) -> Self {
        if is_local { Self::Local } else { Self::Pod }
    }

    fn in_run_folder(self, name: &str) -> String {
        match self {
            Self::Pod => format!("{RUN_FOLDER}/{name}"),
            Self::Local => format!("$(REGATTA_ROOT){RUN_FOLDER}/{name}"),
        }
    }

    /// Returns the words that start the agent in one of its modes.
    fn command(self, mode: &str) -> Vec<String> {
        let mut words = match self {
            Self::Pod => vec![format!("{PROGRAM_FOLDER}/regatta-agent")],
            Self::Local => vec![format!("$({LOCAL_PROGRAM_VARIABLE})"), "agent".to_owned()],
        };
        words.extend([mode.to_owned(), self.in_run_folder("state")]);
        words
    }

    /// Returns the command by which an executor reaches a container's agent.
    pub fn service_command(self) -> Vec<String> {
        self.command("serve")
    }
}

/// Puts the agent before the command of each of the workload's main containers, if the job needs it.
pub fn apply(
    runtime: &dyn Runtime,
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    let Some(field) = spec.field_needing_agent() else {
        return Ok(());
    };
    let refusal =
        |why: String| ValidationErrors::of(field, format!("needs Regatta's agent, {why}"));
    if !runtime.takes_agent() {
        return Err(refusal(format!(
            "which cannot run in a {}",
            runtime.kind().name
        )));
    }
    for set in sets {
        let pod = &mut object.make(&set.template)["spec"];
        let grace_seconds = pod["terminationGracePeriodSeconds"]
            .as_u64()
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        let mut containers = pod.items_at_mut("/containers").iter_mut();
        let main = containers.find(|container| container["name"] == set.main_container);
        let Some(main) = main.filter(|main| !main["command"].items().is_empty()) else {
            return Err(refusal(format!(
                "which needs a `command` to start; role {} has none",
                set.role
            )));
        };
        complete_container(main, grace_seconds, spec, context);
        if spec.has_results() {
            pod["terminationGracePeriodSeconds"] =
                grace_seconds.saturating_add(SECONDS_FOR_RESULTS).into();
        }
        complete_pod(pod, context).map_err(refusal)?;
    }
    Ok(())
}

fn complete_container(main: &mut Value, grace_seconds: u64, spec: &JobSpec, context: &Context<'_>) {
    let place = Place::of(context.info.local);
    let termination_log = match place {
        Place::Pod => main["terminationMessagePath"]
            .as_str()
            .unwrap_or("/dev/termination-log")
            .to_owned(),
        Place::Local => format!("$(REGATTA_ROOT)/{LOCAL_TERMINATION_LOG}"),
    };
    let awaited = if shell::runs_script(main) {
        "all"
    } else {
        "program"
    };
    let mut words = place.command("run");
    words.extend([
        termination_log,
        grace_seconds.to_string(),
        awaited.to_owned(),
    ]);
    let mut command: Vec<Value> = words.into_iter().map(Value::String).collect();
    command.extend_from_slice(main["command"].items());
    main["command"] = Value::Array(command);

    // The variables come first, so that the job's own can refer to them.
    let mut env = Vec::new();
    if spec.outputs != Outputs::None {
        env.push(json!({"name": "REGATTA_OUTPUT_DIR", "value": place.in_run_folder("outputs")}));
    }
    if spec.checkpoints {
        env.push(
            json!({"name": "REGATTA_CHECKPOINT_DIR", "value": place.in_run_folder("checkpoints")}),
        );
    }
    let given = main["env"].items();
    env.retain(|ours| given.iter().all(|theirs| theirs["name"] != ours["name"]));
    env.extend_from_slice(given);
    main["env"] = Value::Array(env);

    main["volumeMounts"].push(json!({"name": "regatta-run", "mountPath": RUN_FOLDER}));
    if !context.info.local {
        main["volumeMounts"].push(json!({"name": "regatta-agent", "mountPath": PROGRAM_FOLDER}));
    }
}

fn complete_pod(pod: &mut Value, context: &Context<'_>) -> Result<(), String> {
    pod["volumes"].push(json!({"name": "regatta-run", "emptyDir": {}}));
    if context.info.local {
        return Ok(());
    }
    let agent = context.info.agent.clone().unwrap_or_default();
    let sources: Vec<Value> = agent
        .config_maps
        .iter()
        .map(|name| json!({"configMap": {"name": name}}))
        .collect();
    let projected = json!({"sources": sources, "defaultMode": 0o555});
    pod["volumes"].push(json!({"name": "regatta-agent", "projected": projected}));

    let Some(architecture) = agent.architecture else {
        return Ok(());
    };
    let selected = &mut pod["nodeSelector"][ARCHITECTURE_LABEL];
    if !selected.is_null() && *selected != architecture {
        return Err(format!(
            "and this cluster's runs only on {architecture} nodes"
        ));
    }
    *selected = architecture.into();
    Ok(())
}
