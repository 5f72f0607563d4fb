//! The commands that run a server: they read the settings and put the parts together.

mod connections;
mod dev;
mod fleet;
mod listener;
mod remote;
mod settings;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Subcommand;
use listener::Listener;
use regatta_executor::{Backend, Executor, Kubernetes, Local, Source};
use regatta_model::auth::ROOT;
use regatta_model::queue::DEFAULT_CLUSTER;
use settings::{BackendChoice, LogFormat, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::app::{App, Permits, SecretKey};
use crate::db::Db;
use crate::{background, files, http, web};

/// What requests in flight get to finish in.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(15);

#[derive(Subcommand)]
pub enum Command {
    /// Run a server for yourself, with its own database, that runs jobs as local processes
    Dev(dev::Arguments),
    /// Run the server
    Serve {
        /// A file of settings
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Run the executor alone, for a cluster that the server cannot reach
    Executor(remote::Arguments),
    /// Print the OpenAPI document
    Openapi,
    /// Print a JSON Schema for job files, for completion in editors
    Schema,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Dev(arguments) => dev::run(arguments).await,
            Self::Serve { config } => {
                let settings = Settings::load(config.as_deref())?;
                init_logging(settings.log_format, "info");
                let shutdown = on_termination()?;
                let listener = Listener::bind(&settings).await?;
                let server = Server::start(
                    settings,
                    listener,
                    &files::data_folder().unwrap_or_default(),
                )
                .await?;
                server.run(shutdown).await
            }
            Self::Executor(arguments) => remote::run(arguments).await,
            Self::Schema => Ok(std::io::stdout().write_all(http::job_schema().as_bytes())?),
            Self::Openapi => Ok(std::io::stdout().write_all(http::document().as_bytes())?),
        }
    }
}

struct Server {
    settings: Settings,
    listener: Listener,
    db: Db,
    app: Arc<App>,
    executor: Option<Executor>,
}

impl Server {
    async fn start(
        settings: Settings,
        listener: Listener,
        data_folder: &Path,
    ) -> anyhow::Result<Self> {
        connections::raise_open_file_limit();
        let url = settings
            .database_url
            .as_ref()
            .context("no database is set; set REGATTA_DATABASE_URL, or try `regatta dev`")?;
        let cluster = connect_cluster(&settings, data_folder).await?;
        let direct_url = settings.migration_url.as_ref().unwrap_or(url);
        let db = Db::open(
            &url.0,
            &direct_url.0,
            settings.database_connections,
            settings.log_connections,
        )
        .await;
        let db = db.map_err(|error| anyhow!("cannot open the database: {error}"))?;
        let permits = Permits {
            kubeconfigs: settings.kubeconfigs.clone(),
            webhooks: settings.webhooks.clone(),
            oidc: settings.oidc.clone(),
        };
        let app = App::open(
            db.clone(),
            settings.limits.clone(),
            permits,
            secret_key(&settings, data_folder)?,
        )
        .await?;
        if settings
            .root_password
            .as_ref()
            .is_some_and(|password| password.0.len() < 8)
        {
            tracing::warn!(
                "the password that is set for `{ROOT}` is shorter than any other account's may be"
            );
        }
        if let Some(password) = app.auth.ensure_root(settings.root_password.clone()).await? {
            eprintln!(
                "The administrator `{ROOT}` has the password {password} (shown only this once)."
            );
        }
        let mut executor = None;
        if let Some((backend, namespace)) = cluster {
            let namespace = settings.cluster.namespace.as_ref().unwrap_or(&namespace);
            let control = Arc::new(app.runs.attach_cluster(DEFAULT_CLUSTER, namespace).await?);
            executor = Some(Executor {
                control,
                backend,
                options: settings.executor.clone(),
            });
        }
        Ok(Self {
            settings,
            listener,
            db,
            app,
            executor,
        })
    }

    async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self {
            settings,
            listener,
            db,
            app,
            executor,
        } = self;
        let options = http::Options {
            cors_origins: settings
                .cors_origins
                .iter()
                .filter_map(|origin| origin.parse().ok())
                .collect(),
            trust_forwarded_for: settings.trust_forwarded_for,
            heartbeat: settings.heartbeat.0,
            public_url: settings
                .public_url
                .unwrap_or_else(|| listener.url())
                .trim_end_matches('/')
                .to_owned(),
            shutdown: shutdown.clone(),
        };
        let router = http::router(
            app.clone(),
            options,
            web::pages(app.clone(), http::document),
        );
        eprintln!("Regatta is ready at {}", listener.url());
        // A part that crashes takes the server down, rather than leaving it up and doing half of its work.
        let serving = tokio::spawn(connections::serve(listener, router, shutdown.clone()));
        let fleet = tokio::spawn(fleet::run(
            app.clone(),
            settings.executor,
            executor,
            shutdown.clone(),
        ));
        let looping = async {
            shutdown
                .run_until_cancelled(background::run(app))
                .await
                .unwrap_or(Ok(()))
        };
        let all = async {
            tokio::try_join!(serving, looping, fleet)?;
            db.close().await;
            anyhow::Ok(())
        };
        tokio::select! {
            ended = all => ended,
            () = async { shutdown.cancelled().await; tokio::time::sleep(SHUTDOWN_GRACE).await } => {
                tracing::warn!("stopping with work still in flight");
                Ok(())
            }
        }
    }
}

/// The back end of cluster `default`, with its namespace for jobs.
async fn connect_cluster(
    settings: &Settings,
    data_folder: &Path,
) -> anyhow::Result<Option<(Arc<dyn Backend>, String)>> {
    let kubeconfigs = match (settings.cluster.backend, &settings.cluster.kubeconfig) {
        (BackendChoice::None, _) => return Ok(None),
        (BackendChoice::Local, _) => {
            return Ok(Some((
                Arc::new(Local::new(data_folder.join("pods"))),
                "default".to_owned(),
            )));
        }
        (BackendChoice::Kubernetes, Some(file)) => vec![file.clone()],
        (BackendChoice::Kubernetes, None) => {
            let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
            std::env::split_paths(&listed)
                .filter(|path| !path.as_os_str().is_empty())
                .collect()
        }
    };
    if kubeconfigs.is_empty() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        tracing::warn!(
            "KUBECONFIG is not set and this is not a pod, so there is no cluster `{DEFAULT_CLUSTER}` here"
        );
        return Ok(None);
    }
    let source = if kubeconfigs.is_empty() {
        Source::Pod
    } else {
        Source::Files(kubeconfigs)
    };
    let namespace = source
        .namespace()
        .await
        .context("cannot load the cluster's credentials")?;
    Ok(Some((
        Arc::new(Kubernetes::new(source, &settings.executor)),
        namespace,
    )))
}

fn secret_key(settings: &Settings, data_folder: &Path) -> anyhow::Result<SecretKey> {
    let text = match &settings.secret_key {
        Some(key) => key.0.clone(),
        None => {
            let file = data_folder.join("secret.key");
            tracing::info!(
                "secrets are encrypted with {}; back it up, and give every replica the same key",
                file.display()
            );
            files::read_or_create(&file, SecretKey::generate)
                .context("set REGATTA_SECRET_KEY, since no key file can be kept")?
        }
    };
    SecretKey::from_text(&text).map_err(|message| anyhow!("secretKey: {message}"))
}

fn init_logging(format: LogFormat, level: &str) {
    // Informers report their own failures, so kube's would come twice.
    let filter = EnvFilter::try_from_env("REGATTA_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("{level},kube=off,sqlx=warn")));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    match format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().with_ansi(false).init(),
    }
}

fn on_termination() -> anyhow::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
