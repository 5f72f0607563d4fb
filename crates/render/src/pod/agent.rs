//! Has the agent start a job's command.
//!
//! A job that needs the agent gets it or is refused. Any other job gets it only where that is sure
//! to work.

use regatta_agent::STACKS_VARIABLE;
use regatta_model::cluster::agent::{AgentSource, CarriedAgent};
use regatta_model::job::spec::{JobSpec, Outputs};
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::storage::Digest;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};

use super::{DEFAULT_GRACE_SECONDS, shell};
use crate::context::Context;
use crate::json::Json;
use crate::kinds::Runtime;
use crate::metadata;
use crate::workload::PodSet;

const PROGRAM_FOLDER: &str = "/regatta/agent";
const PROGRAM_PATH: &str = "/regatta/agent/regatta-agent";
/// This names the volume that holds the program, and the init container that may fill it.
pub const AGENT_NAME: &str = "regatta-agent";
/// The agent's ConfigMaps have their version in this label, and workloads in this annotation.
pub const VERSION_KEY: &str = "regatta.dev/agent";
const MARK_OUTPUT: &str = "--mark-output";
/// This volume holds the agent's state, and the folders for outputs and checkpoints.
const RUN_FOLDER: &str = "/regatta/run";
/// The checkpoints of a resumed job are mounted here, if they are on a volume.
pub(super) const RESUMED_FOLDER: &str = "/regatta/resumed";
pub(super) const CHECKPOINT_VARIABLE: &str = "REGATTA_CHECKPOINT_DIR";
/// A pod that has to stop gets this long beyond the job's grace period, for its results to be taken.
const SECONDS_FOR_RESULTS: u64 = 600;
/// The executor ends a hold. The agent does so by itself only if that has not happened by then.
const SECONDS_BEYOND_HOLD: u64 = 10;
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
pub const SYSTEM_LABEL: &str = "kubernetes.io/os";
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

    pub(crate) fn path(self, in_pod: &str) -> String {
        match self {
            Self::Pod => in_pod.to_owned(),
            Self::Local => format!("$(REGATTA_ROOT){in_pod}"),
        }
    }

    /// Keeps a word of an exec as it is. Only the local back end would put variables into it.
    pub fn literal_in_exec(self, word: String) -> String {
        match self {
            Self::Pod => word,
            Self::Local => shell::literal(&word),
        }
    }

    fn in_run_folder(self, name: &str) -> String {
        self.path(&format!("{RUN_FOLDER}/{name}"))
    }

    /// Returns the words that start the agent in one of its modes.
    pub fn command(self, mode: &str) -> Vec<String> {
        let mut words = match self {
            Self::Pod => vec![PROGRAM_PATH.to_owned()],
            Self::Local => vec![format!("$({LOCAL_PROGRAM_VARIABLE})"), "agent".to_owned()],
        };
        words.push(mode.to_owned());
        words
    }

    /// Returns the same as a line of shell.
    pub(crate) fn shell_command(self, mode: &str) -> String {
        match self {
            Self::Pod => format!("{PROGRAM_PATH} {mode}"),
            Self::Local => format!(r#""${LOCAL_PROGRAM_VARIABLE}" agent {mode}"#),
        }
    }

    /// Returns the words that start the agent in a mode that needs its state.
    pub fn command_with_state(self, mode: &str) -> Vec<String> {
        let mut words = self.command(mode);
        words.push(self.in_run_folder("state"));
        words
    }

    /// Returns the command by which an executor reaches a container's agent.
    pub fn service_command(self) -> Vec<String> {
        self.command_with_state("serve")
    }
}

/// Names one of the agent's ConfigMaps. Each owner, which is given by its selector, has its own, so
/// that it can tell when they are no longer used.
pub fn config_map_name(selector: &str, version: &str, part: usize) -> String {
    let owner = Digest::of(selector.as_bytes());
    format!("{AGENT_NAME}-{}-{version}-{part}", &owner.as_str()[..8])
}

/// Returns the version of the agent whose ConfigMaps a workload's pods mount, if they mount any.
pub fn version_used_by(workload: &Value) -> Option<&str> {
    workload["metadata"]["annotations"][VERSION_KEY].as_str()
}

/// Tells whether the agent starts the command of a pod's container.
pub fn is_in(pod: &Value, container: &str) -> bool {
    let mut containers = pod.at("/spec/containers").items().iter();
    containers.any(|one| one["name"] == container && one.at("/command/0") == PROGRAM_PATH)
}

pub fn has_nvidia_gpus(container: &Value) -> bool {
    let limit = &container["resources"]["limits"]["nvidia.com/gpu"];
    !limit.is_null() && *limit != "0" && *limit != 0
}

