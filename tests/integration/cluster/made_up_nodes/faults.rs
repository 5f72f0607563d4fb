//! Two replicas run jobs while a seeded schedule breaks things. `REGATTA_TEST_FAULT_JOBS` and
//! `REGATTA_TEST_FAULT_SEED` choose a longer or another run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::StreamExt;
use http::Method;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::witnesses::{PodWatch, Run, executions};
use crate::support::api::Api;
use crate::support::cluster::{Namespace, call};
use crate::support::database::Database;
use crate::support::nodes::{Nodes, made_up};
use crate::support::proxy::{Fault, Proxy};
use crate::support::server::Server;
use crate::support::{PATIENCE, check, eventually, items, job, text, with};

/// What runs on the real node. It keeps the same journal as the made-up kubelet does.
const REAL_PROGRAM: &str = r#"note() { echo "$REGATTA_JOB_ID $REGATTA_ATTEMPT $1" >> /journal/all; }
    note start; for i in $(seq $LINES); do echo line $i; note tick; sleep 0.2; done; exit $CODE"#;

/// Counts the runs that were cut short by something other than their program or a cancel.
const RUNS_CUT_SHORT: &str = "
    SELECT count(*) FROM runs
    WHERE outcome ->> 'verdict' NOT IN ('succeeded', 'failed', 'cancelled')";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Disruption {
    KillHolder,
    KillOther,
    PauseHolder,
    CrashDatabase,
    LoseReplies,
    Overload,
    CutStreams,
    DeletePods,
}

const DISRUPTIONS: [Disruption; 8] = [
    Disruption::KillHolder,
    Disruption::KillOther,
    Disruption::PauseHolder,
    Disruption::CrashDatabase,
    Disruption::LoseReplies,
    Disruption::Overload,
    Disruption::CutStreams,
    Disruption::DeletePods,
];

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Everything that the schedule breaks.
struct System {
    servers: [Server; 2],
    proxy: Proxy,
    namespace: Namespace,
    rng: Rng,
    pods_deleted: usize,
}

