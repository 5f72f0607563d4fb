//! Seeded histories against real PostgreSQL, for what the pure core cannot show.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use regatta_model::input::{Document, decode};
use regatta_model::job::JobState;
use regatta_model::job::run::{RunId, Verdict};
use regatta_model::protocol::{ControlPlane, Inventory, LeaseRequest};
use regatta_scheduler::World;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::app::App;
use crate::app::rig::{Rig, ended, open, running};
use crate::db::{self, Lock};

fn read<T: DeserializeOwned>(value: Value) -> T {
    decode(&Document::from(&value)).unwrap()
}

async fn submit(rig: &Rig, queue: &str, priority: i32) -> String {
    let spec = json!({"image": "x", "queue": queue, "priority": priority, "timeout": "1h"});
    rig.submit(vec![read(spec)]).await.remove(0).id
}

async fn number(rig: &Rig, query: &'static str) -> i64 {
    let mut connection = rig.connect().await;
    let query = sqlx::query_scalar(query);
    query.fetch_one(&mut connection).await.unwrap()
}

/// All that a world holds. A reason's words may lag, so only its code counts.
fn facts(world: &World) -> Vec<String> {
    let mut facts = vec![format!("{:?}", world.setup())];
    facts.extend(world.runs().map(|run| format!("{run:?}")));
    for waiting in world.waiting() {
        let code = waiting.reason.as_ref().map(|reason| &reason.code);
        let standings = json!(world.standings(&waiting.job));
        facts.push(format!("{:?} {code:?} {standings}", waiting.job));
    }
    facts.sort();
    facts
}

