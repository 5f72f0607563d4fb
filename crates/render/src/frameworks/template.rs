//! Makes the pod template of one role of a job.

use regatta_model::job::spec::{Command, Helper, JobSpec, Role};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use crate::json::Json;
use crate::limits;
use crate::pod::additions::{shared_memory_volume, users_text, variables};
use crate::pod::{DEFAULT_GRACE_SECONDS, overlay, request, shell};
use crate::policy::{checks, shape};
use crate::workload::PodSet;

/// The main container has this name, until a kind that needs another renames it.
pub const MAIN: &str = "main";

/// Makes the template of a role that has already inherited from the job.
///
/// `additions` is what the job adds to every pod. The errors name fields of the role.
pub fn render(spec: &JobSpec, role: &Role, additions: &Value) -> Result<Value, ValidationErrors> {
    let mut template = bare_template(spec, role)?;
    overlay::merge(&mut template, additions, MAIN);
    if spec.shared_memory.is_none() {
        add_default_shared_memory(&mut template, role);
    }
    // Helper containers start from the main one as it is now, without the role's own settings.
    let base_container = template["spec"]["containers"][0].clone();

    let command = after_setup(role.command.as_ref(), spec)?;
    let own = json!({"env": variables(&role.env, spec),
        "resources": resources(&role.resources, &role.limits)?,
        "command": argv(command.as_ref(), spec),
    });
    merge_into_main(&mut template, &own);
    add_helpers(&mut template, &base_container, spec, role)?;
    if !matches!(command, Some(Command::Shell(_))) {
        // As the first process of its own namespace, a program with no handler for SIGTERM would
        // ignore it.
        template["spec"]["shareProcessNamespace"] = true.into();
    }
    Ok(template)
}

fn bare_template(spec: &JobSpec, role: &Role) -> Result<Value, ValidationErrors> {
    let Some(image) = &role.image else {
        let message = "is required; name one such as `python:3.12`";
        return Err(ValidationErrors::of("image", message));
    };
    let mut main = json!({"name": MAIN, "env": [{"name": "PYTHONUNBUFFERED", "value": "1"}]});
    main.merge(&json!({"image": image, "imagePullPolicy": spec.image_pull_policy}));
    Ok(json!({"spec": {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": DEFAULT_GRACE_SECONDS,
        "enableServiceLinks": false,
        "containers": [main],
    }}))
}

fn merge_into_main(template: &mut Value, container: &Value) {
    let changes = json!({"spec": {"containers": [container]}});
    overlay::merge(template, &changes, MAIN);
}

/// Lets `/dev/shm` grow as large as the role's memory.
fn add_default_shared_memory(template: &mut Value, role: &Role) {
    let Some(size) = role.limits.get(MEMORY).or(role.resources.get(MEMORY)) else {
        return;
    };
    let volume = shared_memory_volume(size);
    let mount = json!({"name": volume["name"], "mountPath": "/dev/shm"});
    let changes = json!({"spec": {"volumes": [volume], "containers": [{"volumeMounts": [mount]}]}});
    overlay::merge(template, &changes, MAIN);
}

/// Merges a user's `podTemplate` into a role's template, and checks the result.
///
/// The user may call the main container by the framework's name, as operators do. `defaults` are
/// requested where the merged pod asks for none of a resource.
pub fn apply_overlay(
    template: &mut Value,
    given: &Value,
    framework: &str,
    defaults: &Resources,
) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    let mut conformed = shape::conform(given, "metadata:metadata spec:podSpec", &mut errors);
    for container in conformed.items_at_mut("/spec/containers") {
        if container["name"] == framework {
            container["name"] = MAIN.into();
        }
    }
    overlay::merge(template, &conformed, MAIN);

    if template["spec"]["restartPolicy"] != "Never" {
        let message = "must be Never; the job's `retry` says how often it starts again";
        errors.add("spec.restartPolicy", message);
    }
    // Kubernetes refuses a pod that has both of these, so Regatta's own setting gives way.
    if template["spec"]["hostPID"] == true && given.at("/spec/shareProcessNamespace").is_null() {
        template.remove("/spec/shareProcessNamespace");
    }
    let only_pod = PodSet::at(template, "", 1, String::new());
    request::fill_in(template, &only_pod, defaults);
    errors.nest("", checks::pod(template));
    errors
}

