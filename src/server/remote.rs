//! `regatta executor`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use regatta_client::{Client, Remote};
use regatta_executor::Executor;
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::{connect_cluster, connections, init_logging, on_termination};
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
    listen: Option<std::net::SocketAddr>,
    /// A file of settings, of which `cluster`, `executor` and `logFormat` apply
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let settings = Settings::load(arguments.config.as_deref())?;
    init_logging(settings.log_format, "info");
    connections::raise_open_file_limit();
    let token = match &arguments.token_file {
        Some(file) => std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?,
        None => std::env::var("REGATTA_TOKEN")
            .ok()
            .context("set REGATTA_TOKEN to the token that `regatta cluster create NAME` shows")?,
    };
    let control = Arc::new(Remote::new(Client::new(&arguments.url, Some(token))?));
    let cluster = connect_cluster(&settings, &files::data_folder().unwrap_or_default()).await?;
    let (backend, _) =
        cluster.context("there is no cluster to serve; run this in a pod, or set KUBECONFIG")?;
    if let Some(address) = arguments.listen {
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let router = axum::Router::new().route("/healthz", axum::routing::get(async || "ok\n"));
        tokio::spawn(connections::serve(
            listener,
            router,
            CancellationToken::new(),
        ));
    }
    Ok(Executor {
        control,
        backend,
        options: settings.executor,
    }
    .run(on_termination()?)
    .await?)
}