/// Many of these are refused, as they would be for a user.
async fn disturb(rig: &Rig, rng: &mut Rng, jobs: &mut Vec<String>) {
    let app = &rig.app;
    let root = &rig.root;
    let queue = rng.choice(["a", "b"]).unwrap();
    let job = &jobs[jobs.len() - 1 - rng.usize(..jobs.len().min(10))];
    let run = RunId {
        job: job.clone(),
        attempt: app.jobs.job(root, job).await.unwrap().attempts,
    };
    let verdicts = [Verdict::Succeeded, Verdict::Preempted, Verdict::Interrupted];
    match rng.u8(..14) {
        0..4 => jobs.push(submit(rig, queue, -rng.i32(0..3)).await),
        4 | 5 => drop(rig.report(&run, "uid", running()).await),
        6..9 => drop(
            rig.report(&run, "uid", ended(rng.choice(verdicts).unwrap()))
                .await,
        ),
        9 => drop(app.jobs.cancel_job(root, job).await),
        10 => {
            let patches = [
                json!({"priority": -1}),
                json!({"timeout": "2h"}),
                json!({"queue": queue}),
            ];
            let patch = read(rng.choice(patches).unwrap());
            drop(app.jobs.update_job(root, job, patch).await);
        }
        11 => {
            let patch = json!({"quota": {"cpu": rng.u8(1..4)}});
            let updating = app.catalogue.update_queue(root, queue, (&patch).into());
            updating.await.unwrap();
        }
        _ => {
            let room = json!({"cpu": "2", "memory": "64Gi", "pods": "110"});
            let node = |name: u8| read(json!({"name": name.to_string(), "room": room}));
            let request = LeaseRequest {
                inventory: Some(Inventory {
                    capacity: None,
                    nodes: Some((0..rng.u8(3..6)).map(node).collect()),
                }),
                ..Default::default()
            };
            rig.control.lease(rig.fence, &request).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_mirror_that_follows_the_changes_equals_one_that_is_read_whole() {
    let rig = Rig::new().await;
    let cohort = read(json!({"name": "lab", "budget": {"cpuHours": 1000}}));
    rig.app
        .catalogue
        .create_cohort(&rig.root, cohort)
        .await
        .unwrap();
    for name in ["a", "b"] {
        let queue =
            json!({"name": name, "cohort": "lab", "quota": {"cpu": 2}, "usageHalfLife": "1h"});
        rig.app
            .catalogue
            .create_queue(&rig.root, read(queue))
            .await
            .unwrap();
    }
    let standby = open(&rig.url).await;
    let mut rng = Rng::with_seed(17);
    let mut jobs = vec![submit(&rig, "a", 0).await];

    for step in 0..150 {
        disturb(&rig, &mut rng, &mut jobs).await;
        if rng.bool() {
            rig.schedule().await;
        }
        // The standby catches up with many changes at once.
        let replica = if step % 10 == 9 { &standby } else { &rig.app };
        let mut followed = replica.scheduling.current_mirror().await.unwrap();
        let empty = Arc::new(Mutex::default()).lock_owned().await;
        let rebuilt = replica.scheduling.catch_up(empty).await.unwrap();
        assert_eq!(facts(&followed.world), facts(&rebuilt.world), "step {step}");

        followed.world.set_now(rebuilt.world.now());
        let used = |world: &World| world.budgets("a", None)[0].used;
        let difference = used(&followed.world) - used(&rebuilt.world);
        assert!(difference.abs() < 1e-8, "step {step}: {difference}");
    }
    assert!(number(&rig, "SELECT count(*) FROM usage").await >= 5);
    rig.close().await;
}

async fn until_waiting_for_the_lock(rig: &Rig, passes: i64) {
    let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    for _ in 0..3000 {
        if number(rig, waiting).await >= passes {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the pass has not come to its commit");
}

fn start_pass(app: &Arc<App>) -> tokio::task::JoinHandle<()> {
    let scheduling = app.scheduling.clone();
    tokio::spawn(async move { scheduling.schedule_once(&Default::default()).await.unwrap() })
}

/// Each round stops the leader between deciding and committing, while there is room for one job.
#[tokio::test]
async fn a_leader_that_was_paused_commits_nothing_once_it_is_replaced_or_its_queue_has_changed() {
    let rig = Rig::new().await;
    let limit = json!({"quota": {"cpu": 1}, "preemption": {"withinQueue": false}});
    let updating = rig
        .app
        .catalogue
        .update_queue(&rig.root, "default", (&limit).into());
    updating.await.unwrap();
    let mut replicas = [rig.app.clone(), open(&rig.url).await];
    let mut rng = Rng::with_seed(17);

    for round in 0..12 {
        replicas[0]
            .scheduling
            .schedule_once(&Default::default())
            .await
            .unwrap();
        let mut pause = rig.app.runs.db.main.begin().await.unwrap();
        sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            .execute(&mut *pause)
            .await
            .unwrap();
        db::lock(&mut pause, Lock::Scheduler).await.unwrap();
        let stale_choice = submit(&rig, "default", -1).await;
        let mut passes = vec![start_pass(&replicas[0])];
        until_waiting_for_the_lock(&rig, 1).await;

        let right_choice = submit(&rig, "default", 0).await;
        if rng.bool() {
            // The term goes to another at once, so that the leader's renewals cannot come between.
            let next = replicas[1].scheduling.term.replica;
            let handover = "UPDATE scheduler_term
                            SET holder = $1, fence = nextval('fences'), held_until = 'infinity'";
            let handover = sqlx::query(handover).bind(next);
            handover.execute(&mut rig.connect().await).await.unwrap();
            replicas.reverse();
        } else {
            rig.execute("UPDATE queues SET updated_at = now()").await;
        }
        pause.commit().await.unwrap();
        passes.push(start_pass(&replicas[0]));
        futures::future::try_join_all(passes).await.unwrap();

        let run_of = |job: &String| RunId {
            job: job.clone(),
            attempt: 1,
        };
        assert_eq!(
            rig.state(&run_of(&stale_choice)).await,
            JobState::Queued,
            "round {round}"
        );
        assert_eq!(
            rig.state(&run_of(&right_choice)).await,
            JobState::Starting,
            "round {round}"
        );
        rig.app
            .jobs
            .cancel_job(&rig.root, &stale_choice)
            .await
            .unwrap();
        rig.report(&run_of(&right_choice), "uid", ended(Verdict::Succeeded))
            .await;
    }
    rig.close().await;
}
