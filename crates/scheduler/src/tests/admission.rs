//! Quota, order and reservations, in a cluster whose nodes are not known.

use regatta_model::queue::quota::Ledger;
use regatta_model::units::duration::Period;
use serde_json::json;

use super::*;

fn protected(job: Candidate) -> Candidate {
    Candidate {
        is_protected: true,
        ..job
    }
}

fn lasting(job: Candidate, seconds: u64) -> Candidate {
    Candidate {
        longest: Some(Period::seconds(seconds)),
        ..job
    }
}

/// The ledger of a cohort in which `a` has 9 CPUs and `b` has 12, each with further settings.
fn cohort_ledger(mut a: Value, mut b: Value) -> Ledger {
    a["name"] = json!("a");
    a["cohort"] = json!("x");
    a["quota"] = json!({"cpu": 9});
    b["name"] = json!("b");
    b["cohort"] = json!("x");
    b["quota"] = json!({"cpu": 12});
    let snapshot = snapshot_with_queues(json!([a, b]));
    Ledger::new(snapshot.queues.values())
}

#[track_caller]
fn assert_available_cpus(ledger: &Ledger, queue: &str, expected: u64) {
    let available = ledger.available(queue, "default", "cpu");
    assert_eq!(available, Some(Quantity::from_units(expected)));
}

#[test]
fn a_cohort_lends_and_borrows_within_its_limits() {
    let unlimited = cohort_ledger(json!({}), json!({}));
    assert_available_cpus(&unlimited, "a", 21);

    let a_borrows_one = cohort_ledger(json!({"borrowingLimit": {"cpu": 1}}), json!({}));
    assert_available_cpus(&a_borrows_one, "a", 10);

    let b_lends_four = cohort_ledger(json!({}), json!({"lendingLimit": {"cpu": 4}}));
    assert_available_cpus(&b_lends_four, "a", 13);

    let mut b_is_busy = b_lends_four.clone();
    b_is_busy.charge("b", "default", &cpus(10));
    assert_available_cpus(&b_is_busy, "a", 11);

    let mut a_has_borrowed = b_lends_four;
    a_has_borrowed.charge("a", "default", &cpus(13));
    assert_available_cpus(&a_has_borrowed, "b", 8);
}

#[test]
fn a_small_job_passes_a_blocked_one_unless_the_order_is_strict() {
    for (order, expected) in [
        ("strict", ["quota", "queued", "queued"]),
        ("bestEffort", ["quota", "default", "quota"]),
    ] {
        let queues = json!([{"name": "q", "quota": {"cpu": 10}, "order": order}]);
        let mut snapshot = snapshot_with_queues(queues);
        snapshot.waiting = vec![
            job("w1", "q", 6, 0),
            job("w2", "q", 3, 0),
            job("w3", "q", 2, 0),
        ];
        assert_eq!(outcomes(&snapshot), ["default", "default", "quota"]);

        snapshot.running = vec![running(job("r", "q", 6, 0))];
        assert_eq!(outcomes(&snapshot), expected);
    }
}

#[test]
fn after_a_while_small_jobs_get_only_what_the_blocked_one_will_not_need() {
    let mut snapshot = snapshot_with_queues(json!([{"name": "q", "quota": {"cpu": 10}}]));
    snapshot.running = vec![running(job("r", "q", 4, 0))];
    snapshot.waiting = vec![
        job("large", "q", 8, 0),
        job("a", "q", 3, 0),
        job("b", "q", 0, 0),
    ];
    assert_eq!(outcomes(&snapshot), ["quota", "default", "default"]);

    // The default `reserveAfter` is ten minutes.
    snapshot.now = at(600);
    assert_eq!(outcomes(&snapshot), ["quota", "queued", "default"]);
}

