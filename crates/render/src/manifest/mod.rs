//! A job that is given as a Kubernetes object. Its fields keep their meaning, except those that Regatta must own.

use std::collections::{HashMap, HashSet};

use regatta_model::is_default;
use regatta_model::job::demand::Demand;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{quoted, unknown};
use regatta_model::units::size::{Size, json_bytes};
use serde_json::{Value, json};

use crate::checks::{self, shape};
use crate::handover::KUEUE_QUEUE_LABEL;
use crate::kinds::{self, job};
use crate::pod::{self, overlay, request};
use crate::{Context, Json, Overrides, PodSet, Rendered, Runtime, limits, metadata};

const FIELD: &str = "manifest";

fn is_pod(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Pod"
}

fn runtime_of(manifest: &Value) -> Result<&'static dyn Runtime, ValidationErrors> {
    let found = if is_pod(manifest) {
        Some(&job::Job as &dyn Runtime)
    } else {
        kinds::of(manifest)
    };
    found.ok_or_else(|| {
        let all = || {
            kinds::ALL
                .iter()
                .map(|runtime| runtime.kind())
                .chain([kinds::POD])
        };
        let versions: Vec<_> = all()
            .filter(|kind| manifest["kind"] == kind.name)
            .map(|kind| kind.api_version)
            .collect();
        if versions.is_empty() {
            let names: std::collections::BTreeSet<_> = all().map(|kind| kind.name).collect();
            let message = format!(
                "{}; apply other objects with kubectl",
                unknown(
                    "kind of job",
                    manifest["kind"].text(),
                    &Vec::from_iter(names)
                )
            );
            ValidationErrors::of("manifest.kind", message)
        } else {
            ValidationErrors::of(
                "manifest.apiVersion",
                format!(
                    "{} is not supported; use {}",
                    quoted(manifest["apiVersion"].text()),
                    versions.join(" or ")
                ),
            )
        }
    })
}

pub fn demand(manifest: &Value) -> Result<Demand, ValidationErrors> {
    let runtime = runtime_of(manifest)?;
    let needing = |operator: &str| Demand {
        kinds: vec![runtime.kind().id()],
        operator: operator.to_owned(),
        ..Demand::default()
    };
    Ok(runtime.operator().map(needing).unwrap_or_default())
}

pub fn render(
    manifest: &Value,
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<Rendered, ValidationErrors> {
    let (runtime, mut faults) = (runtime_of(manifest)?, refuse_other_fields(spec));
    let spec_shape = if is_pod(manifest) {
        ":podSpec".to_owned()
    } else {
        format!("{{{}}}", runtime.shape())
    };
    let mut own = ValidationErrors::default();
    let mut object = shape::conform(
        manifest,
        &format!("apiVersion kind metadata:metadata status:any spec!{spec_shape}"),
        &mut own,
    );
    let mut overrides = Overrides::default();
    if is_pod(manifest) {
        own.nest("", checks::pod(&object));
        overrides.warnings.push(
            "The Pod runs as a Job of one pod, so that it can be held back and stopped like any other.".to_owned(),
        );
        let metadata = object["metadata"].take();
        let mut template = json!({"spec": object["spec"].take()});
        template.merge(&json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}}));
        object = json!({"apiVersion": job::KIND.api_version, "kind": job::KIND.name, "metadata": metadata, "spec": {"template": template}});
    } else {
        runtime.validate(&object, &mut own);
    }
    faults.nest(FIELD, own);
    let additions = faults
        .take("", pod::additions(spec, context))
        .unwrap_or_default();
    let companions = faults.take(
        "",
        copy_config_maps(&mut object, spec, context, &mut overrides),
    );
    faults.into_result()?;
    let added = size_to_add(runtime, &object, spec, &additions);
    limits::check_estimate(spec, added.bytes)?;
    limits::check_maps_and_values(spec, added.plus(Size::of(&object["spec"])))?;

    own_metadata(runtime, &mut object, context, &mut overrides);
    runtime.take_over(&mut object, &mut overrides);
    for set in runtime.pod_sets(&object) {
        let template = object.make(&set.template);
        overlay::merge(template, &additions, &set.main_container);
        drop_repeated_variables(template);
        if set.requests.is_none() {
            // A workflow's stand-in asks for nothing, whatever its steps do.
            let warning = request::fill_in(template, &set, &spec.resources);
            overrides
                .warnings
                .extend(warning.filter(|_| runtime.kind() != kinds::workflow::KIND));
        }
    }
    let completion = runtime.completion(&object);
    Ok(Rendered {
        workloads: vec![object],
        companions: companions.unwrap_or_default(),
        completion,
        warnings: overrides.warnings,
        ..Default::default()
    })
}