/// Returns how long the containers of a failed run are kept, if they are.
pub fn hold(spec: &JobSpec, run_settings: &RunSettings) -> Option<Period> {
    let wanted = spec.hold_on_failure?;
    let allowed = run_settings
        .max_hold
        .map_or(wanted, |most| most.min(wanted));
    (!allowed.0.is_zero()).then_some(allowed)
}

/// Tells whether the agent puts its marks in a container's output.
pub(super) fn marks_output(container: &Value) -> bool {
    let words = container["command"].items();
    let mut options = words.iter().take_while(|word| *word != "--");
    container.at("/command/0") == PROGRAM_PATH && options.any(|word| word == MARK_OUTPUT)
}

/// Puts the agent before the command of the workload's main containers, if the job is to have it.
pub fn apply(
    runtime: &dyn Runtime,
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    field_needing_agent: Option<&str>,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    let Some(field) = field_needing_agent else {
        if let Some(source) = default_source(spec, context)
            && runtime.takes_agent()
        {
            for set in sets {
                if is_safe_by_default(object.at(&set.template), set, source, context) {
                    add(object, set, source, spec, context);
                }
            }
        }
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
    let source = context
        .info
        .agent_source()
        .map_err(|why| refusal(format!("and {why}")))?;
    for set in sets {
        if main_of(object.at(&set.template), set)["command"]
            .items()
            .is_empty()
        {
            return Err(refusal(format!(
                "which needs a `command` to start; role {} has none",
                set.role
            )));
        }
        if let AgentSource::ConfigMaps(carried) = source {
            keep_to_architecture(object.make(&set.template), carried).map_err(refusal)?;
        }
        add(object, set, source, spec, context);
    }
    Ok(())
}

/// Returns where a job that does not need the agent gets it from, if it gets it at all.
fn default_source<'a>(spec: &JobSpec, context: &Context<'a>) -> Option<AgentSource<'a>> {
    if spec.agent == Some(false) || spec.manifest.is_some() {
        return None;
    }
    context.info.optional_agent_source()
}

fn is_safe_by_default(
    template: &Value,
    set: &PodSet,
    source: AgentSource<'_>,
    context: &Context<'_>,
) -> bool {
    let pod = &template["spec"];
    let main = main_of(template, set);
    // An autoscaler may add the first node of another kind for just this pod.
    let of_pod = [&pod["nodeSelector"], &pod["affinity"], &pod["tolerations"]];
    let pool = context.run_settings;
    let placement = json!([of_pod, pool.node_selector, pool.tolerations]).to_string();
    let may_go_elsewhere = placement.contains("windows")
        || pod.at("/os/name") == "windows"
        || matches!(source, AgentSource::ConfigMaps(_) if placement.contains(ARCHITECTURE_LABEL));
    // The agent's total would keep the kubelet from making a message of the last output.
    let wants_output_as_message = main["terminationMessagePolicy"] == "FallbackToLogsOnError";
    let must_be_process_one = pod["shareProcessNamespace"] == false;
    let has_command = !main["command"].items().is_empty();
    has_command && !may_go_elsewhere && !wants_output_as_message && !must_be_process_one
}

fn main_of<'a>(template: &'a Value, set: &PodSet) -> &'a Value {
    let mut containers = template.at("/spec/containers").items().iter();
    containers
        .find(|container| container["name"] == set.main_container)
        .unwrap_or(&Value::Null)
}

fn keep_to_architecture(template: &mut Value, carried: &CarriedAgent) -> Result<(), String> {
    let architecture = carried.architecture.as_str();
    let selected = &mut template["spec"]["nodeSelector"][ARCHITECTURE_LABEL];
    if !selected.is_null() && *selected != architecture {
        return Err(format!(
            "and this cluster's runs only on {architecture} nodes; set its `agentImage`"
        ));
    }
    *selected = architecture.into();
    Ok(())
}

fn add(
    object: &mut Value,
    set: &PodSet,
    source: AgentSource<'_>,
    spec: &JobSpec,
    context: &Context<'_>,
) {
    let place = Place::of(context.info.local);
    let main = main_of(object.at(&set.template), set).clone();
    let pod = &mut object.make(&set.template)["spec"];
    let grace_seconds = pod["terminationGracePeriodSeconds"]
        .as_u64()
        .unwrap_or(DEFAULT_GRACE_SECONDS);
    for container in pod.items_at_mut("/containers") {
        if container["name"] == set.main_container {
            wrap_command(container, grace_seconds, spec, context);
            add_folders(container, spec, place);
        }
    }
    if spec.is_attended() {
        pod["volumes"].push(json!({"name": "regatta-run", "emptyDir": {}}));
    }
    if spec.has_results() {
        pod["terminationGracePeriodSeconds"] =
            grace_seconds.saturating_add(SECONDS_FOR_RESULTS).into();
    }
    match source {
        AgentSource::Local => {}
        AgentSource::Image(image) => {
            pod["volumes"].push(json!({"name": AGENT_NAME, "emptyDir": {}}));
            pod["initContainers"].push(installer(image, &main));
        }
        AgentSource::ConfigMaps(carried) => {
            pod["volumes"].push(projection(carried, context));
            object["metadata"]["annotations"][VERSION_KEY] = carried.version.as_str().into();
        }
    }
}

