//! Launching, adopting and releasing a run, and waiting for its pod to start.

use std::time::Duration;

use regatta_model::job::run::Verdict;
use regatta_model::protocol::{Ack, Lease};
use regatta_model::reason::ReasonCode;
use regatta_render::kinds;
use regatta_render::metadata::INSTALLATION_LABEL;
use serde_json::{Value, json};

use super::harness::{AN_HOUR, Harness, cancelled, lease, pass_seconds};
use crate::backend::Error;
use crate::backend::scripted::Call;
use crate::backend::scripted::Event::{Created, Deleted, Ended, LogStored, Recorded, Released};
use crate::fixtures::{
    job, reference_to, released_job, running_pod, scheduled_pod, succeeded_pod, unschedulable_pod,
    waiting_pod, warning, with,
};

fn is_held_back(harness: &Harness) -> bool {
    let jobs = harness.cluster.all(kinds::job::KIND);
    jobs[0]["spec"]["suspend"].as_bool().unwrap()
}

/// Returns the lease of a run whose Job an earlier driver has recorded.
fn recorded_lease() -> Lease {
    Lease {
        objects: vec![reference_to(&job())],
        ..lease()
    }
}

/// Returns a harness whose run has been released, and has got this pod at second 1.
async fn with_pod(pod: Value) -> Harness {
    let mut harness = Harness::new();
    harness.start(lease()).await;
    harness.cluster.put(pod);
    harness
}

#[tokio::test(start_paused = true)]
async fn a_workload_is_held_back_until_it_is_recorded() {
    let mut harness = Harness::new();
    harness.server.script.lock().report_delay = Duration::from_secs(10);
    harness.start(lease()).await;
    assert_eq!(harness.events(), [Created]);
    assert!(is_held_back(&harness));

    pass_seconds(10).await;
    assert_eq!(harness.events(), [Created, Recorded, Released]);
    assert!(!is_held_back(&harness));
}