#[test]
fn with_timeouts_known_only_jobs_that_cannot_delay_the_blocked_one_pass() {
    let mut snapshot = snapshot_with_queues(json!([{"name": "q", "quota": {"cpu": 10}}]));
    snapshot.running = vec![running(lasting(job("r", "q", 4, 0), 100))];
    snapshot.waiting = vec![
        job("large", "q", 10, 0),
        job("endless", "q", 1, 0),
        lasting(job("long", "q", 1, 0), 101),
        lasting(job("short", "q", 1, 0), 100),
    ];
    assert_eq!(
        outcomes(&snapshot),
        ["quota", "queued", "queued", "default"]
    );
}

#[test]
fn pools_are_tried_in_order_and_borrowing_can_be_left_for_last() {
    for (avoid_borrowing, expected) in [(false, "default"), (true, "spot")] {
        let pools = json!([
            {"pool": "default", "quota": {"cpu": 4}},
            {"pool": "spot", "quota": {"cpu": 8}},
        ]);
        let mut snapshot = snapshot_with_queues(json!([
            {"name": "a", "cohort": "x", "pools": pools, "avoidBorrowing": avoid_borrowing},
            {"name": "b", "cohort": "x", "quota": {"cpu": 6}},
        ]));
        snapshot.waiting = vec![job("j", "a", 6, 0)];
        assert_eq!(outcomes(&snapshot), [expected]);
    }
}

#[test]
fn a_job_that_waits_for_something_other_than_its_turn_blocks_nobody() {
    let mut snapshot = snapshot_with_queues(json!([
        {"name": "q", "quota": {"cpu": 4}, "userQuota": {"cpu": 3}, "order": "strict"},
    ]));
    let of_another_user = Candidate {
        owner: "other".into(),
        ..job("fair", "q", 2, 0)
    };
    snapshot.running = vec![running(job("r", "q", 2, 0))];
    snapshot.waiting = vec![
        job("huge", "q", 9, 0),
        job("greedy", "q", 2, 0),
        of_another_user,
    ];
    assert_eq!(outcomes(&snapshot), ["over_quota", "user_quota", "default"]);
}

#[test]
fn a_lowered_quota_or_a_hold_stops_nothing_and_a_drain_spares_only_what_cannot_be_preempted() {
    for (state, expected_victims, expected_outcome) in [
        ("open", vec![], "quota"),
        ("held", vec![], "queue_held"),
        ("draining", vec!["a"], "queue_held"),
    ] {
        let queues = json!([{"name": "q", "quota": {"cpu": 1}, "state": state}]);
        let mut snapshot = snapshot_with_queues(queues);
        snapshot.running = vec![
            running(job("a", "q", 4, 0)),
            running(protected(job("b", "q", 4, 0))),
        ];
        snapshot.waiting = vec![job("w", "q", 1, 0)];
        assert_eq!(victims(&snapshot), expected_victims);
        assert_eq!(outcomes(&snapshot), [expected_outcome]);
    }
}

#[test]
fn a_job_that_cannot_be_preempted_does_not_borrow() {
    let mut snapshot = snapshot_with_queues(json!([
        {"name": "a", "cohort": "x", "quota": {"cpu": 4}},
        {"name": "b", "cohort": "x", "quota": {"cpu": 4}},
    ]));
    snapshot.waiting = vec![
        protected(job("j", "a", 5, 0)),
        protected(job("j", "a", 3, 0)),
        protected(job("j", "a", 2, 0)),
    ];
    assert_eq!(outcomes(&snapshot), ["over_quota", "default", "quota"]);
}

#[test]
fn a_users_small_jobs_pass_their_large_one_only_for_a_while() {
    let mut snapshot = snapshot_with_queues(json!([{"name": "q", "userQuota": {"cpu": 8}}]));
    snapshot.running = vec![running(job("r", "q", 1, 0))];
    snapshot.waiting = vec![job("large", "q", 8, 0), job("small", "q", 1, 0)];
    assert_eq!(outcomes(&snapshot), ["user_quota", "default"]);

    snapshot.now = at(600);
    assert_eq!(outcomes(&snapshot), ["user_quota", "user_quota"]);
}
