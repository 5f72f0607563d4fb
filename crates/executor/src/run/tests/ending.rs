//! Observing a running run, and tearing it down.

use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::protocol::Ack;
use regatta_model::reason::ReasonCode;
use regatta_model::units::duration::Period;
use regatta_render::kinds::POD;
use regatta_render::metadata::ROLE_LABEL;
use serde_json::{Value, json};

use super::harness::{AN_HOUR, Harness, cancelled, lease, pass_seconds};
use crate::backend::Error;
use crate::backend::scripted::Call;
use crate::backend::scripted::Event::{Deleted, Ended, LogStored, PodForced, PodStopped};
use crate::fixtures::{
    at, deleting, exited_pod, new_pod, reference_to, released_job, running_pod, scheduled_pod,
    succeeded_pod, waiting_pod, with,
};

#[tokio::test(start_paused = true)]
async fn a_run_that_ends_by_itself_is_reported_before_its_objects_are_deleted() {
    let cases = [
        (succeeded_pod(0), Verdict::Succeeded, ReasonCode::Succeeded),
        (
            exited_pod(0, 3, "Error", 2),
            Verdict::Failed,
            ReasonCode::Failed,
        ),
    ];
    for (pod, verdict, code) in cases {
        let mut harness = Harness::running(lease()).await;
        harness.cluster.put(pod);
        harness.assert_ends(verdict, code, 2).await;
        assert_eq!(harness.events(), [LogStored, Ended, Deleted]);
        assert!(harness.are_logs_complete());
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_has_its_log_stored_before_its_objects_are_deleted() {
    let mut harness = Harness::running(lease()).await;
    harness.order_stop(cancelled());
    harness
        .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 2)
        .await;
    assert_eq!(harness.events(), [PodStopped, LogStored, Deleted, Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_cancelled_as_it_starts_leaves_a_gap_only_if_no_watch_saw_it_go() {
    for (is_watch_stuck, expected) in [
        (false, vec![PodStopped, Deleted, Ended]),
        (true, vec![PodStopped, Deleted, LogStored, Ended]),
    ] {
        let mut harness = Harness::new();
        harness.start(lease()).await;
        harness.cluster.put(scheduled_pod(0));
        pass_seconds(1).await;
        harness.cluster.script.lock().is_kubelet_stuck = true;
        harness.cluster.script.lock().is_watch_stuck = is_watch_stuck;
        harness.order_stop(cancelled());
        pass_seconds(1).await;
        harness.cluster.remove(&harness.cluster.all(POD)[0]);
        harness.finish().await;
        assert!(
            harness.events().ends_with(&expected),
            "{:?}",
            harness.events()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_objects_went_during_a_takeover_gets_a_gap() {
    let mut harness = Harness::new();
    let mut stopping = lease();
    stopping.objects = vec![reference_to(&released_job())];
    stopping.outcome = Some(cancelled());
    harness.start(stopping).await;
    harness.finish().await;
    assert_eq!(harness.events(), [LogStored, Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_could_make_another_pod_is_deleted_before_its_pod_is_stopped() {
    let container = json!({"name": "main", "image": "busybox"});
    let manifest = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"completions": 3, "template": {"spec": {"containers": [container]}}},
    });
    let spec = json!({"manifest": manifest, "resources": {"cpu": "1", "memory": "1Gi"}});
    let mut in_turn = lease();
    in_turn.spec = serde_json::from_value(spec).unwrap();
    let mut under_kueue = lease();
    under_kueue.run_settings.kueue = Some("team".to_owned());

    for lease in [in_turn, under_kueue] {
        let mut harness = Harness::running(lease).await;
        harness.cluster.put(released_job());
        // A passing error must not change the order.
        harness.fail(Call::Delete, Error::Unavailable("busy".to_owned()));
        harness.order_stop(cancelled());
        pass_seconds(1).await;
        harness.cluster.script.lock().failures.clear();
        harness
            .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 3)
            .await;
        assert_eq!(harness.events(), [Deleted, PodStopped, LogStored, Ended]);
        assert!(harness.are_logs_complete());
        assert!(harness.cluster.all(POD).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_program_gets_all_of_its_timeout_and_is_then_stopped() {
    let mut limited = lease();
    limited.spec.timeout = Some(Period::seconds(100));
    let mut harness = Harness::running(limited).await;
    harness
        .assert_ends(Verdict::Failed, ReasonCode::Timeout, 101)
        .await;
    assert_eq!(harness.events(), [PodStopped, LogStored, Deleted, Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_run_on_an_unreachable_node_says_so_and_is_interrupted_after_its_grace() {
    let mut harness = Harness::running(lease()).await;
    harness.cluster.script.lock().is_kubelet_stuck = true;
    harness.cluster.script.lock().node_unreachable_since = Some(at(2));
    pass_seconds(60).await;
    assert_eq!(harness.shown_code(), ReasonCode::NodeUnreachable);
    harness
        .assert_ends(Verdict::Interrupted, ReasonCode::NodeLost, 242)
        .await;
    assert!(harness.events().contains(&PodForced));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_stuck_terminating_is_forced_after_its_grace() {
    let mut harness = Harness::running(lease()).await;
    harness.cluster.script.lock().is_kubelet_stuck = true;
    harness.cluster.put(deleting(running_pod(0), at(2)));
    // The pod's own grace period is 30 seconds, and `terminatingGrace` is 60.
    harness
        .assert_ends(Verdict::Interrupted, ReasonCode::StuckTerminating, 92)
        .await;
    assert!(harness.events().contains(&PodForced));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_stop_is_deleted_and_then_forced() {
    let mut harness = Harness::running(lease()).await;
    harness.cluster.script.lock().is_kubelet_stuck = true;
    harness.order_stop(cancelled());
    // The kubelet gets 45 seconds to stop the pod, and then 90 to confirm its deletion.
    pass_seconds(44).await;
    assert_eq!(harness.events(), [PodStopped]);
    harness
        .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 137)
        .await;
    assert_eq!(
        harness.events(),
        [PodStopped, Deleted, PodForced, LogStored, Ended]
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_pod_cannot_be_removed_is_not_run_again() {
    let mut harness = Harness::running(lease()).await;
    harness.fail(Call::Patch, Error::Forbidden("no".to_owned()));
    harness.fail(Call::Delete, Error::Forbidden("no".to_owned()));
    let preempted = Outcome::new(Verdict::Preempted, ReasonCode::Preempted, "It made way.");
    harness.order_stop(preempted);
    // Stopping the pod is tried for 45 seconds, and deleting its Job for 60.
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::LeftRunning, 107)
        .await;
    assert_eq!(harness.events(), [Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_becomes_obsolete_while_stopping_is_left_to_the_sweeper() {
    let mut harness = Harness::running(lease()).await;
    harness.server.script.lock().answer = Some(Ack::Obsolete);
    harness.order_stop(cancelled());
    harness.finish().await;
    assert!(harness.events().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_log_cannot_be_stored_ends_at_the_drain_deadline() {
    let mut harness = Harness::running(lease()).await;
    harness.server.script.lock().fails_logs = true;
    harness.cluster.put(succeeded_pod(0));
    // The deadline is five times `logDrain`.
    harness
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, 300)
        .await;
    assert!(!harness.are_logs_complete());
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_server_does_not_count_towards_the_drain_deadline() {
    let mut harness = Harness::running(lease()).await;
    harness.server.script.lock().fails_logs = true;
    harness.stop_answering_claims();
    harness.cluster.put(succeeded_pod(0));
    pass_seconds(AN_HOUR).await;
    assert!(harness.events().is_empty());

    harness.server.script.lock().fails_logs = false;
    harness
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, AN_HOUR)
        .await;
    assert!(harness.are_logs_complete());
}

fn as_worker(pod: Value) -> Value {
    with(pod, json!({"metadata": {"labels": {ROLE_LABEL: "worker"}}}))
}

/// Returns a harness at second 1 of a training job whose leader has just succeeded.
async fn leader_succeeded_beside(rank: Value) -> Harness {
    let spec = json!({
        "image": "busybox",
        "command": "true",
        "framework": "pytorch",
        "operator": "never",
        "replicas": 2,
        "peerTimeout": "100s",
        "resources": {"cpu": "1", "memory": "1Gi"},
    });
    let mut training = lease();
    training.spec = serde_json::from_value(spec).unwrap();
    let mut harness = Harness::new();
    harness.start(training).await;
    harness.cluster.put(as_worker(rank));
    harness.cluster.put(as_worker(succeeded_pod(0)));
    harness
}

#[tokio::test(start_paused = true)]
async fn a_rank_whose_start_is_reported_after_its_leaders_end_gets_the_peer_timeout() {
    let mut harness = leader_succeeded_beside(waiting_pod(1, "ContainerCreating")).await;
    pass_seconds(3).await;
    harness.cluster.put(as_worker(running_pod(1)));
    harness
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, 101)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_rank_that_does_not_start_is_not_waited_for_as_long() {
    let mut pulling = leader_succeeded_beside(waiting_pod(1, "ContainerCreating")).await;
    pulling
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, 11)
        .await;
    let mut without_node = leader_succeeded_beside(new_pod(1)).await;
    without_node
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, 0)
        .await;
}
