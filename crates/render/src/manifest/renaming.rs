//! Has a manifest follow its object's new name, and tells the user of each change.
//!
//! A run's object is named after the job's id. Host names, subdomains and label selectors that
//! spell out the old name would then lead nowhere.

use regatta_model::job::spec::JobSpec;
use regatta_model::text::quoted;
use serde_json::Value;

use super::hosts::Renamer;
use crate::json::Json;
use crate::kinds::Overrides;

/// Controllers set these labels of a pod to the name of its workload.
pub const NAME_LABELS: [&str; 5] = [
    "job-name",
    "batch.kubernetes.io/job-name",
    "training.kubeflow.org/job-name",
    "jobset.sigs.k8s.io/jobset-name",
    "sparkoperator.k8s.io/app-name",
];
/// Host names are sought in all text inside these fields. The others name images, volumes and such.
const FIELDS_WITH_HOSTS: [&str; 15] = [
    "command",
    "args",
    "env",
    "envVars",
    "host",
    "searches",
    "annotations",
    "entrypoint",
    "runtimeEnvYAML",
    "rayStartParams",
    "rdzvHost",
    "rdzvConf",
    "arguments",
    "sparkConf",
    "source",
];
/// A manifest can name thousands of hosts, so only this many changes are listed.
const MOST_LISTED: usize = 50;

/// Renames the hosts in a workload and in the copies of its ConfigMaps.
pub fn apply(
    mut renamer: Renamer,
    object: &mut Value,
    config_maps: &mut [Value],
    spec: &JobSpec,
    overrides: &mut Overrides,
) {
    follow_name(&mut object["spec"], &mut renamer, overrides);
    for config_map in config_maps {
        let Some(Value::Object(data)) = config_map.get_mut("data") else {
            continue;
        };
        for (key, text) in data {
            rename_inside(text, key, &mut renamer);
        }
    }
    warn_of_changes(&mut renamer, overrides);

    // Files are the user's code, which is never edited.
    for (path, file) in &spec.files {
        let bytes = file.bytes().unwrap_or_default();
        renamer.rename_in_text(&String::from_utf8_lossy(&bytes), "");
        if let Some(host) = renamer.take_changes().into_keys().next() {
            overrides.warn(format!(
                "The file {} names the host {}, which will not exist; pass it in a variable.",
                quoted(path),
                quoted(&host)
            ));
        }
    }
}

fn warn_of_changes(renamer: &mut Renamer, overrides: &mut Overrides) {
    let changes = renamer.take_changes();
    for (old, new) in changes.iter().take(MOST_LISTED) {
        let new = renamer.with_any_runs_name(new);
        overrides.warn(format!(
            "Host names follow the run's name: {} becomes {}.",
            quoted(old),
            quoted(&new)
        ));
    }
    if changes.len() > MOST_LISTED {
        let count = changes.len() - MOST_LISTED;
        overrides.warn(format!("{count} more host names change in the same way."));
    }
}

fn follow_name(value: &mut Value, renamer: &mut Renamer, overrides: &mut Overrides) {
    match value {
        Value::Array(items) => {
            for item in items {
                follow_name(item, renamer, overrides);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                match key.as_str() {
                    "subdomain" => {
                        if let Some(new_name) = renamer.service(field.text()) {
                            *field = new_name.into();
                        }
                    }
                    "labelSelector" => rename_in_selector(field, renamer, overrides),
                    _ if FIELDS_WITH_HOSTS.contains(&key.as_str()) => {
                        rename_inside(field, key, renamer);
                    }
                    _ => follow_name(field, renamer, overrides),
                }
            }
        }
        _ => {}
    }
}

/// Renames the hosts in all text inside a value. `title` is what the value is called.
fn rename_inside(value: &mut Value, title: &str, renamer: &mut Renamer) {
    match value {
        Value::String(text) => *text = renamer.rename_in_text(text, title),
        Value::Array(items) => {
            // An argument is called after the flag before it.
            let mut title = title.to_owned();
            for item in items {
                rename_inside(item, &title, renamer);
                item.text().clone_into(&mut title);
            }
        }
        // A variable's name, and whatever it takes its value from, are no hosts.
        Value::Object(fields)
            if fields.contains_key("value") || fields.contains_key("valueFrom") =>
        {
            let name = fields
                .get("name")
                .map(Json::text)
                .unwrap_or_default()
                .to_owned();
            if let Some(value) = fields.get_mut("value") {
                rename_inside(value, &name, renamer);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                rename_inside(field, key, renamer);
            }
        }
        _ => {}
    }
}

/// Keeps an affinity or a spread constraint on the job's own pods.
fn rename_in_selector(selector: &mut Value, renamer: &Renamer, overrides: &mut Overrides) {
    let mut rename = |label: &str, value: &mut Value| {
        if NAME_LABELS.contains(&label) && *value == renamer.old_name() {
            *value = renamer.new_name().into();
            let warning = format!("Selectors by the label {label} follow the run's name.");
            if !overrides.warnings.contains(&warning) {
                overrides.warn(warning);
            }
        }
    };
    if let Some(Value::Object(labels)) = selector.get_mut("matchLabels") {
        for (label, value) in labels {
            rename(label, value);
        }
    }
    for requirement in selector.items_at_mut("/matchExpressions") {
        let label = requirement["key"].text().to_owned();
        for value in requirement.items_at_mut("/values") {
            rename(&label, value);
        }
    }
}
