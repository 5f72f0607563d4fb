//! Building an installation of 10,000 nodes, 100,000 runs, a million waiting jobs and 1,000 queues.
//!
//! The jobs come through the API and are admitted by the scheduler. No pod exists: an executor
//! reports made-up nodes, and SQL marks the runs as started.

use std::time::Duration;

use futures::StreamExt;
use regatta_model::DateTime;
use serde_json::{Value, json};

use crate::rig::{settings, settle, submit};
use crate::support::api::Api;
use crate::support::executor::IdleExecutor;
use crate::support::server::Server;
use crate::support::{check, eventually, job, with};

const NODES: usize = 10_000;
const GPUS_PER_NODE: usize = 8;
const QUEUES: usize = 1000;
pub const BURST_QUEUES: usize = 10;
/// Each queue's quota is in use, which leaves 500 nodes free.
const GPU_RUNS_PER_QUEUE: usize = 76;
const CPU_RUNS_PER_QUEUE: usize = 24;
const WAITING_PER_QUEUE: usize = 1000;
const USERS: usize = 20;
const PARKED_GANGS: usize = 50;

pub struct Installation {
    pub executor: IdleExecutor,
    pub leader: Server,
    pub standby: Server,
}

pub fn gpu_job(queue: &str, fields: Value) -> Value {
    let size = json!({"queue": queue, "resources": {"gpu": 1, "cpu": 4}, "timeout": "1d"});
    with(with(job("true"), size), fields)
}

fn node(number: usize, tenants: Vec<Value>) -> Value {
    let room =
        json!({"cpu": "96", "memory": "1Ti", "gpu": GPUS_PER_NODE.to_string(), "pods": "110"});
    let name = format!("node-{number:05}");
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 4),
        "example.com/rack": format!("rack-{}", number / 40),
    });
    json!({"name": name, "labels": labels, "capacity": room, "room": room, "tenants": tenants})
}

/// A queue that lends nothing, so that its quota is there when a job comes.
fn reserved_queue(name: &str, gpus: usize) -> Value {
    json!({"name": name, "cohort": "all", "quota": {"gpu": gpus}, "lendingLimit": {"gpu": 0}})
}

impl Installation {
    async fn with_nodes(count: usize) -> Self {
        let changes =
            json!({"cluster": {"backend": "none"}, "limits": {"runsPerCluster": 200_000}});
        let leader = Server::with(with(settings(), changes)).await;
        let leaders = "SELECT count(holder) FROM scheduler_term";
        eventually(async || check(leader.database.number(leaders).await == 1, "no leader")).await;
        let standby = leader.replica().await;
        let nodes = (0..count).map(|number| node(number, Vec::new()));
        let executor = IdleExecutor::attach(&standby, "large", nodes.collect()).await;
        leader
            .post("/queues", reserved_queue("probe", 400))
            .await
            .expect(201);
        Self {
            executor,
            leader,
            standby,
        }
    }

    /// It has one job that waits for another's quota, so that there is something to explain.
    pub async fn empty() -> Self {
        let empty = Self::with_nodes(50).await;
        let quota = json!({"quota": {"gpu": 1}});
        empty
            .leader
            .patch("/queues/default", quota)
            .await
            .expect(200);
        submit(&empty.leader, &gpu_job("default", json!({"array": 2}))).await;
        empty
    }

    pub async fn full() -> Self {
        let full = Self::with_nodes(NODES).await;
        full.plant_tree().await;
        let mut users = Vec::new();
        for number in 0..USERS {
            let name = format!("user-{number}");
            users.push(full.leader.user(&name, &[]).await);
            let admin = json!({"admin": true});
            full.leader
                .patch(&format!("/users/{name}"), admin)
                .await
                .expect(200);
        }

        submit_to_each(&users, 0, |queue| {
            let of_cpus = json!({"array": CPU_RUNS_PER_QUEUE, "resources": {"gpu": 0}});
            vec![
                gpu_job(queue, json!({"array": GPU_RUNS_PER_QUEUE})),
                gpu_job(queue, of_cpus),
            ]
        })
        .await;
        let count = QUEUES * (GPU_RUNS_PER_QUEUE + CPU_RUNS_PER_QUEUE);
        while full
            .leader
            .database
            .number("SELECT count(*) FROM runs")
            .await
            < count as i64
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        full.start_runs().await;

        full.submit_gangs().await;
        for (shift, gpus) in [(1, 1), (2, 1), (3, 2), (4, 8)] {
            let fields = json!({"array": WAITING_PER_QUEUE / 4, "resources": {"gpu": gpus}});
            submit_to_each(&users, shift, |queue| vec![gpu_job(queue, fields.clone())]).await;
        }
        settle(&full.leader.database).await;
        tokio::time::sleep(Duration::from_secs(10)).await;
        full
    }

