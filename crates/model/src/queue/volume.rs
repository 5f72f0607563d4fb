//! Storage that administrators register for jobs to mount.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names;
use crate::problem::ValidationErrors;

/// The database adds this to the name of a volume's last queue when that is deleted, since an empty list means all.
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
    pub fn is_open_to(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|name| name == queue)
    }

    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut faults = ValidationErrors::default();
        faults.check("name", names::word(&self.name));
        match (&self.claim, &self.nfs, &self.host_path) {
            (Some(claim), None, None) => faults.check("claim", names::dns_subdomain(claim)),
            (None, Some(nfs), None) => {
                faults.check("nfs.server", names::free_text(&nfs.server, 253));
                faults.check("nfs.path", names::absolute_path(&nfs.path));
            }
            (None, None, Some(path)) => faults.check("hostPath", names::absolute_path(path)),
            _ => faults.add("", "give exactly one of `claim`, `nfs` and `hostPath`"),
        }
        for (index, queue) in self.queues.iter().enumerate() {
            let name = queue.strip_suffix(DELETED_QUEUE).unwrap_or(queue);
            faults.check(format!("queues[{index}]"), names::dns_label(name));
        }
        faults.into_result()
    }
}
