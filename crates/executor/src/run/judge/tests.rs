//! Tables of objects as the cluster shows them, with what the judge has to make of them.

use std::collections::HashMap;
use std::sync::Arc;

use regatta_model::cluster::{PodIssues, SubmissionRules};
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_model::units::resources::Resources;
use regatta_render::{Completion, Json, Leaders, PodView};
use serde_json::{Value, json};

use super::issues::{self, Limit, SchedulingGrace};
use super::refusal::{self, Refusal};
use super::waiting::Patience;
use super::{Assessment, Evidence, Wait, assess};
use crate::backend::{Error, Warning};
use crate::cache::{Cache, uid_of};
use crate::fixtures::{
    NAMESPACE, at, deleting, exited_pod, job, kind_of, new_pod, reference_to, released_job, run_id,
    running_pod, scheduled_pod, succeeded_pod, unschedulable_pod, waiting_pod, warning, with,
};

/// A run as the judge is shown it.
struct Run {
    workload: Value,
    pods: Vec<Value>,
    removed_pods: Vec<Value>,
    completion: Completion,
    warnings: Vec<Warning>,
    charge: Resources,
    kueue: Option<&'static str>,
    last_output: HashMap<String, i64>,
}

/// Returns a Job whose pods are these, or that is to have one pod if there are none.
fn run(pods: Vec<Value>) -> Run {
    let count = pods.len().max(1) as u32;
    Run {
        workload: released_job(),
        pods,
        removed_pods: Vec::new(),
        completion: Completion {
            pods: Some(count),
            leaders: Some(Leaders::first("main", count)),
            gang: true,
            ..Completion::default()
        },
        warnings: Vec::new(),
        charge: Resources::default(),
        kueue: None,
        last_output: HashMap::new(),
    }
}

fn run_of(pod: Value) -> Run {
    run(vec![pod])
}

impl Run {
    fn with_workload(mut self, workload: Value) -> Self {
        self.workload = workload;
        self
    }

    fn with_condition(self, condition: &str, reason: &str) -> Self {
        let entry = json!({"type": condition, "status": "True", "reason": reason});
        self.with_workload(with(
            released_job(),
            json!({"status": {"conditions": [entry]}}),
        ))
    }

    fn with_removed_pod(mut self, pod: Value) -> Self {
        self.removed_pods.push(pod);
        self
    }

    fn with_warning(mut self, reason: &str, message: &str) -> Self {
        self.warnings.push(warning(reason, message));
        self
    }

    /// Leaves the outcome to the workload's status, as a success policy does.
    fn without_leaders(mut self) -> Self {
        self.completion.leaders = None;
        self
    }

    fn under_kueue(mut self) -> Self {
        self.kueue = Some("team");
        self
    }

    fn judge<T>(&self, weigh: impl FnOnce(&Evidence<'_>) -> T) -> T {
        let cache = Arc::new(Cache::default());
        let view = cache.subscribe(&run_id(), NAMESPACE);
        cache.put(kind_of(&self.workload), &self.workload);
        for pod in &self.pods {
            cache.put(kind_of(pod), pod);
        }
        for pod in &self.removed_pods {
            cache.put_removed(kind_of(pod), pod);
        }
        let objects = view.objects();
        let recorded = [reference_to(&self.workload)];
        let rules = SubmissionRules::default();
        weigh(&Evidence {
            objects: &objects,
            recorded: &recorded,
            completion: &self.completion,
            warnings: &self.warnings,
            charge: &self.charge,
            kueue: self.kueue,
            rules: &rules,
            last_output: &self.last_output,
        })
    }

    fn outcome(&self) -> Outcome {
        match self.judge(assess) {
            Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome) => outcome,
            other => panic!("the run is not over: {other:?}"),
        }
    }

    fn wait(&self) -> Wait {
        match self.judge(assess) {
            Assessment::Waiting(wait) => wait,
            other => panic!("the run is not waiting: {other:?}"),
        }
    }

    fn is_running(&self) -> bool {
        matches!(self.judge(assess), Assessment::Running { .. })
    }