    /// Ten divisions have ten departments each, and those ten queues each.
    async fn plant_tree(&self) {
        let mut cohorts = vec![json!({"name": "all", "usageHalfLife": "7d"})];
        for number in 0..QUEUES / 100 {
            cohorts.push(json!({"name": format!("division-{number}"), "parent": "all"}));
        }
        for number in 0..QUEUES / 10 {
            cohorts.push(json!({
                "name": format!("department-{number}"),
                "parent": format!("division-{}", number / 10),
                "budget": {"gpuHours": 1_000_000},
            }));
        }
        for cohort in cohorts {
            self.leader.post("/cohorts", cohort).await.expect(201);
        }
        for number in 0..QUEUES {
            let queue = json!({
                "name": format!("q{number}"),
                "cohort": format!("department-{}", number / 10),
                "quota": {"gpu": GPU_RUNS_PER_QUEUE},
                "usageHalfLife": "7d",
            });
            self.leader.post("/queues", queue).await.expect(201);
        }
    }

    /// Packs the pods with GPUs on the first nodes, and spreads the others over those.
    async fn start_runs(&self) {
        let database = &self.leader.database;
        let starting = "UPDATE runs SET state = 'active', started_at = now() - random() * interval '1h';
                        UPDATE jobs SET state = 'running', started_at = now() WHERE state = 'starting'";
        database.execute(starting).await;
        let query =
            "SELECT id, requests FROM jobs WHERE state = 'running' ORDER BY amounts[3] DESC, id";
        let mut connection = database.connect().await;
        let runs: Vec<(String, Value)> = sqlx::query_as(query)
            .fetch_all(&mut connection)
            .await
            .unwrap();

        let busy_nodes = QUEUES * GPU_RUNS_PER_QUEUE / GPUS_PER_NODE;
        let mut tenants = vec![Vec::new(); NODES];
        for (index, (id, requests)) in runs.into_iter().enumerate() {
            let requests = with(requests, json!({"pods": "1"}));
            let tenant = json!({"run": {"job": id, "attempt": 1}, "pods": 1, "requests": requests});
            tenants[index % busy_nodes].push(tenant);
        }
        let first = self.executor.lease(json!({"delta": {}})).await;
        let nodes: Vec<Value> = tenants
            .into_iter()
            .enumerate()
            .map(|(at, pods)| node(at, pods))
            .collect();
        for changed in nodes.chunks(500) {
            let capacity = json!({"nodes": NODES, "readyNodes": NODES, "total": {}, "free": {}});
            let nodes = json!({"changed": changed, "removed": [], "capacity": capacity});
            let delta = json!({"after": first["continuation"]["cursor"], "nodes": nodes});
            self.executor.lease(json!({"delta": delta})).await;
        }
    }

    /// One gang has its quota and lacks nodes, a hundred lack quota, and fifty can run nowhere.
    async fn submit_gangs(&self) {
        let gang = |queue: &str, pods: usize| {
            gpu_job(
                queue,
                json!({"replicas": pods, "resources": {"gpu": GPUS_PER_NODE}}),
            )
        };
        self.leader
            .post("/queues", reserved_queue("large", 4800))
            .await
            .expect(201);
        submit(&self.leader, &gang("large", 600)).await;
        for queue in (5..QUEUES).step_by(10) {
            submit(&self.leader, &gang(&format!("q{queue}"), 16)).await;
        }
        for number in 0..PARKED_GANGS {
            let nowhere =
                json!({"podTemplate": {"spec": {"nodeSelector": {"example.com/rack": "planned"}}}});
            let spec = with(gang(&format!("q{}", number * 20), number + 2), nowhere);
            submit(&self.leader, &spec).await;
        }
    }

    /// Waits until a job is admitted, and gives the time of that event.
    pub async fn admitted_at(&self, id: &str) -> DateTime {
        let query = "SELECT time FROM events WHERE job_id = $1 AND type = 'admitted'";
        let mut connection = self.standby.database.connect().await;
        for _ in 0..6000 {
            let time = sqlx::query_scalar(query)
                .bind(id)
                .fetch_optional(&mut connection);
            if let Some(time) = time.await.unwrap() {
                return time;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!(
            "{}",
            self.standby.read(&format!("/jobs/{id}/explain")).await
        );
    }
}

/// Each queue's jobs come from one of the users, and `shift` chooses another.
async fn submit_to_each(users: &[Api], shift: usize, jobs_for: impl Fn(&str) -> Vec<Value>) {
    let post = async |first: usize| {
        let queues = (first..QUEUES).step_by(QUEUES / 10);
        let jobs: Value = queues.flat_map(|it| jobs_for(&format!("q{it}"))).collect();
        let user = &users[(first + shift) % users.len()];
        user.post("/jobs/batch", jobs).await.expect(201);
    };
    let firsts = futures::stream::iter(0..QUEUES / 10);
    firsts.for_each_concurrent(2, post).await;
}
