//! Reaching the real API server from behind `HTTPS_PROXY`.

use std::sync::Arc;

use base64::prelude::*;
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::cluster::{FIRST, Namespace};
use crate::support::process::{Process, regatta};
use crate::support::server::Server;
use crate::support::{assert_holds, job, setting, text, with};

/// A name that no DNS server knows, so that only the proxy can lead to the cluster.
const BEHIND_PROXY: &str = "cluster.invalid";

/// A proxy that leads every tunnel to the test cluster.
struct TunnelProxy {
    url: String,
    /// The head of each request for a tunnel.
    requests: Arc<Mutex<Vec<String>>>,
    _serving: AbortOnDropHandle<()>,
}

impl TunnelProxy {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://ada:sesame@{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let serving = tokio::spawn(accept_tunnels(listener, requests.clone()));
        Self {
            url,
            requests,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn accept_tunnels(listener: TcpListener, requests: Arc<Mutex<Vec<String>>>) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(tunnel(client, requests.clone()));
    }
}

async fn tunnel(client: TcpStream, requests: Arc<Mutex<Vec<String>>>) -> std::io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    requests.lock().push(head);
    let mut cluster = TcpStream::connect(api_server().authority()).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut cluster).await?;
    Ok(())
}

fn api_server() -> url::Url {
    let kubeconfig = json!(Kubeconfig::read_from(setting(FIRST)).unwrap());
    text(&kubeconfig["clusters"][0]["cluster"]["server"])
        .parse()
        .unwrap()
}

/// Runs a job through an executor that has these variables, and whose kubeconfig calls the cluster
/// `host`.
async fn run_job_with(host: &str, variables: &[(&str, &str)]) {
    let namespace = Namespace::create().await;
    let server = Server::idle().await;
    let cluster = server
        .post(
            "/clusters",
            json!({"name": "west", "namespace": namespace.name}),
        )
        .await
        .expect(201);

    let real = api_server();
    let mut kubeconfig = json!(Kubeconfig::read_from(setting(FIRST)).unwrap());
    let entry = &mut kubeconfig["clusters"][0]["cluster"];
    entry["server"] = json!(format!("https://{host}:{}", real.port().unwrap()));
    entry["tls-server-name"] = json!(real.host_str());
    let file = server.home().join("kubeconfig");
    std::fs::write(&file, kubeconfig.to_string()).unwrap();

    let mut command = regatta(server.home());
    command
        .args(["executor", "--url", server.url.as_str()])
        .envs(variables.iter().copied());
    command
        .env("KUBECONFIG", file)
        .env("REGATTA_TOKEN", text(&cluster["token"]));
    let _executor = Process::spawn(&mut command);
    server.cluster_until("west", "/healthy", true).await;
    let id = server
        .run(with(
            job("echo hello"),
            json!({"resources": {"cpu": "10m", "memory": "64Mi"}}),
        ))
        .await;
    assert_eq!(server.log(&id, "").await, "hello\n");
}

#[tokio::test]
async fn a_cluster_is_reached_through_the_proxy_with_its_password() {
    let proxy = TunnelProxy::start().await;
    run_job_with(
        BEHIND_PROXY,
        &[
            ("HTTPS_PROXY", proxy.url.as_str()),
            ("NO_PROXY", "example.com,10.0.0.0/8"),
        ],
    )
    .await;
    let requests = proxy.requests();
    assert!(!requests.is_empty(), "the proxy was not used");
    assert_holds(&requests[0], &format!("CONNECT {BEHIND_PROXY}:"));
    assert_holds(&requests[0], &BASE64_STANDARD.encode("ada:sesame"));
}

#[tokio::test]
async fn a_cluster_that_no_proxy_lists_is_reached_directly() {
    let proxy = TunnelProxy::start().await;
    let host = api_server().host_str().unwrap().to_owned();
    // `no_proxy=$no_proxy,HOST` leaves an empty entry when the variable was not set before.
    let exempt = format!(",{host}");
    run_job_with(
        &host,
        &[
            ("https_proxy", proxy.url.as_str()),
            ("no_proxy", exempt.as_str()),
        ],
    )
    .await;
    assert_eq!(proxy.requests(), Vec::<String>::new());
}
