//! Counts how often programs start, from lines that they write themselves to a folder on the node.
//! That is evidence which no report of Regatta's can change.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::Server;
use super::{check, eventually};

pub struct Marks {
    folder: TempDir,
}

impl Marks {
    /// Registers the folder as a volume of the server.
    pub async fn on(server: &Server) -> Self {
        let folder = TempDir::new().unwrap();
        let volume = json!({"name": "marks", "hostPath": folder.path()});
        server.post("/volumes", volume).await.expect(201);
        Self { folder }
    }

    /// Returns the job's `volumes` that mount the folder at `/marks`.
    pub fn volumes() -> Value {
        json!([{"name": "marks", "path": "/marks"}])
    }

    /// Mounts the folder at `/marks` in a pod that does not go through Regatta.
    pub fn mount_in(&self, pod_spec: &mut Value) {
        pod_spec["volumes"] = json!([{"name": "marks", "hostPath": {"path": self.folder.path()}}]);
        for container in pod_spec["containers"].as_array_mut().unwrap() {
            container["volumeMounts"] = json!([{"name": "marks", "mountPath": "/marks"}]);
        }
    }

    /// Returns the lines of `/marks/NAME`, sorted.
    pub fn read(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    pub async fn reach(&self, name: &str, count: usize) {
        eventually(async || {
            let lines = self.read(name);
            check(lines.len() >= count, format!("{name} has only {lines:?}"))
        })
        .await;
    }
}
