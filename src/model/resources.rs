//! Amounts of named resources.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::names;
use super::quantity::Quantity;
use super::text::{quoted, unknown};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const GPU: &str = "gpu";
const NVIDIA_GPU: &str = "nvidia.com/gpu";
const STORAGE: &str = "ephemeral-storage";

/// Amounts by name: `cpu`, `memory`, `gpu` (short for `nvidia.com/gpu`), `ephemeral-storage`, `hugepages-*`, or an
/// extended resource such as `amd.com/gpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[schema(example = json!({"cpu": "4", "memory": "16Gi", "gpu": "1"}))]
pub struct Resources(BTreeMap<String, Quantity>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.0.get(name).copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Takes from `defaults` each resource that is not set here.
    pub fn fill_from(&mut self, defaults: &Resources) {
        self.combine(defaults, |own, _| own);
    }

    pub fn add(&mut self, other: &Resources) {
        self.combine(other, Quantity::plus);
    }

    /// Stops at zero.
    pub fn subtract(&mut self, other: &Resources) {
        for (name, own) in &mut self.0 {
            *own = own.minus(other.get(name).unwrap_or_default());
        }
    }

    pub fn raise_to(&mut self, other: &Resources) {
        self.combine(other, Quantity::max);
    }

    pub fn times(&self, count: u32) -> Resources {
        self.iter().map(|(name, amount)| (name, amount.times(count))).collect()
    }

    fn combine(&mut self, other: &Resources, both: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.0.entry(name.to_owned()).and_modify(|own| *own = both(*own, amount)).or_insert(amount);
        }
    }

    /// The same amounts under the names that Kubernetes uses.
    pub fn to_kubernetes(&self) -> BTreeMap<&str, Quantity> {
        self.iter().map(|(name, amount)| (if name == GPU { NVIDIA_GPU } else { name }, amount)).collect()
    }
}

impl<'a> FromIterator<(&'a str, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, Quantity)>>(amounts: I) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (short_name(name).to_owned(), amount)).collect())
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(", "))
    }
}

fn short_name(name: &str) -> &str {
    if name == NVIDIA_GPU { GPU } else { name }
}

/// For amounts that Kubernetes reports, which follow no rule for input: a node has `pods`, and memory in thousandths.
pub fn as_reported<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Resources, D::Error> {
    BTreeMap::deserialize(deserializer).map(Resources)
}

/// Reads a user's amount of one resource by that resource's rules.
pub fn parse_amount(name: &str, text: &str) -> Result<Quantity, String> {
    let is_bytes = name == MEMORY || name == STORAGE || name.starts_with("hugepages-");
    if name.contains('/') {
        names::qualified(name)?;
    } else if !is_bytes && name != CPU && name != GPU {
        return Err(unknown("resource", name, &[CPU, MEMORY, GPU, STORAGE]));
    }
    let amount: Quantity = text.trim().parse()?;
    match text.trim().strip_suffix('m') {
        Some(number) if is_bytes => Err(format!(
            "{} means thousandths of a byte; did you mean {}?",
            quoted(text),
            quoted(&format!("{number}Mi"))
        )),
        _ if is_bytes => Ok(Quantity::from_units(amount.units())),
        _ if name != CPU && !amount.is_whole() => {
            Err(format!("{} is a fraction, and devices cannot be split; ask for a whole number", quoted(text)))
        }
        _ => Ok(amount),
    }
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
        let mut amounts = BTreeMap::new();
        while let Some(name) = map.next_key::<String>()? {
            let amount = map.next_value_seed(AmountOf(&name))?;
            if amounts.insert(short_name(&name).to_owned(), amount).is_some() {
                return Err(de::Error::custom(format!("`{GPU}` and `{NVIDIA_GPU}` are the same resource; keep one")));
            }
        }
        Ok(Resources(amounts))
    }
}

/// Checks an amount while it is being read, so that a fault is reported at the resource's own path.
struct AmountOf<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for AmountOf<'_> {
    type Value = Quantity;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Quantity, D::Error> {
        parse_amount(self.0, "1").map_err(de::Error::custom)?;
        parse_amount(self.0, &String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
