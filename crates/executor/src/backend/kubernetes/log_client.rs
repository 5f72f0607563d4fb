//! Makes the client for logs, whose responses share connections by HTTP/2.
//!
//! kube's own client speaks only HTTP/1.1. There each followed log needs the memory of a whole
//! connection, and a TLS handshake whenever it is opened again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use crate::Options;

/// A request beyond the server's limit would wait for another log to end. RFC 9113 recommends that
/// no server allow fewer than 100, and kube-apiserver allows just that many.
const LOGS_PER_CONNECTION: usize = 50;
/// The API server may send this much of one log ahead of its follower.
const STREAM_WINDOW_BYTES: u32 = 128 << 10;
/// This is more than the windows of all streams, so that a follower that has to wait holds up no
/// other. The library closes a connection whose unread small frames cost half as much to keep.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
/// A dead connection must be closed before the followers on it have used up their `logDrain`.
const LONGEST_PING_INTERVAL: Duration = Duration::from_secs(15);

type Connector = TimeoutConnector<HttpsConnector<HttpConnector>>;
/// This keeps one connection of HTTP/2, or one for each request if the server has only HTTP/1.1.
type Connection = Client<Connector, Body>;

struct Pool {
    builder: Builder,
    connector: Connector,
    /// Each request holds a reference to its connection until its response is dropped.
    connections: Mutex<Vec<Arc<Connection>>>,
}

impl Pool {
    fn connection_with_room(&self) -> Arc<Connection> {
        let mut connections = self.connections.lock();
        let with_room = connections
            .iter()
            .find(|connection| Arc::strong_count(connection) <= LOGS_PER_CONNECTION);
        if let Some(connection) = with_room {
            return connection.clone();
        }
        let connection = Arc::new(self.builder.build(self.connector.clone()));
        connections.push(connection.clone());
        connection
    }
}

/// Tells whether [`build`] can serve these settings. Its client cannot go through a proxy. And it
/// would run a credential command twice more for each login, which may be slow.
pub fn supports(config: &kube::Config) -> bool {
    config.proxy_url.is_none() && config.auth_info.exec.is_none()
}

pub fn build(config: &kube::Config, options: &Options) -> anyhow::Result<kube::Client> {
    let mut builder = Client::builder(TokioExecutor::new());
    // A connection counts as idle while no new request comes, even if it carries logs.
    builder.pool_idle_timeout(None);
    // Without pings, a silent log would be opened again on the same dead connection.
    builder
        .timer(TokioTimer::new())
        .http2_keep_alive_interval(options.log_silence.0.min(LONGEST_PING_INTERVAL))
        .http2_keep_alive_timeout(options.call_timeout.0)
        .http2_keep_alive_while_idle(true);
    builder
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let pool = Arc::new(Pool {
        builder,
        connector: connector(config)?,
        connections: Mutex::default(),
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| send(pool.connection_with_room(), request));
    Ok(kube::Client::new(service, &config.default_namespace))
}

fn connector(config: &kube::Config) -> anyhow::Result<Connector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // HTTP/1.1 has no pings.
    tcp.set_keepalive(Some(LONGEST_PING_INTERVAL));
    // A small frame that widens a window must not wait for the acknowledgement of an earlier one.
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut connector = TimeoutConnector::new(tls.enable_all_versions().wrap_connector(tcp));
    connector.set_connect_timeout(config.connect_timeout);
    Ok(connector)
}

async fn send(
    connection: Arc<Connection>,
    request: Request<Body>,
) -> Result<Response<impl BodyExt<Data = Bytes, Error: Into<BoxError>>>, BoxError> {
    let response = connection.request(request).await?;
    Ok(response.map(|body| {
        body.map_frame(move |frame| {
            let _held_while_reading = &connection;
            frame
        })
    }))
}
