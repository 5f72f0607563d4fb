//! Servers, queues and jobs to measure with.

use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::support::api::{Api, Reply};
use crate::support::cluster::{Change, Namespace};
use crate::support::database::Database;
use crate::support::nodes::{Nodes, made_up};
use crate::support::server::Server;
use crate::support::{items, text, unique};

pub const CONNECTIONS: usize = 32;
pub const BATCH: usize = 1000;
/// Prints so many lines of a training run's log.
pub const TRAINING: &str = concat!(
    r#"training() { awk -v lines="$1" 'BEGIN { for (i = 1; i <= lines; i++) "#,
    r#"printf "INFO trainer: epoch %d step %d/200000 "#,
    r#"loss=%.4f accuracy=%.4f lr=%.2e %.1f samples/s\n", "#,
    "i / 5000, i, 9 / (3 + i / 20000) + rand() / 5, 1 - 2 / (3 + i / 20000) + rand() / 50, ",
    "3e-4 * (1 - i / 200000), 1800 + rand() * 40 }'; }",
);

/// Gives the product's own defaults for the waits that the tests shorten.
pub fn settings() -> Value {
    json!({"heartbeat": "15s", "limits": {"executorHold": "10s"}})
}

pub struct Rig {
    pub server: Server,
    /// This user is no administrator, and has a grant on each queue.
    pub user: Api,
    pub queues: usize,
    pub nodes: Nodes,
    pub namespace: Namespace,
}

impl Rig {
    /// Starts a server on made-up nodes that hold 110 pods each. Every queue has a quota of one
    /// GPU.
    pub async fn new(queues: usize, nodes: usize) -> Self {
        let namespace = Namespace::create().await;
        let nodes = Nodes::create(&namespace, &vec![("east", 110); nodes]).await;
        let server = namespace.server(settings()).await;
        server
            .patch("/pools/default", nodes.steering())
            .await
            .expect(200);
        let names: Vec<String> = (0..queues).map(|number| format!("q{number}")).collect();
        for name in &names {
            server
                .post("/queues", json!({"name": name, "quota": {"gpu": 1}}))
                .await
                .expect(201);
        }
        let mut grants: Vec<_> = names.iter().map(|name| ("submit", name.as_str())).collect();
        grants.push(("submit", "default"));
        let user = server.user("bench", &grants).await;
        server.cluster_until("default", "/healthy", true).await;
        Self {
            server,
            user,
            queues,
            nodes,
            namespace,
        }
    }

    /// Makes a job in one of nine sizes. The job needs one GPU, and runs until it is stopped.
    pub fn job(&self, number: usize) -> Value {
        let queue = number % self.queues;
        let nth = number / self.queues;
        let resources = json!({
            "cpu": format!("{}m", 100 << (nth % 3)),
            "memory": format!("{}Mi", 256 << (nth / 3 % 3)),
            "gpu": 1,
        });
        let fields = json!({
            "name": format!("sweep {number}"),
            "queue": format!("q{queue}"),
            "command": format!("python train.py --seed {number}"),
            "env": {"SEED": number.to_string()},
            "labels": {"team": format!("team-{}", number % 7)},
            "resources": resources,
        });
        made_up(f64::INFINITY, 0, fields)
    }

    /// The body of a batch that is spread over the queues.
    pub fn batch(&self, first: usize) -> String {
        let jobs: Vec<Value> = (first..first + BATCH)
            .map(|number| self.job(number))
            .collect();
        json!({"jobs": jobs}).to_string()
    }

    pub async fn post_batches(&self, bodies: impl Iterator<Item = String>, at_once: usize) {
        let post = async |body| drop(post_with_key(&self.user, "/jobs/batch", body).await);
        futures::stream::iter(bodies)
            .for_each_concurrent(at_once, post)
            .await;
    }

    pub async fn until_running(&self, count: usize) {
        let running = "SELECT count(*) FROM jobs WHERE state = 'running'";
        while self.server.database.number(running).await < count as i64 {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn post_with_key(api: &Api, path: &str, body: String) -> Reply {
    let reply = Reply::to(
        api.request(Method::POST, path)
            .header("idempotency-key", unique(""))
            .body(body),
    )
    .await;
    assert_eq!(reply.status, 201, "{}", reply.text());
    reply
}

/// Submits a job, and gives its id.
pub async fn submit(api: &Api, spec: &Value) -> String {
    let reply = post_with_key(api, "/jobs", spec.to_string()).await;
    text(&reply.expect(201)["id"]).to_owned()
}

/// Does at once the work that follows a sudden load.
pub async fn settle(database: &Database) {
    database.execute("VACUUM ANALYZE").await;
    database.execute("CHECKPOINT").await;
}

/// The Job that Regatta makes of a spec, to be created without it or its agent.
pub struct Direct {
    text: String,
    id: String,
}

impl Direct {
    pub async fn of(server: &Server, spec: Value, steering: Value) -> Self {
        let spec = crate::support::with(spec, json!({"agent": false}));
        let mut job = server.post("/jobs?dryRun=true", spec).await.expect(200)["objects"][0].take();
        job["spec"]["template"]["spec"] =
            crate::support::with(job["spec"]["template"]["spec"].take(), steering);
        let labels = &job["metadata"]["labels"];
        // The Job gets another installation's name, so that the server leaves it alone.
        Self {
            text: job
                .to_string()
                .replace(text(&labels["regatta.dev/installation"]), "direct"),
            id: text(&labels["regatta.dev/job-id"])[1..].to_owned(),
        }
    }

    /// Creates the Job under a new name, and gives that name.
    pub async fn create(&self, namespace: &Namespace, is_suspended: bool) -> String {
        let mut job: Value =
            serde_json::from_str(&self.text.replace(&self.id, &unique("")[..11])).unwrap();
        job["spec"]["suspend"] = is_suspended.into();
        job["metadata"]["namespace"] = namespace.name.as_str().into();
        text(&namespace.call(Method::POST, "jobs", job).await["metadata"]["name"]).to_owned()
    }
}

pub async fn delete_job(namespace: &Namespace, name: &str) {
    namespace
        .call(
            Method::DELETE,
            &format!("jobs/{name}"),
            json!({"propagationPolicy": "Background"}),
        )
        .await;
}

/// The changes of one kind of object.
pub struct Changes {
    receiver: mpsc::UnboundedReceiver<Change>,
    _watch: JoinSet<()>,
}

impl Changes {
    pub fn of(namespace: &Namespace, resource: &'static str) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let namespace = namespace.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            namespace
                .watch(resource, |change| drop(sender.send(change)))
                .await
        });
        Self {
            receiver,
            _watch: task,
        }
    }

    pub async fn next(&mut self) -> Change {
        self.receiver.recv().await.unwrap()
    }

    /// Waits for an object whose name holds `part`.
    pub async fn until(&mut self, part: &str, ready: impl Fn(&Value) -> bool) {
        loop {
            let object = self.next().await.object;
            if text(&object["metadata"]["name"]).contains(part) && ready(&object) {
                return;
            }
        }
    }
}

/// Leaves the cluster quiet for the next figure.
pub async fn clear(namespace: &Namespace) {
    namespace
        .call(
            Method::DELETE,
            "jobs",
            json!({"propagationPolicy": "Background"}),
        )
        .await;
    while !items(&namespace.list("pods?limit=1").await).is_empty() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
