//! `regatta dev`: a server for one person, with nothing to set up.

mod postgres;
mod postgres_programs;

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use postgres::Postgres;
use regatta_model::auth::secret::SecretString;

use super::listener::Listener;
use super::settings::{BackendChoice, Settings};
use super::{Server, init_logging, on_termination};
use crate::cli::SavedLogins;
use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the database is kept [default: ~/.local/share/regatta/dev]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// Run jobs on this cluster instead
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut settings = Settings::load(arguments.config.as_deref())?;
    init_logging(settings.log_format, "warn");
    let shutdown = on_termination()?;
    let folder = std::path::absolute(
        arguments
            .data_dir
            .map_or_else(|| files::data_folder().map(|data| data.join("dev")), Ok)?,
    )?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let lock = File::create(folder.join("lock"))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    lock.try_lock()
        .map_err(|_| anyhow!("another `regatta dev` is using {}", folder.display()))?;
    let listener = Listener::bind(&settings).await?;
    ensure!(
        listener.is_loopback(),
        "`regatta dev` listens on loopback only; use `regatta serve` for {}",
        settings.listen
    );

    let is_local = arguments.kubeconfig.is_none();
    settings.cluster.backend = if is_local {
        BackendChoice::Local
    } else {
        BackendChoice::Kubernetes
    };
    settings.cluster.kubeconfig = arguments.kubeconfig;
    // What a server that was killed has left of its jobs' working directories.
    let _ = fs::remove_dir_all(folder.join("pods"));
    let mut postgres = Postgres::start(&folder).await?;
    settings.database_url = Some(SecretString(postgres.url.clone()));

    let serving = async {
        let url = listener.url();
        let server = Server::start(settings, listener, &folder).await?;
        SavedLogins::remember(&url, Some(server.app.auth.token_for_operator().await?))?;
        eprintln!(
            "Data is kept in {}, and the `regatta` command is logged in.",
            folder.display()
        );
        if is_local {
            eprintln!(
                "Jobs run as your own processes on this machine: images and resource limits do not apply."
            );
        }
        server.run(shutdown).await
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        error = postgres.failure() => Err(error),
    };
    postgres.stop().await;
    outcome
}