fn wrap_command(main: &mut Value, grace_seconds: u64, spec: &JobSpec, context: &Context<'_>) {
    let place = Place::of(context.info.local);
    if spec.interactive {
        shell::keep_in_foreground(main);
    }
    let termination_log = match place {
        Place::Pod => shell::literal(
            main["terminationMessagePath"]
                .as_str()
                .unwrap_or("/dev/termination-log"),
        ),
        Place::Local => format!("$(REGATTA_ROOT)/{LOCAL_TERMINATION_LOG}"),
    };
    let mut words = place.command("run");
    words.push(format!("--termination-log={termination_log}"));
    words.push(format!("--grace={grace_seconds}"));
    if shell::runs_script(main) {
        words.push("--await-all".to_owned());
    }
    // A program that has been given a terminal keeps it.
    if matches!(place, Place::Pod) && main["tty"] != true {
        words.push(MARK_OUTPUT.to_owned());
    }
    if has_nvidia_gpus(main) {
        words.push("--gpus".to_owned());
    }
    if spec.is_slurm() {
        words.push("--offer-requeue".to_owned());
    }
    if let Some(hold) = hold(spec, context.run_settings) {
        words.push(format!("--hold={}", hold.0.as_secs() + SECONDS_BEYOND_HOLD));
    }
    if spec.is_attended() {
        words.push(format!("--state={}", place.in_run_folder("state")));
    }
    if spec.has_results() {
        words.push("--hand-over".to_owned());
    }
    if spec.resume_from.is_some() && !spec.stores_checkpoints() {
        words.push(format!("--resume-from={}", place.path(RESUMED_FOLDER)));
    }
    words.push("--".to_owned());
    if spec.interactive {
        words.extend(place.command_with_state("host"));
    }
    let mut command: Vec<Value> = words.into_iter().map(Value::String).collect();
    command.extend_from_slice(main["command"].items());
    main["command"] = Value::Array(command);
}

fn add_folders(main: &mut Value, spec: &JobSpec, place: Place) {
    if matches!(place, Place::Pod) {
        main["volumeMounts"]
            .push(json!({"name": AGENT_NAME, "mountPath": PROGRAM_FOLDER, "readOnly": true}));
    }
    if !spec.is_attended() {
        return;
    }
    main["volumeMounts"].push(json!({"name": "regatta-run", "mountPath": RUN_FOLDER}));

    // The variables come first, so that the job's own can refer to them.
    let mut env = Vec::new();
    if spec.outputs != Outputs::None {
        env.push(json!({"name": "REGATTA_OUTPUT_DIR", "value": place.in_run_folder("outputs")}));
    }
    if spec.stores_checkpoints() {
        env.push(json!({"name": CHECKPOINT_VARIABLE, "value": place.in_run_folder("checkpoints")}));
    }
    if spec.stall.is_some() {
        env.push(json!({"name": STACKS_VARIABLE, "value": "1"}));
    }
    let given = main["env"].items();
    env.retain(|ours| given.iter().all(|theirs| theirs["name"] != ours["name"]));
    env.extend_from_slice(given);
    main["env"] = Value::Array(env);
}

/// Makes the init container that copies the agent from Regatta's image. With the main container's
/// confinement and amounts, it passes the same policies and adds nothing to the pod's request.
fn installer(image: &str, main: &Value) -> Value {
    let mut container = json!({
        "name": AGENT_NAME,
        "image": image,
        "command": ["regatta", "agent", "install", PROGRAM_PATH],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": AGENT_NAME, "mountPath": PROGRAM_FOLDER}],
    });
    container.merge(&json!({"securityContext": main["securityContext"]}));
    for side in ["requests", "limits"] {
        for resource in ["cpu", "memory", "ephemeral-storage"] {
            let amount = &main["resources"][side][resource];
            if !amount.is_null() {
                container["resources"][side][resource] = amount.clone();
            }
        }
    }
    container
}

fn projection(carried: &CarriedAgent, context: &Context<'_>) -> Value {
    let selector = metadata::selector(context.installation, context.cluster);
    let sources: Vec<Value> = (0..carried.parts)
        .map(|part| json!({"configMap": {"name": config_map_name(&selector, &carried.version, part)}}))
        .collect();
    json!({"name": AGENT_NAME, "projected": {"sources": sources, "defaultMode": 0o555}})
}
