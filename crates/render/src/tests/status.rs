//! Tests of the statuses that operators write, and of what each means.

use serde_json::{Value, json};

use super::support::changed;
use crate::kinds::job::Job;
use crate::kinds::jobset::JobSet;
use crate::kinds::paddle_paddle::PaddleJob;
use crate::kinds::ray::RayJob;
use crate::kinds::spark::SparkApplication;
use crate::kinds::trainjob::TrainJob;
use crate::kinds::workflow::Workflow;
use crate::{FailureCause, Phase, Runtime, kinds};

/// Reads `Created -Running Failed` as conditions in that order, where `-` marks one that is false.
fn conditions(words: &str) -> Value {
    let mut conditions = Vec::new();
    for word in words.split_whitespace() {
        conditions.push(match word.strip_prefix('-') {
            Some(name) => json!({"type": name, "status": "False"}),
            None => json!({"type": word, "status": "True"}),
        });
    }
    json!({"conditions": conditions})
}

#[track_caller]
fn assert_phase(runtime: &dyn Runtime, status: Value, expected: &str) {
    let phase = match runtime.status(&json!({"status": status})).phase {
        Phase::Pending => "pending",
        Phase::Running => "running",
        Phase::Suspended => "suspended",
        Phase::Succeeded => "succeeded",
        Phase::Failed(_) => "failed",
    };
    assert_eq!(phase, expected, "{}: {status}", runtime.kind().id());
}

fn kubeflow_runtimes() -> Vec<&'static dyn Runtime> {
    let mut runtimes = kinds::ALL.to_vec();
    runtimes.retain(|runtime| runtime.kind().api_version.starts_with("kubeflow.org/"));
    runtimes
}

/// Returns the counts of one replicated Job that is ready.
fn one_ready_job() -> Value {
    json!([{"name": "w", "ready": 1, "active": 1, "succeeded": 0, "failed": 0, "suspended": 0}])
}

#[test]
fn kubeflow_kinds_go_by_the_first_ending_and_never_by_the_last_condition() {
    for runtime in kubeflow_runtimes() {
        for (words, expected) in [
            ("", "pending"),
            ("Created", "pending"),
            ("Created Running", "running"),
            ("Created -Running Succeeded", "succeeded"),
            ("Created -Running Failed", "failed"),
            ("Created Restarting", "pending"),
            ("Created Restarting Failed", "failed"),
            ("Created -Running Suspended", "suspended"),
            ("Created Suspended -Running", "suspended"),
            ("Created -Running -Suspended", "pending"),
            ("Created -Suspended Running", "running"),
            ("Created Succeeded Restarting", "succeeded"),
            ("Created -Running Succeeded Failed", "succeeded"),
        ] {
            assert_phase(runtime, conditions(words), expected);
        }
    }
}

#[test]
fn kubeflow_kinds_are_active_while_any_role_has_active_pods() {
    for runtime in kubeflow_runtimes() {
        let status_with = |roles: Value| {
            let status = changed(conditions("Running"), json!({"replicaStatuses": roles}));
            runtime.status(&json!({"status": status}))
        };
        assert!(status_with(json!({"Master": {}, "Worker": {"active": 2}})).active);
        assert!(!status_with(json!({"Master": {"succeeded": 1}, "Worker": {}})).active);
        assert!(status_with(json!({})).pods_ready);
    }
}

#[test]
fn a_job_runs_once_a_pod_is_ready() {
    assert_phase(&Job, conditions("SuccessCriteriaMet Complete"), "succeeded");
    assert_phase(&Job, conditions("FailureTarget Failed"), "failed");
    assert_phase(&Job, conditions("Suspended"), "suspended");
    let starting = changed(conditions("-Suspended"), json!({"active": 2, "ready": 0}));
    assert_phase(&Job, starting, "pending");
    assert_phase(&Job, json!({"active": 1, "ready": 1}), "running");
}

#[test]
fn a_job_set_runs_once_its_jobs_are_ready() {
    assert_phase(
        &JobSet,
        json!({"replicatedJobsStatus": one_ready_job()}),
        "running",
    );
    assert_phase(&JobSet, conditions("Completed"), "succeeded");
    assert_phase(&JobSet, conditions("Failed"), "failed");
    assert_phase(&JobSet, conditions("RestartingJobSet"), "pending");
    assert_phase(&JobSet, conditions("-RestartingJobSet Failed"), "failed");
    assert_phase(&JobSet, conditions("Suspended"), "suspended");
    assert_phase(&JobSet, conditions("-Suspended"), "pending");
}

