//! What goes wrong between the server and its executors or clients.

use axum::http::Uri;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::support::api::Api;
use crate::support::gateway::{Gateway, Treatment};
use crate::support::process::{Process, regatta};
use crate::support::server::Server;
use crate::support::{assert_holds, job, text, with};

const MIB: usize = 1 << 20;

/// A server whose only cluster, `far`, has an executor that calls through a gateway.
struct Rig {
    _executor: Process,
    gateway: Gateway,
    server: Server,
}

impl Rig {
    async fn new() -> Self {
        Self::with(json!({})).await
    }

    /// The gateway starts with nginx's default limit. The executor runs local processes unless its
    /// settings differ.
    async fn with(settings: Value) -> Self {
        let server = Server::idle().await;
        let gateway = Gateway::before(&server.url).await;
        gateway.limit_bodies_to(MIB);
        let cluster = server
            .post("/clusters", json!({"name": "far"}))
            .await
            .expect(201);
        let settings = with(json!({"cluster": {"backend": "local"}}), settings);
        std::fs::write(server.home().join("executor.yaml"), settings.to_string()).unwrap();
        let mut command = regatta(server.home());
        command.args([
            "executor",
            "--url",
            &gateway.url,
            "--config",
            "executor.yaml",
        ]);
        let executor = Process::spawn(command.env("REGATTA_TOKEN", text(&cluster["token"])));
        server.cluster_until("far", "/healthy", true).await;
        Self {
            _executor: executor,
            gateway,
            server,
        }
    }

    async fn assert_counts_to(&self, last: u32) {
        let id = self.server.run(job(format!("seq 1 {last}"))).await;
        let expected: String = (1..=last).map(|number| format!("{number}\n")).collect();
        let log = self.server.log(&id, "").await;
        assert!(
            log == expected,
            "the log has {} bytes in place of {}",
            log.len(),
            expected.len()
        );
        assert_eq!(self.server.runs(&id, "/logsComplete").await, json!([true]));
    }

