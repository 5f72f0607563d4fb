//! Amounts of resources in PaddleFlow's form, `{cpu, mem, scalarResources}`.

use regatta_model::units::resources::{CPU, MEMORY, MOST_NAMES, Resources, parse_amount};
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::{Code, Failure, Result};

pub fn read(fields: &Fields) -> Result<Resources> {
    read_over(fields, &Resources::default())
}

/// Reads amounts and lays them over `base`. An empty `cpu` or `mem` changes nothing, while an empty
/// scalar resource is removed.
pub fn read_over(fields: &Fields, base: &Resources) -> Result<Resources> {
    let mem = fields.optional_text("mem")?;
    let memory = fields.optional_text("memory")?;
    let cpu = fields.optional_text("cpu")?;
    let mut given = fields.map("scalarResources")?;
    if let Some(cpu) = cpu {
        given.insert(CPU.to_owned(), cpu);
    }
    if let Some(memory) = mem.or(memory) {
        given.insert(MEMORY.to_owned(), memory);
    }

    let mut amounts = base.to_kubernetes();
    for (name, text) in &given {
        if text.is_empty() {
            amounts.remove(name.as_str());
            continue;
        }
        let amount = parse_amount(name, text).map_err(|why| invalid(fields, name, &why))?;
        amounts.insert(name, amount);
    }
    if amounts.len() > MOST_NAMES {
        let why = format!("names more than {MOST_NAMES} resources");
        return Err(invalid(fields, "scalarResources", &why));
    }
    Ok(amounts.into_iter().collect())
}

fn invalid(fields: &Fields, name: &str, why: &str) -> Failure {
    let message = format!("{}: {why}", fields.path(name));
    Failure::new(Code::InvalidArguments, message)
}

pub fn has_cpu_and_memory(resources: &Resources) -> bool {
    resources.get(CPU).is_some() && resources.get(MEMORY).is_some()
}

/// Shows amounts as a flavour has them, with an empty string for a missing `cpu` or `mem`.
pub fn flavour_view(resources: &Resources) -> Value {
    view(resources, "")
}

/// Shows amounts as a queue or a node has them. The memory appears twice, because the Python client
/// reads `memory` and the Go client reads `mem`.
pub fn capacity_view(resources: &Resources) -> Value {
    let mut view = view(resources, "0");
    view["memory"] = view["mem"].clone();
    view
}

fn view(resources: &Resources, if_missing: &str) -> Value {
    let mut scalars = resources.to_kubernetes();
    let mut take = |name: &str| match scalars.remove(name) {
        Some(amount) => amount.to_string(),
        None => if_missing.to_owned(),
    };
    let cpu = take(CPU);
    let memory = take(MEMORY);
    scalars.remove("pods");

    let mut view = json!({"cpu": cpu, "mem": memory});
    if !scalars.is_empty() {
        view["scalarResources"] = json!(scalars);
    }
    view
}

/// Returns the merge patch that turns the amounts `old` into `new`.
pub fn merge_patch(old: &Resources, new: &Resources) -> Value {
    let mut patch = Map::new();
    for (name, _) in old.iter() {
        patch.insert(name.to_owned(), Value::Null);
    }
    for (name, amount) in new.iter() {
        patch.insert(name.to_owned(), json!(amount));
    }
    Value::Object(patch)
}
