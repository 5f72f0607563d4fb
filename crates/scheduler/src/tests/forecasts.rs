//! Forecasts, checked against replays.

use chrono::TimeDelta;
use fastrand::Rng;
use regatta_model::job::explanation::Forecast;
use regatta_model::units::amounts::Amounts;
use serde_json::json;

use super::*;
use crate::Job;
use crate::forecast::{Forecasts, Similarity, TypicalTimes};
use crate::replay::{Replay, TracedJob};
use crate::simulation::Simulation;

fn forecast(scene: &Scene, typical: &TypicalTimes, id: &str) -> Forecast {
    let all = Forecasts::of(&Follower::of(scene).world, typical, None, |_| false);
    all.for_job(id, scene.now).unwrap()
}

#[test]
fn a_start_lies_between_the_usual_running_times_and_the_timeouts() {
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 1}}]));
    scene.running = vec![running(lasting(job("r", "q", 1, 0), 100))];
    scene.waiting = vec![lasting(job("a", "q", 1, 0), 100), job("b", "q", 1, 0)];
    let similar = Similarity::new("someone", Amounts::of(&cpus(1)));
    let typical = TypicalTimes::from([(similar, TimeDelta::seconds(30))]);
    let start = forecast(&scene, &typical, "b").expected_start.unwrap();
    assert_eq!(start.earliest, at(60));
    assert_eq!(start.latest, Some(at(200)));

    scene.running[0].job.longest = None;
    let open_ended = forecast(&scene, &typical, "b");
    assert_eq!(open_ended.expected_start.unwrap().latest, None);
    assert!(open_ended.start_unknown.unwrap().contains("no timeout"));
    let unknown = forecast(&scene, &TypicalTimes::new(), "b");
    assert_eq!(unknown.expected_start, None);
}

/// Counts the jobs that start after their `latest`, when jobs end at random before their timeouts.
fn late_starts(seed: u64, order: &str) -> usize {
    let mut rng = Rng::with_seed(seed);
    let mut scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 8}, "order": order}]));
    let mut durations = Vec::new();
    for number in 0..20 {
        let timeout = rng.u64(10..200);
        durations.push(TimeDelta::seconds(rng.i64(1..=timeout as i64)));
        let size = 1 << rng.u32(..4);
        let job = job(&number.to_string(), "q", size, 0);
        scene.waiting.push(lasting(job, timeout));
    }
    let world = Follower::of(&scene).world;
    let forecasts = Forecasts::of(&world, &TypicalTimes::new(), None, |_| false);

    let mut simulation =
        Simulation::new(world, |job: &Job, _| Some(durations[job.number as usize]));
    let mut next = Some(at(0));
    let mut started = 0;
    let mut late = 0;
    while let Some(time) = next {
        for job in simulation.advance_to(time).started {
            let forecast = forecasts.for_job(&job.id, at(0)).unwrap();
            started += 1;
            late += usize::from(time > forecast.expected_start.unwrap().latest.unwrap());
        }
        next = simulation.next_time();
    }
    assert_eq!(started, 20);
    late
}

#[test]
fn with_timeouts_and_no_later_arrivals_every_job_starts_by_its_latest() {
    for order in ["strict", "bestEffort"] {
        let late: usize = (0..300).map(|seed| late_starts(seed, order)).sum();
        assert_eq!(late, 0, "{order}");
    }
}

#[test]
fn a_replay_counts_waits_use_and_preemptions() {
    let traced = |submitted: i64, seconds: i64, priority: i32| TracedJob {
        submitted_at: at(submitted),
        duration: TimeDelta::seconds(seconds),
        queue: "q".into(),
        priority,
        requests: cpus(2),
        ..TracedJob::default()
    };
    // The second job waits 30 seconds for the first to stop, which then starts again at 100.
    let trace = [traced(400, 10, 0), traced(0, 100, 0), traced(20, 50, 1)];
    let scene = scene_with_queues(json!([{"name": "q", "quota": {"cpu": 2}}]));
    let world = Follower::of(&scene).world;
    let replay = Replay {
        setup: world.setup(),
        nodes: None,
        forecast_every: None,
    };
    let report = replay.run(&trace).queues.remove(0);
    assert_eq!(report.preemptions, 1);
    assert_eq!(report.waits.mean_wait_seconds, 10.0);
    assert_eq!(report.waits.p95_wait_seconds, 30.0);
    assert_eq!(report.utilisation, Some(0.5));
    assert_eq!(report.utilisation_while_waiting, Some(1.0));
}