    fn limit(&self, rules: &PodIssues, scheduling_grace: SchedulingGrace) -> Option<Limit> {
        let wait = self.wait();
        self.judge(|evidence| issues::limit(&wait, evidence, rules, scheduling_grace))
    }
}

fn failed_pod(index: u32, exit_code: i32, reason: &str) -> Value {
    exited_pod(index, exit_code, reason, 2)
}

/// Gives a pod as a whole a reason for having failed.
fn failed_as(pod: Value, reason: &str, message: &str) -> Value {
    let status = json!({"phase": "Failed", "reason": reason, "message": message});
    with(pod, json!({"status": status}))
}

/// Marks a pod as evicted at second 2.
fn evicted(pod: Value) -> Value {
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "EvictionByEvictionAPI",
        "lastTransitionTime": at(2),
    });
    with(pod, json!({"status": {"conditions": [condition]}}))
}

fn with_init_container(pod: Value, state: Value) -> Value {
    let patch = json!({
        "spec": {"initContainers": [{"name": "fetch"}]},
        "status": {"initContainerStatuses": [{"name": "fetch", "state": state}]},
    });
    with(pod, patch)
}

fn assert_outcomes(verdict: Verdict, cases: Vec<(Run, ReasonCode)>) {
    for (row, (run, code)) in cases.into_iter().enumerate() {
        let outcome = run.outcome();
        assert_eq!(outcome.verdict, verdict, "row {row}: {outcome:?}");
        assert_eq!(outcome.reason.code, code, "row {row}: {outcome:?}");
    }
}

fn assert_waits(patience: Patience, cases: Vec<(Run, ReasonCode)>) {
    for (row, (run, code)) in cases.into_iter().enumerate() {
        let wait = run.wait();
        assert_eq!(wait.patience, patience, "row {row}: {wait:?}");
        assert_eq!(wait.reason.code, code, "row {row}: {wait:?}");
    }
}

#[test]
fn a_run_succeeds_through_its_leaders_or_its_workload() {
    let cases = vec![
        (run_of(succeeded_pod(0)), ReasonCode::Succeeded),
        (
            run(vec![succeeded_pod(0), succeeded_pod(1)]),
            ReasonCode::Succeeded,
        ),
        (
            run(vec![]).with_condition("Complete", ""),
            ReasonCode::Succeeded,
        ),
    ];
    assert_outcomes(Verdict::Succeeded, cases);
}

#[test]
fn what_the_program_did_is_a_failure() {
    let disk = "Pod ephemeral local storage usage exceeds the total limit";
    let killed = || failed_pod(0, 137, "Error");
    let cases = vec![
        (run_of(failed_pod(0, 3, "Error")), ReasonCode::Failed),
        (run_of(killed()), ReasonCode::Killed),
        (
            run_of(failed_pod(0, 137, "OOMKilled")),
            ReasonCode::OutOfMemory,
        ),
        (
            run_of(failed_pod(0, 0, "OOMKilled")),
            ReasonCode::OutOfMemory,
        ),
        (
            run_of(failed_pod(0, 128, "StartError")),
            ReasonCode::StartError,
        ),
        (
            run_of(failed_as(killed(), "Evicted", disk)),
            ReasonCode::OutOfDisk,
        ),
        (
            run_of(failed_as(killed(), "DeadlineExceeded", "")),
            ReasonCode::Timeout,
        ),
        (
            run(vec![running_pod(0), failed_pod(1, 1, "Error")]),
            ReasonCode::Failed,
        ),
        (
            run(vec![]).with_condition("Failed", "DeadlineExceeded"),
            ReasonCode::Timeout,
        ),
    ];
    assert_outcomes(Verdict::Failed, cases);
}

