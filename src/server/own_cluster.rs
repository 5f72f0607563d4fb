//! Connects to the cluster that the settings name, or that this process runs in.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use regatta_executor::{Backend, Kubernetes, Local, Source};
use regatta_model::queue::DEFAULT_CLUSTER;

use super::settings::{BackendChoice, Settings};

pub struct ConnectedCluster {
    pub backend: Arc<dyn Backend>,
    /// The namespace for jobs, unless the settings name another.
    pub namespace: String,
}

/// Returns `None` if this process has no cluster of its own.
pub async fn connect(
    settings: &Settings,
    data_folder: &Path,
) -> anyhow::Result<Option<ConnectedCluster>> {
    match settings.cluster.backend {
        BackendChoice::None => Ok(None),
        BackendChoice::Local => Ok(Some(ConnectedCluster {
            backend: Arc::new(Local::new(data_folder.join("pods"))),
            namespace: "default".to_owned(),
        })),
        BackendChoice::Kubernetes => connect_to_kubernetes(settings).await,
    }
}

async fn connect_to_kubernetes(settings: &Settings) -> anyhow::Result<Option<ConnectedCluster>> {
    let Some(source) = credentials_source(settings) else {
        tracing::warn!(
            "KUBECONFIG is not set and this is not a pod, so there is no cluster \
             `{DEFAULT_CLUSTER}` here"
        );
        return Ok(None);
    };
    let namespace = source
        .namespace()
        .await
        .context("cannot load the cluster's credentials")?;
    Ok(Some(ConnectedCluster {
        backend: Arc::new(Kubernetes::new(source, &settings.executor)),
        namespace,
    }))
}

/// Looks for credentials in the settings, then in `KUBECONFIG`, and then in the pod.
fn credentials_source(settings: &Settings) -> Option<Source> {
    if let Some(file) = &settings.cluster.kubeconfig {
        return Some(Source::Files(vec![file.clone()]));
    }
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let files: Vec<PathBuf> = std::env::split_paths(&listed)
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    if !files.is_empty() {
        Some(Source::Files(files))
    } else if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        Some(Source::Pod)
    } else {
        None
    }
}
