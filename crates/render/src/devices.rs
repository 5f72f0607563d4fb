//! Charging a job for the devices that its pods claim through DRA.
//!
//! A claim is *counted* if it names a template that asks for an exact number of devices, of a class
//! that the cluster's settings map to a resource. Any other claim could get round a quota.

use regatta_model::cluster::devices::ClaimTemplate;
use regatta_model::cluster::{ClusterInfo, ClusterSettings};
use regatta_model::job::demand::Demand;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::Queue;
use regatta_model::queue::quota::Ledger;
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::plan::{Claim, Plan};

/// A cluster, as far as charging for devices goes.
pub struct DeviceSource {
    pub settings: ClusterSettings,
    pub info: ClusterInfo,
}

/// Why a claim cannot be counted.
struct Uncounted {
    why: String,
    /// The resources that its devices may be.
    resources: Vec<String>,
}

impl Plan {
    /// Adds the claimed devices to the charge, or refuses claims that cannot be counted. Every plan
    /// must go through this before it is accepted.
    pub fn charge_devices(
        &mut self,
        queue: &Queue,
        ledger: &Ledger,
        clusters: &[DeviceSource],
    ) -> Result<(), ValidationErrors> {
        let is_used = |it: &&DeviceSource| {
            queue.clusters.is_empty() || queue.clusters.contains(&it.settings.name)
        };
        let clusters: Vec<&DeviceSource> = clusters.iter().filter(is_used).collect();
        for claim in std::mem::take(&mut self.claims) {
            let mut uncounted = Vec::new();
            match claim {
                Claim::Template { pod_set, name } => {
                    let devices = count(&name, queue, &clusters, &mut uncounted);
                    self.add_devices(pod_set, &devices);
                }
                Claim::Opaque => uncounted.push(Uncounted {
                    why: "it names no template, or an operator decides its pods".to_owned(),
                    resources: all_resources(&clusters),
                }),
            }
            uncounted
                .iter()
                .try_for_each(|it| it.check(queue, ledger))?;
        }
        Ok(())
    }

    /// Charges the same devices as an earlier plan of the job did.
    pub fn keep_devices_of(&mut self, earlier: &Demand) {
        for (index, set) in earlier.pod_sets.iter().enumerate() {
            self.add_devices(index, &set.devices);
        }
    }

    fn add_devices(&mut self, pod_set: usize, devices: &Resources) {
        if let Some(set) = self.demand.pod_sets.get_mut(pod_set) {
            set.devices.add(devices);
            self.requests.add(&devices.times(self.pod_counts[pod_set]));
        }
    }
}

/// Returns what one pod gets by the template, in the cluster where that is most.
fn count(
    name: &str,
    queue: &Queue,
    clusters: &[&DeviceSource],
    uncounted: &mut Vec<Uncounted>,
) -> Resources {
    let mut most = Resources::default();
    let mut is_known = false;
    for DeviceSource { settings, info } in clusters {
        let namespace = queue.namespace.as_ref().unwrap_or(&settings.namespace);
        let is_meant = |it: &&ClaimTemplate| it.name == name && it.namespace == *namespace;
        let Some(template) = info.claim_templates.iter().find(is_meant) else {
            continue;
        };
        is_known = true;
        let mut devices = Resources::default();
        for request in &template.requests {
            let class = &request.class;
            match (settings.device_classes.get(class), request.count) {
                (Some(resource), Some(count)) => {
                    let amount = Quantity::from_units(count.into());
                    devices.add(&[(resource.as_str(), amount)].into_iter().collect());
                }
                (Some(resource), None) => uncounted.push(Uncounted {
                    why: format!(
                        "template {} asks for no exact count of {class}",
                        quoted(name)
                    ),
                    resources: vec![resource.clone()],
                }),
                (None, _) => uncounted.push(Uncounted {
                    why: format!(
                        "the `deviceClasses` of cluster {} lack {class}",
                        settings.name
                    ),
                    resources: Vec::new(),
                }),
            }
        }
        most.raise_to(&devices);
    }
    if !is_known {
        uncounted.push(Uncounted {
            why: format!(
                "no cluster of the queue reports a ResourceClaimTemplate {} in its namespace",
                quoted(name)
            ),
            resources: all_resources(clusters),
        });
    }
    most
}

fn all_resources(clusters: &[&DeviceSource]) -> Vec<String> {
    let maps = clusters.iter().map(|it| &it.settings.device_classes);
    maps.flat_map(|map| map.values().cloned()).collect()
}

impl Uncounted {
    fn check(&self, queue: &Queue, ledger: &Ledger) -> Result<(), ValidationErrors> {
        let named = self.resources.iter();
        let resources: Resources = named.map(|it| (it.as_str(), Quantity::ZERO)).collect();
        let member = ledger.tree().queue(&queue.name);
        let accounts = member.into_iter().flat_map(|id| ledger.accounts_of(id));
        let limited = accounts.map(|id| ledger.account(id).resource.as_str());
        let mut limited = limited.chain(queue.user_quota.iter().map(|(name, _)| name));
        let advice = match limited.find(|name| resources.get(name).is_some()) {
            Some(resource) => format!("queue {} has a quota of {resource}", queue.name),
            None if queue.pod_policy.unchecked => return Ok(()),
            None => "an administrator can allow that in `podPolicy.unchecked`".to_owned(),
        };
        let message = format!("a claim cannot be counted, since {}; {advice}", self.why);
        Err(ValidationErrors::of("resourceClaims", message))
    }
}
