//! The pod that a job's own fields describe.

use serde_json::{Map, Value, json};

use super::{Context, Json, companions, shell};
use crate::model::problem::Faults;
use crate::model::resources::CPU;
use crate::model::spec::{Command, DEFAULT_GRACE_PERIOD, JobSpec};

/// The working directory of a job that has files at relative paths and names none.
pub const WORK_FOLDER: &str = "/regatta/work";

pub fn render(spec: &JobSpec, context: &Context<'_>, container_name: &str) -> Result<Value, Faults> {
    let image =
        spec.image.as_ref().ok_or_else(|| Faults::of("image", "is required; name one such as `python:3.12`"))?;
    let grace = spec.grace_period.unwrap_or(DEFAULT_GRACE_PERIOD).0;
    let mut pod = json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": grace.as_millis().div_ceil(1000) as u64,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
    });
    let mut container =
        json!({"name": container_name, "image": image, "env": env(spec, context), "resources": resources(spec)});
    if let Some(command) = &spec.command {
        container["command"] = json!(argv(command, spec));
    }
    if let Some(policy) = spec.image_pull_policy {
        container["imagePullPolicy"] = json!(policy);
    }
    if let Some(folder) = &spec.working_dir {
        container["workingDir"] = json!(folder);
    }
    for name in &spec.image_pull_secrets {
        pod["imagePullSecrets"].push(json!({"name": name}));
    }
    mount_files(spec, context, &mut pod, &mut container);
    add_secrets(spec, context, &mut pod, &mut container);
    pod["containers"] = json!([container]);
    Ok(json!({"spec": pod}))
}

fn users_text(text: &str, spec: &JobSpec) -> String {
    if spec.expand_variables { text.to_owned() } else { shell::literal(text) }
}

fn argv(command: &Command, spec: &JobSpec) -> Vec<String> {
    match command {
        Command::Shell(script) => shell::prefix().into_iter().chain([users_text(script, spec)]).collect(),
        Command::Argv(words) => words.iter().map(|word| users_text(word, spec)).collect(),
    }
}

fn env(spec: &JobSpec, context: &Context<'_>) -> Vec<Value> {
    let attempt = context.run.attempt.to_string();
    let own = [("REGATTA_JOB_ID", context.run.job.as_str()), ("REGATTA_ATTEMPT", &attempt), ("PYTHONUNBUFFERED", "1")];
    let is_set = |name: &str| {
        spec.env.contains_key(name) || spec.secrets.iter().any(|secret| secret.env.as_deref() == Some(name))
    };
    let defaults =
        own.into_iter().filter(|(name, _)| !is_set(name)).map(|(name, value)| json!({"name": name, "value": value}));
    // Kubernetes expands only the variables that come earlier, so those that refer to others go last.
    let (referring, plain): (Vec<_>, Vec<_>) =
        spec.env.iter().partition(|(_, value)| spec.expand_variables && value.contains("$("));
    let given =
        plain.into_iter().chain(referring).map(|(name, value)| json!({"name": name, "value": users_text(value, spec)}));
    defaults.chain(given).collect()
}

/// CPU alone can be borrowed without harm, so it alone has no limit.
fn resources(spec: &JobSpec) -> Value {
    let requests = spec.resources.to_kubernetes();
    let limits: Map<_, _> = requests
        .iter()
        .filter(|(name, _)| **name != CPU)
        .map(|(name, amount)| ((*name).to_owned(), json!(amount)))
        .collect();
    json!({"requests": requests, "limits": limits})
}

/// Each file is mounted alone, so that it hides nothing else in its folder.
fn mount_files(spec: &JobSpec, context: &Context<'_>, pod: &mut Value, container: &mut Value) {
    if spec.files.is_empty() {
        return;
    }
    if spec.working_dir.is_none() && spec.files.keys().any(|path| !path.starts_with('/')) {
        container["workingDir"] = WORK_FOLDER.into();
        pod["volumes"].push(json!({"name": "regatta-work", "emptyDir": {}}));
        container["volumeMounts"].push(json!({"name": "regatta-work", "mountPath": WORK_FOLDER}));
    }
    let folder = spec.working_dir.as_deref().unwrap_or(WORK_FOLDER).trim_end_matches('/');
    let mut items = Vec::new();
    for (index, (path, file)) in spec.files.iter().enumerate() {
        let key = companions::file_key(index);
        let path = if path.starts_with('/') { path.clone() } else { format!("{folder}/{path}") };
        items.push(json!({"key": key, "path": key, "mode": if file.executable { 0o555 } else { 0o444 }}));
        container["volumeMounts"]
            .push(json!({"name": "regatta-files", "mountPath": path, "subPath": key, "readOnly": true}));
    }
    pod["volumes"].push(
        json!({"name": "regatta-files", "configMap": {"name": companions::files_name(context.run), "items": items}}),
    );
}

fn add_secrets(spec: &JobSpec, context: &Context<'_>, pod: &mut Value, container: &mut Value) {
    for (index, secret) in spec.secrets.iter().enumerate() {
        let (name, key) = match &secret.key {
            Some(key) if !secret.is_stored() => (secret.name.clone(), key.clone()),
            _ => (companions::secret_name(context.run), companions::secret_key(index)),
        };
        if let Some(variable) = &secret.env {
            container["env"].push(json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
        }
        if let Some(path) = &secret.path {
            let volume = format!("regatta-secret-{index}");
            pod["volumes"].push(
                json!({"name": volume, "secret": {"secretName": name, "items": [{"key": key, "path": "value"}]}}),
            );
            container["volumeMounts"]
                .push(json!({"name": volume, "mountPath": path, "subPath": "value", "readOnly": true}));
        }
    }
}
