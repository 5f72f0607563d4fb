//! Turns by history, and budgets.

use std::f64::consts::LN_2;

use regatta_model::units::amounts::Amounts;
use serde_json::json;

use super::*;
use crate::{PastUse, UsageRecord, Weighing};

const HOUR: i64 = 3600;

/// Adds up the scene's records with arithmetic of its own, as the database does.
pub fn past_use(scene: &Scene, weighing: Weighing) -> Vec<PastUse> {
    let hours_ago = |time: DateTime| (scene.now - time).as_seconds_f64() / 3600.0;
    let sum = |record: &UsageRecord| {
        let [start, end] = [record.times.start, record.times.end].map(hours_ago);
        let hours = match weighing {
            Weighing::Since(origin) => (start.min(hours_ago(origin)) - end).max(0.0),
            Weighing::HalfLife(period) => {
                let half_life = period.0.as_secs_f64() / 3600.0;
                let at_its_end = half_life / LN_2 * (1.0 - 0.5_f64.powf((start - end) / half_life));
                at_its_end * 0.5_f64.powf(end / half_life)
            }
        };
        PastUse {
            queue: record.queue.clone(),
            owner: record.owner.clone(),
            hours: record.amounts * hours,
        }
    };
    scene.usage.iter().map(sum).collect()
}

fn used(queue: &str, owner: &str, cpu_count: u64, hours: std::ops::Range<i64>) -> UsageRecord {
    UsageRecord {
        queue: queue.to_owned(),
        owner: owner.to_owned(),
        amounts: Amounts::of(&cpus(cpu_count)),
        times: at(hours.start * HOUR)..at(hours.end * HOUR),
    }
}

fn of(owner: &str, queue: &str, cpu_count: u64) -> TestJob {
    TestJob {
        owner: owner.to_owned(),
        ..job(owner, queue, cpu_count, 0)
    }
}

fn first_message(scene: &Scene) -> String {
    match decide(scene).waiting.remove(0) {
        Some(Decision::Wait(reason)) => reason.message,
        _ => panic!("the job does not wait"),
    }
}

#[test]
fn one_users_array_takes_turns_with_later_jobs_only_where_history_is_on() {
    for (half_life, expected) in [(None, "aaaa"), (Some("7d"), "abab")] {
        let queues = json!([{"name": "q", "quota": {"cpu": 4}, "usageHalfLife": half_life}]);
        let mut scene = scene_with_queues(queues);
        scene.waiting = vec![of("a", "q", 1); 50];
        scene.waiting.extend(vec![of("b", "q", 1); 3]);
        assert_eq!(admitted(&scene).concat(), expected);
    }
}

#[test]
fn old_use_fades_and_a_higher_priority_goes_before_any_history() {
    let queues = json!([{"name": "q", "quota": {"cpu": 1}, "usageHalfLife": "1h"}]);
    let mut scene = scene_with_queues(queues);
    scene.waiting = vec![of("a", "q", 1), of("b", "q", 1)];
    scene.now = at(10 * HOUR);
    // Eight CPUs count as two after two half-lives, and as a half after four.
    scene.usage = vec![used("q", "a", 8, 7..8), used("q", "b", 1, 9..10)];
    assert_eq!(admitted(&scene), ["b"]);
    let parts = Follower::of(&scene).world.recent_use("q").unwrap();
    assert!((parts["a"] - 2.0 / 3.0).abs() < 1e-9, "{parts:?}");

    scene.waiting[0].priority = 1;
    assert_eq!(admitted(&scene), ["a"]);

    scene.waiting.reverse();
    scene.waiting[1].priority = 0;
    scene.usage[0] = used("q", "a", 8, 5..6);
    assert_eq!(admitted(&scene), ["a"]);
}

