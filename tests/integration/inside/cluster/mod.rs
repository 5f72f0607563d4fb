//! Looking inside a job on a real cluster.

mod sessions;
mod watching;

use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::server::Server;

async fn server() -> (Namespace, Server) {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"operators": "never"}}))
        .await;
    (namespace, server)
}
