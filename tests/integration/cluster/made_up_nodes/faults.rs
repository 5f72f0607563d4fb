//! Two replicas run jobs while a seeded schedule breaks things. `REGATTA_TEST_FAULT_JOBS` and
//! `REGATTA_TEST_FAULT_SEED` choose a longer or another run.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::StreamExt;
use http::Method;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::witnesses::{PodWatch, Run, executions};
use crate::support::api::Api;
use crate::support::cluster::{Namespace, call};
use crate::support::database::Database;
use crate::support::nodes::{Nodes, made_up};
use crate::support::proxy::{Fault, Proxy};
use crate::support::server::Server;
use crate::support::{PATIENCE, check, eventually, items, job, text, with};

const REAL_PROGRAM: &str = r#"note() { echo "$REGATTA_JOB_ID $REGATTA_ATTEMPT $1" >> /journal/all; }
    note start; for i in $(seq $LINES); do echo line $i; note tick; sleep 0.2; done; exit $CODE"#;

const NEEDLESS: &str = "SELECT count(*) FROM runs WHERE outcome ->> 'verdict' NOT IN ('succeeded', 'failed', 'cancelled')";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    KillHolder,
    KillOther,
    PauseHolder,
    CrashDatabase,
    LoseReplies,
    Overload,
    CutStreams,
    DeletePods,
}

const BLOWS: [Blow; 8] = [
    Blow::KillHolder,
    Blow::KillOther,
    Blow::PauseHolder,
    Blow::CrashDatabase,
    Blow::LoseReplies,
    Blow::Overload,
    Blow::CutStreams,
    Blow::DeletePods,
];

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

struct Arena {
    servers: [Server; 2],
    proxy: Proxy,
    namespace: Namespace,
    rng: Rng,
    pods_deleted: usize,
}