#[test]
fn what_the_cluster_did_is_an_interruption_even_if_the_program_exits_zero() {
    let killed = || failed_pod(0, 137, "Error");
    let cases = vec![
        (run_of(evicted(killed())), ReasonCode::Evicted),
        (
            run_of(evicted(succeeded_pod(0))).with_condition("Complete", ""),
            ReasonCode::Evicted,
        ),
        (
            run_of(deleting(succeeded_pod(0), at(1))),
            ReasonCode::PodDeleted,
        ),
        (
            run(vec![]).with_removed_pod(running_pod(0)),
            ReasonCode::PodDeleted,
        ),
        (
            run_of(failed_as(killed(), "Terminated", "shutdown")),
            ReasonCode::PodLost,
        ),
        (
            run_of(failed_pod(0, 137, "ContainerStatusUnknown")),
            ReasonCode::PodLost,
        ),
        (
            run(vec![]).with_condition("Failed", "BackoffLimitExceeded"),
            ReasonCode::Missing,
        ),
    ];
    assert_outcomes(Verdict::Interrupted, cases);
}

#[test]
fn a_deleted_workload_aborts_its_run_and_a_suspended_one_is_preempted() {
    let deleted = run_of(running_pod(0)).with_workload(deleting(job(), at(1)));
    assert_outcomes(Verdict::Aborted, vec![(deleted, ReasonCode::Deleted)]);
    let suspended = run_of(deleting(running_pod(0), at(1))).with_condition("Suspended", "");
    assert_outcomes(Verdict::Preempted, vec![(suspended, ReasonCode::Preempted)]);
}

#[test]
fn a_controllers_verdict_outranks_the_pods_that_it_deleted() {
    let deleted = |index| deleting(failed_pod(index, 143, "Error"), at(1));
    for condition in ["FailureTarget", "Failed"] {
        let late = run_of(deleted(0)).with_condition(condition, "DeadlineExceeded");
        assert_outcomes(Verdict::Failed, vec![(late, ReasonCode::Timeout)]);
    }
    for condition in ["SuccessCriteriaMet", "Complete"] {
        let led = run(vec![succeeded_pod(0), deleted(1)])
            .without_leaders()
            .with_condition(condition, "SuccessPolicy");
        assert_outcomes(Verdict::Succeeded, vec![(led, ReasonCode::Succeeded)]);
    }
}

#[test]
fn a_program_that_exits_zero_at_its_pods_deadline_has_failed() {
    let cut_short = failed_as(succeeded_pod(0), "DeadlineExceeded", "");
    assert_outcomes(
        Verdict::Failed,
        vec![(run_of(cut_short), ReasonCode::Timeout)],
    );

    // The kubelet reports the exit code a moment before it gives the pod's own verdict.
    let undecided = with(
        succeeded_pod(0),
        json!({"spec": {"activeDeadlineSeconds": 2}, "status": {"phase": "Running"}}),
    );
    assert!(run_of(undecided).is_running());
}

#[test]
fn a_gang_has_failed_once_the_kubelet_restarts_one_of_its_programs() {
    let status = json!({
        "name": "main",
        "restartCount": 1,
        "state": {"running": {"startedAt": at(3)}},
        "lastState": {"terminated": {"exitCode": 3, "reason": "Error", "finishedAt": at(2)}},
    });
    let restarted = with(
        running_pod(0),
        json!({"spec": {"restartPolicy": "OnFailure"}, "status": {"containerStatuses": [status]}}),
    );
    let mut run = run_of(restarted);
    assert_eq!(run.outcome().exit_code, Some(3));
    run.completion.gang = false;
    assert!(run.is_running());
}

#[test]
fn a_job_that_tolerates_failed_indexes_fails_only_when_its_controller_says_so() {
    let mut shards = run(vec![failed_pod(0, 3, "Error"), running_pod(1)]).without_leaders();
    shards.completion.outlives_failures = true;
    assert!(shards.is_running());
    let ended = shards.with_condition("Failed", "FailedIndexes");
    assert_eq!(ended.outcome().exit_code, Some(3));
}

