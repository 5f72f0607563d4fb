//! `port-forward`, and sessions that go through two replicas.

use std::process::Command;
use std::time::Duration;

use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::sleeper;
use crate::support::process::Process;
use crate::support::project::noise;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually};

/// Starts the command line, and returns the address here of each port.
pub async fn forward(mut command: Command, ports: &[u16]) -> (Process, Vec<String>) {
    let process = Process::spawn(command.args(ports.iter().map(|port| format!(":{port}"))));
    process
        .printed(&format!("port {} of", ports[ports.len() - 1]))
        .await;
    let addresses = process.stdout();
    let addresses = addresses
        .lines()
        .map(|line| line.split(['/', ' ']).nth(2).unwrap().to_owned());
    (process, addresses.collect())
}

pub async fn assert_echoes(address: &str, length: usize) {
    let sent = noise(length);
    let mut socket = TcpStream::connect(address).await.unwrap();
    let (mut reader, mut writer) = socket.split();
    let mut received = vec![0; length];
    tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)).unwrap();
    assert!(received == sent);
}

pub async fn assert_says_that_nothing_listens(forwarder: &Process, address: &str) {
    let mut socket = TcpStream::connect(address).await.unwrap();
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    eventually(async || {
        check(
            forwarder.stderr().contains("Nothing listens on port"),
            forwarder.stderr(),
        )
    })
    .await;
}

/// Local jobs share this machine's ports, so the test itself can be the job's server.
async fn serve<F: Future<Output = ()> + Send + 'static>(
    answer: impl Fn(TcpStream) -> F + Send + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer(socket));
        }
    });
    port
}

async fn echo(mut socket: TcpStream) {
    let (mut reader, mut writer) = socket.split();
    let _ = tokio::io::copy(&mut reader, &mut writer).await;
}

#[tokio::test]
async fn many_connections_and_websockets_pass_while_one_does_not_read() {
    let server = Server::local().await;
    let id = sleeper(&server, json!({})).await;
    let flood =
        serve(async |mut socket: TcpStream| while socket.write_all(&[0; 65536]).await.is_ok() {})
            .await;
    let websocket = serve(async |socket: TcpStream| {
        let (sink, stream) = tokio_tungstenite::accept_async(socket)
            .await
            .unwrap()
            .split();
        let _ = stream.forward(sink).await;
    })
    .await;
    let ports = [serve(echo).await, flood, websocket, 1];
    let (mut forwarder, addresses) = forward(server.command(&["port-forward", &id]), &ports).await;

    let mut stuck = TcpStream::connect(&addresses[1]).await.unwrap();
    stuck.read_u8().await.unwrap();
    // Downloads that are given up on must not use up the session's connections.
    for _ in 0..100 {
        let mut given_up = TcpStream::connect(&addresses[1]).await.unwrap();
        given_up.shutdown().await.unwrap();
        given_up.read_u8().await.unwrap();
    }
    join_all((0..100).map(|_| assert_echoes(&addresses[0], 100_000))).await;
    let (mut socket, _) = tokio_tungstenite::connect_async(format!("ws://{}", addresses[2]))
        .await
        .unwrap();
    socket.send("kernel".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "kernel".into());
    assert_says_that_nothing_listens(&forwarder, &addresses[3]).await;

    server.act(&id, "cancel").await;
    assert_holds(&forwarder.finish().await.stderr, "The task has ended.");
}

#[tokio::test]
async fn a_client_that_stops_reading_stops_the_command() {
    let server = Server::local().await;
    let id = sleeper(&server, json!({})).await;
    let count = server.home().join("mebibytes");
    let script = format!(
        "while head -c 1048576 /dev/zero; do printf . >> {}; done",
        count.display()
    );
    let mut command = server.command(&["exec", &id, "--", &script]);
    let mut client = command
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let sent = || std::fs::metadata(&count).map_or(0, |file| file.len());
    eventually(async || {
        let before = sent();
        tokio::time::sleep(Duration::from_secs(2)).await;
        // Most of this is in the kernel's buffers for the client's socket.
        assert!(sent() < 64, "{} MiB are under way", sent());
        check(before > 0 && sent() == before, "it goes on")
    })
    .await;
    client.kill().unwrap();
    client.wait().unwrap();
}

#[tokio::test]
async fn a_session_passes_between_replicas_that_speak_tls() {
    let worker = Server::local().await;
    let id = sleeper(&worker, json!({})).await;
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 -subj /CN=public \
                   -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = Command::new("openssl");
    assert!(
        openssl
            .args(request.split_whitespace())
            .current_dir(worker.home())
            .output()
            .unwrap()
            .status
            .success()
    );
    let exec_through = async |peer_address: Option<&str>| {
        let settings = json!({
            "listen": "127.0.0.1:0",
            "databaseUrl": worker.database.url,
            "cluster": {"backend": "none"},
            "tls": {"certificate": "cert.pem", "key": "key.pem"},
            "peerAddress": peer_address,
        });
        let mut front =
            Process::spawn(&mut crate::support::server::serve(worker.home(), &settings));
        let url = front.url().await.replace("127.0.0.1", "localhost");
        let mut command = worker.command(&["exec", &id, "--", "echo", "through"]);
        Process::run(
            command
                .env("REGATTA_URL", url)
                .env("REGATTA_CA_FILE", "cert.pem"),
        )
        .await
    };
    assert_eq!(exec_through(None).await.stdout, "through\n");
    let elsewhere = format!("127.0.0.1:{}", serve(echo).await);
    assert_holds(
        &exec_through(Some(&elsewhere)).await.stderr,
        "see the setting `peerAddress`",
    );
}
