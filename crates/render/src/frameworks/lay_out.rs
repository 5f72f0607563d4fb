//! A job's roles, each with its count and pod template.

use regatta_model::job::spec::{JobSpec, Role};
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use regatta_model::units::size::{Size, json_bytes};
use serde_json::Value;

use crate::frameworks::{Framework, RoleRule};
use crate::pod::{self, template};
use crate::{Context, Json, limits};

/// Leaves room in pod names for the job's id and two indexes.
const LONGEST_ROLE: usize = 20;

pub struct Layout<'a> {
    pub spec: &'a JobSpec,
    pub context: &'a Context<'a>,
    /// Of the run's main object.
    pub name: String,
    /// In rank order, and none without pods.
    pub roles: Vec<RoleLayout>,
}

pub struct RoleLayout {
    pub name: String,
    pub replicas: u32,
    /// With what it inherits from the job.
    pub settings: Role,
    /// Whether its command is its own.
    pub has_own_command: bool,
    pub template: Value,
}

impl RoleLayout {
    /// For kinds that need the main container to have a certain name.
    pub fn template_with(&self, main_container: &str) -> Value {
        let mut template = self.template.clone();
        *template.make("/spec/containers/0/name") = main_container.into();
        template
    }

    /// For a role whose operator supplies the command.
    pub fn template_without_jobs_command(&self) -> Value {
        let mut template = self.template.clone();
        if !self.has_own_command {
            template.remove("/spec/containers/0/command");
        }
        template
    }
}

impl<'a> Layout<'a> {
    pub fn of(
        framework: &Framework,
        spec: &'a JobSpec,
        context: &'a Context<'a>,
    ) -> Result<Self, ValidationErrors> {
        let mut faults = check_extras(framework, spec);
        let additions = faults
            .take("", pod::additions(spec, context))
            .unwrap_or_default();
        let mut roles = Vec::new();
        let mut tally = Tally::new(framework);
        for (name, replicas) in counts(framework, spec, &mut faults) {
            let own = spec.roles.get(&name).cloned().unwrap_or_default();
            let settings = inherit(
                spec,
                &own,
                framework
                    .roles
                    .iter()
                    .any(|rule| rule.name == name && rule.directs),
            );
            let Some(mut template) = faults.take(
                &if own.limits.is_empty() {
                    String::new()
                } else {
                    format!("roles.{name}")
                },
                template::render(spec, &settings, &additions),
            ) else {
                continue;
            };
            for (field, overlay) in [
                ("podTemplate".to_owned(), &spec.pod_template),
                (format!("roles.{name}.podTemplate"), &own.pod_template),
            ] {
                overlay.iter().for_each(|overlay| {
                    faults.nest(
                        &field,
                        template::apply_overlay(
                            &mut template,
                            overlay,
                            framework.name,
                            &settings.resources,
                        ),
                    )
                });
            }
            if faults.take("", tally.add(spec, &template)).is_none() {
                break;
            }
            roles.push(RoleLayout {
                name,
                replicas,
                settings,
                has_own_command: own.command.is_some(),
                template,
            });
        }
        faults.into_result().map(|()| Self {
            spec,
            context,
            name: context.run.object_name(),
            roles,
        })
    }

    pub fn role(&self, name: &str) -> Option<&RoleLayout> {
        self.roles.iter().find(|role| role.name == name)
    }

    pub fn pods(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas).sum()
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.spec.options.get(key).map(String::as_str)
    }

    /// One for each of a worker's GPUs, unless the job says otherwise.
    pub fn processes_per_pod(&self) -> u32 {
        let devices = self
            .roles
            .last()
            .into_iter()
            .flat_map(|role| role.settings.resources.iter());
        let gpus = devices
            .filter(|(name, _)| *name == GPU || name.ends_with("/gpu"))
            .map(|(_, amount)| amount.units())
            .max();
        self.spec
            .processes_per_pod
            .unwrap_or(gpus.unwrap_or(1).clamp(1, 1024) as u32)
    }

    /// A pod that may talk to Kubernetes needs a service account of its own. No other gets a token.
    pub fn without_token(mut template: Value) -> Value {
        if template.at("/spec/serviceAccountName").is_null() {
            template.set_default("/spec/automountServiceAccountToken", false);
        }
        template
    }
}

/// The size of the roles' templates so far, by which a job is refused before the rest are made.
struct Tally {
    /// The roles share one object, unless each can be a Job of its own.
    most_objects: usize,
    size: Size,
    /// Some kinds leave the command out, so it does not count towards the size of an object yet.
    bytes_without_commands: usize,
}

impl Tally {
    fn new(framework: &Framework) -> Self {
        let most_objects = if framework.plain.is_some() {
            framework.roles.len().max(1)
        } else {
            1
        };
        Self {
            most_objects,
            size: Size::default(),
            bytes_without_commands: 0,
        }
    }

    fn add(&mut self, spec: &JobSpec, template: &Value) -> Result<(), ValidationErrors> {
        let size = Size::of(template);
        let bytes = size
            .bytes
            .saturating_sub(json_bytes(template.at("/spec/containers/0/command")));
        self.size = self.size.plus(size);
        self.bytes_without_commands += bytes;
        limits::check_estimate(
            spec,
            bytes.max(self.bytes_without_commands / self.most_objects),
        )?;
        limits::check_maps_and_values(spec, self.size)
    }
}

