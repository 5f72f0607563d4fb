//! Looking inside a job. The files here have what holds on every back end, and run it on the local
//! one. `cluster` runs the same on Kubernetes, and adds what only a cluster shows.

mod cluster;
mod holds;
mod measures;
mod ports;
mod rights;
mod shells;
mod stalls;
mod warnings;

use serde_json::Value;

use crate::support::server::Server;
use crate::support::{job, with};

/// Starts a job that only waits.
async fn sleeper(server: &Server, changes: Value) -> String {
    let id = server.submit(with(job("sleep 600"), changes)).await;
    server.reaches(&id, "running").await;
    id
}
