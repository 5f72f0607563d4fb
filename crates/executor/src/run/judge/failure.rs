//! Why a pod has failed, and whose fault that is.

use std::cmp::Reverse;

use regatta_model::DateTime;
use regatta_model::job::Failure;
use regatta_model::job::run::{Container, Outcome, TaskState, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_render::{Phase, PodView};

use super::evidence::Evidence;

/// A process that has been killed with SIGKILL has this exit code.
const KILLED_EXIT_CODE: i32 = 137;
const NO_SUCH_FILE: &str = ": No such file or directory (os error 2)";
const MOST_RUNS_FOR_REQUEUE: i32 = 1000;

/// Orders failures from the likeliest cause to the likeliest effect. Statuses count whole seconds,
/// so the time alone often ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FailureOrder {
    time: DateTime,
    trigger: Trigger,
    /// Of two programs, the one that fell silent sooner is taken to have failed first.
    last_output: i64,
}

/// Within one second, an eviction is likelier to be the cause, and a deletion the effect.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trigger {
    Eviction,
    Program,
    Deletion,
}

/// Returns the outcome of the failure that came first, if any pod of a gang has failed.
pub fn first(evidence: &Evidence<'_>) -> Option<Outcome> {
    // A Job that has met its success policy deletes its other pods on purpose.
    let is_suspect = |pod: &&PodView| {
        let controller = evidence.objects.controller_of(pod);
        let has_met_policy = evidence.completion.leaders.is_none()
            && controller.is_some_and(|job| job.status.phase == Phase::Succeeded);
        !has_met_policy
    };
    first_of(
        evidence.objects.pods().filter(is_suspect).collect(),
        evidence,
    )
}

/// Returns the outcome of a run that tolerates its programs' failures, but has lost a pod. Its
/// controller would count that pod's index as failed, though another run can do it.
pub fn first_interruption(evidence: &Evidence<'_>) -> Option<Outcome> {
    let mut workloads = evidence.objects.workloads();
    if workloads.any(|workload| workload.status.phase.is_final()) {
        return None;
    }
    let is_interrupted = |pod: &&PodView| {
        of_pod(pod, evidence).is_some_and(|outcome| outcome.verdict == Verdict::Interrupted)
    };
    first_of(
        evidence.objects.pods().filter(is_interrupted).collect(),
        evidence,
    )
}

/// Returns the outcome of the failure that came first among these pods.
pub fn first_of(mut suspects: Vec<&PodView>, evidence: &Evidence<'_>) -> Option<Outcome> {
    suspects.sort_by_cached_key(|pod| order_of(pod, evidence));
    first_in_order(suspects, evidence)
}

/// Returns the outcome of the failure that came last. Outside a gang, the earlier ones have been
/// outlived, and pods come and go as their operator sees fit.
pub fn last(evidence: &Evidence<'_>) -> Option<Outcome> {
    let pods = evidence.objects.pods();
    let mut suspects: Vec<&PodView> = pods.filter(|pod| !pod.removed && !pod.deleting).collect();
    suspects.sort_by_cached_key(|pod| Reverse(order_of(pod, evidence)));
    first_in_order(suspects, evidence)
}

fn first_in_order(suspects: Vec<&PodView>, evidence: &Evidence<'_>) -> Option<Outcome> {
    for pod in suspects {
        if let Some(mut outcome) = of_pod(pod, evidence) {
            outcome.node = pod.task.node.clone();
            return Some(outcome);
        }
    }
    None
}

fn order_of(pod: &PodView, evidence: &Evidence<'_>) -> FailureOrder {
    let trigger = match &pod.disruption {
        Some(disruption) if disruption.cause.is_some() => Trigger::Eviction,
        Some(_) => Trigger::Deletion,
        None => Trigger::Program,
    };
    let last_output = evidence.last_output.get(&pod.task.uid);
    FailureOrder {
        time: time_of(pod),
        trigger,
        last_output: last_output.copied().unwrap_or(0),
    }
}

/// Returns when a pod failed. A failure of unknown time counts as later than all others.
pub fn time_of(pod: &PodView) -> DateTime {
    if let Some(disruption) = &pod.disruption {
        return disruption.time;
    }
    pod.first_crash
        .as_ref()
        .or(pod.killed_container())
        .and_then(|container| pod.end_of(container))
        .unwrap_or(DateTime::MAX_UTC)
}

