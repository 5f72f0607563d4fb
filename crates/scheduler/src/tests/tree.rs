//! The quota tree. The first four tests have the set-ups that Kueue's documentation and its proposal
//! for hierarchical cohorts describe, and expect what those say.

use serde_json::json;

use super::*;

fn scene_with_tree(cohorts: Value, queues: Value) -> Scene {
    Scene {
        cohorts: read(cohorts),
        ..scene_with_queues(queues)
    }
}

/// How many jobs of one CPU the queue can start.
fn most_in(scene: &Scene, queue: &str) -> usize {
    let mut scene = scene.clone();
    scene.waiting = vec![job(queue, queue, 1, 0); 100];
    admitted(&scene).len()
}

#[test]
fn a_cohorts_own_quota_is_shared_by_queues_that_have_none() {
    let scene = scene_with_tree(
        json!([{"name": "hello", "quota": {"cpu": 12}}]),
        json!([
            {"name": "zero", "cohort": "hello", "quota": {"cpu": 0}},
            {"name": "silent", "cohort": "hello"},
        ]),
    );
    assert_eq!(most_in(&scene, "zero"), 12);
    assert_eq!(most_in(&scene, "silent"), 12);
}

#[test]
fn production_borrows_from_research_but_not_the_other_way_round() {
    let none = json!({"cpu": 0});
    for [of_research, of_production] in [
        [json!({"borrowingLimit": none}), json!({})],
        [json!({}), json!({"lendingLimit": none})],
    ] {
        let cohort = |name: &str, mut fields: Value| {
            fields["name"] = json!(name);
            fields["parent"] = json!("company");
            fields
        };
        let scene = scene_with_tree(
            json!([
                cohort("research", of_research),
                cohort("production", of_production)
            ]),
            json!([
                {"name": "r1", "cohort": "research", "quota": {"cpu": 3}},
                {"name": "r2", "cohort": "research", "quota": {"cpu": 5}},
                {"name": "p1", "cohort": "production", "quota": {"cpu": 10}},
                {"name": "p2", "cohort": "production", "quota": {"cpu": 20}},
            ]),
        );
        assert_eq!(most_in(&scene, "r1"), 8);
        assert_eq!(most_in(&scene, "p1"), 38);
    }
}

#[test]
fn a_special_queue_uses_what_organisations_leave_and_they_take_it_back() {
    let closed = |name: &str| json!({"name": name, "parent": "top", "borrowingLimit": {"cpu": 0}});
    let mut scene = scene_with_tree(
        json!([closed("one"), closed("two")]),
        json!([
            {"name": "a", "cohort": "one", "quota": {"cpu": 4}},
            {"name": "b", "cohort": "two", "quota": {"cpu": 6}},
            {"name": "special", "cohort": "top", "quota": {"cpu": 0}},
        ]),
    );
    assert_eq!(most_in(&scene, "a"), 4);
    assert_eq!(most_in(&scene, "special"), 10);

    scene.running = vec![running(job("special", "special", 1, 0)); 10];
    scene.waiting = vec![job("a", "a", 4, 0)];
    assert_eq!(victims(&scene), ["special"; 4]);
}

#[test]
fn organisations_share_what_is_common_by_their_weights_however_many_queues_they_have() {
    let fair = json!({"fairShare": true});
    let mut scene = scene_with_tree(
        json!([
            {"name": "root", "quota": {"cpu": 40}},
            {"name": "important", "parent": "root", "weight": 3},
            {"name": "regular", "parent": "root", "weight": 1},
        ]),
        json!([
            {"name": "i", "cohort": "important", "preemption": fair},
            {"name": "r", "cohort": "regular", "preemption": fair},
            {"name": "s", "cohort": "regular", "preemption": fair},
        ]),
    );
    for queue in ["r", "s", "i"] {
        scene.waiting.extend(vec![job(queue, queue, 1, 0); 40]);
    }
    let started = admitted(&scene).concat();
    let counts = ["i", "r", "s"].map(|queue| started.matches(queue).count());
    assert_eq!(counts, [30, 5, 5]);

    // Preemption comes to the same shares.
    scene.waiting.drain(..80);
    scene.running = vec![running(job("r", "r", 1, 0)); 40];
    assert_eq!(victims(&scene).len(), 30);
}

fn two_departments() -> Scene {
    scene_with_tree(
        json!([{"name": "science", "parent": "lab"}, {"name": "arts", "parent": "lab"}]),
        json!([
            {"name": "vision", "cohort": "science", "quota": {"cpu": 4}},
            {"name": "speech", "cohort": "science", "quota": {"cpu": 4}},
            {"name": "music", "cohort": "arts", "quota": {"cpu": 4}},
        ]),
    )
}

#[test]
fn a_teams_idle_quota_goes_to_its_own_department_first() {
    let mut scene = two_departments();
    let full = ["vision", "music"].map(|queue| running(job(queue, queue, 4, 0)));
    scene.running = full.to_vec();
    scene.waiting = vec![job("music", "music", 4, 0), job("vision", "vision", 4, 0)];
    assert_eq!(admitted(&scene), ["vision"]);

    // If another department has it already, it is taken back.
    scene.running.push(running(job("borrower", "music", 4, 0)));
    scene.waiting.remove(0);
    assert_eq!(victims(&scene), ["borrower"]);
}

#[test]
fn a_department_within_its_quota_is_safe_from_outside_even_if_a_team_of_it_borrows() {
    let mut scene = two_departments();
    scene.clusters[0].nodes = Some(vec![node("n", 8, "z")]);
    scene.running = vec![running(job("vision", "vision", 4, 0)); 2];
    scene.waiting = vec![job("music", "music", 4, 0)];
    assert!(victims(&scene).is_empty());

    scene.waiting = vec![job("speech", "speech", 4, 0)];
    assert_eq!(victims(&scene), ["vision"]);
}

#[test]
fn a_blocked_team_keeps_its_departments_quota_from_borrowers_but_not_from_its_owner() {
    let mut scene = two_departments();
    scene.now = at(600);
    scene.running = vec![running(job("vision", "vision", 4, 0))];
    scene.waiting = vec![
        job("large", "vision", 12, 0),
        job("borrower", "music", 5, 0),
        job("owner", "speech", 2, 0),
    ];
    scene.queues.get_mut("vision").unwrap().weight = 10;
    scene.running.push(running(job("music", "music", 1, 0)));
    assert_eq!(outcomes(&scene), ["quota", "reserved", "default"]);
}
