//! Makes the client for logs, whose responses share connections by HTTP/2.
//!
//! kube's own client speaks only HTTP/1.1. There each followed log needs the memory of a whole
//! connection, and a TLS handshake whenever it is opened again.

use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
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
const STREAM_WINDOW_BYTES: u32 = 256 << 10;
/// This covers all streams, so that a follower that has to wait holds up no other.
const CONNECTION_WINDOW_BYTES: u32 = STREAM_WINDOW_BYTES * LOGS_PER_CONNECTION as u32;

/// This keeps one connection of HTTP/2, or one for each request if the server has only HTTP/1.1.
type Connection = Client<HttpsConnector<HttpConnector>, Body>;

struct Pool {
    builder: Builder,
    connector: HttpsConnector<HttpConnector>,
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

/// Blocks while it runs the kubeconfig's command, if there is one. It takes no notice of a proxy.
pub fn build(config: &kube::Config, options: &Options) -> anyhow::Result<kube::Client> {
    let mut builder = Client::builder(TokioExecutor::new());
    // Without pings, a silent log would be opened again on the same dead connection.
    builder
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(options.log_silence.0)
        .http2_keep_alive_timeout(options.call_timeout.0)
        .http2_keep_alive_while_idle(true)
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

fn connector(config: &kube::Config) -> anyhow::Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    // A small frame that widens a window must not wait for the acknowledgement of an earlier one.
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(tls.enable_all_versions().wrap_connector(tcp))
}

async fn send(
    connection: Arc<Connection>,
    request: Request<Body>,
) -> Result<Response<impl BodyExt<Data = bytes::Bytes, Error: Into<BoxError>>>, BoxError> {
    let response = connection.request(request).await?;
    Ok(response.map(|body| {
        body.map_frame(move |frame| {
            let _held_while_reading = &connection;
            frame
        })
    }))
}