/// Returns the outcome that a pod's failure gives its run, or `None` if the pod has not failed.
fn of_pod(pod: &PodView, evidence: &Evidence<'_>) -> Option<Outcome> {
    if let Some(outcome) = of_unwanted_restart(pod, evidence) {
        return Some(outcome);
    }
    // A pod that is only marked for disruption may yet be spared.
    let is_unfinished = matches!(pod.task.state, TaskState::Pending | TaskState::Running);
    if is_unfinished && !is_about_to_be_replaced(pod, evidence) {
        return None;
    }
    let subject = evidence.subject(pod);
    let pod_failure = pod.failure.clone().unwrap_or_default();
    let pod_reason = &pod_failure.reason;
    let pod_message = &pod_failure.message;

    if pod_failure.is_out_of_disk() && !pod.task.completed {
        let message = format!("{subject} used more disk than it asked for: {pod_message}");
        return Some(Outcome::new(
            Verdict::Failed,
            ReasonCode::OutOfDisk,
            message,
        ));
    }
    if let Some(disruption) = &pod.disruption {
        return Some(match &disruption.cause {
            Some(cause) => interrupted(
                ReasonCode::Evicted,
                format!("{subject} was stopped by the cluster ({cause})."),
            ),
            None => interrupted(
                ReasonCode::PodDeleted,
                format!("{subject} was deleted, and not by Regatta."),
            ),
        });
    }
    if pod.task.state == TaskState::Removed {
        let message = format!("{subject} disappeared before it ended.");
        return Some(interrupted(ReasonCode::PodDeleted, message));
    }
    if pod_failure.is_deadline() && !pod.is_stopped {
        let message = format!("{subject} passed its own deadline.");
        return Some(Outcome::new(Verdict::Failed, ReasonCode::Timeout, message));
    }
    if let Some(container) = pod.killed_container() {
        return Some(of_container(pod, container, evidence));
    }
    if pod.task.state == TaskState::Succeeded {
        // The main container has succeeded, but another of a manifest's may have failed the pod.
        if pod.failure.is_none() || !pod_reason.is_empty() {
            return None;
        }
        let mut containers = pod.task.containers.iter();
        let other = containers.find(|other| other.exit_code.is_some_and(|code| code != 0))?;
        return Some(of_container(pod, other, evidence));
    }
    if let Some(container) = pod.failed_container()
        && pod_reason.is_empty()
        && container.reason.as_deref() != Some("ContainerStatusUnknown")
    {
        return Some(of_container(pod, container, evidence));
    }
    let account = format!("{pod_reason} {pod_message}");
    let message = format!("{subject} was lost by its node ({}).", account.trim());
    Some(interrupted(ReasonCode::PodLost, message))
}

/// An operator may replace a pod that is being deleted before it has stopped. The program would then
/// start a second time, so its end is not waited for.
fn is_about_to_be_replaced(pod: &PodView, evidence: &Evidence<'_>) -> bool {
    let has_operator = evidence.recorded.iter().any(|object| object.kind != "Job");
    has_operator && needs_first_start(evidence) && pod.deleting && pod.disruption.is_some()
}

fn needs_first_start(evidence: &Evidence<'_>) -> bool {
    evidence.completion.gang || evidence.completion.vital_role.is_some()
}

/// Returns the outcome of a run that needs a container's first start to succeed, if the kubelet
/// starts it again. Some operators do not let that be turned off.
fn of_unwanted_restart(pod: &PodView, evidence: &Evidence<'_>) -> Option<Outcome> {
    let is_undisturbed = pod.disruption.is_none() && pod.failure.is_none();
    if !(needs_first_start(evidence) && pod.restarts_in_place && is_undisturbed) {
        return None;
    }
    if let Some(crash) = &pod.first_crash {
        return Some(of_container(pod, crash, evidence));
    }
    let main = pod.main().filter(|main| main.restarts > 0)?;
    let message = format!(
        "{} lost its {}, which its node has started again.",
        evidence.subject(pod),
        main.title()
    );
    Some(interrupted(ReasonCode::PodLost, message))
}

fn interrupted(code: ReasonCode, message: String) -> Outcome {
    Outcome::new(Verdict::Interrupted, code, message)
}

