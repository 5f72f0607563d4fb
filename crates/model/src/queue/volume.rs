//! Storage that administrators register for jobs to mount.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names;
use crate::problem::ValidationErrors;

/// When the last queue on a volume's list is deleted, the database keeps its name with this suffix,
/// because an empty list would open the volume to all queues.
const DELETED_QUEUE: &str = ".deleted";

/// Has one of `claim`, `nfs` and `hostPath`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"name": "datasets", "claim": "datasets", "readOnly": true}))]
pub struct Volume {
    pub name: String,
    /// A PersistentVolumeClaim in the queue's namespace.
    pub claim: Option<String>,
    pub nfs: Option<Nfs>,
    /// A folder on the nodes.
    pub host_path: Option<String>,
    /// Whatever a job asks for.
    #[serde(default)]
    pub read_only: bool,
    /// The queues whose jobs may mount it. Empty for all. A queue that is deleted leaves the list, or stays as
    /// `NAME.deleted` if it was the last.
    #[serde(default)]
    pub queues: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Nfs {
    pub server: String,
    pub path: String,
}

impl Volume {
    /// Whether the jobs of this queue may mount the volume.
    pub fn is_open_to(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|name| name == queue)
    }

    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::word(&self.name));
        match (&self.claim, &self.nfs, &self.host_path) {
            (Some(claim), None, None) => errors.check("claim", names::dns_subdomain(claim)),
            (None, Some(nfs), None) => {
                errors.check("nfs.server", names::free_text(&nfs.server, 253));
                errors.check("nfs.path", names::absolute_path(&nfs.path));
            }
            (None, None, Some(path)) => errors.check("hostPath", names::absolute_path(path)),
            _ => errors.add("", "give exactly one of `claim`, `nfs` and `hostPath`"),
        }
        for (index, queue) in self.queues.iter().enumerate() {
            let name = queue.strip_suffix(DELETED_QUEUE).unwrap_or(queue);
            errors.check(format!("queues[{index}]"), names::dns_label(name));
        }
        errors.into_result()
    }
}
