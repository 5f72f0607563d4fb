//! A client that outlives its credentials. Their source is kept, and read again when they expire or are refused.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::Mutex;

use crate::model::cluster::JOBS_NAMESPACE;
use crate::model::secret::Hidden;

/// Keeps a wrong credential from running its command for every request.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// How many seconds before it expires a certificate is replaced.
const MARGIN: i64 = 30;

pub enum Source {
    /// The current context of these kubeconfigs.
    Files(Vec<PathBuf>),
    Text(Hidden),
    /// The identity of the pod that this runs in.
    Pod,
}

impl Source {
    /// The namespace for jobs.
    pub async fn namespace(&self) -> anyhow::Result<String> {
        let config = self.load().await?;
        Ok(if matches!(self, Self::Pod) { JOBS_NAMESPACE.to_owned() } else { config.default_namespace })
    }

    async fn load(&self) -> anyhow::Result<kube::Config> {
        let file = match self {
            Self::Pod => return Ok(kube::Config::incluster()?),
            // The parser's own message could quote a credential.
            Self::Text(text) => Kubeconfig::from_yaml(&text.0)
                .map_err(|_| anyhow::anyhow!("a field of the kubeconfig has the wrong type"))?,
            Self::Files(paths) => paths
                .iter()
                .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))?,
        };
        Ok(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let mut config = self.load().await?;
        // Callers do the retrying, and each call has a deadline of its own: a log may be quiet for days.
        (config.default_retry, config.read_timeout) = (false, None);
        // This runs the kubeconfig's command, if it has one.
        Ok(tokio::task::spawn_blocking(|| kube::Client::try_from(config)).await??)
    }
}

/// kube's errors quote what a credential command printed, which may be a token, and users see these messages.
pub fn without_output(message: &str) -> String {
    let end = [": Output {", "auth exec output"].iter().filter_map(|mark| message.find(mark)).min();
    message[..end.unwrap_or(message.len())].to_owned()
}

pub struct Login {
    pub client: Result<kube::Client, String>,
    made: Instant,
    is_refused: std::sync::atomic::AtomicBool,
}

impl Login {
    pub fn note_refusal(&self) {
        self.is_refused.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    fn is_spent(&self) -> bool {
        let expires = |client: &kube::Client| {
            client.valid_until().is_some_and(|end| end.as_second() - MARGIN <= chrono::Utc::now().timestamp())
        };
        self.made.elapsed() >= LEAST_AGE
            && (self.is_refused.load(std::sync::atomic::Ordering::Relaxed)
                || self.client.as_ref().map_or(true, expires))
    }
}

pub struct Credentials {
    source: Source,
    current: Mutex<Option<Arc<Login>>>,
}

impl Credentials {
    pub fn new(source: Source) -> Self {
        Self { source, current: Mutex::default() }
    }

    pub async fn login(&self) -> Arc<Login> {
        let mut current = self.current.lock().await;
        if let Some(login) = current.as_ref().filter(|login| !login.is_spent()) {
            return login.clone();
        }
        let client = self
            .source
            .connect()
            .await
            .map_err(|error| without_output(&format!("its credentials cannot be loaded: {error}")));
        current.insert(Arc::new(Login { client, made: Instant::now(), is_refused: false.into() })).clone()
    }
}
