//! Stands in for a container's volume mounts.
//!
//! Nothing can be mounted here, so each mount is written below a root folder: a host path as a
//! link, a ConfigMap or Secret as files, and any other volume as an empty folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::ensure;
use regatta_render::Json;
use serde_json::Value;

use super::registry::{DataKind, Registry};

const DEFAULT_FILE_MODE: u32 = 0o400;

/// One key of a ConfigMap or Secret, and the file of the volume that holds its value.
struct Item {
    key: String,
    path: String,
    mode: u32,
}

/// A volume whose files come from a ConfigMap or a Secret.
struct DataVolume<'a> {
    kind: DataKind,
    name: &'a str,
    /// The keys that the volume picks. If this is not a list, it holds all keys.
    picked: &'a Value,
}

impl<'a> DataVolume<'a> {
    fn of(volume: &'a Value) -> Option<Self> {
        let config_map = &volume["configMap"];
        if !config_map.is_null() {
            return Some(Self {
                kind: DataKind::ConfigMap,
                name: config_map["name"].text(),
                picked: &config_map["items"],
            });
        }
        let secret = &volume["secret"];
        if !secret.is_null() {
            return Some(Self {
                kind: DataKind::Secret,
                name: secret["secretName"].text(),
                picked: &secret["items"],
            });
        }
        None
    }

    fn items(&self, registry: &Registry) -> Vec<Item> {
        let mut items = Vec::new();
        if let Some(picked) = self.picked.as_array() {
            for item in picked {
                items.push(Item {
                    key: item["key"].text().to_owned(),
                    path: item["path"].text().to_owned(),
                    mode: item["mode"].count().unwrap_or(DEFAULT_FILE_MODE),
                });
            }
            return items;
        }
        let Some(object) = registry.get(self.kind.name(), self.name) else {
            return items;
        };
        for field in ["data", "binaryData"] {
            let Some(data) = object[field].as_object() else {
                continue;
            };
            for key in data.keys() {
                items.push(Item {
                    key: key.clone(),
                    path: key.clone(),
                    mode: DEFAULT_FILE_MODE,
                });
            }
        }
        items
    }

    /// Writes the volume's files into the folder `target`. With a `sub_path`, it writes only that
    /// one file, as `target` itself.
    fn write(
        &self,
        registry: &Registry,
        sub_path: Option<&str>,
        target: &Path,
    ) -> anyhow::Result<()> {
        for item in self.items(registry) {
            let path = match sub_path {
                Some(wanted) if item.path == wanted => target.to_owned(),
                Some(_) => continue,
                None => below(target, &item.path)?,
            };
            fs::create_dir_all(path.parent().unwrap_or(target))?;
            // A pod's containers share one root, so another may have written the file.
            if !path.exists() {
                fs::write(&path, registry.data(self.kind, self.name, &item.key)?)?;
                fs::set_permissions(&path, Permissions::from_mode(item.mode))?;
            }
        }
        Ok(())
    }
}

/// Writes each of a container's mounts below `root`.
pub fn write_all(
    registry: &Registry,
    root: &Path,
    pod: &Value,
    container: &Value,
) -> anyhow::Result<()> {
    let volumes = pod.at("/spec/volumes").items();
    for mount in container["volumeMounts"].items() {
        let volume = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .unwrap_or(&Value::Null);
        let target = below(root, mount["mountPath"].text())?;
        write_mount(registry, volume, mount["subPath"].as_str(), &target)?;
    }
    Ok(())
}

fn write_mount(
    registry: &Registry,
    volume: &Value,
    sub_path: Option<&str>,
    target: &Path,
) -> anyhow::Result<()> {
    if let Some(host_path) = volume.at("/hostPath/path").as_str() {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        let source = below(Path::new(host_path), sub_path.unwrap_or_default())?;
        // The kubelet makes a folder of a volume that is not there yet.
        if sub_path.is_some() && !source.exists() {
            fs::create_dir_all(&source)?;
        }
        if !target.is_symlink() {
            symlink(source, target)?;
        }
        return Ok(());
    }
    ensure!(
        volume["nfs"].is_null() && volume["persistentVolumeClaim"].is_null(),
        "only host paths can be mounted here"
    );
    match DataVolume::of(volume) {
        Some(data) => data.write(registry, sub_path, target)?,
        None => fs::create_dir_all(target)?,
    }
    Ok(())
}

/// Places a path below `root`, even if it is absolute. A path that could lead out is an error.
pub fn below(root: &Path, path: &str) -> anyhow::Result<PathBuf> {
    let leads_up = Path::new(path)
        .components()
        .any(|component| component == Component::ParentDir);
    ensure!(!leads_up, "the path {path} holds `..`");
    Ok(root.join(path.trim_start_matches('/')))
}