/// Puts the job's `setup` before a command. It has a shell of its own, so that its `cd` or `exit`
/// does not affect the command.
fn after_setup(
    command: Option<&Command>,
    spec: &JobSpec,
) -> Result<Option<Command>, ValidationErrors> {
    let (Some(setup), Some(command)) = (&spec.setup, command) else {
        return Ok(command.cloned());
    };
    let script = shell::as_script(command)?;
    let notice = "trap 'echo regatta: the setup did not finish >&2' EXIT";
    let both = format!("{notice}\n(:\n{setup}\n)\ntrap - EXIT\n{script}");
    Ok(Some(Command::Shell(both)))
}

fn argv(command: Option<&Command>, spec: &JobSpec) -> Option<Vec<String>> {
    let words = match command? {
        Command::Shell(script) => shell::command_line(users_text(script, spec)),
        Command::Argv(words) => words.iter().map(|word| users_text(word, spec)).collect(),
    };
    Some(words)
}

/// Makes a container's `resources` field.
///
/// Each resource is limited to its request, unless a limit is given. CPU is the exception, since it
/// alone can be borrowed without harm.
fn resources(requests: &Resources, given_limits: &Resources) -> Result<Value, ValidationErrors> {
    let mut errors = ValidationErrors::default();
    for (name, limit) in given_limits.iter() {
        let verdict = check_limit(name, limit, requests.get(name));
        errors.check(format!("limits.{name}"), verdict);
    }
    errors.into_result()?;

    let implied_limits: Resources = requests.iter().filter(|(name, _)| *name != CPU).collect();
    let mut limits = given_limits.clone();
    limits.fill_from(&implied_limits);
    Ok(json!({"requests": requests.to_kubernetes(), "limits": limits.to_kubernetes()}))
}

fn check_limit(name: &str, limit: Quantity, request: Option<Quantity>) -> Result<(), String> {
    let is_device = name.contains('/') || name == GPU;
    match request {
        Some(request) if limit < request => Err(format!(
            "is below the request of {request}; raise it, or lower `resources`"
        )),
        Some(request) if is_device && limit != request => {
            Err("must equal the request for a device".to_owned())
        }
        None if is_device => Err("is a device; ask for it in `resources`".to_owned()),
        _ => Ok(()),
    }
}

/// The helper containers in one of a job's fields, and what they have in common.
struct HelperList<'a> {
    field: &'static str,
    helpers: &'a [Helper],
    default_requests: Resources,
    restart_policy: Option<&'static str>,
}

/// Adds the job's init containers and sidecars. Sidecars are Kubernetes' native ones: init
/// containers that restart, which the kubelet ends when the main container has.
fn add_helpers(
    template: &mut Value,
    base_container: &Value,
    spec: &JobSpec,
    role: &Role,
) -> Result<(), ValidationErrors> {
    let init_containers = HelperList {
        field: "initContainers",
        helpers: &spec.init_containers,
        default_requests: request::only_cpu_and_memory(&role.resources),
        restart_policy: None,
    };
    let sidecars = HelperList {
        field: "sidecars",
        helpers: &spec.sidecars,
        default_requests: request::amounts(&json!({CPU: "100m", MEMORY: "256Mi"})),
        restart_policy: Some("Always"),
    };
    let mut names = vec![MAIN];
    let mut bytes = 0;
    for list in [init_containers, sidecars] {
        for (index, helper) in list.helpers.iter().enumerate() {
            if names.contains(&helper.name.as_str()) {
                return Err(ValidationErrors::of(
                    format!("{}[{index}].name", list.field),
                    "another container has this name; choose a new one",
                ));
            }
            names.push(&helper.name);
            let container = helper_container(helper, &list, base_container, spec)?;
            bytes += json_bytes(&container);
            limits::check_estimate(spec, bytes)?;
            template["spec"]["initContainers"].push(container);
        }
    }
    Ok(())
}

fn helper_container(
    helper: &Helper,
    list: &HelperList<'_>,
    base_container: &Value,
    spec: &JobSpec,
) -> Result<Value, ValidationErrors> {
    let mut requests = helper.resources.clone();
    requests.fill_from(&list.default_requests);
    let own = json!({
        "image": helper.image,
        "command": argv(helper.command.as_ref(), spec),
        "env": variables(&helper.env, spec),
        "resources": resources(&requests, &Resources::default())?,
        "restartPolicy": list.restart_policy,
    });
    // Overlays apply to pods, so the container is put in one to be merged.
    let mut pod = json!({"spec": {"containers": [base_container]}});
    merge_into_main(&mut pod, &own);
    let mut container = pod["spec"]["containers"][0].take();
    container["name"] = helper.name.as_str().into();
    Ok(container)
}