impl Arena {
    async fn strike(&mut self, blow: Blow, doors: &Doors) {
        let holder = usize::from(self.servers[1].fence() > self.servers[0].fence());
        match blow {
            Blow::KillHolder | Blow::KillOther => {
                let index = holder ^ usize::from(blow == Blow::KillOther);
                self.servers[index].restart(Signal::SIGKILL).await;
                doors.0.lock().unwrap()[index] = Api::clone(&self.servers[index]);
            }
            Blow::PauseHolder => {
                self.servers[holder].process.signal(Signal::SIGSTOP);
                tokio::time::sleep(Duration::from_millis(self.rng.u64(4000..9000))).await;
                self.servers[holder].process.signal(Signal::SIGCONT);
            }
            Blow::CrashDatabase => self.servers[0].database.crash().await,
            Blow::LoseReplies => [
                "POST /apis/batch",
                "PATCH /apis/batch",
                "DELETE /apis/batch",
            ]
            .iter()
            .for_each(|call| self.proxy.inject(&[call], 3, Fault::LoseReply)),
            Blow::Overload => {
                for (code, part) in [
                    (429, "POST "),
                    (500, "POST "),
                    (503, "PATCH "),
                    (502, "/log?"),
                    (500, "DELETE "),
                ] {
                    self.proxy
                        .inject(&[part], 2, Fault::Refuse(code, "Overloaded"));
                }
            }
            Blow::CutStreams => {
                self.proxy.inject(
                    &["watch=true", &self.namespace.name],
                    2,
                    Fault::Refuse(410, "Expired"),
                );
                self.proxy.cut_streams();
            }
            Blow::DeletePods => {
                let running = || async {
                    self.namespace
                        .list("pods?fieldSelector=status.phase%3DRunning")
                        .await
                };
                let pods = eventually(async || {
                    Some(running().await)
                        .filter(|pods| !items(pods).is_empty())
                        .ok_or("no pod runs".to_owned())
                })
                .await;
                let (real, others): (Vec<_>, Vec<_>) = items(&pods)
                    .iter()
                    .partition(|pod| pod["spec"]["nodeName"] == "localhost");
                for pod in self
                    .rng
                    .choice(real)
                    .into_iter()
                    .chain(self.rng.choose_multiple(others, 3))
                {
                    let path = self
                        .namespace
                        .path(&format!("pods/{}", text(&pod["metadata"]["name"])));
                    self.pods_deleted += usize::from(
                        call(&self.namespace.client, Method::DELETE, &path, Value::Null)
                            .await
                            .is_ok(),
                    );
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(self.rng.u64(1000..4000))).await;
    }
}

/// The replicas, as a client finds them.
struct Doors(Mutex<[Api; 2]>);

impl Doors {
    /// Repeats the request, on either replica, until one acknowledges it.
    async fn post(&self, path: &str, key: usize, body: &Value) -> Value {
        let mut turn = key;
        eventually(async || {
            turn += 1;
            let request = self.0.lock().unwrap()[turn % 2]
                .request(Method::POST, path)
                .header("idempotency-key", key);
            let response = request
                .json(body)
                .timeout(Duration::from_secs(3))
                .send()
                .await
                .map_err(|error| error.to_string())?;
            check(response.status() != 503, "unavailable")?;
            assert!(
                response.status().is_success(),
                "{:?}",
                response.text().await
            );
            response.json().await.map_err(|error| error.to_string())
        })
        .await
    }
}

/// A job, and the state that it must end in.
fn draw(rng: &mut Rng, is_real: bool) -> (Value, &'static str) {
    let (lines, code, state) = match rng.u8(..10) {
        0 => (6000, 0, "cancelled"),
        1 | 2 => (rng.u32(1..20), 3, "failed"),
        _ => (rng.u32(1..30), 0, "succeeded"),
    };
    let common = json!({"retry": {"limit": 1, "infrastructure": 99}, "gracePeriod": "2s", "files": {"a": "b"}});
    let job = match is_real {
        true => with(
            job(REAL_PROGRAM),
            json!({"env": {"LINES": lines, "CODE": code}, "volumes": [{"name": "journal", "path": "/journal"}]}),
        ),
        false => made_up(
            f64::from(lines) / 10.0,
            code,
            json!({"queue": "made-up", "resources": {"gpu": 1}}),
        ),
    };
    (with(job, common), state)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_job_is_lost_or_doubled_while_servers_the_database_and_the_cluster_fail() {
    let (total, seed) = (
        number("REGATTA_TEST_FAULT_JOBS", 160) as usize,
        number("REGATTA_TEST_FAULT_SEED", 1),
    );
    // Few enough that jobs wait for them.
    let gpus = (total as u32 / 125).clamp(6, 40);
    let (namespace, journal) = (Namespace::create().await, tempfile::TempDir::new().unwrap());
    let (nodes, proxy) = (
        Nodes::create(&namespace, &[("east", gpus); 3]).await,
        Proxy::start(namespace.client.clone()).await,
    );
    let first = namespace
        .server_through(Database::alone().await, &proxy.kubeconfig(), json!({}))
        .await;
    first
        .post(
            "/volumes",
            json!({"name": "journal", "hostPath": journal.path()}),
        )
        .await
        .expect(201);
    first
        .post("/pools", with(json!({"name": "made-up"}), nodes.steering()))
        .await
        .expect(201);
    first
        .patch("/queues/default", json!({"quota": {"cpu": "50m"}}))
        .await
        .expect(200);
    let queue = json!({"name": "made-up", "pools": [{"pool": "made-up", "quota": {"gpu": gpus}}], "defaults": {"cpu": "10m"}});
    first.post("/queues", queue).await.expect(201);
    let (second, witness, began) = (
        first.replica().await,
        PodWatch::start(&namespace),
        Instant::now(),
    );
    let doors = Doors(Mutex::new([Api::clone(&first), Api::clone(&second)]));
    let mut arena = Arena {
        servers: [first, second],
        proxy,
        namespace: namespace.clone(),
        rng: Rng::with_seed(seed),
        pods_deleted: 0,
    };

    let (mut rng, mut expected, mut struck) = (
        Rng::with_seed(seed),
        BTreeMap::new(),
        BTreeMap::<_, usize>::new(),
    );
    let per_blow = (total / (2 * BLOWS.len())).clamp(1, 50);
    let (mut schedule, mut to_cancel) = (Vec::new(), Vec::<String>::new());
    while expected.len() < total {
        if schedule.is_empty() {
            schedule = BLOWS.to_vec();
            rng.shuffle(&mut schedule);
        }
        let blow = schedule.pop().unwrap();
        let jobs: Vec<_> = (0..per_blow)
            .map(|place| (expected.len() + place, draw(&mut rng, place == 0)))
            .collect();
        let client = async {
            let doomed = std::mem::take(&mut to_cancel);
            for (key, (job, state)) in jobs {
                let id = text(&doors.post("/jobs", key, &job).await["id"]).to_owned();
                to_cancel.extend((state == "cancelled").then(|| id.clone()));
                assert_eq!(expected.insert(id, state), None);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            for id in doomed {
                doors
                    .post(&format!("/jobs/{id}/cancel"), 0, &json!({}))
                    .await;
            }
        };
        tokio::join!(client, arena.strike(blow, &doors));
        *struck.entry(blow).or_default() += 1;
    }
    for id in to_cancel {
        doors
            .post(&format!("/jobs/{id}/cancel"), 0, &json!({}))
            .await;
    }
    arena.proxy.heal();

    let server = &arena.servers[0];
    until_all_have_ended(server).await;
    let mut journal: Vec<_> = std::fs::read_to_string(journal.path().join("all"))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect();
    let on_real_node = executions(&journal).len();
    journal.extend(nodes.kubelet.journal.lock().unwrap().iter().cloned());
    let printed = executions(&journal);
    let checks = expected
        .iter()
        .map(async |(id, state)| (*state, check_job(server, id, state, &printed).await));
    let gaps = futures::stream::iter(checks)
        .buffer_unordered(4)
        .collect::<Vec<_>>()
        .await;
    // A pod that is cancelled as it starts can be removed before it is known to have printed.
    let [with_gaps, cancelled_with_gaps] = [false, true].map(|is_cancelled| {
        gaps.iter()
            .filter(|(state, _)| (*state == "cancelled") == is_cancelled)
            .map(|(_, count)| count)
            .sum::<usize>()
    });
    assert_eq!(
        server.database.number("SELECT count(*) FROM jobs").await,
        expected.len() as i64
    );
    // A run also holds quota before and after its pod, so the pods alone need not reach it.
    assert!(
        (gpus / 2 + 1..=gpus).contains(&witness.most_gpus_at_once()),
        "{}",
        witness.most_gpus_at_once()
    );
    let (needless, deleted) = (
        server.database.number(NEEDLESS).await as usize,
        arena.pods_deleted,
    );
    assert!(
        needless <= deleted,
        "{needless} runs were cut short, and {deleted} pods deleted"
    );
    assert!(
        with_gaps <= deleted,
        "{with_gaps} logs have a gap, and {deleted} pods were deleted"
    );
    server
        .run(made_up(
            0.1,
            0,
            json!({"queue": "made-up", "resources": {"gpu": gpus}}),
        ))
        .await;
    server
        .run(with(job("true"), json!({"resources": {"cpu": "50m"}})))
        .await;
    for resource in ["jobs", "pods", "configmaps"] {
        let left = async || {
            namespace
                .list(&format!("{resource}?labelSelector=regatta.dev%2Fjob-id"))
                .await
        };
        eventually(async || {
            Some(left().await)
                .filter(|left| !items(left).is_empty())
                .map_or(Ok(()), |left| Err(left.to_string()))
        })
        .await;
    }
    assert!(on_real_node > 0 && arena.pods_deleted > 0 && arena.proxy.faults_applied() >= 20);
    println!(
        "seed {seed}: {} jobs in {:.0?}; {} runs executed, {on_real_node} of them by the real kubelet; {with_gaps} logs with a marked gap, and {cancelled_with_gaps} of cancelled jobs; {} pods deleted; {} calls spoilt; {struck:?}",
        expected.len(),
        began.elapsed(),
        printed.len(),
        arena.pods_deleted,
        arena.proxy.faults_applied()
    );
}

/// Waits for as long as jobs keep ending.
async fn until_all_have_ended(server: &Server) {
    let (mut fewest, mut progressed) = (i64::MAX, Instant::now());
    while fewest > 0 {
        let left = server
            .database
            .number("SELECT count(*) FROM jobs WHERE finished_at IS NULL")
            .await;
        if left < fewest {
            (fewest, progressed) = (left, Instant::now());
        }
        assert!(
            progressed.elapsed() < PATIENCE,
            "stuck: {:#}",
            server
                .read("/jobs?state=starting,running,stopping,queued&limit=3")
                .await
        );
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Says how many of its runs' logs have a gap.
async fn check_job(
    server: &Server,
    id: &str,
    state: &str,
    printed: &BTreeMap<Run, usize>,
) -> usize {
    let (job, runs) = (server.job(id).await, server.history(id, "runs").await);
    assert_eq!(job["state"], state, "{runs:#}");
    let count = |verdict: &str| {
        items(&runs)
            .iter()
            .filter(|run| run["outcome"]["verdict"] == verdict)
            .count()
    };
    if state != "cancelled" {
        let wanted = if state == "failed" {
            (json!(3), 0, 2)
        } else {
            (json!(0), 1, 0)
        };
        assert_eq!(
            (job["exitCode"].clone(), count("succeeded"), count("failed")),
            wanted,
            "{runs:#}"
        );
        assert!(
            printed.contains_key(&(id.to_owned(), items(&runs).len() as u32)),
            "the last run of {id} never ran"
        );
    }
    let mut with_gaps = 0;
    for ((_, attempt), ticks) in printed.range((id.to_owned(), 0)..(id.to_owned(), u32::MAX)) {
        let log = server.log(id, &format!("run={attempt}")).await;
        let (mut last, mut is_after_gap, mut has_gap) = (0, false, false);
        for line in log.lines() {
            match line
                .strip_prefix("line ")
                .map(|number| number.parse::<usize>().unwrap())
            {
                Some(number) => {
                    assert!(
                        number == last + 1 || (is_after_gap && number > last),
                        "run {attempt} of {id}:\n{log}"
                    );
                    (last, is_after_gap) = (number, false);
                }
                None => (is_after_gap, has_gap) = (line.contains("missing"), true),
            }
        }
        assert!(
            last >= *ticks || is_after_gap,
            "run {attempt} of {id} printed {ticks} lines:\n{log}\n{runs:#}"
        );
        with_gaps += usize::from(has_gap);
    }
    with_gaps
}
