//! What is special to a Ray job, both in a job's spec and in an `extensionTemplate`.
//!
//! The head's command is the job's entry point, and a member's `args` are options of `ray start`.

use base64::prelude::*;
use regatta_model::job::spec::JobSpec;
use regatta_model::text::quoted;
use serde_json::{Map, Value, json};

use super::members::{Member, shell_command};
use super::{NamedMember, refuse};
use crate::http::paddleflow::Result;

/// Regatta's name for the role of Ray's head.
pub const HEAD: &str = "head";
/// A group's name becomes the value of a label, which can be no longer than this.
const MAX_GROUP_NAME_BYTES: usize = 63;

/// One option of `ray start`.
struct StartParameter<'a> {
    key: &'a str,
    value: &'a str,
}

/// Names the group of workers that is member number `index` of its job.
pub fn worker_group_name(member: &Member, index: usize) -> String {
    match member.variable("RAY_JOB_WORKER_GROUP_NAME") {
        Some(name) => name.to_owned(),
        None => format!("worker-{index}"),
    }
}

/// Adds a member's settings to the job's spec, and to the container of the member's role.
pub fn fill_spec(spec: &mut JobSpec, named: &NamedMember, container: &mut Value) -> Result<()> {
    let NamedMember { role_name, member } = named;
    // The name is checked first because it is copied into the key of every parameter.
    if role_name.len() > MAX_GROUP_NAME_BYTES {
        return refuse(format!(
            "RAY_JOB_WORKER_GROUP_NAME is {}, which is too long; shorten it.",
            quoted(role_name)
        ));
    }
    for StartParameter { key, value } in start_parameters(member)? {
        let option = format!("rayStartParams.{role_name}.{key}");
        spec.options.insert(option, value.to_owned());
    }
    if role_name != HEAD {
        return Ok(());
    }
    spec.command = member.script().as_deref().map(shell_command);
    if let Some(runtime_env) = runtime_env(member) {
        spec.options.insert("runtimeEnv".to_owned(), runtime_env);
    }
    if let Some(script) = member.variable("RAY_JOB_HEADER_PRE_STOP") {
        let command = ["/bin/sh", "-c", script];
        container["lifecycle"] = json!({"preStop": {"exec": {"command": command}}});
    }
    Ok(())
}

/// Adds a member's settings to a RayJob, in which the member's group is at `group_pointer`.
pub fn fill_template(template: &mut Value, group_pointer: &str, named: &NamedMember) -> Result<()> {
    let member = &named.member;
    let is_head = named.role_name == HEAD;
    if let Some(Value::Object(group)) = template.pointer_mut(group_pointer) {
        add_start_parameters(group, member)?;
        if !is_head {
            let min = replica_bound(member, "RAY_JOB_WORKER_MIN_REPLICAS");
            let max = replica_bound(member, "RAY_JOB_WORKER_MAX_REPLICAS");
            group.insert("minReplicas".to_owned(), min.into());
            group.insert("maxReplicas".to_owned(), max.into());
        }
    }
    if is_head && let Some(spec) = template["spec"].as_object_mut() {
        if let Some(script) = member.script() {
            spec.insert("entrypoint".to_owned(), script.into());
        }
        if let Some(runtime_env) = runtime_env(member) {
            spec.insert("runtimeEnvYAML".to_owned(), runtime_env.into());
        }
    }
    Ok(())
}

/// The member's parameters win over those that the template has.
fn add_start_parameters(group: &mut Map<String, Value>, member: &Member) -> Result<()> {
    let mut parameters = match group.remove("rayStartParams") {
        Some(Value::Object(parameters)) => parameters,
        _ => Map::new(),
    };
    for StartParameter { key, value } in start_parameters(member)? {
        parameters.insert(key.to_owned(), value.into());
    }
    group.insert("rayStartParams".to_owned(), parameters.into());
    Ok(())
}

fn start_parameters(member: &Member) -> Result<Vec<StartParameter<'_>>> {
    let mut parameters = Vec::new();
    for argument in &member.args {
        let Some((key, value)) = argument.split_once(':') else {
            return refuse("The `args` of a Ray member must each be KEY:VALUE.");
        };
        parameters.push(StartParameter {
            key: key.trim(),
            value: value.trim(),
        });
    }
    Ok(parameters)
}

/// Reads a bound for autoscaling from a variable. The default is the member's count of replicas.
fn replica_bound(member: &Member, variable: &str) -> u32 {
    let text = member.variable(variable).unwrap_or_default();
    text.parse().unwrap_or(member.replicas)
}

/// Returns the runtime environment as text. KubeRay once took it in base64, so a request may have
/// either form.
fn runtime_env(member: &Member) -> Option<String> {
    let given = member.variable("RAY_JOB_RUNTIME_ENV")?;
    if let Ok(bytes) = BASE64_STANDARD.decode(given)
        && let Ok(decoded) = String::from_utf8(bytes)
        && !decoded.contains('\0')
    {
        return Some(decoded);
    }
    Some(given.to_owned())
}