#[test]
fn a_job_that_tolerates_failed_indexes_is_still_interrupted_by_an_eviction() {
    let pods = vec![
        failed_pod(0, 3, "Error"),
        evicted(exited_pod(1, 143, "Error", 3)),
    ];
    let mut shards = run(pods).without_leaders();
    shards.completion.outlives_failures = true;
    assert_outcomes(Verdict::Interrupted, vec![(shards, ReasonCode::Evicted)]);
}

#[test]
fn a_gang_is_interrupted_before_its_operator_or_kubelet_can_start_a_program_again() {
    let kind = json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob"});
    let under_trainer = |pod| run_of(pod).with_workload(with(released_job(), kind.clone()));
    let draining = deleting(evicted(running_pod(0)), at(2));
    let status = json!({
        "name": "main",
        "restartCount": 1,
        "state": {"running": {"startedAt": at(3)}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}},
    });
    let lost = with(
        running_pod(0),
        json!({"spec": {"restartPolicy": "OnFailure"}, "status": {"containerStatuses": [status]}}),
    );
    let cases = vec![
        (under_trainer(draining.clone()), ReasonCode::Evicted),
        (under_trainer(lost), ReasonCode::PodLost),
    ];
    assert_outcomes(Verdict::Interrupted, cases);
    assert!(run_of(draining).is_running());
}

#[test]
fn an_index_is_finished_only_when_all_containers_of_its_pod_are() {
    let with_helper = |phase: &str, state: Value| {
        let mut pod = succeeded_pod(0);
        pod["spec"]["containers"].push(json!({"name": "upload"}));
        pod["status"]["containerStatuses"].push(json!({"name": "upload", "state": state}));
        pod["status"]["phase"] = phase.into();
        PodView::of(&pod, &run_id()).task.completed
    };
    assert!(with_helper(
        "Succeeded",
        json!({"terminated": {"exitCode": 0}})
    ));
    assert!(!with_helper(
        "Failed",
        json!({"terminated": {"exitCode": 1}})
    ));
    assert!(!with_helper("Running", json!({"running": {}})));
}

