//! Amounts of named resources.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::quantity::Quantity;
use crate::names;
use crate::text::{quoted, unknown};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const GPU: &str = "gpu";
const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// The most resources that one set of amounts, or one whole job, may name.
pub const MOST_NAMES: usize = 256;
const STORAGE: &str = "ephemeral-storage";

/// Amounts by name: `cpu`, `memory`, `gpu` (short for `nvidia.com/gpu`), `ephemeral-storage`, `hugepages-*`, or an
/// extended resource such as `amd.com/gpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq, ToSchema)]
#[schema(value_type = BTreeMap<String, Quantity>, example = json!({"cpu": "4", "memory": "16Gi", "gpu": "1"}))]
// Sorted by name. The scheduler copies these by the thousand, and so the usual names are not allocated.
pub struct Resources(Vec<(Cow<'static, str>, Quantity)>);

impl Resources {
    pub fn get(&self, name: &str) -> Option<Quantity> {
        self.iter()
            .find(|(own, _)| *own == name)
            .map(|(_, amount)| amount)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_ref(), *amount))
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
        self.iter()
            .map(|(name, amount)| (name, amount.times(count)))
            .collect()
    }

    fn combine(&mut self, other: &Resources, both: impl Fn(Quantity, Quantity) -> Quantity) {
        for (name, amount) in other.iter() {
            self.put(name, amount, &both);
        }
    }

    fn put(&mut self, name: &str, amount: Quantity, both: impl Fn(Quantity, Quantity) -> Quantity) {
        match self.0.binary_search_by(|(own, _)| own.as_ref().cmp(name)) {
            Ok(place) => self.0[place].1 = both(self.0[place].1, amount),
            Err(place) => {
                let usual = [CPU, MEMORY, GPU, STORAGE, crate::cluster::node::PODS]
                    .into_iter()
                    .find(|usual| *usual == name);
                self.0.insert(
                    place,
                    (
                        usual.map_or_else(|| name.to_owned().into(), Cow::Borrowed),
                        amount,
                    ),
                );
            }
        }
    }

    /// The same amounts under the names that Kubernetes uses.
    pub fn to_kubernetes(&self) -> BTreeMap<&str, Quantity> {
        self.iter()
            .map(|(name, amount)| (if name == GPU { NVIDIA_GPU } else { name }, amount))
            .collect()
    }
}

impl<'a> FromIterator<(&'a str, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (&'a str, Quantity)>>(amounts: I) -> Self {
        let mut all = Self::default();
        amounts
            .into_iter()
            .for_each(|(name, amount)| all.put(short_name(name), amount, |_, later| later));
        all
    }
}

impl Serialize for Resources {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .iter()
                .map(|(name, amount)| format!("{name}={amount}"))
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}

fn short_name(name: &str) -> &str {
    if name == NVIDIA_GPU { GPU } else { name }
}

/// For amounts that Kubernetes reports, which follow no rule for input: a node has `pods`, and memory in thousandths.
pub fn as_reported<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Resources, D::Error> {
    Ok(BTreeMap::<String, _>::deserialize(deserializer)?
        .iter()
        .map(|(name, amount)| (name.as_str(), *amount))
        .collect())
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
        _ if name != CPU && !amount.is_whole() => Err(format!(
            "{} is a fraction, and devices cannot be split; ask for a whole number",
            quoted(text)
        )),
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
        let mut amounts = Resources::default();
        while let Some(name) = map.next_key::<String>()? {
            let amount = map.next_value_seed(AmountOf(&name))?;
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
            amounts.put(short_name(&name), amount, |_, later| later);
        }
        Ok(amounts)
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