/// Returns the outcome of a run that has failed through one of its own containers.
fn of_container(pod: &PodView, container: &Container, evidence: &Evidence<'_>) -> Outcome {
    let failure = blame(pod, container);
    let exit_code = container.exit_code.unwrap_or(-1);
    let kill = pod
        .kill
        .as_ref()
        .filter(|kill| kill.container == container.name);
    let message = container.message.as_deref().unwrap_or_default();
    if message.ends_with(regatta_agent::REQUEUED) {
        return requeued(pod);
    }
    let code = match failure.reason.as_str() {
        _ if message.starts_with(regatta_agent::CANNOT_START) => ReasonCode::StartError,
        "OOMKilled" => ReasonCode::OutOfMemory,
        _ if kill.is_some() => ReasonCode::Killed,
        "StartError" | "ContainerCannotRun" => ReasonCode::StartError,
        _ if exit_code == KILLED_EXIT_CODE => ReasonCode::Killed,
        _ => ReasonCode::Failed,
    };
    let limit = match pod.memory_limits.get(&container.name) {
        Some(limit) => format!(" (its limit is {limit})"),
        None => String::new(),
    };
    let what_happened = match code {
        ReasonCode::OutOfMemory => format!(
            "ran out of memory{limit}, with exit code {exit_code}; ask for more in resources.memory"
        ),
        ReasonCode::StartError => "could not start".to_owned(),
        ReasonCode::Killed => match kill {
            Some(kill) => format!(
                "was killed because its {} failed, and exited with code {exit_code}",
                kill.check
            ),
            None => format!("was killed with exit code {exit_code}, possibly out of memory{limit}"),
        },
        _ => format!("exited with code {exit_code} ({})", failure.reason),
    };
    let opening = if evidence.has_several_pods() {
        let turn = if evidence.completion.gang {
            " first"
        } else {
            ""
        };
        format!("Task {} failed{turn}: its", pod.task.name)
    } else {
        "The".to_owned()
    };
    let ending = match &container.message {
        Some(message) => {
            match missing_program(message).filter(|_| code == ReasonCode::StartError) {
                Some(program) => format!(": the program `{program}` is not found."),
                None => format!(": {message}"),
            }
        }
        None => ".".to_owned(),
    };
    let message = format!("{opening} {} {what_happened}{ending}", container.title());
    Outcome {
        exit_code: container.exit_code,
        failure: Some(failure),
        ..Outcome::new(Verdict::Failed, code, message)
    }
}

/// Finds the program that does not exist in the words of the agent, a container runtime or the local back end.
fn missing_program(message: &str) -> Option<&str> {
    let of_agent = || {
        let rest = message
            .strip_prefix(regatta_agent::CANNOT_START)?
            .strip_prefix(": ")?;
        rest.strip_suffix(NO_SUCH_FILE)
            .filter(|name| !name.contains(": "))
    };
    let of_local = || {
        let rest = message.strip_prefix('`')?.strip_suffix(NO_SUCH_FILE)?;
        rest.strip_suffix("` cannot be run on this machine")
    };
    let of_runtime = || {
        let (name, cause) = message.split_once("exec: \"")?.1.split_once("\": ")?;
        let is_missing =
            cause.contains("executable file not found") || cause.contains("no such file");
        is_missing.then_some(name)
    };
    of_agent().or_else(of_local).or_else(of_runtime)
}

/// A script that always requeues itself would otherwise never end.
fn requeued(pod: &PodView) -> Outcome {
    if pod.task.attempt >= MOST_RUNS_FOR_REQUEUE {
        let message = format!(
            "It called `scontrol requeue`, and has had {MOST_RUNS_FOR_REQUEUE} runs, which is the most."
        );
        return Outcome::new(Verdict::Aborted, ReasonCode::Requeued, message);
    }
    let message = "It called `scontrol requeue`, and starts again from the top.";
    Outcome::new(Verdict::Preempted, ReasonCode::Requeued, message)
}

/// Names a container as the cause of a run's failure. The server adds the last lines of its log.
pub fn blame(pod: &PodView, container: &Container) -> Failure {
    Failure {
        task: pod.task.name.clone(),
        container: container.name.clone(),
        reason: container.reason.as_deref().unwrap_or("Error").to_owned(),
        exit_code: container.exit_code,
        last_lines: Vec::new(),
    }
}
