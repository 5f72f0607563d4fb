//! What a queue gives to the jobs that do not say otherwise.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::StringMap;
use crate::job::spec::{JobSpec, Mount};
use crate::problem::ValidationErrors;

/// What a queue's jobs get where they do not say otherwise. Manifests get none of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobDefaults {
    pub image: Option<String>,
    /// Each is mounted unless the job mounts something at its path.
    pub volumes: Vec<Mount>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: StringMap,
}

impl JobDefaults {
    pub fn apply_to(&self, spec: &mut JobSpec) {
        if spec.manifest.is_some() {
            return;
        }
        if spec.image.is_none() {
            spec.image.clone_from(&self.image);
        }
        for mount in &self.volumes {
            if spec.volumes.iter().all(|own| own.path != mount.path) {
                spec.volumes.push(mount.clone());
            }
        }
        let mut env = self.env.clone();
        for name in spec.secrets.iter().filter_map(|secret| secret.env.as_ref()) {
            env.remove(name);
        }
        env.append(&mut spec.env);
        spec.env = env;
    }

    pub fn validate(&self) -> ValidationErrors {
        let job = JobSpec {
            image: self.image.clone(),
            volumes: self.volumes.clone(),
            env: self.env.clone(),
            ..JobSpec::default()
        };
        job.validate()
    }
}
