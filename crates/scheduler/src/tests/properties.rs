//! Properties that hold over many passes.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::workload::{LONGEST_RUN, Workload, mixed_queues, random_tree};
use super::*;
use crate::World;

fn busy_step(workload: &mut Workload) {
    if workload.scene.waiting.len() < 20 {
        workload.submit_at_random();
    }
    workload.disturb_at_random();
    // Each admission is checked as it is carried out.
    workload.step();
}

/// All that a world has added up, by names, so that it does not depend on any index.
fn sums(world: &World) -> BTreeMap<String, String> {
    let mut sums = BTreeMap::new();
    let ledger = &world.held.ledger;
    for member in ledger.tree().ids() {
        let title = ledger.tree().title(member);
        for id in ledger.accounts_of(member) {
            let figures = format!("{} {}", ledger.used(id), ledger.available(id));
            sums.insert(format!("{title} {}", ledger.account(id).resource), figures);
        }
        let recent_use = world
            .accounting
            .use_in_cohort(&world.catalogue, member, world.now);
        sums.insert(format!("{title} use"), format!("{recent_use:.9}"));
    }
    for queue in world.catalogue.queue_ids() {
        let name = &world.catalogue.queue(queue).name;
        let runs: Vec<_> = world.runs.by_queue[queue.0]
            .values()
            .map(|run| &run.running)
            .collect();
        let mut line: Vec<_> = world.lines[queue.0].jobs().collect();
        line.sort_by_key(|waiting| waiting.job.place());
        let users = world.recent_use(name).unwrap_or_default();
        let mut budgets = world.budgets(name, Some("u"));
        budgets.retain(|standing| standing.used + standing.set_aside > 1e-9);
        sums.insert(
            name.clone(),
            format!("{runs:?} {line:?} {users:.6?} {budgets:.7?}"),
        );
    }
    for (cluster, usage) in world.clusters.iter().zip(&world.held.clusters) {
        for (index, node) in cluster.usable_nodes() {
            let figures = [&cluster.node_room, &usage.nodes].map(|all| all.of("cpu").at(index));
            sums.insert(format!("node {}", node.name), format!("{figures:?}"));
        }
    }
    let endings: Vec<_> = world.runs.by_ending.keys().collect();
    let in_transit: Vec<_> = world.runs.in_transit.keys().collect();
    sums.insert("indexes".to_owned(), format!("{endings:?} {in_transit:?}"));
    sums
}

#[test]
fn the_state_kept_by_changes_equals_the_one_rebuilt_and_has_missed_no_decision() {
    for seed in 0..20 {
        let mut workload = random_tree(seed, 5);
        let when_spent = ["hold", "lowPriority"][seed as usize % 2];
        let budget = json!({"perUser": {"cpuHours": 0.08}, "whenSpent": when_spent});
        workload.scene.cohorts[1].budget = read(budget);
        for _ in 0..100 {
            busy_step(&mut workload);
            let place = format!("seed {seed}, tick {}", workload.tick);
            let mut rebuilt = Follower::of(&workload.scene);
            assert_eq!(
                sums(&workload.follower.world),
                sums(&rebuilt.world),
                "{place}"
            );

            let verdicts = rebuilt.pass();
            assert_eq!(verdicts.admitted, [0; 0], "{place}");
            assert_eq!(verdicts.evicted, [0; 0], "{place}");
        }
    }
}

#[test]
fn no_quota_at_any_level_of_a_tree_is_ever_exceeded() {
    let mut evictions = 0;
    for seed in 100..130 {
        let mut workload = random_tree(seed, 8);
        for _ in 0..120 {
            busy_step(&mut workload);
        }
        assert!(workload.ends.len() > 20, "seed {seed} has tested little");
        evictions += workload.evictions;
    }
    assert!(evictions > 100, "only {evictions} runs were preempted");
}

#[test]
fn no_job_starves_in_a_tree_under_an_endless_stream_of_small_ones() {
    for seed in 0..30 {
        let mut workload = random_tree(seed, 4);
        // Each of these fits its queue's own quota, but needs a whole node.
        let mut large_jobs = Vec::new();
        while workload.tick < 20 || !large_jobs.iter().all(|id| workload.ends.contains_key(id)) {
            for queue in ["a", "b", "c", "d"] {
                while workload.jobs_waiting_in(queue) < 3 {
                    workload.submit(queue, 1, 1, 0);
                    let owner = workload.rng.char('u'..='w').to_string();
                    workload.scene.waiting.last_mut().unwrap().owner = owner;
                }
                if workload.tick == 10 {
                    large_jobs.push(workload.submit(queue, 1, 8, 0));
                }
            }
            workload.step();
            assert!(workload.tick < 20 + 10 * LONGEST_RUN, "seed {seed}");
        }
    }
}

