//! What a job's own fields add to any pod, including a manifest's: variables, files, secrets and
//! volumes.

use std::collections::BTreeSet;
use std::path::Path;

use regatta_model::StringMap;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regatta_model::units::quantity::Quantity;
use serde_json::{Value, json};

use super::agent::{CHECKPOINT_VARIABLE, Place, RESUMED_FOLDER};
use super::shell;
use crate::companions;
use crate::context::Context;
use crate::json::Json;

/// A folder that a pod's containers share. It is the working directory of a job that is sent files
/// and names no other.
pub const WORK_FOLDER: &str = "/regatta/work";
const CHECKPOINT_FOLDER: &str = "/regatta/checkpoints";
/// Each folder costs a mount, and a path can be hundreds of folders deep.
const MOST_OPEN_FOLDERS: usize = 100;

/// A registered volume, as a pod names it.
struct Source {
    volume: Value,
    is_read_only: bool,
}

/// Returns the additions as an overlay, whose one container stands for the main one.
pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Value, ValidationErrors> {
    let mut additions = Additions {
        pod: json!({}),
        container: json!({"name": ""}),
        errors: ValidationErrors::default(),
    };
    additions.add_variables(spec, context);
    additions.add_work_folder(spec);
    additions.add_files(spec, context);
    additions.add_secrets(spec, context);
    additions.add_volumes(spec, context);
    additions.add_checkpoint_folders(spec, context);
    additions.add_shared_memory(spec);
    additions.add_pod_settings(spec);
    additions.open_folders_of_files(spec);
    additions.into_overlay()
}

