//! A client that outlives its credentials. Their source is kept, and read again when they expire or are refused.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use http::Uri;
use ipnet::IpNet;
use kube::config::{ExecAuthCluster, Kubeconfig};
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::JOBS_NAMESPACE;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;

/// Keeps a wrong credential from running its command for every request.
const LEAST_AGE: Duration = Duration::from_secs(1);
/// How many seconds before it expires a certificate is replaced.
const MARGIN: i64 = 30;

pub enum Source {
    /// The current context of these kubeconfigs.
    Files(Vec<PathBuf>),
    Text(SecretString),
    /// The identity of the pod that this runs in.
    Pod,
}

impl Source {
    /// The namespace for jobs.
    pub async fn namespace(&self) -> anyhow::Result<String> {
        let config = self.load()?;
        Ok(if matches!(self, Self::Pod) {
            JOBS_NAMESPACE.to_owned()
        } else {
            config.default_namespace
        })
    }

    fn load(&self) -> anyhow::Result<kube::Config> {
        let file = match self {
            Self::Pod => return Ok(kube::Config::incluster()?),
            // The parser's own message could quote a credential.
            Self::Text(text) => Kubeconfig::from_yaml(&text.0)
                .map_err(|_| anyhow::anyhow!("a field of the kubeconfig has the wrong type"))?,
            Self::Files(paths) => paths
                .iter()
                .try_fold(Kubeconfig::default(), |merged, path| {
                    merged.merge(Kubeconfig::read_from(path)?)
                })?,
        };
        current_config(&file, &ProxyVariables::from_environment())
    }

    async fn connect(&self) -> anyhow::Result<kube::Client> {
        let mut config = self.load()?;
        // Callers do the retrying, and each call has a deadline of its own: a log may be quiet for days.
        (config.default_retry, config.read_timeout) = (false, None);
        // This runs the kubeconfig's command, if it has one.
        Ok(tokio::task::spawn_blocking(|| kube::Client::try_from(config)).await??)
    }
}

/// The settings of a kubeconfig's current context.
///
/// kube's own loader is not used, because it also chooses the proxy. It fails on an empty entry in `NO_PROXY`, and it
/// would send to the proxy what kubectl does not: loopback addresses, and the names below a listed domain.
fn current_config(file: &Kubeconfig, proxies: &ProxyVariables) -> anyhow::Result<kube::Config> {
    let current = file
        .current_context
        .as_ref()
        .context("the kubeconfig has no current context")?;
    let context = file
        .contexts
        .iter()
        .find(|entry| entry.name == *current)
        .and_then(|entry| entry.context.as_ref());
    let context = context.context("the kubeconfig lacks its current context")?;
    let cluster = file
        .clusters
        .iter()
        .find(|entry| entry.name == context.cluster)
        .and_then(|entry| entry.cluster.as_ref());
    let cluster = cluster.context("the kubeconfig lacks the cluster that its context names")?;
    let user = file
        .auth_infos
        .iter()
        .find(|entry| context.user.as_ref() == Some(&entry.name));
    let server = cluster
        .server
        .as_deref()
        .context("the kubeconfig's cluster has no `server`")?;
    let server: Uri = server
        .parse()
        .context("the kubeconfig's `server` is not a URL")?;
    // This conversion reads the certificate authority, whether that is inline or in a file.
    let resolved = ExecAuthCluster::try_from(cluster)?;

    let mut config = kube::Config::new(server);
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(parse_proxy(url)?),
        None => proxies.proxy_for(&config.cluster_url)?,
    };
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.root_cert = resolved
        .certificate_authority_data
        .as_deref()
        .map(certificates)
        .transpose()?;
    config.auth_info = user
        .and_then(|entry| entry.auth_info.clone())
        .unwrap_or_default();
    if let Some(exec) = &mut config.auth_info.exec
        && exec.provide_cluster_info
    {
        exec.cluster = Some(resolved);
    }
    Ok(config)
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut found = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate =
            certificate.context("the kubeconfig's certificate authority is not valid PEM")?;
        found.push(certificate.to_vec());
    }
    Ok(found)
}

/// `HTTPS_PROXY` and `NO_PROXY`, in upper or lower case. One that is not set is empty.
struct ProxyVariables {
    https_proxy: String,
    no_proxy: String,
}

impl ProxyVariables {
    fn from_environment() -> Self {
        let read = |names: [&str; 2]| {
            names
                .into_iter()
                .filter_map(|name| std::env::var(name).ok())
                .find(|value| !value.is_empty())
        };
        Self {
            https_proxy: read(["HTTPS_PROXY", "https_proxy"]).unwrap_or_default(),
            no_proxy: read(["NO_PROXY", "no_proxy"]).unwrap_or_default(),
        }
    }

    fn proxy_for(&self, server: &Uri) -> anyhow::Result<Option<Uri>> {
        // A name may end with the dot of the DNS root.
        let host = without_brackets(server.host().unwrap_or_default())
            .trim_end_matches('.')
            .to_ascii_lowercase();
        let port = server.port_u16().unwrap_or(443);
        let is_loopback = host == "localhost"
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback());
        let is_exempt = self
            .no_proxy
            .to_ascii_lowercase()
            .split(',')
            .any(|entry| exempts(entry.trim(), &host, port));
        if self.https_proxy.is_empty()
            || server.scheme_str() != Some("https")
            || is_loopback
            || is_exempt
        {
            return Ok(None);
        }
        parse_proxy(&self.https_proxy).map(Some)
    }
}