#[test]
fn a_failure_names_the_container_the_exit_code_and_the_memory_limit() {
    let init_failed = json!({"terminated": {"exitCode": 4, "reason": "Error"}});
    let cases = [
        (
            failed_pod(0, 3, "Error"),
            "The container main exited with code 3 (Error).",
        ),
        (
            failed_pod(0, 137, "OOMKilled"),
            "ran out of memory (its limit is 32Mi)",
        ),
        (
            failed_pod(0, 137, "Error"),
            "killed with exit code 137, possibly out of memory",
        ),
        (
            with_init_container(waiting_pod(0, "PodInitializing"), init_failed),
            "The init container fetch exited with code 4 (Error).",
        ),
    ];
    for (pod, words) in cases {
        let message = run_of(pod).outcome().reason.message;
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn the_rank_that_failed_first_is_blamed() {
    let blamed = |run: Run| run.outcome().failure.unwrap().task;
    let in_turn = run(vec![
        exited_pod(0, 1, "Error", 5),
        exited_pod(1, 1, "Error", 4),
    ]);
    assert_eq!(blamed(in_turn), "main-1");

    let mut together = run(vec![failed_pod(0, 1, "Error"), failed_pod(1, 1, "Error")]);
    together.last_output = HashMap::from([
        (uid_of(&new_pod(0)).to_owned(), 20),
        (uid_of(&new_pod(1)).to_owned(), 10),
    ]);
    assert_eq!(blamed(together), "main-1");

    let beside_an_eviction = run(vec![
        failed_pod(0, 1, "Error"),
        evicted(failed_pod(1, 1, "Error")),
    ]);
    assert_eq!(
        beside_an_eviction.outcome().reason.code,
        ReasonCode::Evicted
    );
}

#[test]
fn outside_a_gang_the_failure_that_was_not_outlived_is_blamed() {
    let steps = vec![
        exited_pod(0, 3, "Error", 2),
        exited_pod(1, 7, "Error", 9),
        succeeded_pod(2),
    ];
    let mut workflow = run(steps).without_leaders().with_condition("Failed", "");
    workflow.completion.gang = false;
    assert_eq!(workflow.outcome().exit_code, Some(7));
}

#[test]
fn a_rank_spoils_the_leaders_result_only_if_it_fails_before_the_leader_finishes() {
    for (failed_at, verdict) in [(1, Verdict::Failed), (3, Verdict::Succeeded)] {
        let mut led = run(vec![succeeded_pod(0), exited_pod(1, 1, "Error", failed_at)]);
        led.completion.leaders = Some(Leaders::first("main", 1));
        assert_eq!(led.outcome().verdict, verdict);
    }
}

#[test]
fn a_run_goes_on_while_it_may_still_succeed() {
    assert!(run_of(running_pod(0)).is_running());
    assert!(run_of(evicted(running_pod(0))).is_running());
    assert!(run(vec![succeeded_pod(0), running_pod(1)]).is_running());

    let deleted = run_of(deleting(running_pod(0), at(1)));
    assert!(
        deleted
            .with_condition("FailureTarget", "BackoffLimitExceeded")
            .is_running()
    );

    let mut elastic = run(vec![running_pod(0), failed_pod(1, 1, "Error")]);
    elastic.completion.gang = false;
    assert!(elastic.is_running());
}

#[test]
fn spawned_pods_are_held_to_the_charge_with_a_margin() {
    let charged = |memory: &str| {
        let mut spawning = run_of(running_pod(0));
        spawning.completion.spawned = Some(String::new());
        spawning.charge = serde_json::from_value(json!({"memory": memory})).unwrap();
        spawning
    };
    // The pod asks for 32Mi.
    assert!(charged("26Mi").is_running());
    assert_outcomes(
        Verdict::Aborted,
        vec![(charged("25Mi"), ReasonCode::OverCharge)],
    );
}

#[test]
fn what_can_never_start_gets_no_grace() {
    let refused = run(vec![]).with_warning("FailedCreate", "violates PodSecurity");
    let cases = vec![
        (
            run_of(waiting_pod(0, "InvalidImageName")),
            ReasonCode::ImagePull,
        ),
        (refused, ReasonCode::PodRefused),
    ];
    assert_waits(Patience::None, cases);
}

#[test]
fn what_someone_may_yet_provide_gets_the_start_grace() {
    let pytorch_job = with(
        job(),
        json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}),
    );
    let no_account = run(vec![]).with_warning("FailedCreate", "is forbidden: no such account");
    let most_pressing = run(vec![unschedulable_pod(0), waiting_pod(1, "ErrImagePull")]);
    let cases = vec![
        (
            run_of(waiting_pod(0, "ImagePullBackOff")),
            ReasonCode::ImagePull,
        ),
        (
            run_of(waiting_pod(0, "CreateContainerConfigError")),
            ReasonCode::ContainerConfig,
        ),
        (
            run(vec![]).with_workload(pytorch_job),
            ReasonCode::OperatorSilent,
        ),
        (no_account, ReasonCode::PodRefused),
        (most_pressing, ReasonCode::ImagePull),
    ];
    assert_waits(Patience::Start, cases);
}

#[test]
fn trouble_with_volumes_and_nodes_is_told_apart() {
    let creating = || run_of(waiting_pod(0, "ContainerCreating"));
    let no_volume = creating().with_warning("FailedMount", "no such claim");
    assert_waits(Patience::Mount, vec![(no_volume, ReasonCode::Volume)]);

    let no_network = creating().with_warning("FailedCreatePodSandBox", "no address");
    let cases = vec![
        (no_network, ReasonCode::Sandbox),
        (run_of(scheduled_pod(0)), ReasonCode::Creating),
    ];
    assert_waits(Patience::Node, cases);

    let cases = vec![
        (run(vec![]), ReasonCode::Creating),
        (run_of(new_pod(0)), ReasonCode::Creating),
        (
            run(vec![running_pod(0), unschedulable_pod(1)]),
            ReasonCode::Unschedulable,
        ),
        (
            run(vec![]).with_warning("FailedCreate", "timed out"),
            ReasonCode::PodsMissing,
        ),
    ];
    assert_waits(Patience::Scheduling, cases);
}