/// About how much the job's own fields will add to the manifest, in which each template gets a copy of them.
fn size_to_add(runtime: &dyn Runtime, object: &Value, spec: &JobSpec, additions: &Value) -> Size {
    let mut each_template = metadata::size_of_marks(spec);
    let mut each_container = Size {
        bytes: json_bytes(&spec.resources),
        ..Size::default()
    };
    for (field, value) in additions["spec"].as_object().into_iter().flatten() {
        if field == "containers" {
            each_container = each_container.plus(Size::of(value));
        } else {
            each_template = each_template.plus(Size::of(value));
        }
    }
    let in_containers = each_container.times(runtime.main_container_count(object));
    in_containers.plus(each_template.times(runtime.pod_sets(object).len()))
}

/// A pod takes the last of two variables of one name, and a CRD's schema refuses them.
fn drop_repeated_variables(template: &mut Value) {
    for container in template
        .pointer_mut("/spec/containers")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let Some(env) = container.get_mut("env").and_then(Value::as_array_mut) else {
            continue;
        };
        let mut seen = HashSet::new();
        env.reverse();
        env.retain(|variable| seen.insert(variable["name"].text().to_owned()));
        env.reverse();
    }
}

/// The manifest says these itself, and a second opinion would have to be ignored or fought with.
fn refuse_other_fields(spec: &JobSpec) -> ValidationErrors {
    let unset = [
        ("framework", spec.framework.is_none()),
        ("operator", spec.operator.is_none()),
        ("replicas", spec.replicas.is_none()),
        ("roles", spec.roles.is_empty()),
        ("processesPerPod", spec.processes_per_pod.is_none()),
        ("elastic", spec.elastic.is_none()),
        ("options", spec.options.is_empty()),
        ("image", spec.image.is_none()),
        ("imagePullPolicy", spec.image_pull_policy.is_none()),
        ("command", spec.command.is_none()),
        ("limits", is_default(&spec.limits)),
        ("initContainers", spec.init_containers.is_empty()),
        ("sidecars", spec.sidecars.is_empty()),
        ("podTemplate", spec.pod_template.is_none()),
    ];
    let mut faults = ValidationErrors::default();
    unset
        .into_iter()
        .filter(|(_, is_unset)| !is_unset)
        .for_each(|(field, _)| {
            faults.add(field, "cannot be given beside `manifest`; set it there")
        });
    faults
}

fn own_metadata(
    runtime: &dyn Runtime,
    object: &mut Value,
    context: &Context<'_>,
    overrides: &mut Overrides,
) {
    let (name, old) = (context.run.object_name(), object["metadata"].take());
    object.remove("/status");
    object.merge(&json!({"metadata": {"name": name, "labels": old["labels"], "annotations": old["annotations"]}}));
    if let Some(field) = ["name", "generateName"]
        .into_iter()
        .find(|field| old[field].is_string())
    {
        overrides.warnings.push(format!(
            "metadata.{field} names the job; each run's object is named after the job's id."
        ));
    }
    if old["namespace"].is_string() {
        overrides
            .warnings
            .push("metadata.namespace is left out: the queue sets the namespace.".to_owned());
    }
    for field in ["ownerReferences", "finalizers"]
        .into_iter()
        .filter(|field| !old[field].is_null())
    {
        overrides.warnings.push(format!(
            "metadata.{field} is left out: {}.",
            Overrides::CLEAN_UP
        ));
    }
    let kueue_label = format!("/metadata/labels/{}", KUEUE_QUEUE_LABEL.replace('/', "~1"));
    overrides.remove(
        object,
        &kueue_label,
        "the queue decides whether Kueue admits its jobs",
    );
    for pointer in ["/spec/suspend", "/spec/runPolicy/suspend"] {
        overrides.remove(
            object,
            pointer,
            "Regatta starts the job when its queue admits it",
        );
    }
    for pointer in ["/spec/managedBy", "/spec/runPolicy/managedBy"] {
        overrides.remove(object, pointer, "Regatta chooses the cluster");
    }
    let roles = Roles::of(runtime.pod_sets(object));
    if let Some(old_name) = old["name"]
        .as_str()
        .filter(|old_name| rename_hosts(&mut object["spec"], old_name, &name, &roles))
    {
        overrides.warnings.push(format!(
            "Host names that begin with {} follow the object's new name.",
            quoted(old_name)
        ));
    }
}

/// The roles of a manifest's pods, which are part of their host names.
struct Roles {
    names: HashSet<String>,
    longest: usize,
}

