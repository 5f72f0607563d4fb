//! Works out a container's environment variables, as the kubelet would.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::ensure;
use regatta_render::Json;
use regatta_render::agent::LOCAL_PROGRAM_VARIABLE;
use serde_json::Value;

use super::jobs::COMPLETION_INDEX;
use super::registry::{DataKind, Registry};

/// This variable tells a program the folder below which its mounts are written.
const ROOT_VARIABLE: &str = "REGATTA_ROOT";

pub type Variables = BTreeMap<String, String>;

/// Returns a container's variables. Each value may refer to the variables before it.
pub fn variables(
    registry: &Registry,
    root: &Path,
    pod: &Value,
    container: &Value,
) -> anyhow::Result<Variables> {
    let mut variables = Variables::new();
    variables.insert(ROOT_VARIABLE.to_owned(), root.display().to_string());
    let program = std::env::current_exe()?;
    variables.insert(
        LOCAL_PROGRAM_VARIABLE.to_owned(),
        program.display().to_string(),
    );
    if let Some(index) = pod["metadata"]["annotations"][COMPLETION_INDEX].as_str() {
        variables.insert("JOB_COMPLETION_INDEX".to_owned(), index.to_owned());
    }
    for variable in container["env"].items() {
        let source = &variable["valueFrom"];
        let value = if source.is_object() {
            value_from(registry, pod, source)?
        } else {
            expand(variable["value"].text(), &variables)
        };
        variables.insert(variable["name"].text().to_owned(), value);
    }
    Ok(variables)
}

/// Resolves a `valueFrom`, which may name a key of a Secret or a field of the pod.
fn value_from(registry: &Registry, pod: &Value, source: &Value) -> anyhow::Result<String> {
    if let Some(name) = source.at("/secretKeyRef/name").as_str() {
        let key = source.at("/secretKeyRef/key").text();
        let bytes = registry.data(DataKind::Secret, name, key)?;
        return Ok(String::from_utf8(bytes)?);
    }
    let field_path = source.at("/fieldRef/fieldPath").text();
    ensure!(
        !field_path.is_empty(),
        "the local back end cannot set a variable from {source}"
    );
    Ok(pod_field(pod, field_path).to_owned())
}

/// Reads a field by a path such as `metadata.name` or `metadata.labels['team']`.
fn pod_field<'a>(pod: &'a Value, field_path: &str) -> &'a str {
    if let Some(without_end) = field_path.strip_suffix("']")
        && let Some((map_path, key)) = without_end.split_once("['")
    {
        return pod.at(&json_pointer(map_path))[key].text();
    }
    // Every pod and its node have the address of this machine.
    if field_path.ends_with("IP") {
        return "127.0.0.1";
    }
    pod.at(&json_pointer(field_path)).text()
}

fn json_pointer(field_path: &str) -> String {
    format!("/{}", field_path.replace('.', "/"))
}

/// Replaces `$$` by `$`, and `$(NAME)` by the variable's value if the name is known.
pub fn expand(text: &str, variables: &Variables) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after_dollar)) = rest.split_once('$') {
        expanded.push_str(before);
        if let Some(reference) = after_dollar.strip_prefix('(')
            && let Some((name, after_reference)) = reference.split_once(')')
            && let Some(value) = variables.get(name)
        {
            expanded.push_str(value);
            rest = after_reference;
        } else {
            expanded.push('$');
            rest = after_dollar.strip_prefix('$').unwrap_or(after_dollar);
        }
    }
    expanded.push_str(rest);
    expanded
}
