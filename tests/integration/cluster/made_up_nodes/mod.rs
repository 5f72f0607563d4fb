//! Tests whose pods run on made-up nodes. The API server has to reach this machine's loopback for
//! their logs.

mod faults;
mod log_connections;
mod node_loss;
mod two_clusters;
mod witnesses;