pub fn shared_memory_volume(size: Quantity) -> Value {
    json!({"name": "regatta-shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}})
}

/// Prepares a user's text for the kubelet, which may expand `$(NAME)` only if the job asks for it.
pub fn users_text(text: &str, spec: &JobSpec) -> String {
    if spec.expand_variables {
        text.to_owned()
    } else {
        shell::literal(text)
    }
}

/// Returns the entries of a container's `env`. Kubernetes expands only the variables that come
/// earlier, so those that refer to others go last.
pub fn variables(env: &StringMap, spec: &JobSpec) -> Vec<Value> {
    let mut plain = Vec::new();
    let mut referring = Vec::new();
    for (name, value) in env {
        let variable = json!({"name": name, "value": users_text(value, spec)});
        if spec.expand_variables && value.contains("$(") {
            referring.push(variable);
        } else {
            plain.push(variable);
        }
    }
    plain.extend(referring);
    plain
}

fn sets_variable(spec: &JobSpec, name: &str) -> bool {
    let is_from_secret = spec
        .secrets
        .iter()
        .any(|secret| secret.env.as_deref() == Some(name));
    is_from_secret || spec.env.contains_key(name)
}

/// The pod's spec and its main container, as far as they have been built.
struct Additions {
    pod: Value,
    container: Value,
    errors: ValidationErrors,
}

impl Additions {
    fn add_variables(&mut self, spec: &JobSpec, context: &Context<'_>) {
        let mut env = Vec::new();
        for (name, value) in [
            ("REGATTA_JOB_ID", context.run.job.clone()),
            ("REGATTA_ATTEMPT", context.run.attempt.to_string()),
        ] {
            if !sets_variable(spec, name) {
                env.push(json!({"name": name, "value": value}));
            }
        }
        env.extend(variables(&spec.env, spec));
        self.container["env"] = Value::Array(env);
    }

    fn add_work_folder(&mut self, spec: &JobSpec) {
        let has_relative_files = spec.files.keys().any(|path| !path.starts_with('/'));
        let works_there =
            spec.working_dir.is_none() && (has_relative_files || spec.receives_files());
        if let Some(folder) = &spec.working_dir {
            self.container["workingDir"] = folder.as_str().into();
        } else if works_there {
            self.container["workingDir"] = WORK_FOLDER.into();
        }
        if works_there || !spec.init_containers.is_empty() || !spec.sidecars.is_empty() {
            let volume = json!({"name": "regatta-work", "emptyDir": {}});
            self.mount("files", volume, json!({"mountPath": WORK_FOLDER}));
        }
    }

    /// Each file is mounted alone, so that it hides nothing else in its folder.
    fn add_files(&mut self, spec: &JobSpec, context: &Context<'_>) {
        let mut items = Vec::new();
        for (index, file) in spec.files.values().enumerate() {
            let key = companions::file_key(index);
            let mode = if file.executable { 0o555 } else { 0o444 };
            items.push(json!({"key": key, "path": key, "mode": mode}));
        }
        let volume = json!({
            "name": "regatta-files",
            "configMap": {"name": companions::files_name(context.run), "items": items},
        });

        let folder = spec.working_dir.as_deref().unwrap_or(WORK_FOLDER);
        let folder = folder.trim_end_matches('/');
        for (index, path) in spec.files.keys().enumerate() {
            let path = if path.starts_with('/') {
                path.clone()
            } else {
                format!("{folder}/{path}")
            };
            let key = companions::file_key(index);
            let mount = json!({"mountPath": path, "subPath": key, "readOnly": true});
            self.mount("files", volume.clone(), mount);
        }
    }

    /// A folder that is made only to hold a mounted file belongs to root. One that the kubelet makes
    /// for a `subPath` is open to every user, so each folder is mounted onto itself.
    fn open_folders_of_files(&mut self, spec: &JobSpec) {
        if spec.working_dir.is_some() {
            return;
        }
        let relative = spec.files.keys().filter(|path| !path.starts_with('/'));
        let folders: BTreeSet<&str> = relative
            .flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]))
            .collect();
        for folder in folders.into_iter().take(MOST_OPEN_FOLDERS) {
            let path = format!("{WORK_FOLDER}/{folder}");
            let mounts = &mut self.container["volumeMounts"];
            // A folder in one of the job's other volumes must not be hidden.
            let is_elsewhere = |mount: &Value| {
                mount["name"] != "regatta-work"
                    && Path::new(&path).starts_with(mount["mountPath"].text())
            };
            if !mounts.items().iter().any(is_elsewhere) {
                mounts.push(json!({"name": "regatta-work", "mountPath": path, "subPath": folder}));
            }
        }
    }

    fn add_secrets(&mut self, spec: &JobSpec, context: &Context<'_>) {
        for (index, secret) in spec.secrets.iter().enumerate() {
            // A secret that Regatta stores is in the run's own Secret. Any other is the cluster's.
            let source = match &secret.key {
                Some(key) if !secret.is_stored() => json!({"name": secret.name, "key": key}),
                _ => json!({
                    "name": companions::secret_name(context.run),
                    "key": companions::secret_key(index),
                }),
            };
            if let Some(name) = &secret.env {
                let variable = json!({"name": name, "valueFrom": {"secretKeyRef": source}});
                self.container["env"].push(variable);
            }
            if let Some(path) = &secret.path {
                let volume = json!({
                    "name": format!("regatta-secret-{index}"),
                    "secret": {
                        "secretName": source["name"],
                        "items": [{"key": source["key"], "path": "value"}],
                    },
                });
                let mount = json!({"mountPath": path, "subPath": "value", "readOnly": true});
                self.mount(&format!("secrets[{index}].path"), volume, mount);
            }
        }
    }

    fn add_volumes(&mut self, spec: &JobSpec, context: &Context<'_>) {
        for (index, wanted) in spec.volumes.iter().enumerate() {
            let name_field = format!("volumes[{index}].name");
            let path_field = format!("volumes[{index}].path");
            if let Some(source) = self.registered(&name_field, &wanted.name, context) {
                let mut mount = json!({});
                if source.is_read_only || wanted.read_only {
                    mount["readOnly"] = true.into();
                }
                mount.merge(&json!({"mountPath": wanted.path, "subPath": wanted.sub_path}));
                self.mount(&path_field, source.volume, mount);
            }
        }
    }

    /// Gives a job whose checkpoints are on a volume its own folder there, and the one that it resumes.
    fn add_checkpoint_folders(&mut self, spec: &JobSpec, context: &Context<'_>) {
        const FIELD: &str = "checkpointVolume";
        let Some(name) = &spec.checkpoint_volume else {
            return;
        };
        let Some(source) = self.registered(FIELD, name, context) else {
            return;
        };
        if source.is_read_only {
            self.errors
                .add(FIELD, format!("the volume {name} is read-only"));
        }
        let folder_of = |job: &str| format!("regatta-checkpoints/{job}");
        let own = json!({"mountPath": CHECKPOINT_FOLDER, "subPath": folder_of(&context.run.job)});
        self.mount(FIELD, source.volume.clone(), own);
        if let Some(earlier) = &spec.resume_from {
            let resumed = json!({"mountPath": RESUMED_FOLDER, "subPath": folder_of(earlier), "readOnly": true});
            self.mount(FIELD, source.volume, resumed);
        }
        if !spec.env.contains_key(CHECKPOINT_VARIABLE) {
            // The variable comes first, so that the job's own can refer to it.
            let value = Place::of(context.info.local).path(CHECKPOINT_FOLDER);
            let mut env = vec![json!({"name": CHECKPOINT_VARIABLE, "value": value})];
            env.extend_from_slice(self.container["env"].items());
            self.container["env"] = Value::Array(env);
        }
    }

    /// Finds a volume that the job may mount. `field` is blamed if there is none of this name.
    fn registered(&mut self, field: &str, name: &str, context: &Context<'_>) -> Option<Source> {
        let usable = &context.run_settings.volumes;
        let Some(position) = usable.iter().position(|volume| volume.name == name) else {
            let names: Vec<_> = usable.iter().map(|volume| &volume.name).collect();
            self.errors
                .add(field, unknown("volume for this queue", name, &names));
            return None;
        };
        let registered = &usable[position];
        let mut volume = json!({"name": format!("regatta-volume-{position}")});
        volume.merge(&json!({"nfs": registered.nfs}));
        if let Some(claim) = &registered.claim {
            volume["persistentVolumeClaim"] = json!({"claimName": claim});
        }
        if let Some(path) = &registered.host_path {
            volume["hostPath"] = json!({"path": path});
        }
        Some(Source {
            volume,
            is_read_only: registered.read_only,
        })
    }

    fn add_shared_memory(&mut self, spec: &JobSpec) {
        if let Some(size) = spec.shared_memory
            && size != Quantity::ZERO
        {
            let mount = json!({"mountPath": "/dev/shm"});
            self.mount("sharedMemory", shared_memory_volume(size), mount);
        }
    }

    fn add_pod_settings(&mut self, spec: &JobSpec) {
        for name in &spec.image_pull_secrets {
            self.pod["imagePullSecrets"].push(json!({"name": name}));
        }
        if let Some(grace) = spec.grace_period {
            let seconds = grace.0.as_millis().div_ceil(1000) as u64;
            self.pod["terminationGracePeriodSeconds"] = seconds.into();
        }
    }

    /// Mounts a volume in the main container. `field` is blamed if the path is already taken.
    fn mount(&mut self, field: &str, volume: Value, mut mount: Value) {
        let path = &mount["mountPath"];
        let mounts = self.container["volumeMounts"].items();
        if mounts.iter().any(|other| other["mountPath"] == *path) {
            let message = format!("two things would be at {}; move one", path.text());
            self.errors.add(field, message);
        }
        mount["name"] = volume["name"].clone();
        self.container["volumeMounts"].push(mount);
        if !self.pod["volumes"].items().contains(&volume) {
            self.pod["volumes"].push(volume);
        }
    }

    fn into_overlay(self) -> Result<Value, ValidationErrors> {
        self.errors.into_result()?;
        let mut pod = self.pod;
        pod["containers"] = Value::Array(vec![self.container]);
        Ok(json!({"spec": pod}))
    }
}