#[test]
fn what_is_only_slow_is_waited_for_without_a_limit() {
    let fetching = with_init_container(waiting_pod(0, "PodInitializing"), json!({"running": {}}));
    let over_quota = run(vec![]).with_warning("FailedCreate", "is forbidden: exceeded quota");
    let cases = vec![
        (
            run_of(waiting_pod(0, "ContainerCreating")),
            ReasonCode::Creating,
        ),
        (run_of(fetching), ReasonCode::Initialising),
        (over_quota, ReasonCode::NamespaceQuota),
        (
            run(vec![]).with_workload(job()).under_kueue(),
            ReasonCode::Kueue,
        ),
    ];
    assert_waits(Patience::Endless, cases);
}

#[test]
fn the_scheduling_grace_can_be_waived() {
    let rules = PodIssues::default();
    let waiting = run_of(unschedulable_pod(0));
    let limit = waiting.limit(&rules, SchedulingGrace::Applies).unwrap();
    assert_eq!(limit.grace, rules.scheduling_grace);
    assert!(waiting.limit(&rules, SchedulingGrace::Waived).is_none());
}

#[test]
fn a_clusters_checks_come_before_the_built_in_rules() {
    let checks = json!([
        {"waiting": "^ErrImagePull", "action": "wait"},
        {"waiting": "^CreateContainerConfigError", "after": "5s", "action": "retry"},
        {"event": "^FailedScheduling: .*Insufficient", "action": "fail"},
        {"failure": "code 79", "action": "retry"},
    ]);
    let rules: PodIssues = serde_json::from_value(json!({"checks": checks})).unwrap();
    let limit_of = |run: Run| run.limit(&rules, SchedulingGrace::Applies);

    assert!(limit_of(run_of(waiting_pod(0, "ErrImagePull"))).is_none());

    let retried = limit_of(run_of(waiting_pod(0, "CreateContainerConfigError"))).unwrap();
    assert_eq!(retried.grace.0.as_secs(), 5);
    assert_eq!(retried.outcome.verdict, Verdict::Interrupted);

    let large = run_of(unschedulable_pod(0)).with_warning("FailedScheduling", "Insufficient cpu");
    let failed = limit_of(large).unwrap();
    assert_eq!(failed.outcome.verdict, Verdict::Aborted);
    assert_eq!(
        failed.outcome.reason.message,
        "It cannot start. Its pod is waiting for a node: No room. \
         (FailedScheduling: Insufficient cpu)"
    );

    let known = issues::reconsider(run_of(failed_pod(0, 79, "Error")).outcome(), &rules);
    assert_eq!(known.verdict, Verdict::Interrupted);
    assert_eq!(known.reason.code, ReasonCode::KnownFault);
    let other = issues::reconsider(run_of(failed_pod(0, 3, "Error")).outcome(), &rules);
    assert_eq!(other.verdict, Verdict::Failed);
}

#[test]
fn refusals_are_told_apart_by_their_message_and_then_by_their_kind() {
    let rules = json!({"recoverableErrors": ["maintenance"], "fatalErrors": ["banned"]});
    let rules: SubmissionRules = serde_json::from_value(rules).unwrap();
    let forbidden = |message: &str| Error::Forbidden(message.to_owned());
    let cases = [
        (Error::Invalid("bad name".to_owned()), Refusal::Fatal),
        (Error::Unavailable("down".to_owned()), Refusal::Recoverable),
        (forbidden("no such account"), Refusal::Doubtful),
        (forbidden("exceeded quota: pods"), Refusal::Quota),
        (forbidden("limit to request ratio"), Refusal::Fatal),
        (forbidden("admission webhook a.b denied it"), Refusal::Fatal),
        (forbidden("banned"), Refusal::Fatal),
        (forbidden("banned during maintenance"), Refusal::Recoverable),
    ];
    for (error, expected) in cases {
        assert_eq!(refusal::of_call(&error, &rules), expected, "{error}");
    }
}