impl Roles {
    fn of(sets: Vec<PodSet>) -> Self {
        let names: HashSet<String> = sets.into_iter().map(|set| set.role).collect();
        Self {
            longest: names.iter().map(String::len).max().unwrap_or(0),
            names,
        }
    }

    /// Whether the text begins with a role, a dash, and an index or a placeholder for one.
    fn begin(&self, text: &str) -> bool {
        let is_index =
            |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit() || "$%{".contains(c));
        text.match_indices('-')
            .map(|(dash, _)| dash)
            .take_while(|dash| *dash <= self.longest)
            .any(|dash| is_index(&text[dash + 1..]) && self.names.contains(&text[..dash]))
    }
}

/// Manifests spell out their own pods' host names, as in `MASTER_ADDR=train-workers-0-0.train`.
fn rename_hosts(value: &mut Value, old: &str, new: &str, roles: &Roles) -> bool {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .fold(false, |any, item| rename_hosts(item, old, new, roles) | any),
        Value::Object(fields) => fields.values_mut().fold(false, |any, field| {
            rename_hosts(field, old, new, roles) | any
        }),
        Value::String(text) => {
            let is_host = |word: &str| {
                word.strip_prefix(old)
                    .and_then(|rest| rest.strip_prefix('-'))
                    .is_some_and(|rest| roles.begin(rest))
            };
            let rename = |word: &str| {
                if !is_host(word) {
                    return word.to_owned();
                }
                let (host, domain) = word[old.len()..]
                    .split_once('.')
                    .map_or((&word[old.len()..], None), |(host, domain)| {
                        (host, Some(domain))
                    });
                let domain = domain.map(|domain| {
                    format!(
                        ".{}",
                        domain
                            .strip_prefix(old)
                            .map_or(domain.to_owned(), |rest| format!("{new}{rest}"))
                    )
                });
                format!("{new}{host}{}", domain.unwrap_or_default())
            };
            let renamed: String = text
                .split_inclusive(|c: char| c.is_whitespace() || "=,/\"'@".contains(c))
                .map(rename)
                .collect();
            std::mem::replace(text, renamed) != *text
        }
        _ => false,
    }
}

/// Each run gets its own copies, so that two jobs from files with the same names do not meet.
fn copy_config_maps(
    object: &mut Value,
    spec: &JobSpec,
    context: &Context<'_>,
    overrides: &mut Overrides,
) -> Result<Vec<Value>, ValidationErrors> {
    let mut faults = ValidationErrors::default();
    let mut conformed = Vec::new();
    // Of two ConfigMaps with one name, the first is used.
    let mut renamings: HashMap<String, Renaming> = HashMap::new();
    for (index, given) in spec.config_maps.iter().enumerate() {
        let mut own = ValidationErrors::default();
        let copy = shape::conform(
            given,
            "apiVersion kind metadata!:metadata data:map binaryData:map immutable:bool",
            &mut own,
        );
        faults.nest(&format!("configMaps[{index}]"), own);
        let new = format!("{}-config-{index}", context.run.object_name());
        renamings
            .entry(copy["metadata"]["name"].text().to_owned())
            .or_insert(Renaming {
                new,
                is_used: false,
            });
        conformed.push(copy);
    }
    if !renamings.is_empty() {
        rename_config_maps(&mut object["spec"], "", &mut renamings);
    }
    let mut copies = Vec::new();
    for mut copy in conformed {
        let old = copy["metadata"]["name"].text().to_owned();
        if let Some(renaming) = renamings.remove(&old).filter(|renaming| renaming.is_used) {
            overrides.warnings.push(format!(
                "The ConfigMap {} is copied for each run, under a name of its own.",
                quoted(&old)
            ));
            copy["metadata"] = json!({"name": renaming.new});
            copy.merge(&json!({"apiVersion": "v1", "kind": "ConfigMap"}));
            copies.push(copy);
        } else {
            overrides.warnings.push(format!(
                "The ConfigMap {} is left out, since the job does not refer to it.",
                quoted(&old)
            ));
        }
    }
    faults.into_result().map(|()| copies)
}

/// The name that a run's copy of a ConfigMap gets.
struct Renaming {
    new: String,
    is_used: bool,
}

/// `renamings` are by old name.
fn rename_config_maps(value: &mut Value, parent: &str, renamings: &mut HashMap<String, Renaming>) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| rename_config_maps(item, parent, renamings)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if checks::names_config_map(parent, key)
                    && let Some(old) = field.as_str()
                    && let Some(renaming) = renamings.get_mut(old)
                {
                    renaming.is_used = true;
                    *field = renaming.new.as_str().into();
                } else {
                    rename_config_maps(field, key, renamings);
                }
            }
        }
        _ => {}
    }
}