impl System {
    async fn disrupt(&mut self, disruption: Disruption, replicas: &Replicas) {
        // The replica with the higher fence holds the cluster.
        let holder = usize::from(self.servers[1].fence() > self.servers[0].fence());
        match disruption {
            Disruption::KillHolder | Disruption::KillOther => {
                let index = if disruption == Disruption::KillHolder {
                    holder
                } else {
                    1 - holder
                };
                self.servers[index].restart(Signal::SIGKILL).await;
                replicas.apis.lock()[index] = Api::clone(&self.servers[index]);
            }
            Disruption::PauseHolder => {
                self.servers[holder].process.signal(Signal::SIGSTOP);
                tokio::time::sleep(Duration::from_millis(self.rng.u64(4000..9000))).await;
                self.servers[holder].process.signal(Signal::SIGCONT);
            }
            Disruption::CrashDatabase => self.servers[0].database.crash().await,
            Disruption::LoseReplies => {
                for request in [
                    "POST /apis/batch",
                    "PATCH /apis/batch",
                    "DELETE /apis/batch",
                ] {
                    self.proxy.inject(&[request], 3, Fault::LoseReply);
                }
            }
            Disruption::Overload => {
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
            Disruption::CutStreams => {
                self.proxy.inject(
                    &["watch=true", &self.namespace.name],
                    2,
                    Fault::Refuse(410, "Expired"),
                );
                self.proxy.cut_streams();
            }
            Disruption::DeletePods => self.delete_pods().await,
        }
        tokio::time::sleep(Duration::from_millis(self.rng.u64(1000..4000))).await;
    }

    /// Deletes one running pod of the real node, and up to three of the made-up nodes.
    async fn delete_pods(&mut self) {
        let namespace = &self.namespace;
        let pods = eventually(async || {
            let pods = namespace
                .list("pods?fieldSelector=status.phase%3DRunning")
                .await;
            check(!items(&pods).is_empty(), "no pod runs").map(|()| pods)
        })
        .await;
        let (real, others): (Vec<_>, Vec<_>) = items(&pods)
            .iter()
            .partition(|pod| pod["spec"]["nodeName"] == "localhost");
        let mut victims = Vec::new();
        if let Some(pod) = self.rng.choice(real) {
            victims.push(pod);
        }
        victims.extend(self.rng.choose_multiple(others, 3));
        for pod in victims {
            let path = namespace.path(&format!("pods/{}", text(&pod["metadata"]["name"])));
            let deleted = call(&namespace.client, Method::DELETE, &path, Value::Null).await;
            if deleted.is_ok() {
                self.pods_deleted += 1;
            }
        }
    }
}

/// The replicas, as a client finds them.
struct Replicas {
    apis: Mutex<[Api; 2]>,
}

impl Replicas {
    /// Repeats the request, on either replica, until one acknowledges it.
    async fn post(&self, path: &str, key: usize, body: &Value) -> Value {
        let mut turn = key;
        eventually(async || {
            turn += 1;
            let request = self.apis.lock()[turn % 2]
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

struct PlannedJob {
    /// The idempotency key of its submission.
    key: usize,
    spec: Value,
    /// The state that it must end in.
    end_state: &'static str,
}

/// Draws a job at random, for the real node or for the made-up ones.
fn draw(rng: &mut Rng, key: usize, is_real: bool) -> PlannedJob {
    let (lines, code, end_state) = match rng.u8(..10) {
        0 => (6000, 0, "cancelled"),
        1 | 2 => (rng.u32(1..20), 3, "failed"),
        _ => (rng.u32(1..30), 0, "succeeded"),
    };
    let common = json!({
        "retry": {"limit": 1, "infrastructure": 99},
        "gracePeriod": "2s",
        "files": {"a": "b"},
    });
    let spec = if is_real {
        let fields = json!({
            "env": {"LINES": lines, "CODE": code},
            "volumes": [{"name": "journal", "path": "/journal"}],
        });
        with(job(REAL_PROGRAM), fields)
    } else {
        let fields = json!({"queue": "made-up", "resources": {"gpu": 1}});
        made_up(f64::from(lines) / 10.0, code, fields)
    };
    PlannedJob {
        key,
        spec: with(spec, common),
        end_state,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_job_is_lost_or_doubled_while_servers_the_database_and_the_cluster_fail() {
    let total = number_from_env("REGATTA_TEST_FAULT_JOBS", 160) as usize;
    let seed = number_from_env("REGATTA_TEST_FAULT_SEED", 1);
    // The GPUs are few enough that jobs wait for them.
    let gpus = (total as u32 / 125).clamp(6, 40);
    let namespace = Namespace::create().await;
    let journal = tempfile::TempDir::new().unwrap();
    let nodes = Nodes::create(&namespace, &[("east", gpus); 3]).await;
    let proxy = Proxy::start(namespace.client.clone()).await;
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
    let queue = json!({
        "name": "made-up",
        "pools": [{"pool": "made-up", "quota": {"gpu": gpus}}],
        "defaults": {"cpu": "10m"},
    });
    first.post("/queues", queue).await.expect(201);
    let second = first.replica().await;
    let witness = PodWatch::start(&namespace);
    let began = Instant::now();
    let replicas = Replicas {
        apis: Mutex::new([Api::clone(&first), Api::clone(&second)]),
    };
    let mut system = System {
        servers: [first, second],
        proxy,
        namespace: namespace.clone(),
        rng: Rng::with_seed(seed),
        pods_deleted: 0,
    };

    let mut rng = Rng::with_seed(seed);
    let mut expected = BTreeMap::new();
    let mut disruption_counts = BTreeMap::<_, usize>::new();
    let jobs_per_disruption = (total / (2 * DISRUPTIONS.len())).clamp(1, 50);
    let mut schedule = Vec::new();
    let mut to_cancel = Vec::<String>::new();
    while expected.len() < total {
        if schedule.is_empty() {
            schedule = DISRUPTIONS.to_vec();
            rng.shuffle(&mut schedule);
        }
        let disruption = schedule.pop().unwrap();
        let jobs: Vec<_> = (0..jobs_per_disruption)
            .map(|place| draw(&mut rng, expected.len() + place, place == 0))
            .collect();
        let client = async {
            let doomed = std::mem::take(&mut to_cancel);
            for planned in jobs {
                let created = replicas.post("/jobs", planned.key, &planned.spec).await;
                let id = text(&created["id"]).to_owned();
                if planned.end_state == "cancelled" {
                    to_cancel.push(id.clone());
                }
                assert_eq!(expected.insert(id, planned.end_state), None);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            for id in doomed {
                replicas
                    .post(&format!("/jobs/{id}/cancel"), 0, &json!({}))
                    .await;
            }
        };
        tokio::join!(client, system.disrupt(disruption, &replicas));
        *disruption_counts.entry(disruption).or_default() += 1;
    }
    for id in to_cancel {
        replicas
            .post(&format!("/jobs/{id}/cancel"), 0, &json!({}))
            .await;
    }
    system.proxy.heal();

    let server = &system.servers[0];
    until_all_have_ended(server).await;
    let mut journal: Vec<_> = std::fs::read_to_string(journal.path().join("all"))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect();
    let on_real_node = executions(&journal).len();
    journal.extend(nodes.kubelet.journal.lock().iter().cloned());
    let printed = executions(&journal);
    let checks = expected
        .iter()
        .map(async |(id, state)| (*state, check_job(server, id, state, &printed).await));
    let gaps = futures::stream::iter(checks)
        .buffer_unordered(4)
        .collect::<Vec<_>>()
        .await;
    // A pod that is cancelled as it starts can be removed before it is known to have printed.
    let mut with_gaps = 0;
    let mut cancelled_with_gaps = 0;
    for (state, count) in gaps {
        if state == "cancelled" {
            cancelled_with_gaps += count;
        } else {
            with_gaps += count;
        }
    }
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
    let cut_short = server.database.number(RUNS_CUT_SHORT).await as usize;
    let deleted = system.pods_deleted;
    assert!(
        cut_short <= deleted,
        "{cut_short} runs were cut short, and {deleted} pods deleted"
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
        let of_any_job = format!("{resource}?labelSelector=regatta.dev%2Fjob-id");
        eventually(async || {
            let left = namespace.list(&of_any_job).await;
            check(items(&left).is_empty(), &left)
        })
        .await;
    }
    assert!(on_real_node > 0 && system.pods_deleted > 0 && system.proxy.faults_applied() >= 20);
    println!(
        "seed {seed}: {} jobs in {:.0?}; \
             {} runs executed, {on_real_node} of them by the real kubelet; \
             {with_gaps} logs with a marked gap, and {cancelled_with_gaps} of cancelled jobs; \
         {} pods deleted; {} calls spoilt; {disruption_counts:?}",
        expected.len(),
        began.elapsed(),
        printed.len(),
        system.pods_deleted,
        system.proxy.faults_applied()
    );
}

/// Waits for as long as jobs keep ending.
async fn until_all_have_ended(server: &Server) {
    let mut fewest = i64::MAX;
    let mut progressed = Instant::now();
    while fewest > 0 {
        let left = server
            .database
            .number("SELECT count(*) FROM jobs WHERE finished_at IS NULL")
            .await;
        if left < fewest {
            fewest = left;
            progressed = Instant::now();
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

/// Checks how a job ended and what its runs logged, and says how many of their logs have a gap.
async fn check_job(
    server: &Server,
    id: &str,
    state: &str,
    printed: &BTreeMap<Run, usize>,
) -> usize {
    let job = server.job(id).await;
    let runs = server.history(id, "runs").await;
    assert_eq!(job["state"], state, "{runs:#}");
    let count = |verdict: &str| {
        items(&runs)
            .iter()
            .filter(|run| run["outcome"]["verdict"] == verdict)
            .count()
    };
    if state != "cancelled" {
        if state == "failed" {
            assert_eq!(job["exitCode"], 3, "{runs:#}");
            assert_eq!(count("succeeded"), 0, "{runs:#}");
            assert_eq!(count("failed"), 2, "{runs:#}");
        } else {
            assert_eq!(job["exitCode"], 0, "{runs:#}");
            assert_eq!(count("succeeded"), 1, "{runs:#}");
            assert_eq!(count("failed"), 0, "{runs:#}");
        }
        assert!(
            printed.contains_key(&Run::new(id, items(&runs).len() as u32)),
            "the last run of {id} never ran"
        );
    }
    let mut with_gaps = 0;
    for (run, ticks) in printed.range(Run::new(id, 0)..Run::new(id, u32::MAX)) {
        let attempt = run.attempt;
        let log = server.log(id, &format!("run={attempt}")).await;
        let mut last = 0;
        let mut is_after_gap = false;
        let mut has_gap = false;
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
                    last = number;
                    is_after_gap = false;
                }
                None => {
                    is_after_gap = line.contains("missing");
                    has_gap = true;
                    let reason = &runs[attempt as usize - 1]["outcome"]["reason"]["code"];
                    eprintln!("run {attempt} of {id} ({reason}), after line {last}: {line}");
                }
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
