//! Serving HTTP on a listener's connections, with a limit on how long each may be silent.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

/// The longest wait for a request's headers, whether on a new connection or an idle one. It is
/// above the 60 seconds after which nginx and AWS's load balancers close an idle connection, so
/// they never send a request on one that we are closing.
const HEADER_TIMEOUT: Duration = Duration::from_secs(65);
/// The most that is buffered for one connection in each direction, which also limits a request's
/// headers.
const BUFFER_BYTES: usize = 64 << 10;

/// Returns once `shutdown` has been cancelled and every request in flight has been answered.
pub async fn serve(
    mut listener: impl Listener<Addr = SocketAddr>,
    router: Router,
    shutdown: CancellationToken,
) {
    let connections = TaskTracker::new();
    while let Some((stream, peer)) = shutdown.run_until_cancelled(listener.accept()).await {
        connections.spawn(serve_connection(
            stream,
            peer,
            router.clone(),
            shutdown.clone(),
        ));
    }
    // New connections are refused while the open ones finish.
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
    shutdown: CancellationToken,
) {
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(ConnectInfo(peer));
        router.clone().call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = std::pin::pin!(connection);
    let outcome = match shutdown.run_until_cancelled(connection.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, %peer, "a connection ended badly");
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::Instant;

    use super::*;

    /// Sends `sent` on a new connection, and returns all that arrives until the server closes it.
    async fn read_until_closed(sent: &str) -> String {
        let (mut client, server) = tokio::io::duplex(4096);
        let peer = SocketAddr::from(([127, 0, 0, 1], 1));
        let router = Router::new().route("/", axum::routing::get(async || "ok"));
        let shutdown = CancellationToken::new();
        tokio::spawn(serve_connection(server, peer, router, shutdown));

        client.write_all(sent.as_bytes()).await.unwrap();
        let mut received = String::new();
        let reading = client.read_to_string(&mut received);
        tokio::time::timeout(Duration::from_secs(75), reading)
            .await
            .expect("the server left the connection open")
            .unwrap();
        received
    }

    #[tokio::test(start_paused = true)]
    async fn silent_half_sent_and_idle_connections_are_closed() {
        for (sent, responses) in [
            ("", 0),
            ("GET / HTTP/1.1\r\nHost", 0),
            ("GET / HTTP/1.1\r\nHost: x\r\n\r\n", 1),
        ] {
            let began = Instant::now();
            let received = read_until_closed(sent).await;
            assert_eq!(received.matches("200 OK").count(), responses);
            assert!(
                began.elapsed() > Duration::from_secs(60),
                "{sent:?} was closed before a proxy would"
            );
        }
    }
}
