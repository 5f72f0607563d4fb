use regatta_model::queue::quota::Ledger;

use super::*;

#[test]
fn a_cohort_lends_and_borrows_within_its_limits() {
    let limit = |field: &str, amount: u64| json!({field: {"cpu": amount}});
    for (of_a, of_b, used, asking, expected) in [
        (json!({}), json!({}), ("a", 0), "a", 21),
        (limit("borrowingLimit", 1), json!({}), ("a", 0), "a", 10),
        (json!({}), limit("lendingLimit", 4), ("a", 0), "a", 13),
        (json!({}), limit("lendingLimit", 4), ("b", 10), "a", 11),
        (json!({}), limit("lendingLimit", 4), ("a", 13), "b", 8),
    ] {
        let mut queues = [of_a, of_b];
        for (queue, (name, quota)) in queues.iter_mut().zip([("a", 9), ("b", 12)]) {
            (queue["name"], queue["cohort"], queue["quota"]) =
                (json!(name), json!("x"), json!({"cpu": quota}));
        }
        let mut ledger = Ledger::new(setting(json!(queues)).queues.values());
        ledger.charge(used.0, "default", &cpus(used.1));
        assert_eq!(
            ledger.available(asking, "default", "cpu"),
            Some(Quantity::from_units(expected))
        );
    }
}

#[test]
fn a_small_job_passes_a_blocked_one_unless_the_order_is_strict() {
    for (order, expected) in [
        ("strict", ["quota", "queued", "queued"]),
        ("bestEffort", ["quota", "default", "quota"]),
    ] {
        let mut snapshot = setting(json!([{"name": "q", "quota": {"cpu": 10}, "order": order}]));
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
    let mut snapshot = setting(json!([{"name": "q", "quota": {"cpu": 10}}]));
    snapshot.running = vec![running(job("r", "q", 4, 0))];
    snapshot.waiting = vec![
        job("large", "q", 8, 0),
        job("a", "q", 3, 0),
        job("b", "q", 0, 0),
    ];
    assert_eq!(outcomes(&snapshot), ["quota", "default", "default"]);
    snapshot.now = at(600);
    assert_eq!(outcomes(&snapshot), ["quota", "queued", "default"]);
}

#[test]
fn with_timeouts_known_only_jobs_that_cannot_delay_the_blocked_one_pass() {
    let lasting = |job, seconds| Candidate {
        longest: Some(Period::seconds(seconds)),
        ..job
    };
    let mut snapshot = setting(json!([{"name": "q", "quota": {"cpu": 10}}]));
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
    for (avoid, expected) in [(false, "default"), (true, "spot")] {
        let pools = json!([{"pool": "default", "quota": {"cpu": 4}}, {"pool": "spot", "quota": {"cpu": 8}}]);
        let mut snapshot = setting(
            json!([{"name": "a", "cohort": "x", "pools": pools, "avoidBorrowing": avoid}, {"name": "b", "cohort": "x", "quota": {"cpu": 6}}]),
        );
        snapshot.waiting = vec![job("j", "a", 6, 0)];
        assert_eq!(outcomes(&snapshot), [expected]);
    }
}

#[test]
fn a_job_that_waits_for_something_other_than_its_turn_blocks_nobody() {
    let mut snapshot = setting(
        json!([{"name": "q", "quota": {"cpu": 4}, "userQuota": {"cpu": 3}, "order": "strict"}]),
    );
    snapshot.running = vec![running(job("r", "q", 2, 0))];
    snapshot.waiting = vec![
        job("huge", "q", 9, 0),
        job("greedy", "q", 2, 0),
        Candidate {
            owner: "other".into(),
            ..job("fair", "q", 2, 0)
        },
    ];
    assert_eq!(outcomes(&snapshot), ["over_quota", "user_quota", "default"]);
}

#[test]
fn a_lowered_quota_or_a_hold_stops_nothing_and_a_drain_spares_only_what_cannot_be_preempted() {
    for (state, expected) in [("open", &[][..]), ("held", &[]), ("draining", &["a"])] {
        let mut snapshot = setting(json!([{"name": "q", "quota": {"cpu": 1}, "state": state}]));
        snapshot.running = vec![
            running(job("a", "q", 4, 0)),
            running(Candidate {
                is_protected: true,
                ..job("b", "q", 4, 0)
            }),
        ];
        snapshot.waiting = vec![job("w", "q", 1, 0)];
        assert_eq!(victims(&snapshot), expected);
        assert_eq!(
            outcomes(&snapshot),
            [if state == "open" {
                "quota"
            } else {
                "queue_held"
            }]
        );
    }
}

#[test]
fn a_job_that_cannot_be_preempted_does_not_borrow() {
    let queue = |name| json!({"name": name, "cohort": "x", "quota": {"cpu": 4}});
    let mut snapshot = setting(json!([queue("a"), queue("b")]));
    snapshot.waiting = [5, 3, 2]
        .map(|size| Candidate {
            is_protected: true,
            ..job("j", "a", size, 0)
        })
        .into();
    assert_eq!(outcomes(&snapshot), ["over_quota", "default", "quota"]);
}

#[test]
fn a_users_small_jobs_pass_their_large_one_only_for_a_while() {
    let mut snapshot = setting(json!([{"name": "q", "userQuota": {"cpu": 8}}]));
    snapshot.running = vec![running(job("r", "q", 1, 0))];
    snapshot.waiting = vec![job("large", "q", 8, 0), job("small", "q", 1, 0)];
    assert_eq!(outcomes(&snapshot), ["user_quota", "default"]);
    snapshot.now = at(600);
    assert_eq!(outcomes(&snapshot), ["user_quota", "user_quota"]);
}