fn check_extras(framework: &Framework, spec: &JobSpec) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    let takes = |key: &str| {
        framework.takes.iter().any(|taken| {
            taken
                .strip_suffix('*')
                .map_or(*taken == key, |stem| key.starts_with(stem))
        })
    };
    for (field, is_given) in [
        ("processesPerPod", spec.processes_per_pod.is_some()),
        ("elastic", spec.elastic.is_some()),
    ] {
        if is_given && !takes(field) {
            faults.add(
                field,
                format!("means nothing to framework {}; remove it", framework.name),
            );
        }
    }
    let options: Vec<_> = framework
        .takes
        .iter()
        .filter(|taken| !matches!(**taken, "processesPerPod" | "elastic"))
        .collect();
    for key in spec
        .options
        .keys()
        .filter(|key| !takes(key) || matches!(key.as_str(), "processesPerPod" | "elastic"))
    {
        if faults.is_full() {
            break;
        }
        faults.add(
            format!("options.{key}"),
            unknown(&format!("option of {}", framework.name), key, &options),
        );
    }
    if !spec.config_maps.is_empty() {
        faults.add(
            "configMaps",
            "go only with a manifest; send files in `files`",
        );
    }
    faults
}

fn counts(
    framework: &Framework,
    spec: &JobSpec,
    faults: &mut ValidationErrors,
) -> Vec<(String, u32)> {
    let replicas = spec.replicas.unwrap_or(1).max(1);
    let mut counts: Vec<_> = match spec.elastic {
        _ if !spec.roles.is_empty() => spec
            .roles
            .iter()
            .map(|(name, role)| (name.clone(), role.replicas.unwrap_or(1)))
            .collect(),
        Some(_) => vec![("worker".to_owned(), replicas)],
        None => (framework.spread)(replicas)
            .into_iter()
            .map(|(name, count)| (name.to_owned(), count))
            .collect(),
    };
    let field = |name: &str| {
        if spec.roles.is_empty() {
            "replicas".to_owned()
        } else {
            format!("roles.{name}.replicas")
        }
    };
    let known: Vec<_> = framework.roles.iter().map(|rule| rule.name).collect();
    for (name, _) in &counts {
        if known.is_empty() && (name.len() > LONGEST_ROLE || names::dns_label(name).is_err()) {
            faults.add(
                format!("roles.{name}"),
                format!("is not a valid name; use up to {LONGEST_ROLE} lower-case letters, digits and inner `-`"),
            );
        } else if !known.is_empty() && !known.contains(&name.as_str()) {
            faults.add(
                format!("roles.{name}"),
                unknown(&format!("role of {}", framework.name), name, &known),
            );
        }
    }
    for RoleRule {
        name, least, most, ..
    } in framework.roles
    {
        match counts.iter().find(|(given, _)| given == name) {
            None if *least > 0 => faults.add(
                format!("roles.{name}"),
                format!("is required by framework {}", framework.name),
            ),
            Some((_, count)) if count > most => faults.add(
                field(name),
                format!(
                    "must be {most}: framework {} has one {name}",
                    framework.name
                ),
            ),
            _ => {}
        }
    }
    if let Some(elastic) = spec.elastic {
        match &counts[..] {
            [(name, count)] if name == "worker" && (1..=*count).contains(&elastic.min_replicas) => {
            }
            [(name, count)] if name == "worker" => faults.add(
                "elastic.minReplicas",
                format!("must be from 1 to {count}, the number of workers"),
            ),
            _ => faults.add("elastic", "needs the role `worker` and no other"),
        }
    }
    if known.contains(&"chief")
        && ["chief", "master"]
            .iter()
            .all(|name| spec.roles.contains_key(*name))
    {
        faults.add("roles.master", "is the older name of `chief`; keep one");
    }
    if known.contains(&"ps")
        && counts
            .iter()
            .all(|(name, _)| matches!(name.as_str(), "ps" | "evaluator"))
    {
        faults.add("roles", "needs a chief or a worker, whose end is the job's");
    }
    if framework.name == "ray" && spec.roles.contains_key("submitter") {
        faults.add(
            "roles.submitter",
            "is the name of the pod that KubeRay adds; choose another",
        );
    }
    counts.retain(|(_, count)| *count > 0);
    counts.sort_by_key(|(name, _)| (known.iter().position(|known| known == name), name != "head"));
    counts
}

fn inherit(spec: &JobSpec, own: &Role, directs: bool) -> Role {
    let inherited = |all: &Resources| {
        all.iter()
            .filter(|(name, _)| !directs || [CPU, MEMORY].contains(name))
            .collect::<Resources>()
    };
    let mut role = own.clone();
    role.image = role.image.or_else(|| spec.image.clone());
    role.command = role.command.or_else(|| spec.command.clone());
    role.resources.fill_from(&inherited(&spec.resources));
    role.limits.fill_from(&inherited(&spec.limits));
    role
}
