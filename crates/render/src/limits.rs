//! Keeps the work of rendering in proportion to the job.
//!
//! Rendering makes copies: each role and each helper container gets the job's variables, each pod
//! template of a manifest gets its annotations, and a job without an operator may need a Job for
//! each pod. A small job can therefore stand for gigabytes. Whatever makes such copies first works
//! out their size, and asks here whether to refuse the job.

use std::collections::HashSet;

use regatta_model::job::spec::{JobSpec, MAX_REPLICAS};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;
use regatta_model::units::resources::MOST_NAMES;
use regatta_model::units::size::{Size, json_bytes};
use serde_json::Value;

use crate::json::Json;
use crate::pod::request;

/// Bounds one object. etcd stores 1.5 MiB, and the API server adds a record of who set each field.
pub const MAX_OBJECT_BYTES: usize = 1 << 20;
/// Rendering stops at an estimate above this. The margin allows for the little that later steps
/// take out again.
pub const MAX_ESTIMATED_BYTES: usize = MAX_OBJECT_BYTES * 3 / 2;
/// Bounds the maps in a job as it was written, and in its pod templates together. Each variable is
/// a map, and 1 MiB holds fewer than 40,000 variables.
const MAX_MAPS: usize = 50_000;
/// Applies where [`MAX_MAPS`] does. 1 MiB holds about this many of the shortest values.
const MAX_VALUES: usize = 500_000;
/// Bounds the containers and volumes of one pod together. Checking one takes about 5 kB, however
/// little it holds.
const MAX_POD_PARTS: usize = 10_000;
/// Bounds all the plain Jobs of one run together. It is room for about 3,000 simple Jobs.
const MAX_RUN_MEMORY: usize = 128 << 20;
/// Kubernetes allows a domain of 253 characters, a slash, and a name of 63.
const LONGEST_RESOURCE_NAME: usize = 317;

/// The limits in this file keep rendering below this.
const MAX_RENDERING_MEMORY: usize = 160 << 20;
/// An object takes this much memory even if it holds nothing of the job's own.
const MEMORY_OF_BARE_OBJECT: usize = 40 << 10;
/// A template is held as the role's, in its object, in the pod sets, and while it is merged.
const COPIES_OF_TEMPLATE: usize = 4;
/// The address of one pod takes this much memory.
const MEMORY_OF_PEER: usize = 200;

/// Estimates how much memory it takes to plan a job of this size.
pub fn planning_memory(spec: &JobSpec, size: Size) -> usize {
    let implied_roles = if spec.framework.is_some() { 3 } else { 1 };
    let roles = spec.roles.len().max(implied_roles);
    let containers = 1 + spec.init_containers.len() + spec.sidecars.len();
    let of_containers = size_of_container(spec, size).times(containers).memory();
    let of_template = of_containers + MEMORY_OF_BARE_OBJECT / 4;
    let of_templates = of_template.saturating_mul(roles * COPIES_OF_TEMPLATE);

    // Any map of a manifest may be a pod template, which gets the job's labels and annotations.
    let marked_maps = if spec.manifest.is_some() {
        size.maps
    } else {
        0
    };
    let of_marks = Size::estimate(&[&spec.labels, &spec.annotations]).bytes * marked_maps;
    of_templates
        .saturating_add(of_marks)
        .saturating_add(pod_count(spec) * MEMORY_OF_PEER)
        .min(MAX_RENDERING_MEMORY)
}

/// Estimates how much memory it takes to render a whole run, which may need a Job for each pod.
pub fn rendering_memory(spec: &JobSpec, size: Size) -> usize {
    let of_plain_job = size_of_container(spec, size).memory() + MEMORY_OF_BARE_OBJECT;
    planning_memory(spec, size)
        .saturating_add(of_plain_job.saturating_mul(pod_count(spec)))
        .min(MAX_RENDERING_MEMORY)
}

/// A container can hold the whole job, and each variable becomes a map of its own there.
fn size_of_container(spec: &JobSpec, size_of_job: Size) -> Size {
    Size {
        maps: size_of_job.maps + spec.env.len(),
        ..size_of_job
    }
}

fn pod_count(spec: &JobSpec) -> usize {
    let of_roles: usize = spec
        .roles
        .values()
        .map(|role| role.replicas.unwrap_or(1) as usize)
        .sum();
    of_roles + spec.replicas.unwrap_or(0) as usize
}

/// Refuses a job that is too large as it was written.
pub fn check_job(spec: &JobSpec) -> Result<(), ValidationErrors> {
    spec.check_counts().into_result()?;
    check_estimate(spec, json_bytes(&spec.options))?;
    for part in pod_descriptions(spec) {
        check_estimate(spec, json_bytes(part))?;
    }
    check_maps_and_values(spec, size_as_written(spec))?;
    if pod_descriptions(spec).any(has_crowded_pod) {
        let message =
            format!("a pod can have {MAX_POD_PARTS} containers and volumes together; remove some");
        return Err(ValidationErrors::of(whole_job(spec), message));
    }
    check_resource_names(spec)
}

/// Lists the parts of a job that describe pods in Kubernetes' own terms.
fn pod_descriptions(spec: &JobSpec) -> impl Iterator<Item = &Value> {
    let of_manifest = spec.manifest.as_ref().map(|manifest| &manifest["spec"]);
    overlays(spec).chain(of_manifest)
}

/// Lists the `podTemplate` of each role, and the job's own.
fn overlays(spec: &JobSpec) -> impl Iterator<Item = &Value> {
    spec.roles
        .values()
        .flat_map(|role| &role.pod_template)
        .chain(&spec.pod_template)
}