    async fn until_unhealthy_over(&self, what: &str) {
        assert_holds(
            text(&self.server.cluster_until("far", "/healthy", false).await["trouble"]),
            what,
        );
        assert_eq!(
            self.server
                .metric(r#"regatta_cluster_healthy{cluster="far"}"#)
                .await,
            Some(0.0)
        );
    }
}

#[tokio::test]
async fn a_failure_report_about_a_job_that_is_gone_is_obsolete() {
    let server = Server::idle().await;
    let cluster = server
        .post("/clusters", json!({"name": "far"}))
        .await
        .expect(201);
    let executor = Api::new(&server.url, text(&cluster["token"]));
    let claim = json!({"version": 1, "executor": uuid::Uuid::nil(), "cluster": {}, "synced": {}});
    let fence = executor.post("/executor/claim", claim).await.expect(200)["fence"].take();
    let outcome = json!({
        "verdict": "failed",
        "reason": {"code": "failed", "message": "It failed."},
        "failure": {"task": "main", "container": "main", "reason": "Error", "lastLines": []},
    });
    let report = json!({
        "run": {"job": "gone", "attempt": 1},
        "objects": [],
        "endpoints": [],
        "tasks": [],
        "progress": {"ended": {"outcome": outcome, "logsComplete": true}},
    });
    let reply = executor
        .post("/executor/report", json!([fence, [report]]))
        .await;
    assert_eq!(reply.expect(200), json!(["obsolete"]));
}

#[tokio::test]
async fn a_lost_answer_about_a_job_that_is_then_deleted_holds_up_no_other_run() {
    let rig = Rig::new().await;
    rig.gateway.treat(|path, body| {
        if path.ends_with("/report") && body.contains(r#""ended":"#) {
            Treatment::LoseAnswer
        } else {
            Treatment::Pass
        }
    });
    let id = rig.server.submit(job("exit 3")).await;
    rig.server.reaches(&id, "failed").await;
    rig.server.delete(&format!("/jobs/{id}")).await.expect(204);
    rig.gateway.heal();
    rig.server.run(job("true")).await;
}

#[tokio::test]
async fn a_flood_of_lines_passes_a_proxy_that_allows_one_mebibyte() {
    Rig::new().await.assert_counts_to(500_000).await;
}

#[tokio::test]
async fn an_executor_finds_out_that_a_proxy_allows_less() {
    let rig = Rig::new().await;
    rig.gateway.limit_bodies_to(100 << 10);
    rig.assert_counts_to(50_000).await;
}

/// Answers as an API server that has 5,000 nodes and nothing else.
async fn large_empty_cluster(uri: Uri) -> axum::Json<Value> {
    if uri
        .query()
        .is_some_and(|query| query.contains("watch=true"))
    {
        std::future::pending::<()>().await;
    }
    let node = |number: u32| {
        let name = format!("node-{number}");
        json!({
            "metadata": {
                "name": name,
                "uid": name,
                "labels": {
                    "kubernetes.io/hostname": name,
                    "a": "a".repeat(63),
                    "b": "b".repeat(63),
                },
            },
            "status": {
                "allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        })
    };
    let count = if uri.path() == "/api/v1/nodes" {
        5000
    } else {
        0
    };
    let nodes: Vec<Value> = (0..count).map(node).collect();
    axum::Json(json!({"metadata": {"resourceVersion": "1"}, "items": nodes}))
}

#[tokio::test]
async fn the_nodes_of_a_large_cluster_pass_a_proxy_that_allows_one_mebibyte() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let content = json!({
        "clusters": [
            {
                "name": "large",
                "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())},
            },
        ],
        "contexts": [{"name": "large", "context": {"cluster": "large"}}],
        "current-context": "large",
    });
    std::fs::write(&kubeconfig, content.to_string()).unwrap();
    let app = axum::Router::new().fallback(large_empty_cluster);
    let _serving = AbortOnDropHandle::new(tokio::spawn(async {
        axum::serve(listener, app).await.unwrap()
    }));

    let rig =
        Rig::with(json!({"cluster": {"backend": "kubernetes", "kubeconfig": kubeconfig.path()}}))
            .await;
    assert_eq!(
        rig.server.read("/clusters/far").await["capacity"]["readyNodes"],
        5000
    );
}

#[tokio::test]
async fn rejected_logs_leave_a_marked_gap_and_an_unhealthy_cluster_until_they_pass_again() {
    let rig = Rig::new().await;
    rig.gateway.refuse("/executor/logs", 400);
    let id = rig
        .server
        .submit(job("while :; do echo lost; sleep 0.2; done"))
        .await;
    rig.until_unhealthy_over("logs").await;
    rig.server.act(&id, "cancel").await;
    rig.server.reaches(&id, "cancelled").await;
    assert_holds(&rig.server.log(&id, "").await, "may be missing");
    assert_eq!(rig.server.runs(&id, "/logsComplete").await, json!([false]));

    rig.gateway.heal();
    rig.server.cluster_until("far", "/healthy", true).await;
}

#[tokio::test]
async fn a_log_goes_on_after_a_rejected_batch() {
    let rig = Rig::new().await;
    // This is the line `banned` in base64.
    rig.gateway.treat(|_, body| {
        if body.contains("YmFubmVkCg==") {
            Treatment::Refuse(403)
        } else {
            Treatment::Pass
        }
    });
    let go = rig.server.home().join("go");
    let script = format!(
        "echo banned; until [ -e {} ]; do sleep 0.1; done; echo allowed",
        go.display()
    );
    let id = rig.server.submit(job(script)).await;
    rig.server.logged(&id, "output is missing here").await;
    std::fs::write(go, "").unwrap();
    rig.server.reaches(&id, "succeeded").await;
    assert_holds(&rig.server.log(&id, "").await, "rejected it]\nallowed\n");
}

#[tokio::test]
async fn logs_that_keep_failing_delay_the_end_only_for_a_while() {
    let rig = Rig::with(json!({"executor": {"logDrain": "1s"}})).await;
    rig.gateway.refuse("/executor/logs", 500);
    let id = rig.server.run(job("echo lost")).await;
    assert_holds(&rig.server.log(&id, "").await, "may be missing");
}

#[tokio::test]
async fn a_cluster_is_unhealthy_while_its_reports_fail() {
    let rig = Rig::new().await;
    rig.gateway.refuse("/executor/report", 500);
    let id = rig.server.submit(job("true")).await;
    rig.until_unhealthy_over("reports").await;
    rig.gateway.heal();
    assert_eq!(rig.server.reaches(&id, "succeeded").await["attempts"], 1);
}

#[tokio::test]
async fn a_command_waits_for_a_busy_server() {
    let server = Server::idle().await;
    let gateway = Gateway::before(&server.url).await;
    let mut busy_statuses = [429, 503].into_iter();
    gateway.treat(move |_, _| {
        busy_statuses
            .next()
            .map_or(Treatment::Pass, Treatment::Refuse)
    });
    let finished = Process::run(server.command(&["list"]).env("REGATTA_URL", &gateway.url)).await;
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
}

#[tokio::test]
async fn following_a_log_that_keeps_breaking_off_ends_with_an_error() {
    let server = Server::idle().await;
    let id = server.submit(job("true")).await;
    let gateway = Gateway::before(&server.url).await;
    gateway.treat(|_, _| Treatment::DropBody);
    let finished = Process::run(
        server
            .command(&["logs", "-f", &id])
            .env("REGATTA_URL", &gateway.url),
    )
    .await;
    assert_eq!(finished.code, Some(1));
    assert_holds(&finished.stderr, "broke off");
}
