//! Queues, flavours and clusters.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::names;
use super::policy::PodPolicy;
use super::problem::Faults;
use super::quantity::Quantity;
use super::resources::{CPU, MEMORY, Resources};

pub const DEFAULT_QUEUE: &str = "default";
pub const DEFAULT_CLUSTER: &str = "default";

/// Where jobs wait, and the terms on which they run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"name": "research", "quota": {"cpu": "64", "memory": "256Gi", "gpu": "8"}}))]
pub struct Queue {
    pub name: String,
    /// Where its pods run. The default is the cluster's namespace for jobs.
    pub namespace: Option<String>,
    /// The most that its runs may hold together. A resource that is not listed is unlimited.
    #[serde(default)]
    pub quota: Resources,
    /// What a pod gets where its job names no amount. CPU and memory default to 1 and 1Gi.
    #[serde(default)]
    pub defaults: Resources,
    #[serde(default)]
    pub pod_policy: PodPolicy,
    /// Leaves admission to Kueue, through the LocalQueue of this name. The queue then has no quota of its own.
    pub kueue: Option<String>,
    /// Leaves the placing of gangs to Volcano, through its Queue of this name.
    pub volcano: Option<String>,
}

impl Queue {
    pub fn named(name: &str) -> Self {
        let (quota, defaults, pod_policy) = Default::default();
        Self { name: name.to_owned(), namespace: None, quota, defaults, pod_policy, kueue: None, volcano: None }
            .with_defaults()
    }

    pub fn with_defaults(mut self) -> Self {
        self.defaults.fill_from(
            &[(CPU, Quantity::from_units(1)), (MEMORY, Quantity::from_units(1 << 30))].into_iter().collect(),
        );
        self
    }

    /// Why a job of this size could never be admitted, as the rest of a sentence about the job.
    pub fn excess(&self, requests: &Resources) -> Option<String> {
        self.quota.iter().find_map(|(name, quota)| {
            let wanted = requests.get(name).filter(|wanted| *wanted > quota)?;
            Some(format!("needs {wanted} {name}, and the whole quota of queue {} is {quota}; ask for less or choose another queue", self.name))
        })
    }

    pub fn validate(&self) -> Result<(), Faults> {
        let mut faults = Faults::default();
        faults.check("name", names::dns_label(&self.name));
        if let Some(namespace) = &self.namespace {
            faults.check("namespace", names::dns_label(namespace));
        }
        for (field, name) in [("kueue", &self.kueue), ("volcano", &self.volcano)] {
            faults.check(field, name.as_deref().map_or(Ok(()), names::dns_label));
        }
        if self.kueue.is_some() && (self.volcano.is_some() || !self.quota.is_empty()) {
            faults.add("kueue", "only one system can admit a job; remove `quota` and `volcano`, or `kueue`");
        }
        for (name, _) in self.defaults.iter().filter(|(_, amount)| *amount == Quantity::ZERO) {
            faults.add(format!("defaults.{name}"), "must be more than zero");
        }
        faults.into_result()
    }
}

/// A named size.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"name": "gpu-small", "resources": {"cpu": "4", "memory": "16Gi", "gpu": "1"}}))]
pub struct Flavour {
    pub name: String,
    pub resources: Resources,
}

impl Flavour {
    pub fn validate(&self) -> Result<(), Faults> {
        let mut faults = Faults::default();
        faults.check("name", names::word(&self.name));
        if self.resources.is_empty() {
            faults.add("resources", "name at least one amount, such as {cpu: 4}");
        }
        super::spec::check_resources(&self.resources, &mut faults);
        faults.into_result()
    }
}
