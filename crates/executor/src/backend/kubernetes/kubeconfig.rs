//! Turns a kubeconfig's current context into the settings of a client.
//!
//! kube's own loader is not used, because it also chooses the proxy. It fails on an empty entry in
//! `NO_PROXY`, and it would send to the proxy what kubectl does not: loopback addresses, and the
//! names below a listed domain.

use anyhow::Context;
use http::Uri;
use kube::config::{ExecAuthCluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy::{ProxyVariables, parse_proxy};

pub fn current_config(file: &Kubeconfig, proxies: &ProxyVariables) -> anyhow::Result<kube::Config> {
    let context_name = file
        .current_context
        .as_ref()
        .context("the kubeconfig has no current context")?;
    let context = file
        .contexts
        .iter()
        .find(|entry| entry.name == *context_name)
        .and_then(|entry| entry.context.as_ref())
        .context("the kubeconfig lacks its current context")?;
    let cluster = file
        .clusters
        .iter()
        .find(|entry| entry.name == context.cluster)
        .and_then(|entry| entry.cluster.as_ref())
        .context("the kubeconfig lacks the cluster that its context names")?;
    let user = file
        .auth_infos
        .iter()
        .find(|entry| context.user.as_ref() == Some(&entry.name))
        .and_then(|entry| entry.auth_info.clone());
    let server: Uri = cluster
        .server
        .as_deref()
        .context("the kubeconfig's cluster has no `server`")?
        .parse()
        .context("the kubeconfig's `server` is not a URL")?;
    // This conversion reads the certificate authority, whether that is inline or in a file.
    let resolved_cluster = ExecAuthCluster::try_from(cluster)?;

    let mut config = kube::Config::new(server);
    config.proxy_url = match cluster.proxy_url.as_deref() {
        None | Some("") => proxies.proxy_for(&config.cluster_url)?,
        Some(url) => Some(parse_proxy(url)?),
    };
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(pem) = resolved_cluster.certificate_authority_data.as_deref() {
        config.root_cert = Some(certificates(pem)?);
    }
    config.auth_info = user.unwrap_or_default();
    if let Some(exec) = &mut config.auth_info.exec
        && exec.provide_cluster_info
    {
        exec.cluster = Some(resolved_cluster);
    }
    Ok(config)
}

/// Returns each certificate of a PEM bundle in DER form.
fn certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut certificates = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate =
            certificate.context("the kubeconfig's certificate authority is not valid PEM")?;
        certificates.push(certificate.to_vec());
    }
    Ok(certificates)
}
