//! Quota, order and reservations, in a cluster whose nodes are not known.

use regatta_model::queue::quota::Ledger;
use regatta_model::queue::tree::MemberId;
use serde_json::json;

use super::*;

/// The ledger of a cohort in which `a` has 9 CPUs and `b` has 12, each with further settings.
fn cohort_ledger(mut a: Value, mut b: Value) -> Ledger {
    a["name"] = json!("a");
    a["cohort"] = json!("x");
    a["quota"] = json!({"cpu": 9});
    b["name"] = json!("b");
    b["cohort"] = json!("x");
    b["quota"] = json!({"cpu": 12});
    let scene = scene_with_queues(json!([a, b]));
    Ledger::new(scene.queues.values(), &[])
}

#[track_caller]
fn assert_available_cpus(ledger: &Ledger, queue: &str, expected: u64) {
    let account = ledger.find(ledger.tree().queue(queue).unwrap(), "default", "cpu");
    let available = ledger.available(account.unwrap());
    assert_eq!(available, Quantity::from_units(expected));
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
    b_is_busy.charge(MemberId(1), "default", &cpus(10));
    assert_available_cpus(&b_is_busy, "a", 11);

    let mut a_has_borrowed = b_lends_four;
    a_has_borrowed.charge(MemberId(0), "default", &cpus(13));
    assert_available_cpus(&a_has_borrowed, "b", 8);
}

#[test]
fn a_small_job_passes_a_blocked_one_unless_the_order_is_strict() {
    for (order, expected) in [
        ("strict", ["quota", "queued", "queued"]),
        ("bestEffort", ["quota", "default", "quota"]),
    ] {
        let queues = json!([{"name": "q", "quota": {"cpu": 10}, "order": order}]);
        let mut scene = scene_with_queues(queues);
        scene.waiting = vec![
            job("w1", "q", 6, 0),
            job("w2", "q", 3, 0),
            job("w3", "q", 2, 0),
        ];
        assert_eq!(outcomes(&scene), ["default", "default", "quota"]);

        scene.running = vec![running(job("r", "q", 6, 0))];
        assert_eq!(outcomes(&scene), expected);
    }
}

#[test]
fn after_a_while_small_jobs_get_only_what_the_blocked_one_will_not_need() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 10}}]));
    scene.running = vec![running(job("r", "q", 4, 0))];
    scene.waiting = vec![
        job("large", "q", 8, 0),
        job("a", "q", 3, 0),
        job("b", "q", 0, 0),
    ];
    assert_eq!(outcomes(&scene), ["quota", "default", "default"]);

    // The default `reserveAfter` is ten minutes.
    scene.now = at(600);
    assert_eq!(outcomes(&scene), ["quota", "queued", "default"]);
}

#[test]
fn with_timeouts_known_only_jobs_that_cannot_delay_the_blocked_one_pass() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 10}}]));
    scene.running = vec![running(lasting(job("r", "q", 4, 0), 100))];
    scene.waiting = vec![
        job("large", "q", 10, 0),
        job("endless", "q", 1, 0),
        lasting(job("long", "q", 1, 0), 101),
        lasting(job("short", "q", 1, 0), 100),
    ];
    assert_eq!(outcomes(&scene), ["quota", "queued", "queued", "default"]);
}

#[test]
fn pools_are_tried_in_order_and_borrowing_can_be_left_for_last() {
    for (avoid_borrowing, expected) in [(false, "default"), (true, "spot")] {
        let pools = json!([
            {"pool": "default", "quota": {"cpu": 4}},
            {"pool": "spot", "quota": {"cpu": 8}},
        ]);
        let mut scene = scene_with_queues(json!([
            {"name": "a", "cohort": "x", "pools": pools, "avoidBorrowing": avoid_borrowing},
            {"name": "b", "cohort": "x", "quota": {"cpu": 6}},
        ]));
        scene.waiting = vec![job("j", "a", 6, 0)];
        assert_eq!(outcomes(&scene), [expected]);
    }
}

#[test]
fn a_job_that_waits_for_something_other_than_its_turn_blocks_nobody() {
    let mut scene = scene_with_queues(json!([
        {"name": "q", "quota": {"cpu": 4}, "userQuota": {"cpu": 3}, "order": "strict"},
    ]));
    let of_another_user = TestJob {
        owner: "other".into(),
        ..job("fair", "q", 2, 0)
    };
    scene.running = vec![running(job("r", "q", 2, 0))];
    scene.waiting = vec![
        job("huge", "q", 9, 0),
        job("greedy", "q", 2, 0),
        of_another_user,
    ];
    assert_eq!(outcomes(&scene), ["over_quota", "user_quota", "default"]);
}

#[test]
fn a_lowered_quota_or_a_hold_stops_nothing_and_a_drain_spares_only_what_cannot_be_preempted() {
    for (state, expected_victims, expected_outcome) in [
        ("open", vec![], "quota"),
        ("held", vec![], "queue_held"),
        ("draining", vec!["a"], "queue_held"),
    ] {
        let queues = json!([{"name": "q", "quota": {"cpu": 1}, "state": state}]);
        let mut scene = scene_with_queues(queues);
        scene.running = vec![
            running(job("a", "q", 4, 0)),
            running(protected(job("b", "q", 4, 0))),
        ];
        scene.waiting = vec![job("w", "q", 1, 0)];
        assert_eq!(victims(&scene), expected_victims);
        assert_eq!(outcomes(&scene), [expected_outcome]);
    }
}

#[test]
fn a_job_that_cannot_be_preempted_does_not_borrow() {
    let mut scene = scene_with_queues(json!([
        {"name": "a", "cohort": "x", "quota": {"cpu": 4}},
        {"name": "b", "cohort": "x", "quota": {"cpu": 4}},
    ]));
    scene.waiting = vec![
        protected(job("j", "a", 5, 0)),
        protected(job("j", "a", 3, 0)),
        protected(job("j", "a", 2, 0)),
    ];
    assert_eq!(outcomes(&scene), ["over_quota", "default", "quota"]);
}

#[test]
fn a_users_small_jobs_pass_their_large_one_only_for_a_while() {
    let mut scene = scene_with_queues(json!([{"name": "q", "userQuota": {"cpu": 8}}]));
    scene.running = vec![running(job("r", "q", 1, 0))];
    scene.waiting = vec![job("large", "q", 8, 0), job("small", "q", 1, 0)];
    assert_eq!(outcomes(&scene), ["user_quota", "default"]);

    scene.now = at(600);
    assert_eq!(outcomes(&scene), ["user_quota", "user_quota"]);
}

#[test]
fn what_finished_pods_have_given_back_goes_to_the_next_job() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 3}}]));
    scene.running = vec![running(gang("wide", "q", 3, 1))];
    scene.waiting = vec![job("next", "q", 2, 0)];
    let mut follower = Follower::of(&scene);
    for (given_back, expected) in [(0, 0), (1, 0), (2, 1)] {
        scene.running[0].given_back = cpus(given_back);
        follower.follow(&scene);
        assert_eq!(follower.pass().admitted.len(), expected);
    }
}
