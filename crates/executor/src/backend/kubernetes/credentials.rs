//! Keeps a client that outlives its credentials.
//!
//! The source of the credentials is kept, and read again when they expire or are refused.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use chrono::Utc;
use kube::config::Kubeconfig;
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::JOBS_NAMESPACE;
use tokio::sync::Mutex;

use super::kubeconfig::current_config;
use super::log_client;
use super::proxy::ProxyVariables;
use crate::Options;

/// A login is kept for at least this long, so that a wrong credential does not run its command for
/// every request.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// A certificate is replaced this many seconds before it expires.
const EXPIRY_MARGIN_SECONDS: i64 = 30;

/// Where a cluster's address and credentials come from.
pub enum Source {
    /// The current context of these kubeconfig files, merged.
    Files(Vec<PathBuf>),
    /// The current context of this kubeconfig.
    Text(SecretString),
    /// The identity of the pod that this runs in.
    Pod,
}

impl Source {
    /// Returns the namespace for jobs.
    pub async fn namespace(&self) -> anyhow::Result<String> {
        let config = self.load()?;
        match self {
            Self::Pod => Ok(JOBS_NAMESPACE.to_owned()),
            Self::Files(_) | Self::Text(_) => Ok(config.default_namespace),
        }
    }

    fn load(&self) -> anyhow::Result<kube::Config> {
        let kubeconfig = match self {
            Self::Pod => return Ok(kube::Config::incluster()?),
            // The parser's own message is dropped, because it could quote a credential.
            Self::Text(text) => Kubeconfig::from_yaml(&text.0)
                .map_err(|_| anyhow!("a field of the kubeconfig has the wrong type"))?,
            Self::Files(paths) => {
                let mut merged = Kubeconfig::default();
                for path in paths {
                    merged = merged.merge(Kubeconfig::read_from(path)?)?;
                }
                merged
            }
        };
        current_config(&kubeconfig, &ProxyVariables::from_environment())
    }

    async fn connect(&self, options: Options) -> anyhow::Result<Clients> {
        let mut config = self.load()?;
        // The callers do the retrying.
        config.default_retry = false;
        // Each call has a deadline of its own, and a log may be quiet for days.
        config.read_timeout = None;
        tokio::task::spawn_blocking(move || Clients::build(&config, &options)).await?
    }
}

#[derive(Clone)]
pub struct Clients {
    pub objects: kube::Client,
    pub logs: kube::Client,
}

impl Clients {
    /// Blocks while it runs the kubeconfig's command, if there is one.
    fn build(config: &kube::Config, options: &Options) -> anyhow::Result<Self> {
        let objects = kube::Client::try_from(config.clone())?;
        let logs = if log_client::supports(config) {
            log_client::build(config, options)?
        } else {
            objects.clone()
        };
        Ok(Self { objects, logs })
    }
}

/// Cuts a message off where kube quotes what a credential command printed. That output may be a
/// token, and users see these messages.
pub fn without_command_output(message: &str) -> String {
    let output_start = [": Output {", "auth exec output"]
        .iter()
        .filter_map(|marker| message.find(marker))
        .min();
    message[..output_start.unwrap_or(message.len())].to_owned()
}

/// The result of reading the credentials once.
pub struct Login {
    /// The clients, or a message for users that says why there are none.
    pub clients: Result<Clients, String>,
    made_at: Instant,
    is_refused: AtomicBool,
}

impl Login {
    /// Notes that the API server has answered 401, so that the credentials are read again.
    pub fn mark_refused(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }

    fn needs_renewal(&self) -> bool {
        if self.made_at.elapsed() < LEAST_AGE {
            return false;
        }
        match &self.clients {
            Ok(clients) => {
                self.is_refused.load(Ordering::Relaxed) || expires_soon(&clients.objects)
            }
            Err(_) => true,
        }
    }
}

fn expires_soon(client: &kube::Client) -> bool {
    client
        .valid_until()
        .is_some_and(|end| end.as_second() - EXPIRY_MARGIN_SECONDS <= Utc::now().timestamp())
}

pub struct Credentials {
    source: Source,
    options: Options,
    /// This lock is held while connecting, so that all waiting calls share one new login.
    current: Mutex<Option<Arc<Login>>>,
}

impl Credentials {
    pub fn new(source: Source, options: Options) -> Self {
        Self {
            source,
            options,
            current: Mutex::default(),
        }
    }

    /// Returns the current login, after renewing it if need be.
    pub async fn login(&self) -> Arc<Login> {
        let mut current = self.current.lock().await;
        if let Some(login) = current.as_ref()
            && !login.needs_renewal()
        {
            return login.clone();
        }
        let connected = self.source.connect(self.options.clone()).await;
        let clients = connected.map_err(|error| {
            without_command_output(&format!("its credentials cannot be loaded: {error}"))
        });
        let login = Arc::new(Login {
            clients,
            made_at: Instant::now(),
            is_refused: AtomicBool::new(false),
        });
        *current = Some(login.clone());
        login
    }
}
