//! Tests of the real binary against real PostgreSQL and, in modules named `cluster`, a real Kubernetes.
//! `scripts/test` runs them.

mod api;
mod cli;
mod cluster;
mod compatibility;
mod conveniences;
mod daily_use;
mod dev;
mod doc_links;
mod files;
mod inside;
mod paddleflow;
mod planning;
mod slurm;
mod support;
mod sweeps;
mod tutorial;
mod web;