/// Whether one entry of `NO_PROXY` covers a host and port. The entry and the host are in lower case.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    if address.is_some() {
        return without_brackets(name).parse::<IpAddr>().ok() == address;
    }
    let name = name.strip_prefix('*').unwrap_or(name);
    if name.starts_with('.') {
        host.ends_with(name)
    } else {
        host == name || host.ends_with(&format!(".{name}"))
    }
}

/// A URL writes an IPv6 address in brackets.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// The error does not quote the URL, which may hold a password, because users see why a cluster is out of reach.
fn parse_proxy(text: &str) -> anyhow::Result<Uri> {
    let url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    };
    let url = url
        .parse::<Uri>()
        .ok()
        .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.context("HTTPS_PROXY, or the kubeconfig's `proxy-url`, must be an http:// or https:// URL")
}

/// kube's errors quote what a credential command printed, which may be a token, and users see these messages.
pub fn without_output(message: &str) -> String {
    let end = [": Output {", "auth exec output"]
        .iter()
        .filter_map(|mark| message.find(mark))
        .min();
    message[..end.unwrap_or(message.len())].to_owned()
}

pub struct Login {
    pub client: Result<kube::Client, String>,
    made: Instant,
    is_refused: std::sync::atomic::AtomicBool,
}

impl Login {
    pub fn note_refusal(&self) {
        self.is_refused
            .store(true, std::sync::atomic::Ordering::Relaxed);
    }

    fn is_spent(&self) -> bool {
        let expires = |client: &kube::Client| {
            client
                .valid_until()
                .is_some_and(|end| end.as_second() - MARGIN <= chrono::Utc::now().timestamp())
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
        Self {
            source,
            current: Mutex::default(),
        }
    }

    pub async fn login(&self) -> Arc<Login> {
        let mut current = self.current.lock().await;
        if let Some(login) = current.as_ref().filter(|login| !login.is_spent()) {
            return login.clone();
        }
        let client =
            self.source.connect().await.map_err(|error| {
                without_output(&format!("its credentials cannot be loaded: {error}"))
            });
        current
            .insert(Arc::new(Login {
                client,
                made: Instant::now(),
                is_refused: false.into(),
            }))
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const PROXY: &str = "http://proxy.example.com:3128";

    fn chosen_proxy(
        cluster: Value,
        https_proxy: &str,
        no_proxy: &str,
    ) -> anyhow::Result<Option<Uri>> {
        let file = json!({
            "clusters": [{"name": "only", "cluster": cluster}],
            "contexts": [{"name": "only", "context": {"cluster": "only"}}],
            "current-context": "only",
        });
        let file = Kubeconfig::from_yaml(&file.to_string()).unwrap();
        let proxies = ProxyVariables {
            https_proxy: https_proxy.to_owned(),
            no_proxy: no_proxy.to_owned(),
        };
        current_config(&file, &proxies).map(|config| config.proxy_url)
    }

    #[test]
    fn a_server_is_reached_directly_if_it_is_listed_or_local_or_without_tls() {
        for (server, no_proxy) in [
            ("https://api.example.com", "*"),
            ("https://api.example.com", "api.example.com"),
            ("https://api.example.com", "example.com"),
            ("https://api.example.com", ".example.com"),
            ("https://api.example.com", "*.example.com"),
            ("https://api.example.com", ",other.test, EXAMPLE.com ,"),
            ("https://api.example.com", "api.example.com:443"),
            ("https://10.1.2.3:6443", "other.test,*"),
            ("https://10.1.2.3:6443", "10.0.0.0/8"),
            ("https://10.1.2.3:6443", "10.1.2.3"),
            ("https://10.1.2.3:6443", "10.1.2.3:6443"),
            ("https://[fd00::1]:6443", "fd00::1"),
            ("https://[fd00::1]:6443", "[fd00::1]:6443"),
            ("https://[fd00::1]:6443", "fd00::/8"),
            ("https://127.0.0.1:6443", ""),
            ("https://[::1]:6443", ""),
            ("https://localhost:6443", ""),
            ("http://api.example.com", ""),
        ] {
            assert_eq!(
                chosen_proxy(json!({"server": server}), PROXY, no_proxy).unwrap(),
                None,
                "{server} {no_proxy}"
            );
        }
    }

    #[test]
    fn any_other_server_is_reached_through_the_proxy() {
        for (server, no_proxy) in [
            ("https://api.example.com", ""),
            ("https://api.example.com.", ","),
            ("https://api.example.com", "ample.com"),
            ("https://api.example.com", ".api.example.com"),
            ("https://api.example.com", "api.example.com:6443"),
            (
                "https://10.1.2.3:6443",
                "10.2.0.0/16,10.1.2.30,10.1.2.3:443,2.3",
            ),
        ] {
            let chosen = chosen_proxy(json!({"server": server}), PROXY, no_proxy).unwrap();
            assert_eq!(chosen, Some(Uri::from_static(PROXY)), "{server} {no_proxy}");
        }
    }

    #[test]
    fn a_kubeconfigs_own_proxy_wins_over_the_variables() {
        let cluster = json!({"server": "https://api.example.com", "proxy-url": PROXY});
        assert_eq!(
            chosen_proxy(cluster, "http://other.test", "*").unwrap(),
            Some(Uri::from_static(PROXY))
        );
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_a_wrong_one_is_refused_without_its_password() {
        let cluster = json!({"server": "https://api.example.com"});
        assert_eq!(
            chosen_proxy(cluster.clone(), "proxy.example.com:3128", "").unwrap(),
            Some(Uri::from_static(PROXY))
        );
        let refusal = chosen_proxy(cluster, "socks5://ada:sesame@proxy.example.com", "")
            .unwrap_err()
            .to_string();
        assert!(
            refusal.contains("HTTPS_PROXY") && !refusal.contains("sesame"),
            "{refusal}"
        );
    }
}
