//! The jobs that run through the faults, and the client that submits them.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::api::Api;
use crate::support::cluster::Namespace;
use crate::support::nodes::{Nodes, made_up};
use crate::support::server::Server;
use crate::support::{check, eventually, job, text, with};

/// A large wave is submitted faster, so that it lasts about as long as the longest fault.
const LONGEST_WAVE: Duration = Duration::from_secs(10);

/// What runs on the real node. It keeps the same journal as the made-up kubelet does.
const REAL_PROGRAM: &str = r#"note() { echo "$REGATTA_JOB_ID $REGATTA_ATTEMPT $1" >> /journal/all; }
    note start; eval "$FIRST"
    for i in $(seq $LINES); do echo line $i; note tick; sleep 0.2; done; exit $CODE"#;

/// The real node and the made-up ones, each with a queue.
pub struct Site {
    pub nodes: Nodes,
    /// The quota of the made-up nodes' queue. It is small enough that jobs wait for it.
    pub gpus: u32,
    /// Programs on the real node have this folder as `/journal`.
    pub journal: TempDir,
}

impl Site {
    pub async fn create(namespace: &Namespace, server: &Server, job_count: usize) -> Self {
        let gpus = (job_count as u32 / 125).clamp(6, 100);
        let nodes = Nodes::create(namespace, &[("east", gpus); 3]).await;
        let journal = TempDir::new().unwrap();
        let volume = json!({"name": "journal", "hostPath": journal.path()});
        server.post("/volumes", volume).await.expect(201);
        let pool = with(json!({"name": "made-up"}), nodes.steering());
        server.post("/pools", pool).await.expect(201);
        let real = json!({"quota": {"cpu": "60m"}, "defaults": {"cpu": "10m", "memory": "128Mi"}});
        server.patch("/queues/default", real).await.expect(200);
        let made_up = json!({
            "name": "made-up",
            "pools": [{"pool": "made-up", "quota": {"gpu": gpus}}],
            "defaults": {"cpu": "10m"},
        });
        server.post("/queues", made_up).await.expect(201);
        Self {
            nodes,
            gpus,
            journal,
        }
    }

    /// Returns the lines that programs on the real node have written to `/journal/NAME`.
    pub fn read(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.journal.path().join(name)).unwrap();
        text.lines().map(str::to_owned).collect()
    }
}

/// The replicas, as a client finds them.
pub struct Replicas {
    apis: Mutex<[Api; 2]>,
}

impl Replicas {
    pub fn of(servers: &[Server; 2]) -> Self {
        let apis = servers.each_ref().map(|server| Api::clone(server));
        Self {
            apis: Mutex::new(apis),
        }
    }

    pub fn replace(&self, index: usize, server: &Server) {
        self.apis.lock()[index] = Api::clone(server);
    }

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Succeeds,
    /// Both of its runs exit with 3.
    Fails,
    IsCancelled,
}

/// Submits jobs in waves, and remembers how each must end.
pub struct Workload {
    pub fates: BTreeMap<String, Fate>,
    /// The fields that jobs on the real node get as well.
    real_fields: Value,
    rng: Rng,
    to_cancel: Vec<String>,
}

impl Workload {
    pub fn new(seed: u64, real_fields: Value) -> Self {
        Self {
            fates: BTreeMap::new(),
            real_fields,
            rng: Rng::with_seed(seed),
            to_cancel: Vec::new(),
        }
    }

    /// Submits jobs, of which the first runs on the real node. Then it cancels the last wave's
    /// doomed ones.
    pub async fn submit_wave(&mut self, replicas: &Replicas, size: usize) {
        let doomed = std::mem::take(&mut self.to_cancel);
        let pause = (LONGEST_WAVE / size as u32).min(Duration::from_millis(100));
        for place in 0..size {
            let fate = match self.rng.u8(..10) {
                0 => Fate::IsCancelled,
                1 | 2 => Fate::Fails,
                _ => Fate::Succeeds,
            };
            let spec = self.draw(fate, place == 0);
            let created = replicas.post("/jobs", self.fates.len(), &spec).await;
            let id = text(&created["id"]).to_owned();
            if fate == Fate::IsCancelled {
                self.to_cancel.push(id.clone());
            }
            assert_eq!(self.fates.insert(id, fate), None);
            tokio::time::sleep(pause).await;
        }
        cancel(replicas, doomed).await;
    }

    pub async fn cancel_the_rest(&mut self, replicas: &Replicas) {
        cancel(replicas, std::mem::take(&mut self.to_cancel)).await;
    }

    fn draw(&mut self, fate: Fate, is_real: bool) -> Value {
        let lines = match fate {
            Fate::IsCancelled => 6000,
            Fate::Fails => self.rng.u32(1..20),
            Fate::Succeeds => self.rng.u32(1..30),
        };
        let code = if fate == Fate::Fails { 3 } else { 0 };
        let spec = if is_real {
            let fields = json!({
                "env": {"LINES": lines, "CODE": code},
                "volumes": [{"name": "journal", "path": "/journal"}],
            });
            with(with(job(REAL_PROGRAM), fields), self.real_fields.clone())
        } else {
            let fields = json!({"queue": "made-up", "resources": {"gpu": 1}});
            made_up(f64::from(lines) / 10.0, code, fields)
        };
        let common = json!({
            "labels": {"workload": "yes"},
            "retry": {"limit": 1, "infrastructure": 99},
            "gracePeriod": "2s",
            "files": {"a": "b"},
        });
        with(spec, common)
    }
}

async fn cancel(replicas: &Replicas, ids: Vec<String>) {
    for id in ids {
        let path = format!("/jobs/{id}/cancel");
        replicas.post(&path, 0, &json!({})).await;
    }
}
