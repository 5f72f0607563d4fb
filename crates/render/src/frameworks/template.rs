//! The pod template of one role of a job.

use regatta_model::job::spec::{Command, Helper, JobSpec, Role};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use regatta_model::units::size::json_bytes;
use serde_json::{Value, json};

use super::additions::{self, users_text, variables};
use super::{overlay, request, shell};
use crate::checks::{self, shape};
use crate::{Json, PodSet, limits};

/// The name of the main container, until a kind that needs another renames it.
pub const MAIN: &str = "main";

/// `role` has inherited from the job already, and `additions` are the job's. Faults are by the role's fields.
pub fn render(spec: &JobSpec, role: &Role, additions: &Value) -> Result<Value, ValidationErrors> {
    let image = role.image.as_ref().ok_or_else(|| {
        ValidationErrors::of("image", "is required; name one such as `python:3.12`")
    })?;
    let mut main = json!({"name": MAIN, "env": [{"name": "PYTHONUNBUFFERED", "value": "1"}]});
    main.merge(&json!({"image": image, "imagePullPolicy": spec.image_pull_policy}));
    let pod = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 30, "enableServiceLinks": false, "containers": [main]});
    let mut template = json!({"spec": pod});
    overlay::merge(&mut template, additions, MAIN);
    let memory = role.limits.get(MEMORY).or(role.resources.get(MEMORY));
    if let Some(size) = memory.filter(|_| spec.shared_memory.is_none()) {
        let mount = json!({"volumeMounts": [{"name": "regatta-shm", "mountPath": "/dev/shm"}]});
        overlay::merge(
            &mut template,
            &json!({"spec": {"volumes": [additions::shared_memory(size)], "containers": [mount]}}),
            MAIN,
        );
    }
    let shared = template["spec"]["containers"][0].clone();
    let own = json!({"env": variables(&role.env, spec), "resources": resources(&role.resources, &role.limits)?, "command": argv(role.command.as_ref(), spec)});
    overlay::merge(&mut template, &json!({"spec": {"containers": [own]}}), MAIN);
    add_helpers(&mut template, &shared, spec, role)?;
    if !matches!(role.command, Some(Command::Shell(_))) {
        // As the first process of its own namespace, a program with no handler for SIGTERM would ignore it.
        template["spec"]["shareProcessNamespace"] = true.into();
    }
    Ok(template)
}

/// Merges a user's `podTemplate`, in which the main container may also have the framework's name.
pub fn apply_overlay(
    template: &mut Value,
    given: &Value,
    framework: &str,
    defaults: &Resources,
) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    let mut conformed = shape::conform(given, "metadata:metadata spec:podSpec", &mut faults);
    let containers = conformed
        .pointer_mut("/spec/containers")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    containers
        .filter(|container| container["name"] == framework)
        .for_each(|container| container["name"] = MAIN.into());
    overlay::merge(template, &conformed, MAIN);
    if template["spec"]["restartPolicy"] != "Never" {
        faults.add(
            "spec.restartPolicy",
            "must be Never; the job's `retry` says how often it starts again",
        );
    }
    if template["spec"]["hostPID"] == true && given.at("/spec/shareProcessNamespace").is_null() {
        template.remove("/spec/shareProcessNamespace");
    }
    request::fill_in(
        template,
        &PodSet::at(template, "", 1, String::new()),
        defaults,
    );
    faults.nest("", checks::pod(template));
    faults
}

pub fn argv(command: Option<&Command>, spec: &JobSpec) -> Option<Vec<String>> {
    command.map(|command| match command {
        Command::Shell(script) => shell::prefix()
            .into_iter()
            .chain([users_text(script, spec)])
            .collect(),
        Command::Argv(words) => words.iter().map(|word| users_text(word, spec)).collect(),
    })
}

/// CPU alone can be borrowed without harm, so it alone has no limit unless one is asked for.
fn resources(requests: &Resources, given_limits: &Resources) -> Result<Value, ValidationErrors> {
    let mut faults = ValidationErrors::default();
    for (name, limit) in given_limits.iter() {
        match requests.get(name) {
            Some(request) if limit < request => faults.add(
                format!("limits.{name}"),
                format!("is below the request of {request}; raise it, or lower `resources`"),
            ),
            Some(request) if name.contains('/') || name == "gpu" => {
                faults.check(
                    format!("limits.{name}"),
                    if limit == request {
                        Ok(())
                    } else {
                        Err("must equal the request for a device".to_owned())
                    },
                );
            }
            None if name.contains('/') || name == "gpu" => faults.add(
                format!("limits.{name}"),
                "is a device; ask for it in `resources`",
            ),
            _ => {}
        }
    }
    let mut limits = given_limits.clone();
    limits.fill_from(&requests.iter().filter(|(name, _)| *name != CPU).collect());
    faults
        .into_result()
        .map(|()| json!({"requests": requests.to_kubernetes(), "limits": limits.to_kubernetes()}))
}

/// Sidecars are native ones, which the kubelet ends when the main container has.
fn add_helpers(
    template: &mut Value,
    shared: &Value,
    spec: &JobSpec,
    role: &Role,
) -> Result<(), ValidationErrors> {
    let as_main: Resources = role
        .resources
        .iter()
        .filter(|(name, _)| [CPU, MEMORY].contains(name))
        .collect();
    let small: Resources = [(CPU, "100m"), (MEMORY, "256Mi")]
        .into_iter()
        .map(|(name, amount)| (name, amount.parse::<Quantity>().unwrap_or_default()))
        .collect();
    let mut names = vec![MAIN];
    let mut bytes = 0;
    for (field, helpers, defaults) in [
        ("initContainers", &spec.init_containers, as_main),
        ("sidecars", &spec.sidecars, small),
    ] {
        for (
            index,
            Helper {
                name,
                image,
                command,
                env,
                resources: own,
            },
        ) in helpers.iter().enumerate()
        {
            if names.contains(&name.as_str()) {
                return Err(ValidationErrors::of(
                    format!("{field}[{index}].name"),
                    "another container has this name; choose a new one",
                ));
            }
            names.push(name);
            let mut requests = own.clone();
            requests.fill_from(&defaults);
            let mut pod = json!({"spec": {"containers": [shared]}});
            let own = json!({
                "image": image,
                "command": argv(command.as_ref(), spec),
                "env": variables(env, spec),
                "resources": resources(&requests, &Resources::default())?,
                "restartPolicy": (field == "sidecars").then_some("Always"),
            });
            overlay::merge(&mut pod, &json!({"spec": {"containers": [own]}}), MAIN);
            let mut container = pod["spec"]["containers"][0].take();
            container["name"] = name.as_str().into();
            bytes += json_bytes(&container);
            limits::check_estimate(spec, bytes)?;
            template["spec"]["initContainers"].push(container);
        }
    }
    Ok(())
}
