//! What a queue's pods may reach in the cluster.

use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names;

/// Everything is refused unless it is allowed here. In a list, a `*` at the end of a name matches any rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodPolicy {
    /// The Secrets of the namespace that jobs may use, pull secrets included.
    pub secrets: Vec<String>,
    /// Beside `default`. A job can do whatever its service account can.
    pub service_accounts: Vec<String>,
    /// Folders of the nodes, with all that is below them.
    pub host_paths: Vec<String>,
    /// The node's network, processes, IPC and ports.
    pub host_namespaces: bool,
    /// Privileged containers, added capabilities and lifted confinement.
    pub privileged: bool,
    /// Features whose effect cannot be checked in advance, such as Argo's `podSpecPatch`. They can get around the rest.
    pub unchecked: bool,
}

impl PodPolicy {
    pub fn allows_secret(&self, name: &str) -> bool {
        allows(&self.secrets, name)
    }

    pub fn allows_service_account(&self, name: &str) -> bool {
        matches!(name, "" | "default") || allows(&self.service_accounts, name)
    }

    pub fn allows_host_path(&self, path: &str) -> bool {
        if names::absolute_path(path).is_err() || is_templated(path) {
            return false;
        }
        let path = Path::new(path);
        self.host_paths
            .iter()
            .any(|folder| path.starts_with(folder))
    }
}

/// Whether the text holds a template. Argo fills templates in at run time, so such text cannot be
/// checked in advance.
pub fn is_templated(text: &str) -> bool {
    text.contains("{{")
}

fn allows(patterns: &[String], name: &str) -> bool {
    // Regatta's own objects belong to other people's runs, so no pattern matches them.
    if name.starts_with(names::OBJECT_PREFIX) || is_templated(name) {
        return false;
    }
    patterns
        .iter()
        .any(|pattern| match pattern.strip_suffix('*') {
            Some(stem) => name.starts_with(stem),
            None => pattern == name,
        })
}
