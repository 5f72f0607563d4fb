//! The statuses that operators write, and what each means.

use super::*;

/// Reads `Created -Running Failed` as conditions in that order, where `-` marks one that is false.
fn conditions(words: &str) -> Value {
    let condition = |word: &str| json!({"type": word.trim_start_matches('-'), "status": if word.starts_with('-') { "False" } else { "True" }});
    json!({"conditions": Vec::from_iter(words.split_whitespace().map(condition))})
}

fn phase(runtime: &dyn Runtime, status: Value) -> String {
    format!("{:?}", runtime.status(&json!({"status": status})).phase)
        .split('(')
        .next()
        .unwrap()
        .to_lowercase()
}

#[test]
fn kubeflow_kinds_go_by_the_first_ending_and_never_by_the_last_condition() {
    for runtime in kinds::ALL
        .iter()
        .filter(|runtime| runtime.kind().api_version.starts_with("kubeflow.org/"))
    {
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
            assert_eq!(phase(*runtime, conditions(words)), expected, "{words}");
        }
        let status = |roles| {
            runtime.status(&json!({"status": changed(conditions("Running"), json!({"replicaStatuses": roles}))}))
        };
        assert!(
            status(json!({"Master": {}, "Worker": {"active": 2}})).active
                && status(json!({})).pods_ready
        );
        assert!(!status(json!({"Master": {"succeeded": 1}, "Worker": {}})).active);
    }
}

#[test]
fn jobs_and_sets_of_jobs_have_no_running_condition() {
    let (job, set, train) = (
        &kinds::job::Job as &dyn Runtime,
        &kinds::jobset::JobSet as &dyn Runtime,
        &kinds::trainjob::TrainJob as &dyn Runtime,
    );
    let ready = json!([{"name": "w", "ready": 1, "active": 1, "succeeded": 0, "failed": 0, "suspended": 0}]);
    for (runtime, status, expected) in [
        (job, conditions("SuccessCriteriaMet Complete"), "succeeded"),
        (job, conditions("FailureTarget Failed"), "failed"),
        (job, conditions("Suspended"), "suspended"),
        (
            job,
            changed(conditions("-Suspended"), json!({"active": 2, "ready": 0})),
            "pending",
        ),
        (job, json!({"active": 1, "ready": 1}), "running"),
        (set, json!({"replicatedJobsStatus": ready}), "running"),
        (set, conditions("Completed"), "succeeded"),
        (set, conditions("Failed"), "failed"),
        (set, conditions("RestartingJobSet"), "pending"),
        (set, conditions("-RestartingJobSet Failed"), "failed"),
        (set, conditions("Suspended"), "suspended"),
        (set, conditions("-Suspended"), "pending"),
        (train, json!({"jobsStatus": ready}), "running"),
        (train, conditions("Suspended"), "suspended"),
        (train, conditions("-Suspended Complete"), "succeeded"),
        (train, conditions("Failed"), "failed"),
    ] {
        assert_eq!(phase(runtime, status.clone()), expected, "{status}");
    }
}

#[test]
fn kinds_with_a_state_field_end_only_in_their_final_states() {
    for (deployment, job, expected) in [
        ("Complete", "SUCCEEDED", "succeeded"),
        ("Complete", "STOPPED", "failed"),
        ("Retrying", "FAILED", "pending"),
        ("Failed", "RUNNING", "failed"),
        ("ValidationFailed", "", "failed"),
        ("Running", "SUCCEEDED", "running"),
        ("Suspended", "", "suspended"),
    ] {
        assert_eq!(
            phase(
                &kinds::ray::RayJob,
                json!({"jobDeploymentStatus": deployment, "jobStatus": job})
            ),
            expected
        );
    }
    for (state, expected) in [
        ("COMPLETED", "succeeded"),
        ("SUBMISSION_FAILED", "pending"),
        ("FAILING", "running"),
        ("FAILED", "failed"),
        ("UNKNOWN", "pending"),
        ("SUSPENDED", "suspended"),
    ] {
        assert_eq!(
            phase(
                &kinds::spark::SparkApplication,
                json!({"applicationState": {"state": state}})
            ),
            expected
        );
    }
    for (state, expected) in [
        ("Succeeded", "succeeded"),
        ("Failed", "failed"),
        ("Error", "failed"),
        ("Running", "running"),
    ] {
        assert_eq!(
            phase(
                &kinds::workflow::Workflow,
                changed(conditions("-PodRunning Completed"), json!({"phase": state}))
            ),
            expected
        );
    }
    assert_eq!(
        kinds::workflow::Workflow
            .status(&json!({"spec": {"suspend": true}, "status": {"phase": "Running"}}))
            .phase,
        Phase::Suspended
    );
    for (state, expected) in [
        ("Completed", "succeeded"),
        ("Failed", "failed"),
        ("Starting", "pending"),
        ("Running", "running"),
    ] {
        assert_eq!(
            phase(&kinds::paddle_paddle::PaddleJob, json!({"phase": state})),
            expected
        );
    }
}
