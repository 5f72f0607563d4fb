//! Makes a job's [`Layout`]: checks the job against its framework, and gives each role a template.

use regatta_model::job::spec::{Command, JobSpec, Role};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regatta_model::units::size::{Size, json_bytes};
use serde_json::Value;

use super::framework::{Feature, Framework};
use super::peers::Launcher;
use super::{roles, template};
use crate::context::Context;
use crate::json::Json;
use crate::layout::{Layout, RoleLayout};
use crate::leaders::RoleCount;
use crate::limits;
use crate::pod::agent::Place;
use crate::pod::{additions, request};

pub fn lay_out<'a>(
    framework: &Framework,
    launcher: Option<&Launcher>,
    spec: &'a JobSpec,
    context: &'a Context<'a>,
) -> Result<Layout<'a>, ValidationErrors> {
    let mut errors = check_settings(framework, spec);
    let additions = errors
        .take("", additions::render(spec, context))
        .unwrap_or_default();
    let mut laid_out = Vec::new();
    let mut size = SizeOfTemplates::new(framework);
    for given in roles::counts(framework, spec, &mut errors) {
        let start = |role: &str, settings: &Role| match launcher {
            Some(launcher) => {
                let script =
                    (launcher.script)(spec, role, settings, Place::of(context.info.local))?;
                Ok(Some(Command::Shell(script)))
            }
            None => Ok(settings.command.clone()),
        };
        let Some(role) = lay_out_role(framework, spec, given, start, &additions, &mut errors)
        else {
            continue;
        };
        if let Err(too_large) = size.add(spec, &role.template) {
            errors.nest("", too_large);
            break;
        }
        laid_out.push(role);
    }
    errors.into_result()?;
    Ok(Layout {
        spec,
        context,
        name: context.run.object_name(),
        roles: laid_out,
    })
}

/// Refuses the fields and options that mean nothing to the framework.
fn check_settings(framework: &Framework, spec: &JobSpec) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    let lacks = |feature: Feature| !framework.features.contains(&feature);
    let meaningless = format!("means nothing to framework {}; remove it", framework.name);
    if spec.processes_per_pod.is_some() && lacks(Feature::ProcessesPerPod) {
        errors.add("processesPerPod", &meaningless);
    }
    if spec.elastic.is_some() && lacks(Feature::Elastic) {
        errors.add("elastic", &meaningless);
    }
    for key in spec.options.keys() {
        if !framework.takes_option(key) && !errors.is_full() {
            let what = format!("option of {}", framework.name);
            let message = unknown(&what, key, framework.options);
            errors.add(format!("options.{key}"), message);
        }
    }
    if !spec.config_maps.is_empty() {
        let message = "go only with a manifest; send files in `files`";
        errors.add("configMaps", message);
    }
    if !spec.services.is_empty() {
        errors.add(
            "services",
            "go only with a manifest; list the job's `ports`",
        );
    }
    if spec.main_container.is_some() {
        let message = "goes only with a manifest; this job ends with its `command`";
        errors.add("mainContainer", message);
    }
    errors
}

/// Lays out one role, or adds to `errors` why it can have no template. `start` makes its command.
fn lay_out_role(
    framework: &Framework,
    spec: &JobSpec,
    given: RoleCount,
    start: impl Fn(&str, &Role) -> Result<Option<Command>, ValidationErrors>,
    additions: &Value,
    errors: &mut ValidationErrors,
) -> Option<RoleLayout> {
    let name = given.role;
    let own = spec.roles.get(&name).cloned().unwrap_or_default();
    let settings = inherit(framework, spec, &name, &own);

    // An error is blamed on the role only if the role has limits of its own.
    let blamed = if own.limits.is_empty() {
        String::new()
    } else {
        format!("roles.{name}")
    };
    let started = Role {
        command: errors.take("", start(&name, &settings))?,
        ..settings.clone()
    };
    let mut pod = errors.take(&blamed, template::render(spec, &started, additions))?;

    let defaults = &settings.resources;
    if let Some(overlay) = &spec.pod_template {
        let found = template::apply_overlay(&mut pod, overlay, framework.name, defaults);
        errors.nest("podTemplate", found);
    }
    if let Some(overlay) = &own.pod_template {
        let found = template::apply_overlay(&mut pod, overlay, framework.name, defaults);
        errors.nest(&format!("roles.{name}.podTemplate"), found);
    }
    Some(RoleLayout {
        name,
        replicas: given.count,
        settings,
        has_own_command: own.command.is_some(),
        template: pod,
    })
}

/// Returns a role's own settings, with the job's in place of those that it leaves out.
fn inherit(framework: &Framework, spec: &JobSpec, name: &str, own: &Role) -> Role {
    let mut role = own.clone();
    role.image = role.image.or_else(|| spec.image.clone());
    role.command = role.command.or_else(|| spec.command.clone());
    if framework.role(name).is_some_and(|rule| rule.directs) {
        let resources = request::only_cpu_and_memory(&spec.resources);
        let limits = request::only_cpu_and_memory(&spec.limits);
        role.resources.fill_from(&resources);
        role.limits.fill_from(&limits);
    } else {
        role.resources.fill_from(&spec.resources);
        role.limits.fill_from(&spec.limits);
    }
    role
}

/// Adds up the roles' templates as they are made, so that a job that is too large is refused before
/// the rest are.
struct SizeOfTemplates {
    /// How many objects the templates can be spread over. The roles share one object, unless each
    /// can be a Job of its own.
    most_objects: usize,
    total: Size,
    /// Some kinds leave the command out, so it does not count towards the size of an object yet.
    bytes_without_commands: usize,
}

impl SizeOfTemplates {
    fn new(framework: &Framework) -> Self {
        let most_objects = if framework.plain.is_some() {
            framework.roles.len().max(1)
        } else {
            1
        };
        Self {
            most_objects,
            total: Size::default(),
            bytes_without_commands: 0,
        }
    }

    fn add(&mut self, spec: &JobSpec, template: &Value) -> Result<(), ValidationErrors> {
        let size = Size::of(template);
        let command_bytes = json_bytes(template.at("/spec/containers/0/command"));
        let bytes = size.bytes.saturating_sub(command_bytes);
        self.total = self.total.plus(size);
        self.bytes_without_commands += bytes;

        // The largest object is no smaller than this template, or than the average object.
        let average_object = self.bytes_without_commands / self.most_objects;
        limits::check_estimate(spec, bytes.max(average_object))?;
        limits::check_maps_and_values(spec, self.total)
    }
}
