//! Chooses the proxy for an API server from the environment, as kubectl does.

use std::net::IpAddr;

use anyhow::bail;
use http::Uri;
use ipnet::IpNet;

/// The values of `HTTPS_PROXY` and `NO_PROXY`. A variable that is not set is empty.
pub struct ProxyVariables {
    https_proxy: String,
    no_proxy: String,
}

impl ProxyVariables {
    pub fn from_environment() -> Self {
        Self {
            https_proxy: first_variable(["HTTPS_PROXY", "https_proxy"]),
            no_proxy: first_variable(["NO_PROXY", "no_proxy"]),
        }
    }

    /// Returns the proxy for a server, or `None` if the server is reached directly.
    pub fn proxy_for(&self, server: &Uri) -> anyhow::Result<Option<Uri>> {
        if self.https_proxy.is_empty() || server.scheme_str() != Some("https") {
            return Ok(None);
        }
        // A name may end with the dot of the DNS root.
        let host = without_brackets(server.host().unwrap_or_default())
            .trim_end_matches('.')
            .to_ascii_lowercase();
        let port = server.port_u16().unwrap_or(443);
        let is_exempt = self
            .no_proxy
            .to_ascii_lowercase()
            .split(',')
            .any(|entry| exempts(entry.trim(), &host, port));
        if is_exempt || is_loopback(&host) {
            return Ok(None);
        }
        parse_proxy(&self.https_proxy).map(Some)
    }
}

/// Returns the value of the first of these environment variables that is not empty.
fn first_variable(names: [&str; 2]) -> String {
    names
        .into_iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|value| !value.is_empty())
        .unwrap_or_default()
}

fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Returns whether one entry of `NO_PROXY` covers a host and port. The entry and the host are in
/// lower case.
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
    // Both `*.example.com` and `.example.com` cover only the names below that domain.
    let name = name.strip_prefix('*').unwrap_or(name);
    if name.starts_with('.') {
        host.ends_with(name)
    } else {
        host == name || host.ends_with(&format!(".{name}"))
    }
}

/// Removes the brackets in which a URL writes an IPv6 address.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

/// Parses a proxy's URL, whose scheme may be left out.
///
/// The error does not quote the URL, which may hold a password, because users see why a cluster is
/// out of reach.
pub fn parse_proxy(text: &str) -> anyhow::Result<Uri> {
    let with_scheme = if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    };
    match with_scheme.parse::<Uri>() {
        Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) => Ok(url),
        _ => bail!(
            "HTTPS_PROXY, or the kubeconfig's `proxy-url`, must be an http:// or https:// URL"
        ),
    }
}

#[cfg(test)]
mod tests {
    use kube::config::Kubeconfig;
    use serde_json::{Value, json};

    use super::*;
    use crate::backend::kubernetes::kubeconfig::current_config;

    const PROXY: &str = "http://proxy.example.com:3128";

    /// Returns the proxy for a kubeconfig that holds only this cluster.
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
            let chosen = chosen_proxy(json!({"server": server}), PROXY, no_proxy).unwrap();
            assert_eq!(chosen, None, "{server} {no_proxy}");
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
        let chosen = chosen_proxy(cluster, "http://other.test", "*").unwrap();
        assert_eq!(chosen, Some(Uri::from_static(PROXY)));
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_a_wrong_one_is_refused_without_its_password() {
        let cluster = json!({"server": "https://api.example.com"});
        let chosen = chosen_proxy(cluster.clone(), "proxy.example.com:3128", "").unwrap();
        assert_eq!(chosen, Some(Uri::from_static(PROXY)));

        let error = chosen_proxy(cluster, "socks5://ada:sesame@proxy.example.com", "").unwrap_err();
        let message = error.to_string();
        assert!(message.contains("HTTPS_PROXY"), "{message}");
        assert!(!message.contains("sesame"), "{message}");
    }
}
