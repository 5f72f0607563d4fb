//! `regatta executor`: an executor that runs beside its cluster, and calls the server over HTTP.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use regatta_client::{Client, Remote};
use regatta_executor::Executor;
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::{connections, own_cluster, process};
use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// The server
    #[arg(long, env = "REGATTA_URL")]
    url: String,
    /// A file that holds the cluster's token, in place of REGATTA_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Answer /healthz at this address, for a pod's probes
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// A file of settings, of which `cluster`, `executor` and `logFormat` apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let settings = Settings::load(arguments.config.as_deref())?;
    process::init_logging(settings.log_format, "info");
    process::raise_open_file_limit();
    let token = read_token(arguments.token_file.as_deref())?;
    let client = Client::new(&arguments.url, Some(token))?;
    let control = Remote::new(client);
    let data_folder = files::data_folder().unwrap_or_default();
    let cluster = own_cluster::connect(&settings, &data_folder)
        .await?
        .context("there is no cluster to serve; run this in a pod, or set KUBECONFIG")?;
    if let Some(address) = arguments.listen {
        spawn_health_check(address).await?;
    }
    let executor = Executor::new(control, cluster.backend, settings.executor);
    let shutdown = process::cancel_on_termination()?;
    executor.run(shutdown).await?;
    Ok(())
}

fn read_token(file: Option<&Path>) -> anyhow::Result<String> {
    if let Some(file) = file {
        return std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()));
    }
    std::env::var("REGATTA_TOKEN")
        .ok()
        .context("set REGATTA_TOKEN to the token that `regatta cluster create NAME` shows")
}

/// Answers `/healthz` for as long as the process lives.
async fn spawn_health_check(address: SocketAddr) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let router = axum::Router::new().route("/healthz", axum::routing::get(async || "ok\n"));
    let never_cancelled = CancellationToken::new();
    tokio::spawn(connections::serve(listener, router, never_cancelled));
    Ok(())
}