#[test]
fn quota_is_never_exceeded_and_no_gang_is_split() {
    for seed in 0..12 {
        let mut workload = Workload::new(seed, mixed_queues(), 6);
        for _ in 0..150 {
            busy_step(&mut workload);
        }
        assert!(
            workload.ends.len() > 30 && workload.evictions > 0,
            "seed {seed} has tested little"
        );
    }
}

#[test]
fn preemption_comes_to_rest() {
    let mut in_all = 0;
    for seed in 0..60 {
        let mut workload = match seed % 2 {
            0 => Workload::new(seed, mixed_queues(), 4),
            _ => random_tree(seed, 4),
        };
        workload.longest_run = None;
        for _ in 0..25 {
            workload.submit_at_random();
            workload.step();
        }
        workload.steps(40);
        let evictions = workload.evictions;
        in_all += evictions;

        workload.steps(15);
        assert_eq!(
            workload.evictions, evictions,
            "seed {seed}: jobs still preempt one another"
        );
    }
    assert!(in_all > 100, "only {in_all} runs were preempted");
}

#[test]
fn a_large_job_waits_a_bounded_time_under_an_endless_stream_of_small_ones() {
    for seed in 0..8 {
        // The large job is short of quota in its own queue.
        check_bounded_wait(seed, json!({"cpu": 20}), None, "q");
        // It is short of nodes, which another queue fills.
        check_bounded_wait(seed, json!({}), None, "other");
        // It is short of nodes, and has to borrow too.
        check_bounded_wait(seed, json!({"cpu": 0}), Some("x"), "other");
    }
}

/// Submits a large job to the queue `q`, which has this quota and cohort, while `busy_queue` never
/// runs out of small jobs. These must pass it until it is overdue, and no longer.
fn check_bounded_wait(seed: u64, quota: Value, cohort: Option<&str>, busy_queue: &str) {
    const SUBMITTED_AT: i64 = 10;
    const OVERDUE_AT: i64 = SUBMITTED_AT + 20;

    let no_preemption = json!({"withinQueue": false});
    let queues = json!([
        {"name": "q", "quota": quota, "reserveAfter": "20s", "preemption": no_preemption},
        {"name": "other", "quota": {}, "reserveAfter": "20s", "preemption": no_preemption},
        {"name": "lender", "cohort": "x", "quota": {"cpu": 20}},
    ]);
    let mut workload = Workload::new(seed, queues, 3);
    workload.scene.queues.get_mut("q").unwrap().cohort = cohort.map(str::to_owned);

    // One run never ends, so a reservation must not count on any particular node.
    let notebook = workload.submit(busy_queue, 1, 2, 0);
    workload.step();
    workload.ends.insert(notebook, i64::MAX);

    let mut large_job = String::new();
    while !workload.ends.contains_key(&large_job) {
        while workload.jobs_waiting_in(busy_queue) < 6 {
            workload.submit(busy_queue, 1, 1, 0);
        }
        if workload.tick == SUBMITTED_AT {
            large_job = workload.submit("q", 2, 8, 1);
        }
        workload.step();
        assert!(
            workload.tick <= OVERDUE_AT + LONGEST_RUN + 1,
            "seed {seed}: it is starved by queue {busy_queue}"
        );
    }
    assert!(
        workload.tick >= OVERDUE_AT,
        "seed {seed}: the small jobs never passed it"
    );
}

#[test]
fn shares_approach_the_weights() {
    const TICKS: u32 = 150;
    const BORROWERS: [&str; 3] = ["a", "b", "c"];

    let queues = json!([
        {"name": "a", "cohort": "x", "quota": {"cpu": 0}, "weight": 1},
        {"name": "b", "cohort": "x", "quota": {"cpu": 0}, "weight": 2},
        {"name": "c", "cohort": "x", "quota": {"cpu": 0}, "weight": 5},
        {"name": "lender", "cohort": "x", "quota": {"cpu": 48}},
    ]);
    let mut workload = Workload::new(1, queues, 8);
    let mut cpu_ticks: HashMap<&str, u64> = HashMap::new();
    for _ in 0..TICKS {
        for queue in BORROWERS {
            while workload.jobs_waiting_in(queue) < 12 {
                let cpus_per_pod = 1 << workload.rng.u32(..2);
                workload.submit(queue, 1, cpus_per_pod, 0);
            }
        }
        workload.step();
        for queue in BORROWERS {
            *cpu_ticks.entry(queue).or_default() += workload.cpus_held_by(queue);
        }
    }

    let lent_cpu_ticks = f64::from(TICKS) * 48.0;
    let total_weight = 8.0;
    for queue in BORROWERS {
        let weight = f64::from(workload.scene.queues[queue].weight);
        let share = cpu_ticks[queue] as f64 / lent_cpu_ticks;
        let deviation: f64 = share - weight / total_weight;
        assert!(
            deviation.abs() < 0.04,
            "weight {weight} has had {share:.3} of the cohort"
        );
    }
}
