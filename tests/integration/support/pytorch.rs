//! Runs the real PyTorch, and the packages beside it, in pods.

use std::path::Path;

use serde_json::{Value, json};

use super::server::Server;
use super::{IMAGE, setting};

/// Imports take both cores of a small machine, so only one example runs at a time.
pub static CORES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Returns the changes by which an example runs here. The node can pull no image, so the packages
/// and their C library come from the host.
pub async fn with_hosts_packages(server: &Server) -> Value {
    with_environments(server, &[setting("REGATTA_TEST_PYTORCH")]).await
}

/// Does the same for any conda environments. The programs of the first come first.
pub async fn with_environments(server: &Server, folders: &[String]) -> Value {
    let libraries = format!("/lib/{}-linux-gnu", std::env::consts::ARCH);
    let paths = folders
        .iter()
        .map(String::as_str)
        .chain([&libraries, "/lib64"]);
    let mut volumes = Vec::new();
    for (index, path) in paths.filter(|path| Path::new(path).exists()).enumerate() {
        let name = format!("host-{index}");
        let volume = json!({"name": name, "hostPath": path, "readOnly": true});
        server.post("/volumes", volume).await.expect(201);
        volumes.push(json!({"name": name, "path": path}));
    }
    let programs: Vec<String> = folders
        .iter()
        .map(|folder| format!("{folder}/bin"))
        .collect();
    json!({
        "image": IMAGE,
        "volumes": volumes,
        "env": {"PATH": programs.join(":") + ":/bin", "USER": "root"},
        "resources": {"cpu": "200m"},
    })
}
