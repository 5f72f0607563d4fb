//! The commands that run a server: they read the settings and put the parts together.

mod connections;
mod dev;
mod fleet;
mod listener;
mod own_cluster;
mod process;
mod remote;
mod settings;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Subcommand;
use listener::Listener;
use own_cluster::ConnectedCluster;
use regatta_executor::Executor;
use regatta_model::auth::ROOT;
use regatta_model::queue::DEFAULT_CLUSTER;
use settings::Settings;
use tokio_util::sync::CancellationToken;

use crate::app::blobs::Objects;
use crate::app::events::mail::Mailer;
use crate::app::{App, Permits, SecretKey};
use crate::db::Db;
use crate::{background, files, http, web};

/// How long requests in flight may take to finish once the server is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(15);
const TIME_TO_RESIGN: Duration = Duration::from_secs(2);
/// Other accounts are refused a shorter password. The administrator's only draws a warning.
const SHORTEST_PASSWORD: usize = 8;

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
            Self::Serve { config } => serve(config.as_deref()).await,
            Self::Executor(arguments) => remote::run(arguments).await,
            Self::Schema => print(&http::job_schema()),
            Self::Openapi => print(&http::document()),
        }
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(())
}

async fn serve(config: Option<&Path>) -> anyhow::Result<()> {
    let settings = Settings::load(config)?;
    process::init_logging(settings.log_format, "info");
    let shutdown = process::cancel_on_termination()?;
    let listener = Listener::bind(&settings).await?;
    let data_folder = files::data_folder().unwrap_or_default();
    let server = Server::start(settings, listener, &data_folder).await?;
    server.run(shutdown).await
}

/// A server that has opened its database, and is ready to answer requests.
struct Server {
    settings: Settings,
    listener: Listener,
    db: Db,
    app: Arc<App>,
    /// The executor of the server's own cluster, if it has one.
    executor: Option<Executor>,
}

impl Server {
    async fn start(
        settings: Settings,
        listener: Listener,
        data_folder: &Path,
    ) -> anyhow::Result<Self> {
        process::raise_open_file_limit();
        let url = settings
            .database_url
            .as_ref()
            .context("no database is set; set REGATTA_DATABASE_URL, or try `regatta dev`")?;
        let cluster = own_cluster::connect(&settings, data_folder).await?;
        let db = open_database(&settings, &url.0).await?;
        let permits = Permits {
            kubeconfigs: settings.kubeconfigs.clone(),
            webhooks: settings.webhooks.clone(),
            mailer: settings.mail.as_ref().map(Mailer::new).transpose()?,
            public_url: public_url(&settings, &listener),
            oidc: settings.oidc.clone(),
            objects: settings.storage.as_ref().map(Objects::new).transpose()?,
            replica: listener.replica(settings.peer_address.as_deref())?,
        };
        let key = secret_key(&settings, data_folder)?;
        let app = App::open(db.clone(), settings.limits.clone(), permits, key).await?;
        ensure_root_account(&app, &settings).await?;
        let executor = match cluster {
            Some(cluster) => Some(attach_own_cluster(&app, &settings, cluster).await?),
            None => None,
        };
        Ok(Self {
            settings,
            listener,
            db,
            app,
            executor,
        })
    }

    /// Runs the HTTP server, the executors and the background tasks until `shutdown` is cancelled.
    async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self {
            settings,
            listener,
            db,
            app,
            executor,
        } = self;
        let options = http_options(&settings, &listener, shutdown.clone());
        let pages = web::pages(app.clone(), http::document);
        let router = http::router(app.clone(), options, pages);
        eprintln!("Regatta is ready at {}", listener.url());

        let serving = tokio::spawn(connections::serve(listener, router, shutdown.clone()));
        let executors = tokio::spawn(fleet::run(
            app.clone(),
            settings.executor,
            executor,
            shutdown.clone(),
        ));
        let background_tasks = async {
            let outcome = shutdown
                .run_until_cancelled(background::run(app.clone()))
                .await;
            // If the database does not answer, the term lapses by itself.
            let _ = tokio::time::timeout(TIME_TO_RESIGN, app.scheduling.resign()).await;
            outcome.unwrap_or(Ok(()))
        };
        let all_parts = async {
            // A part that crashes takes the server down, rather than leaving it up and doing half
            // of its work.
            tokio::try_join!(serving, background_tasks, executors)?;
            db.close().await;
            anyhow::Ok(())
        };
        let grace_period = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            outcome = all_parts => outcome,
            () = grace_period => {
                tracing::warn!("stopping with work still in flight");
                Ok(())
            }
        }
    }
}

async fn open_database(settings: &Settings, url: &str) -> anyhow::Result<Db> {
    let direct_url = match &settings.migration_url {
        Some(migration_url) => migration_url.0.as_str(),
        None => url,
    };
    let connections = settings.database_connections;
    // The error's own text includes its cause, which `context` would print a second time.
    Db::open(url, direct_url, connections, settings.log_connections)
        .await
        .map_err(|error| anyhow!("cannot open the database: {error}"))
}

/// Takes the key from the settings, or else from a file that is made at the first start.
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

async fn ensure_root_account(app: &App, settings: &Settings) -> anyhow::Result<()> {
    if let Some(password) = &settings.root_password
        && password.0.len() < SHORTEST_PASSWORD
    {
        tracing::warn!(
            "the password that is set for `{ROOT}` is shorter than any other account's may be"
        );
    }
    let generated = app.auth.ensure_root(settings.root_password.clone()).await?;
    if let Some(password) = generated {
        eprintln!("The administrator `{ROOT}` has the password {password} (shown only this once).");
    }
    Ok(())
}

/// Registers the server's own cluster as `default`, and returns the executor that will serve it.
async fn attach_own_cluster(
    app: &App,
    settings: &Settings,
    cluster: ConnectedCluster,
) -> anyhow::Result<Executor> {
    let configured = settings.cluster.namespace.as_ref();
    let namespace = configured.unwrap_or(&cluster.namespace);
    let control = app.runs.attach_cluster(DEFAULT_CLUSTER, namespace).await?;
    Ok(Executor::new(
        control,
        cluster.backend,
        settings.executor.clone(),
    ))
}

fn public_url(settings: &Settings, listener: &Listener) -> String {
    let url = settings
        .public_url
        .clone()
        .unwrap_or_else(|| listener.url());
    url.trim_end_matches('/').to_owned()
}

fn http_options(
    settings: &Settings,
    listener: &Listener,
    shutdown: CancellationToken,
) -> http::Options {
    let cors_origins = settings
        .cors_origins
        .iter()
        .filter_map(|origin| origin.parse().ok())
        .collect();
    http::Options {
        cors_origins,
        trust_forwarded_for: settings.trust_forwarded_for,
        heartbeat: settings.heartbeat.0,
        public_url: public_url(settings, listener),
        shutdown,
    }
}
