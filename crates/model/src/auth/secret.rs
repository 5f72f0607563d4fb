//! Stored secrets and references to them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DateTime, is_default, word_enum};

/// Together with the limit on a job's number of secrets, this keeps a run's Secret under the 1 MiB
/// that Kubernetes allows.
pub const MAX_SECRET_BYTES: usize = 64 << 10;

word_enum!(
    /// Whose secret it is: the job owner's, the queue's, or a Secret in the queue's namespace.
    SecretSource { User = "user", Queue = "queue", Cluster = "cluster" }
);

/// Hands a secret to the program as a variable, a file, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SecretRef {
    pub name: String,
    /// Without one, the owner's secret of this name is used, or else the queue's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<SecretSource>,
    /// The key within a cluster's Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
}

impl SecretRef {
    /// Whether Regatta holds the value.
    pub fn is_stored(&self) -> bool {
        self.source != Some(SecretSource::Cluster)
    }
}

/// A value that debug output does not show.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Hidden, value_type = String, format = Password)]
pub struct SecretString(pub String);

impl std::fmt::Debug for SecretString {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<hidden>")
    }
}

/// Stores a value, or replaces the one of the same name.
#[derive(Debug, Deserialize, ToSchema)]
#[schema(example = json!({"name": "hf-token", "value": "hf_example"}))]
pub struct NewSecret {
    pub name: String,
    pub value: SecretString,
    /// Gives the secret to every job in this queue, instead of to the caller's jobs.
    pub queue: Option<String>,
}

/// A stored secret. Its value cannot be read back.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    pub name: String,
    pub queue: Option<String>,
    pub created_at: DateTime,
    pub updated_at: DateTime,
}
