//! Which runs are stopped for a job, and who gets the room that they free.

use serde_json::json;

use super::*;

#[test]
fn the_fewest_lower_jobs_are_stopped_and_none_if_that_is_not_enough() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 10}}]));
    scene.running = vec![
        running(job("a", "q", 2, 1)),
        running(job("b", "q", 5, 2)),
        running(job("c", "q", 3, 3)),
    ];
    scene.waiting = vec![job("new", "q", 5, 2)];
    assert!(victims(&scene).is_empty());

    scene.waiting = vec![job("new", "q", 5, 5)];
    assert_eq!(victims(&scene), ["b"]);

    scene.running[1].job.is_protected = true;
    assert_eq!(victims(&scene), ["a", "c"]);
}

#[test]
fn while_a_victim_stops_no_other_is_taken_and_what_it_frees_is_kept() {
    let mut scene = scene_with_queues(json!([{"name": "q"}, {"name": "other"}]));
    scene.clusters[0].nodes = Some(vec![node("n", 10, "a")]);
    scene.running = vec![running(job("a", "q", 3, 0)), running(job("b", "q", 5, 0))];
    scene.waiting = vec![job("urgent", "q", 7, 9)];
    assert_eq!(victims(&scene), ["b"]);

    // While the victim stops, a job of an even higher priority arrives in another queue.
    scene.running[1].is_stopping = true;
    let urgent = TestJob {
        is_preempting: true,
        ..job("urgent", "q", 7, 9)
    };
    scene.waiting = vec![job("bystander", "other", 2, 99), urgent];
    assert!(victims(&scene).is_empty());
    assert_eq!(outcomes(&scene), ["reserved", "preempting"]);

    // The victim has gone.
    scene.running.pop();
    assert_eq!(outcomes(&scene), ["no_room", "default"]);
}

#[test]
fn lent_quota_is_reclaimed_from_the_latest_borrowers() {
    for (reclaim, expected) in [("any", vec!["b2"]), ("lowerPriority", vec![])] {
        let preemption = json!({"reclaim": reclaim});
        let mut scene = scene_with_queues(json!([
            {"name": "a", "cohort": "x", "quota": {"cpu": 6}, "preemption": preemption},
            {"name": "b", "cohort": "x", "quota": {"cpu": 6}, "preemption": preemption},
        ]));
        scene.running = vec![
            running(job("a1", "a", 2, 1)),
            running(job("b1", "b", 4, 9)),
            running(job("b2", "b", 4, 9)),
            running(job("b3", "b", 2, 9)),
        ];
        scene.waiting = vec![job("new", "a", 4, 1)];
        assert_eq!(victims(&scene), expected);
    }
}

#[test]
fn fair_sharing_stops_borrowers_until_the_shares_match_the_weights() {
    for (fair_share, weight_of_b, victim_count) in [(true, 1, 2), (true, 3, 1), (false, 1, 0)] {
        let queue = |name: &str, quota: u64, weight: u32| {
            json!({
                "name": name,
                "cohort": "x",
                "quota": {"cpu": quota},
                "weight": weight,
                "preemption": {"fairShare": fair_share},
            })
        };
        let queues = [
            queue("a", 10, 1),
            queue("b", 10, weight_of_b),
            queue("c", 20, 1),
        ];
        let mut scene = scene_with_queues(json!(queues));
        scene.running = vec![running(job("a0", "a", 10, 0))];
        scene.running.extend(vec![running(job("b", "b", 5, 0)); 6]);
        scene.waiting = vec![job("new", "a", 5, 0); 3];
        assert_eq!(victims(&scene), vec!["b"; victim_count]);
    }
}

#[test]
fn one_large_victim_is_preferred_to_several_small_ones() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 8}}]));
    scene.running = vec![running(job("large", "q", 4, 0))];
    scene
        .running
        .extend(vec![running(job("small", "q", 1, 0)); 4]);
    scene.waiting = vec![job("new", "q", 4, 1)];
    assert_eq!(victims(&scene), ["large"]);
}

#[test]
fn a_queue_reclaims_its_quota_behind_a_blocked_job_and_from_a_queue_that_has_left_the_pool() {
    for pool_of_b in ["default", "spot"] {
        let mut scene = scene_with_queues(json!([
            {"name": "a", "cohort": "x", "quota": {"cpu": 8}},
            {"name": "b", "cohort": "x", "pools": [{"pool": pool_of_b, "quota": {"cpu": 0}}]},
            {"name": "c", "cohort": "x", "quota": {"cpu": 8}},
        ]));
        scene.running = vec![running(job("b1", "b", 8, 0)), running(job("b2", "b", 8, 0))];
        scene.waiting = vec![job("borrower", "a", 12, 0), job("within", "a", 4, 0)];
        assert_eq!(victims(&scene), ["b2"]);
        assert_eq!(outcomes(&scene), ["quota", "preempting"]);
    }
}

#[test]
fn a_run_is_no_victim_while_its_clusters_reports_fail() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 2}}]));
    scene.clusters.push(Cluster {
        name: "far".into(),
        ..scene.clusters[0].clone()
    });
    let latest = Running {
        cluster: "far".into(),
        ..running(job("latest", "q", 1, 0))
    };
    scene.running = vec![running(job("earlier", "q", 1, 0)), latest];
    scene.waiting = vec![job("urgent", "q", 1, 9)];
    assert_eq!(victims(&scene), ["latest"]);

    scene.clusters[1].has_failing_reports = true;
    assert_eq!(victims(&scene), ["earlier"]);
}
