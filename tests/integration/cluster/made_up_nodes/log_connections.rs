//! How followed logs share their connections to the real API server.

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::cluster::Namespace;
use crate::support::database::Database;
use crate::support::nodes::{Nodes, made_up};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{check, eventually, setting, text};

/// The API server lets this many requests share a connection.
const MOST_STREAMS: usize = 100;

/// The fields are in the order in which they must be dropped.
struct Setup {
    server: Server,
    relay: Relay,
    nodes: Nodes,
    _kubeconfig: NamedTempFile,
    _namespace: Namespace,
}

/// Starts a server whose TLS connections to the cluster go through a relay.
async fn set_up(executor: Value) -> Setup {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 1), ("east", 1)]).await;
    let mut content = json!(Kubeconfig::read_from(setting(namespace.cluster)).unwrap());
    let cluster = &mut content["clusters"][0]["cluster"];
    let relay = Relay::to(text(&cluster["server"]).trim_start_matches("https://")).await;
    cluster["server"] = format!("https://127.0.0.1:{}", relay.port).into();
    cluster["tls-server-name"] = "kubernetes".into();
    let kubeconfig = NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, content.to_string()).unwrap();
    let settings = json!({"executor": executor});
    let server = namespace
        .server_through(Database::create().await, kubeconfig.path(), settings)
        .await;
    server
        .patch("/pools/default", nodes.steering())
        .await
        .expect(200);
    Setup {
        server,
        relay,
        nodes,
        _kubeconfig: kubeconfig,
        _namespace: namespace,
    }
}

#[tokio::test]
async fn more_logs_than_one_connection_can_carry_are_followed_over_few() {
    // No log is opened again, so none makes room for another.
    let setup = set_up(json!({"logSilence": "1h"})).await;
    let mut ids = Vec::new();
    for _ in 0..MOST_STREAMS + 5 {
        let endless = made_up(f64::INFINITY, 0, json!({}));
        ids.push(setup.server.submit(endless).await);
    }
    for id in &ids {
        setup.server.logged(id, "line 1").await;
    }
    eventually(async || {
        let open = setup.relay.open_connections();
        check(open < MOST_STREAMS, format!("{open} connections are open"))
    })
    .await;
}

#[tokio::test]
async fn a_log_goes_on_after_its_connection_has_died_in_silence() {
    let setup = set_up(json!({"logSilence": "2s", "callTimeout": "3s"})).await;
    let id = setup.server.submit(made_up(600.0, 0, json!({}))).await;
    setup.server.logged(&id, "line 1").await;

    setup.relay.silence();
    let later = setup.nodes.kubelet.journal.lock().len() + 10;
    setup.server.logged(&id, &format!("line {later}\n")).await;
    let expected: String = (1..=later).map(|line| format!("line {line}\n")).collect();
    assert!(setup.server.log(&id, "").await.starts_with(&expected));
}
