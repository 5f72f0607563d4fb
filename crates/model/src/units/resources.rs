//! Amounts of named resources, such as a pod's requests or a queue's quota, and the rules by which
//! a user's amounts are read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::quantity::Quantity;
use crate::cluster::node::PODS;
use crate::names;
use crate::text::{quoted, unknown};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const GPU: &str = "gpu";
const NVIDIA_GPU: &str = "nvidia.com/gpu";
const STORAGE: &str = "ephemeral-storage";

/// The most resources that one set of amounts, or one whole job, may name.
pub const MOST_NAMES: usize = 256;

/// Whether the resource is a GPU, of whichever make.
pub fn is_gpu(name: &str) -> bool {
    name == GPU || name.ends_with("/gpu")
}

/// Amounts by name: `cpu`, `memory`, `gpu` (short for `nvidia.com/gpu`), `ephemeral-storage`, `hugepages-*`, or an
/// extended resource such as `amd.com/gpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq, ToSchema)]
#[schema(
    value_type = BTreeMap<String, Quantity>,
    example = json!({"cpu": "4", "memory": "16Gi", "gpu": "1"})
)]
// The entries are sorted by name.
pub struct Resources(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    name: Cow<'static, str>,
    amount: Quantity,
}

impl Resources {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        let entry = self.0.iter().find(|entry| entry.name == name)?;
        Some(entry.amount)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0
            .iter()
            .map(|entry| (entry.name.as_ref(), entry.amount))
    }

    /// Takes from `defaults` each resource that is not set here.
    pub fn fill_from(&mut self, defaults: &Resources) {
        self.combine(defaults, |own, _| own);
    }

    pub fn add(&mut self, other: &Resources) {
        self.combine(other, Quantity::plus);
    }

    /// Each amount stops at zero, and a resource that only `other` has is ignored.
    pub fn subtract(&mut self, other: &Resources) {
        for entry in &mut self.0 {
            let taken = other.get(&entry.name).unwrap_or_default();
            entry.amount = entry.amount.minus(taken);
        }
    }

    /// Raises each amount to at least what `other` has of it.
    pub fn raise_to(&mut self, other: &Resources) {
        self.combine(other, Quantity::max);
    }

    pub fn times(&self, count: u32) -> Resources {
        self.iter()
            .map(|(name, amount)| (name, amount.times(count)))
            .collect()
    }

    fn combine(&mut self, other: &Resources, merge: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.insert_or_merge(name, amount, &merge);
        }
    }

    pub(crate) fn set(&mut self, name: &str, amount: Quantity) {
        self.insert_or_merge(name, amount, |_, new| new);
    }

    /// If the resource is already present, it gets the result of `merge(old, amount)`.
    fn insert_or_merge(
        &mut self,
        name: &str,
        amount: Quantity,
        merge: impl Fn(Quantity, Quantity) -> Quantity,
    ) {
        match self
            .0
            .binary_search_by(|entry| entry.name.as_ref().cmp(name))
        {
            Ok(index) => {
                let entry = &mut self.0[index];
                entry.amount = merge(entry.amount, amount);
            }
            Err(index) => {
                let name = intern(name);
                self.0.insert(index, Entry { name, amount });
            }
        }
    }

    /// Returns the same amounts under the names that Kubernetes uses.
    pub fn to_kubernetes(&self) -> BTreeMap<&str, Quantity> {
        self.iter()
            .map(|(name, amount)| (kubernetes_name(name), amount))
            .collect()
    }
}

impl<'a> FromIterator<(&'a str, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, Quantity)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(short_name(name), amount);
        }
        resources
    }
}

impl Serialize for Resources {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<String> = self
            .iter()
            .map(|(name, amount)| format!("{name}={amount}"))
            .collect();
        f.write_str(&pairs.join(", "))
    }
}

/// The scheduler copies resources by the thousand, so the usual names are not allocated.
fn intern(name: &str) -> Cow<'static, str> {
    for usual in [CPU, MEMORY, GPU, STORAGE, PODS] {
        if usual == name {
            return Cow::Borrowed(usual);
        }
    }
    Cow::Owned(name.to_owned())
}

fn short_name(name: &str) -> &str {
    if name == NVIDIA_GPU { GPU } else { name }
}

fn kubernetes_name(name: &str) -> &str {
    if name == GPU { NVIDIA_GPU } else { name }
}

/// Reads amounts that Kubernetes reports. They need not follow the rules for a user's input: a node
/// has `pods`, and may give its memory in thousandths of a byte.
pub fn as_reported<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Resources, D::Error> {
    let amounts = BTreeMap::<String, Quantity>::deserialize(deserializer)?;
    let resources = amounts
        .iter()
        .map(|(name, amount)| (name.as_str(), *amount))
        .collect();
    Ok(resources)
}

/// Reads a user's amount of one resource by that resource's rules.
pub fn parse_amount(name: &str, text: &str) -> Result<Quantity, String> {
    check_name(name)?;
    let amount: Quantity = text.trim().parse()?;
    if is_measured_in_bytes(name) {
        if let Some(number) = text.trim().strip_suffix('m') {
            return Err(format!(
                "{} means thousandths of a byte; did you mean {}?",
                quoted(text),
                quoted(&format!("{number}Mi"))
            ));
        }
        return Ok(Quantity::from_units(amount.units()));
    }
    if name != CPU && !amount.is_whole() {
        return Err(format!(
            "{} is a fraction, and devices cannot be split; ask for a whole number",
            quoted(text)
        ));
    }
    Ok(amount)
}

fn check_name(name: &str) -> Result<(), String> {
    if name.contains('/') {
        names::qualified(name)
    } else if name == CPU || name == GPU || is_measured_in_bytes(name) {
        Ok(())
    } else {
        Err(unknown("resource", name, &[CPU, MEMORY, GPU, STORAGE]))
    }
}

fn is_measured_in_bytes(name: &str) -> bool {
    name == MEMORY || name == STORAGE || name.starts_with("hugepages-")
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ResourcesVisitor)
    }
}

struct ResourcesVisitor;

impl<'de> Visitor<'de> for ResourcesVisitor {
    type Value = Resources;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("amounts by name, such as {cpu: 4, memory: 16Gi}")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Resources, A::Error> {
        let mut amounts = Resources::default();
        while let Some(name) = map.next_key::<String>()? {
            let amount = map.next_value_seed(AmountOf { resource: &name })?;
            if amounts.get(short_name(&name)).is_some() {
                return Err(de::Error::custom(format!(
                    "`{GPU}` and `{NVIDIA_GPU}` are the same resource; keep one"
                )));
            }
            if amounts.0.len() == MOST_NAMES {
                return Err(de::Error::custom(format!(
                    "names more than {MOST_NAMES} resources"
                )));
            }
            amounts.set(short_name(&name), amount);
        }
        Ok(amounts)
    }
}

/// Checks an amount while it is being read, so that an error is reported at the resource's own
/// path.
struct AmountOf<'a> {
    resource: &'a str,
}

impl<'de> DeserializeSeed<'de> for AmountOf<'_> {
    type Value = Quantity;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Quantity, D::Error> {
        // A wrong name is reported first, even if its value is not text.
        check_name(self.resource).map_err(de::Error::custom)?;
        let text = String::deserialize(deserializer)?;
        parse_amount(self.resource, &text).map_err(de::Error::custom)
    }
}