#[tokio::test(start_paused = true)]
async fn a_run_is_in_the_backlog_until_it_has_a_pod() {
    let mut harness = Harness::new();
    harness.start(lease()).await;
    assert_eq!(harness.backlog(), 1);
    harness.cluster.put(scheduled_pod(0));
    pass_seconds(1).await;
    assert_eq!(harness.backlog(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_stopped_before_its_launch_creates_nothing() {
    let mut harness = Harness::new();
    let stopped = Lease {
        outcome: Some(cancelled()),
        ..lease()
    };
    harness.start(stopped).await;
    harness
        .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 0)
        .await;
    assert_eq!(harness.events(), [Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_stopped_during_creation_is_never_released() {
    let mut harness = Harness::new();
    harness.cluster.script.lock().create_delay = Duration::from_secs(10);
    harness.start(lease()).await;
    harness.order_stop(cancelled());
    harness
        .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 10)
        .await;
    assert_eq!(harness.events(), [Created, Recorded, Deleted, Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_in_the_answer_to_the_record_prevents_the_release() {
    let mut harness = Harness::new();
    harness.server.script.lock().answer = Some(Ack::Stop(Box::new(cancelled())));
    harness.start(lease()).await;
    harness
        .assert_ends(Verdict::Cancelled, ReasonCode::Cancelled, 0)
        .await;
    assert_eq!(harness.events(), [Created, Recorded, Deleted, Ended]);
}

#[tokio::test(start_paused = true)]
async fn an_obsolete_run_is_left_held_back_for_the_sweeper() {
    let mut harness = Harness::new();
    harness.server.script.lock().answer = Some(Ack::Obsolete);
    harness.start(lease()).await;
    harness.finish().await;
    assert_eq!(harness.events(), [Created]);
    assert!(is_held_back(&harness));
}

#[tokio::test(start_paused = true)]
async fn a_workload_that_was_created_but_never_recorded_is_found_again() {
    let mut harness = Harness::new();
    harness.cluster.put(job());
    harness.start(lease()).await;
    assert_eq!(harness.events(), [Recorded, Released]);
}

#[tokio::test(start_paused = true)]
async fn another_object_of_the_same_name_is_left_alone() {
    let mut harness = Harness::new();
    let foreign = json!({"metadata": {"labels": {INSTALLATION_LABEL: "another"}}});
    harness.cluster.put(with(job(), foreign));
    harness.start(lease()).await;
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::Refused, 0)
        .await;
    assert_eq!(harness.events(), [Ended]);
    assert!(is_held_back(&harness));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_passes_only_delays_the_run() {
    let quota = "exceeded quota: pods".to_owned();
    let cases = [
        (
            Error::Unavailable("down".to_owned()),
            590,
            ReasonCode::ClusterUnavailable,
        ),
        (
            Error::Forbidden("not yet".to_owned()),
            110,
            ReasonCode::Refused,
        ),
        (
            Error::Throttled("busy".to_owned()),
            AN_HOUR,
            ReasonCode::ClusterUnavailable,
        ),
        (Error::Forbidden(quota), AN_HOUR, ReasonCode::NamespaceQuota),
    ];
    for (error, seconds, code) in cases {
        let mut harness = Harness::new();
        harness.fail(Call::Create, error);
        harness.start(lease()).await;
        pass_seconds(seconds).await;
        assert_eq!(harness.shown_code(), code);
        assert_eq!(harness.backlog(), 0, "{code}");

        harness.cluster.script.lock().failures.clear();
        pass_seconds(10).await;
        assert_eq!(harness.events(), [Created, Recorded, Released], "{code}");
        harness.order_stop(cancelled());
        harness.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_lasts_ends_the_run_after_its_grace() {
    let why = || "no".to_owned();
    let cases = [
        (
            Error::Invalid(why()),
            Verdict::Aborted,
            ReasonCode::Refused,
            0,
        ),
        (
            Error::Forbidden(why()),
            Verdict::Aborted,
            ReasonCode::Refused,
            120,
        ),
        (
            Error::Unavailable(why()),
            Verdict::Returned,
            ReasonCode::ClusterUnavailable,
            600,
        ),
    ];
    for (error, verdict, code, second) in cases {
        let mut harness = Harness::new();
        harness.fail(Call::Create, error);
        harness.start(lease()).await;
        harness.assert_ends(verdict, code, second).await;
        assert_eq!(harness.events(), [Ended]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_whose_release_may_have_got_through_is_never_given_back() {
    let mut harness = Harness::new();
    harness.fail(Call::Patch, Error::Unavailable("timed out".to_owned()));
    harness.start(lease()).await;
    pass_seconds(AN_HOUR).await;
    assert_eq!(harness.shown_code(), ReasonCode::ClusterUnavailable);
    assert_eq!(harness.events(), [Created, Recorded]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_dry_run_shows_to_be_refused_ends_the_run_at_once() {
    let mut harness = Harness::new();
    let error = Error::Forbidden("violates PodSecurity".to_owned());
    harness.fail(Call::DryRun, error);
    harness.start(lease()).await;
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::PodRefused, 0)
        .await;
    assert_eq!(harness.events(), [Created, Deleted, Ended]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_releases_a_recorded_workload_and_creates_nothing() {
    let mut harness = Harness::new();
    harness.cluster.put(job());
    harness.start(recorded_lease()).await;
    assert_eq!(harness.events(), [Released]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_follows_a_running_run_to_its_end() {
    let mut harness = Harness::new();
    harness.cluster.put(released_job());
    harness.cluster.put(running_pod(0));
    let released = Lease {
        released: true,
        ..recorded_lease()
    };
    harness.start(released).await;
    assert_eq!(harness.shown_code(), ReasonCode::Running);

    // The Job has no status, so only the recovered completion rule can end the run.
    harness.cluster.put(succeeded_pod(0));
    harness
        .assert_ends(Verdict::Succeeded, ReasonCode::Succeeded, 1)
        .await;
    assert_eq!(harness.events(), [LogStored, Ended, Deleted]);
}

#[tokio::test(start_paused = true)]
async fn a_successor_does_not_create_a_recorded_workload_again() {
    let mut harness = Harness::new();
    harness.start(recorded_lease()).await;
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::Missing, 0)
        .await;
    assert!(!harness.events().contains(&Created));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_does_not_start_ends_the_run_after_its_grace() {
    let cases = [
        (
            waiting_pod(0, "InvalidImageName"),
            Verdict::Aborted,
            ReasonCode::ImagePull,
            1,
        ),
        (
            waiting_pod(0, "ImagePullBackOff"),
            Verdict::Aborted,
            ReasonCode::ImagePull,
            121,
        ),
        (
            scheduled_pod(0),
            Verdict::Interrupted,
            ReasonCode::NodeSilent,
            301,
        ),
        (
            unschedulable_pod(0),
            Verdict::Returned,
            ReasonCode::Unschedulable,
            901,
        ),
    ];
    for (pod, verdict, code, second) in cases {
        let mut harness = with_pod(pod).await;
        harness.assert_ends(verdict, code, second).await;
        assert!(harness.cluster.all(kinds::POD).is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_does_not_mount_ends_the_run_after_its_grace() {
    let mut harness = with_pod(waiting_pod(0, "ContainerCreating")).await;
    harness.cluster.script.lock().warnings = vec![warning("FailedMount", "no such claim")];
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::Volume, 301)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_that_gets_no_pod_is_given_back_after_its_grace() {
    let mut harness = Harness::new();
    harness.start(lease()).await;
    harness
        .assert_ends(Verdict::Returned, ReasonCode::PodsMissing, 900)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_pull_is_waited_for_without_a_limit() {
    let harness = with_pod(waiting_pod(0, "ContainerCreating")).await;
    pass_seconds(AN_HOUR).await;
    assert_eq!(harness.shown_code(), ReasonCode::Creating);
}

#[tokio::test(start_paused = true)]
async fn an_issue_that_flickers_keeps_its_first_sighting() {
    let mut harness = with_pod(waiting_pod(0, "ErrImagePull")).await;
    pass_seconds(60).await;
    harness.cluster.put(waiting_pod(0, "ContainerCreating"));
    pass_seconds(20).await;
    harness.cluster.put(waiting_pod(0, "ImagePullBackOff"));
    harness
        .assert_ends(Verdict::Aborted, ReasonCode::ImagePull, 121)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_grace_does_not_run_out_on_the_word_of_a_stale_watch() {
    let harness = with_pod(waiting_pod(0, "ImagePullBackOff")).await;
    harness.cluster.script.lock().is_watch_stuck = true;
    harness.cluster.put(running_pod(0));
    pass_seconds(130).await;
    assert_eq!(harness.shown_code(), ReasonCode::Running);
}