#[test]
fn a_cohorts_history_orders_borrowing_by_weight_and_leaves_own_quota_alone() {
    for (weight_of_a, quota_of_a, expected) in [(1, 0, "b"), (3, 0, "a"), (1, 1, "a")] {
        let mut scene = scene_with_queues(json!([
            {"name": "a", "cohort": "x", "quota": {"cpu": quota_of_a}, "weight": weight_of_a},
            {"name": "b", "cohort": "x"},
        ]));
        let shared = 1 - quota_of_a;
        scene.cohorts =
            read(json!([{"name": "x", "quota": {"cpu": shared}, "usageHalfLife": "1d"}]));
        scene.now = at(HOUR);
        scene.usage = vec![used("a", "u", 2, 0..1), used("b", "u", 1, 0..1)];
        scene.waiting = vec![job("a", "a", 1, 0), job("b", "b", 1, 0)];
        assert_eq!(admitted(&scene), [expected]);
    }
}

#[test]
fn a_budget_sets_aside_each_timeout_gives_back_the_rest_and_renews() {
    let budget = json!({"cpuHours": 10, "period": "day"});
    let mut scene = scene_with_queues(json!([{"name": "q", "budget": budget}]));
    let four_hours = lasting(of("a", "q", 2), 2 * 3600);
    scene.waiting = vec![four_hours.clone(); 3];
    scene.waiting.push(lasting(of("a", "q", 1), 2 * 3600));
    assert_eq!(
        outcomes(&scene),
        ["default", "default", "budget", "default"]
    );

    scene.now = at(HOUR);
    scene.running = vec![running(four_hours.clone()); 2];
    scene.waiting = vec![four_hours];
    assert_eq!(
        first_message(&scene),
        "Waiting for the budget of queue q: it needs 4 CPU-hours until its timeout, and 2 of 10 \
         are left. It renews at 1970-01-02 00:00:00 UTC."
    );

    // One run ends after half of its time.
    scene.running.pop();
    scene.usage = vec![used("q", "a", 2, 0..1)];
    assert_eq!(outcomes(&scene), ["default"]);

    scene.running.clear();
    scene.now = at(23 * HOUR);
    scene.usage = vec![used("q", "a", 1, 0..10)];
    let mut follower = Follower::of(&scene);
    assert!(follower.pass().admitted.is_empty());
    assert_eq!(follower.plan.wake_at(), Some(at(24 * HOUR)));
    scene.now = at(24 * HOUR);
    follower.follow(&scene);
    assert_eq!(follower.pass().admitted, [0]);
}

#[test]
fn a_users_budget_in_a_cohort_covers_all_of_its_queues_and_no_other_user() {
    let queues = json!([{"name": "p", "cohort": "x"}, {"name": "q", "cohort": "x"}]);
    let mut scene = scene_with_queues(queues);
    scene.cohorts = read(json!([{"name": "x", "budget": {"perUser": {"cpuHours": 5}}}]));
    scene.now = at(5 * HOUR);
    scene.usage = vec![used("p", "a", 1, 0..5)];
    scene.waiting = vec![of("a", "q", 1), of("b", "q", 1), of("a", "q", 0)];
    assert_eq!(outcomes(&scene), ["budget", "default", "default"]);
    assert!(first_message(&scene).contains("a's budget in cohort x: all 5 CPU-hours are used"));

    scene.waiting = vec![lasting(of("b", "q", 1), 6 * 3600)];
    assert!(first_message(&scene).contains("Shorten the timeout"));
}

#[test]
fn jobs_over_a_lenient_budget_go_last_preempt_nothing_and_make_way() {
    let budget = json!({"perUser": {"cpuHours": 1}, "whenSpent": "lowPriority"});
    let mut scene =
        scene_with_queues(json!([{"name": "q", "quota": {"cpu": 2}, "budget": budget}]));
    scene.now = at(HOUR);
    scene.usage = vec![used("q", "a", 2, 0..1)];
    let urgent = TestJob {
        priority: 100,
        ..of("a", "q", 1)
    };
    scene.waiting = vec![urgent.clone(), urgent.clone(), of("b", "q", 1)];
    assert_eq!(admitted(&scene), ["b", "a"]);

    scene.running = vec![running(of("c", "q", 2))];
    scene.waiting = vec![urgent.clone()];
    assert!(victims(&scene).is_empty());

    let over_budget = Running {
        is_over_budget: true,
        ..running(urgent)
    };
    scene.running = vec![over_budget];
    scene.waiting = vec![of("b", "q", 2)];
    assert_eq!(victims(&scene), ["a"]);
}
