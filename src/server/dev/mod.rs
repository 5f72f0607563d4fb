//! `regatta dev`: a server for one person, with nothing to set up.

mod postgres;
mod postgres_programs;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use postgres::Postgres;
use regatta_model::auth::secret::SecretString;
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use super::settings::{BackendChoice, Settings};
use super::{Server, process};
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
    process::init_logging(settings.log_format, "warn");
    let shutdown = process::cancel_on_termination()?;
    let folder = create_data_folder(arguments.data_dir)?;
    let _lock = lock_folder(&folder)?;
    let listener = Listener::bind(&settings).await?;
    ensure!(
        listener.is_loopback(),
        "`regatta dev` listens on loopback only; use `regatta serve` for {}",
        settings.listen
    );

    settings.cluster.backend = match arguments.kubeconfig {
        Some(_) => BackendChoice::Kubernetes,
        None => BackendChoice::Local,
    };
    settings.cluster.kubeconfig = arguments.kubeconfig;
    // A server that was killed leaves its jobs' working directories behind.
    let _ = fs::remove_dir_all(folder.join("pods"));
    let mut postgres = Postgres::start(&folder).await?;
    settings.database_url = Some(SecretString(postgres.url.clone()));

    let outcome = tokio::select! {
        outcome = serve(settings, listener, &folder, shutdown) => outcome,
        error = postgres.failure() => Err(error),
    };
    postgres.stop().await;
    outcome
}

fn create_data_folder(chosen: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let folder = match chosen {
        Some(folder) => folder,
        None => files::data_folder()?.join("dev"),
    };
    let folder = std::path::absolute(folder)?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// Keeps other servers out of the folder for as long as the returned file is open.
fn lock_folder(folder: &Path) -> anyhow::Result<File> {
    let lock = File::create(folder.join("lock"))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    lock.try_lock()
        .map_err(|_| anyhow!("another `regatta dev` is using {}", folder.display()))?;
    Ok(lock)
}

/// Starts the server, logs the command line in to it, and runs it until `shutdown` is cancelled.
async fn serve(
    settings: Settings,
    listener: Listener,
    folder: &Path,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let url = listener.url();
    let server = Server::start(settings, listener, folder).await?;
    let token = server.app.auth.token_for_operator().await?;
    SavedLogins::remember(&url, Some(token))?;
    eprintln!(
        "Data is kept in {}, and the `regatta` command is logged in.",
        folder.display()
    );
    if server.settings.cluster.backend == BackendChoice::Local {
        eprintln!(
            "Jobs run as your own processes on this machine: images and resource limits do not \
             apply."
        );
    }
    server.run(shutdown).await
}