#[test]
fn a_train_job_runs_once_its_jobs_are_ready() {
    assert_phase(&TrainJob, json!({"jobsStatus": one_ready_job()}), "running");
    assert_phase(&TrainJob, conditions("Suspended"), "suspended");
    assert_phase(&TrainJob, conditions("-Suspended Complete"), "succeeded");
    assert_phase(&TrainJob, conditions("Failed"), "failed");
}

#[test]
fn a_ray_job_ends_only_when_its_deployment_does() {
    for (deployment, job, expected) in [
        ("Complete", "SUCCEEDED", "succeeded"),
        ("Complete", "STOPPED", "failed"),
        ("Retrying", "FAILED", "pending"),
        ("Failed", "RUNNING", "failed"),
        ("ValidationFailed", "", "failed"),
        ("Running", "SUCCEEDED", "running"),
        ("Suspended", "", "suspended"),
    ] {
        let status = json!({"jobDeploymentStatus": deployment, "jobStatus": job});
        assert_phase(&RayJob, status, expected);
    }
}

#[test]
fn a_failure_has_the_cause_that_its_controller_names() {
    let condition = |reason: &str, message: &str| {
        let failed =
            json!({"type": "Failed", "status": "True", "reason": reason, "message": message});
        json!({"conditions": [failed]})
    };
    let ray = |reason: &str, message: &str| json!({"jobDeploymentStatus": "Failed", "reason": reason, "message": message});
    let exited = |code: i32| {
        format!(
            "Job entrypoint command failed with exit code {code}, last available logs (truncated \
             to 20,000 chars):\nfailed with exit code 9"
        )
    };
    let too_long = "Job x has failed because it was active longer than specified deadline";
    let pytorch = kinds::find("kubeflow.org/v1", "PyTorchJob").unwrap();
    let late_step =
        json!({"type": "Pod", "phase": "Failed", "message": "Step exceeded its deadline"});
    let workflow =
        json!({"phase": "Failed", "message": "child 'a' failed", "nodes": {"a": late_step}});
    let cases: [(&dyn Runtime, Value, FailureCause); 7] = [
        (&Workflow, workflow, FailureCause::Deadline),
        (
            &Job,
            condition("DeadlineExceeded", ""),
            FailureCause::Deadline,
        ),
        (
            &Job,
            condition("BackoffLimitExceeded", ""),
            FailureCause::Other,
        ),
        (
            pytorch,
            condition("PyTorchJobFailed", too_long),
            FailureCause::Deadline,
        ),
        (&RayJob, ray("DeadlineExceeded", ""), FailureCause::Deadline),
        (
            &RayJob,
            ray("AppFailed", &exited(3)),
            FailureCause::ExitCode(3),
        ),
        (
            &RayJob,
            ray("AppFailed", &exited(-9)),
            FailureCause::ExitCode(137),
        ),
    ];
    for (runtime, status, expected) in cases {
        let Phase::Failed(failure) = runtime.status(&json!({"status": status})).phase else {
            panic!("not a failure: {status}");
        };
        assert_eq!(failure.cause, expected, "{status}");
    }
}

#[test]
fn a_spark_application_ends_only_in_its_final_states() {
    for (state, expected) in [
        ("COMPLETED", "succeeded"),
        ("SUBMISSION_FAILED", "pending"),
        ("FAILING", "running"),
        ("FAILED", "failed"),
        ("UNKNOWN", "pending"),
        ("SUSPENDED", "suspended"),
    ] {
        let status = json!({"applicationState": {"state": state}});
        assert_phase(&SparkApplication, status, expected);
    }
}

#[test]
fn a_workflow_goes_by_its_phase_and_not_by_its_conditions() {
    for (phase, expected) in [
        ("Succeeded", "succeeded"),
        ("Failed", "failed"),
        ("Error", "failed"),
        ("Running", "running"),
    ] {
        let status = changed(conditions("-PodRunning Completed"), json!({"phase": phase}));
        assert_phase(&Workflow, status, expected);
    }
    let suspended = json!({"spec": {"suspend": true}, "status": {"phase": "Running"}});
    assert_eq!(Workflow.status(&suspended).phase, Phase::Suspended);
}

#[test]
fn paddle_paddles_job_goes_by_its_phase() {
    for (phase, expected) in [
        ("Completed", "succeeded"),
        ("Failed", "failed"),
        ("Starting", "pending"),
        ("Running", "running"),
    ] {
        assert_phase(&PaddleJob, json!({"phase": phase}), expected);
    }
}