/// Each variable and each pull secret counts as the map that it will become.
fn size_as_written(spec: &JobSpec) -> Size {
    let of_roles: usize = spec.roles.values().map(|role| role.env.len()).sum();
    let of_helpers: usize = spec
        .init_containers
        .iter()
        .chain(&spec.sidecars)
        .map(|helper| helper.env.len())
        .sum();
    let maps = spec.env.len() + of_roles + of_helpers + spec.image_pull_secrets.len();
    let of_lists = Size {
        maps,
        values: maps,
        bytes: 0,
    };
    overlays(spec)
        .chain(&spec.manifest)
        .chain(&spec.config_maps)
        .chain(&spec.services)
        .map(Size::of)
        .fold(of_lists, Size::plus)
}

/// Tells whether a pod at any depth has more than [`MAX_POD_PARTS`].
fn has_crowded_pod(value: &Value) -> bool {
    const LISTS: [&str; 4] = [
        "containers",
        "initContainers",
        "ephemeralContainers",
        "volumes",
    ];
    match value {
        Value::Array(items) => items.iter().any(has_crowded_pod),
        Value::Object(fields) => {
            let parts: usize = LISTS
                .into_iter()
                .map(|list| value[list].items().len())
                .sum();
            parts > MAX_POD_PARTS || fields.values().any(has_crowded_pod)
        }
        _ => false,
    }
}

/// Bounds the names of resources, since every sum over containers and pods copies all of them.
fn check_resource_names(spec: &JobSpec) -> Result<(), ValidationErrors> {
    let names = resource_names(spec);
    if names.len() > MOST_NAMES {
        let message = format!(
            "the job names {} resources, and the most is {MOST_NAMES}; remove some",
            names.len()
        );
        return Err(ValidationErrors::of(whole_job(spec), message));
    }
    // The set has no order, so the smallest name is reported to give the same error each time.
    let too_long = names
        .into_iter()
        .filter(|name| name.len() > LONGEST_RESOURCE_NAME)
        .min();
    if let Some(name) = too_long {
        let message = format!(
            "the resource {} has a name of more than {LONGEST_RESOURCE_NAME} bytes",
            quoted(name)
        );
        return Err(ValidationErrors::of(whole_job(spec), message));
    }
    Ok(())
}

fn resource_names(spec: &JobSpec) -> HashSet<&str> {
    let mut names = HashSet::new();
    for part in pod_descriptions(spec) {
        find_resource_names(part, &mut names);
    }
    let mut lists = vec![&spec.resources, &spec.limits];
    for role in spec.roles.values() {
        lists.push(&role.resources);
        lists.push(&role.limits);
    }
    for helper in spec.init_containers.iter().chain(&spec.sidecars) {
        lists.push(&helper.resources);
    }
    for amounts in lists {
        names.extend(amounts.to_kubernetes().into_keys());
    }
    names
}

fn find_resource_names<'a>(value: &'a Value, names: &mut HashSet<&'a str>) {
    match value {
        Value::Array(items) => {
            for item in items {
                find_resource_names(item, names);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                match key.as_str() {
                    "resources" | "resourcesPerNode" | "podResources" => {
                        add_resource_names(&field["requests"], names);
                        add_resource_names(&field["limits"], names);
                    }
                    "overhead" => add_resource_names(field, names),
                    _ => find_resource_names(field, names),
                }
            }
        }
        _ => {}
    }
}

fn add_resource_names<'a>(amounts: &'a Value, names: &mut HashSet<&'a str>) {
    for (name, amount) in amounts.entries() {
        if request::quantity(amount).is_ok() {
            names.insert(name.as_str());
        }
    }
}

/// Refuses a job of which one object will have about this many bytes, or more.
pub fn check_estimate(spec: &JobSpec, bytes: usize) -> Result<(), ValidationErrors> {
    if bytes > MAX_ESTIMATED_BYTES {
        Err(object_too_large(whole_job(spec)))
    } else {
        Ok(())
    }
}

/// Refuses a job that would take too much memory for the length of its text.
pub fn check_maps_and_values(spec: &JobSpec, size: Size) -> Result<(), ValidationErrors> {
    if size.maps <= MAX_MAPS && size.values <= MAX_VALUES {
        return Ok(());
    }
    let message = format!(
        "the job's pod templates would hold more than {MAX_MAPS} maps or {MAX_VALUES} values, \
         where each variable of each container is a map; use fewer variables, containers or roles"
    );
    Err(ValidationErrors::of(whole_job(spec), message))
}

/// Refuses a job whose `count` plain Jobs, of this size together, would take too much memory.
pub fn check_plain_jobs(count: usize, size: Size) -> Result<(), ValidationErrors> {
    if size.memory() <= MAX_RUN_MEMORY {
        return Ok(());
    }
    let message = format!(
        "without an operator the job needs {count} Kubernetes Jobs, which together would take \
         more than {} MiB of memory; give all roles the same settings, so that one Job is enough, \
         or use the operator",
        MAX_RUN_MEMORY >> 20
    );
    Err(ValidationErrors::of("roles", message))
}

pub fn check_pod_count(spec: &JobSpec, pods: u64) -> Result<(), ValidationErrors> {
    if (1..=u64::from(MAX_REPLICAS)).contains(&pods) {
        return Ok(());
    }
    let message = format!("the job has {pods} pods, and must have from 1 to {MAX_REPLICAS}");
    Err(ValidationErrors::of(whole_job(spec), message))
}

pub fn object_too_large(field: &str) -> ValidationErrors {
    let message = "the job makes a Kubernetes object of more than 1 MiB; move long text to `files` \
                   or the image";
    ValidationErrors::of(field, message)
}

/// Returns the field that is blamed for an error of the job as a whole.
pub fn whole_job(spec: &JobSpec) -> &'static str {
    if spec.manifest.is_some() {
        "manifest"
    } else {
        ""
    }
}
