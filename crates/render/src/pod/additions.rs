//! What a job's own fields add to any pod, a manifest's too: variables, files, secrets and volumes.

use regatta_model::StringMap;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regatta_model::units::quantity::Quantity;
use serde_json::{Value, json};

use super::literal;
use crate::{Context, Json, companions};

/// A folder that a pod's containers share. It is the working directory of a job that has files and names none.
pub const WORK_FOLDER: &str = "/regatta/work";

struct Additions {
    pod: Value,
    container: Value,
    faults: ValidationErrors,
}

/// An overlay whose one container stands for the main one.
pub fn additions(spec: &JobSpec, context: &Context<'_>) -> Result<Value, ValidationErrors> {
    let mut additions = Additions {
        pod: json!({}),
        container: json!({"name": ""}),
        faults: ValidationErrors::default(),
    };
    let own = [
        ("REGATTA_JOB_ID", context.run.job.clone()),
        ("REGATTA_ATTEMPT", context.run.attempt.to_string()),
    ];
    let is_set = |name: &str| {
        spec.env.contains_key(name)
            || spec
                .secrets
                .iter()
                .any(|secret| secret.env.as_deref() == Some(name))
    };
    let own = own
        .into_iter()
        .filter(|(name, _)| !is_set(name))
        .map(|(name, value)| json!({"name": name, "value": value}));
    additions.container["env"] = own.chain(variables(&spec.env, spec)).collect();
    additions.add_files(spec, context);
    additions.add_secrets(spec, context);
    additions.add_volumes(spec, context);
    if let Some(size) = spec.shared_memory.filter(|size| *size != Quantity::ZERO) {
        additions.mount(
            "sharedMemory",
            shared_memory(size),
            json!({"mountPath": "/dev/shm"}),
        );
    }
    let Additions {
        mut pod,
        mut container,
        faults,
    } = additions;
    container.merge(
        &json!({"workingDir": spec.working_dir.as_deref().or(container["workingDir"].as_str())}),
    );
    for name in &spec.image_pull_secrets {
        pod["imagePullSecrets"].push(json!({"name": name}));
    }
    if let Some(grace) = spec.grace_period {
        pod["terminationGracePeriodSeconds"] = (grace.0.as_millis().div_ceil(1000) as u64).into();
    }
    pod["containers"] = json!([container]);
    faults.into_result().map(|()| json!({"spec": pod}))
}

pub fn shared_memory(size: Quantity) -> Value {
    json!({"name": "regatta-shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}})
}

pub fn users_text(text: &str, spec: &JobSpec) -> String {
    if spec.expand_variables {
        text.to_owned()
    } else {
        literal(text)
    }
}

/// Kubernetes expands only the variables that come earlier, so those that refer to others go last.
pub fn variables(env: &StringMap, spec: &JobSpec) -> Vec<Value> {
    let (referring, plain): (Vec<_>, Vec<_>) = env
        .iter()
        .partition(|(_, value)| spec.expand_variables && value.contains("$("));
    plain
        .into_iter()
        .chain(referring)
        .map(|(name, value)| json!({"name": name, "value": users_text(value, spec)}))
        .collect()
}

impl Additions {
    fn mount(&mut self, field: &str, volume: Value, mut mount: Value) {
        if self.container["volumeMounts"]
            .items()
            .iter()
            .any(|other| other["mountPath"] == mount["mountPath"])
        {
            self.faults.add(
                field,
                format!(
                    "two things would be at {}; move one",
                    mount["mountPath"].text()
                ),
            );
        }
        mount["name"] = volume["name"].clone();
        self.container["volumeMounts"].push(mount);
        if !self.pod["volumes"].items().contains(&volume) {
            self.pod["volumes"].push(volume);
        }
    }

    /// Each file is mounted alone, so that it hides nothing else in its folder.
    fn add_files(&mut self, spec: &JobSpec, context: &Context<'_>) {
        let works_there =
            spec.working_dir.is_none() && spec.files.keys().any(|path| !path.starts_with('/'));
        if works_there {
            self.container["workingDir"] = WORK_FOLDER.into();
        }
        if works_there || !spec.init_containers.is_empty() || !spec.sidecars.is_empty() {
            self.mount(
                "files",
                json!({"name": "regatta-work", "emptyDir": {}}),
                json!({"mountPath": WORK_FOLDER}),
            );
        }
        let item = |(index, file): (usize, &regatta_model::job::spec::File)| json!({"key": companions::file_key(index), "path": companions::file_key(index), "mode": if file.executable { 0o555 } else { 0o444 }});
        let items: Vec<_> = spec.files.values().enumerate().map(item).collect();
        let volume = json!({"name": "regatta-files", "configMap": {"name": companions::files_name(context.run), "items": items}});
        let folder = spec
            .working_dir
            .as_deref()
            .unwrap_or(WORK_FOLDER)
            .trim_end_matches('/');
        for (index, path) in spec.files.keys().enumerate() {
            let path = if path.starts_with('/') {
                path.clone()
            } else {
                format!("{folder}/{path}")
            };
            self.mount(
                "files",
                volume.clone(),
                json!({"mountPath": path, "subPath": companions::file_key(index), "readOnly": true}),
            );
        }
    }

    fn add_secrets(&mut self, spec: &JobSpec, context: &Context<'_>) {
        for (index, secret) in spec.secrets.iter().enumerate() {
            let (name, key) = match &secret.key {
                Some(key) if !secret.is_stored() => (secret.name.clone(), key.clone()),
                _ => (
                    companions::secret_name(context.run),
                    companions::secret_key(index),
                ),
            };
            if let Some(variable) = &secret.env {
                self.container["env"]
                    .push(json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
            }
            if let Some(path) = &secret.path {
                let volume = json!({"name": format!("regatta-secret-{index}"), "secret": {"secretName": name, "items": [{"key": key, "path": "value"}]}});
                self.mount(
                    &format!("secrets[{index}].path"),
                    volume,
                    json!({"mountPath": path, "subPath": "value", "readOnly": true}),
                );
            }
        }
    }

    fn add_volumes(&mut self, spec: &JobSpec, context: &Context<'_>) {
        let usable = &context.run_settings.volumes;
        for (index, wanted) in spec.volumes.iter().enumerate() {
            let Some(position) = usable.iter().position(|volume| volume.name == wanted.name) else {
                let names: Vec<_> = usable.iter().map(|volume| &volume.name).collect();
                self.faults.add(
                    format!("volumes[{index}].name"),
                    unknown("volume for this queue", &wanted.name, &names),
                );
                continue;
            };
            let (found, mut volume, mut mount) = (&usable[position], json!({}), json!({}));
            volume.merge(&json!({
                "name": format!("regatta-volume-{position}"),
                "persistentVolumeClaim": found.claim.as_ref().map(|claim| json!({"claimName": claim})),
                "nfs": found.nfs,
                "hostPath": found.host_path.as_ref().map(|path| json!({"path": path})),
            }));
            mount.merge(&json!({"mountPath": wanted.path, "subPath": wanted.sub_path, "readOnly": found.read_only || wanted.read_only}));
            self.mount(&format!("volumes[{index}].path"), volume, mount);
        }
    }
}
