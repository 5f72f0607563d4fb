//! Maintenance windows, and the other things that time alone changes.

use serde_json::json;

use super::*;

fn scene_with_window() -> Scene {
    let mut scene = scene_with_queues(json!([{"name": "q"}]));
    let window = json!({
        "name": "w", "pool": "default", "start": at(100), "end": at(200), "message": "New drivers.",
    });
    scene.windows = vec![read(window)];
    scene
}

#[test]
fn before_a_window_only_jobs_that_will_be_over_or_can_be_preempted_start() {
    let mut scene = scene_with_window();
    let endless = job("endless", "q", 1, 0);
    scene.waiting = vec![
        lasting(endless.clone(), 101),
        lasting(endless.clone(), 100),
        protected(endless.clone()),
        endless,
    ];
    assert_eq!(
        outcomes(&scene),
        ["maintenance", "default", "maintenance", "default"]
    );
    let Some(Decision::Wait(reason)) = decide(&scene).waiting.remove(0) else {
        panic!("the job does not wait");
    };
    assert!(reason.message.contains("to end at 1970-01-01 00:03:20 UTC"));
    assert!(reason.message.ends_with("New drivers."));

    scene.now = at(100);
    assert_eq!(outcomes(&scene), ["maintenance"; 4]);
    scene.queues.get_mut("q").unwrap().pools = read(json!([{"pool": "default"}, {"pool": "spot"}]));
    assert_eq!(outcomes(&scene), ["spot"; 4]);
}

#[test]
fn a_window_empties_its_pool_at_its_start_and_opens_it_at_its_end() {
    let mut scene = scene_with_window();
    let elsewhere = Running {
        pool: "spot".into(),
        ..running(job("elsewhere", "q", 1, 0))
    };
    scene.running = vec![running(job("inside", "q", 1, 0)), elsewhere];
    scene.waiting = vec![lasting(job("long", "q", 1, 0), 500)];
    let mut follower = Follower::of(&scene);
    assert!(follower.pass().evicted.is_empty());

    scene.now = at(99);
    follower.follow(&scene);
    assert!(!follower.plan.is_due(&follower.world));
    scene.now = at(100);
    follower.follow(&scene);
    assert_eq!(follower.pass().evicted, [0]);
    scene.now = at(200);
    follower.follow(&scene);
    assert_eq!(follower.pass().admitted, [0]);
}

#[test]
fn a_run_becomes_a_victim_when_it_has_had_its_least_time_with_nothing_else_changing() {
    let queues = json!([{"name": "q", "quota": {"cpu": 1}, "preemption": {"minRuntime": "60s"}}]);
    let mut scene = scene_with_queues(queues);
    scene.running = vec![running(job("young", "q", 1, 0))];
    scene.waiting = vec![job("urgent", "q", 1, 9)];
    let mut follower = Follower::of(&scene);
    assert!(follower.pass().evicted.is_empty());
    scene.now = at(60);
    follower.follow(&scene);
    assert_eq!(follower.pass().evicted, [0]);
}
