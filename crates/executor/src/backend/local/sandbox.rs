//! Turns a container's spec into a command on this machine: its files, working directory and environment.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regatta_render::{Json, WORK_FOLDER};
use serde_json::Value;
use tokio::process::Command;

use super::registry::Registry;

/// Nothing can be mounted here, so mounts are written below a folder that this variable names.
const ROOT_VARIABLE: &str = "REGATTA_ROOT";

pub fn prepare(
    registry: &Registry,
    folder: &Path,
    pod: &Value,
    container: &Value,
) -> anyhow::Result<Command> {
    let root = folder.join("root");
    fs::create_dir_all(&root)?;
    for mount in container["volumeMounts"].items() {
        let volume = pod
            .at("/spec/volumes")
            .items()
            .iter()
            .find(|volume| volume["name"] == mount["name"]);
        write_mount(
            registry,
            volume.unwrap_or(&Value::Null),
            mount,
            &below(&root, mount["mountPath"].text())?,
        )?;
    }
    let wanted = container["workingDir"].as_str().unwrap_or(WORK_FOLDER);
    let inside = below(&root, wanted)?;
    let working_dir = if !inside.exists() && Path::new(wanted).is_dir() {
        PathBuf::from(wanted)
    } else {
        inside
    };
    fs::create_dir_all(&working_dir)?;

    let mut env = BTreeMap::from([(ROOT_VARIABLE.to_owned(), root.display().to_string())]);
    if let Some(index) =
        pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"].as_str()
    {
        env.insert("JOB_COMPLETION_INDEX".to_owned(), index.to_owned());
    }
    for variable in container["env"].items() {
        let value = match variable["valueFrom"].as_object() {
            Some(_) => referred_value(registry, pod, &variable["valueFrom"])?,
            None => expand(variable["value"].text(), &env),
        };
        env.insert(variable["name"].text().to_owned(), value);
    }
    ensure!(
        !container["command"].items().is_empty(),
        "there are no images here, so a job needs a `command`"
    );
    let words: Vec<_> = container["command"]
        .items()
        .iter()
        .chain(container["args"].items())
        .map(|word| expand(word.text(), &env))
        .collect();
    let mut command = Command::new(&words[0]);
    // The server's own settings hold its database password and keys.
    let is_servers = |name: &str| name.starts_with("REGATTA_") || name == "DATABASE_URL";
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_servers)));
    command
        .args(&words[1..])
        .envs(env)
        .env("PWD", &working_dir)
        .current_dir(working_dir);
    Ok(command)
}

fn below(root: &Path, path: &str) -> anyhow::Result<PathBuf> {
    ensure!(
        !Path::new(path)
            .components()
            .any(|step| step == Component::ParentDir),
        "the path {path} holds `..`"
    );
    Ok(root.join(path.trim_start_matches('/')))
}

fn write_mount(
    registry: &Registry,
    volume: &Value,
    mount: &Value,
    target: &Path,
) -> anyhow::Result<()> {
    if let Some(folder) = volume.at("/hostPath/path").as_str() {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        let source = below(Path::new(folder), mount["subPath"].text())?;
        return Ok(if target.is_symlink() {
            Ok(())
        } else {
            std::os::unix::fs::symlink(source, target)
        }?);
    }
    ensure!(
        volume["nfs"].is_null() && volume["persistentVolumeClaim"].is_null(),
        "only host paths can be mounted here"
    );
    let (kind, name, items) = match (&volume["configMap"], &volume["secret"]) {
        (Value::Null, Value::Null) => return Ok(fs::create_dir_all(target)?),
        (Value::Null, secret) => ("Secret", secret["secretName"].text(), &secret["items"]),
        (config_map, _) => ("ConfigMap", config_map["name"].text(), &config_map["items"]),
    };
    let stored = registry.get(kind, name).unwrap_or_default();
    let keys = ["data", "binaryData"]
        .into_iter()
        .filter_map(|field| stored[field].as_object())
        .flat_map(|data| data.keys());
    let whole: Vec<_> = keys
        .map(|key| serde_json::json!({"key": key, "path": key}))
        .collect();
    for item in if items.is_array() {
        items.items()
    } else {
        &whole
    } {
        let path = match mount["subPath"].as_str() {
            Some(wanted) if item["path"] == wanted => target.to_owned(),
            Some(_) => continue,
            None => below(target, item["path"].text())?,
        };
        fs::create_dir_all(path.parent().unwrap_or(target))?;
        if !path.exists() {
            fs::write(
                &path,
                stored_value(registry, kind, name, item["key"].text())?,
            )?;
            fs::set_permissions(
                &path,
                fs::Permissions::from_mode(item["mode"].count().unwrap_or(0o400)),
            )?;
        }
    }
    Ok(())
}

fn stored_value(registry: &Registry, kind: &str, name: &str, key: &str) -> anyhow::Result<Vec<u8>> {
    let object = registry
        .get(kind, name)
        .with_context(|| format!("there is no cluster here to hold the {kind} {name}"))?;
    if let Some(text) = object["data"][key].as_str().filter(|_| kind == "ConfigMap") {
        return Ok(text.into());
    }
    Ok(STANDARD.decode(
        object[if kind == "Secret" {
            "data"
        } else {
            "binaryData"
        }][key]
            .text(),
    )?)
}

fn referred_value(registry: &Registry, pod: &Value, source: &Value) -> anyhow::Result<String> {
    if let Some(name) = source.at("/secretKeyRef/name").as_str() {
        return Ok(String::from_utf8(stored_value(
            registry,
            "Secret",
            name,
            source.at("/secretKeyRef/key").text(),
        )?)?);
    }
    let path = source.at("/fieldRef/fieldPath").text();
    let value = match path
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"))
    {
        Some((map, key)) => &pod.at(&format!("/{}", map.replace('.', "/")))[key],
        None if path.ends_with("IP") => return Ok("127.0.0.1".to_owned()),
        None if path.is_empty() => bail!("the local back end cannot set a variable from {source}"),
        None => pod.at(&format!("/{}", path.replace('.', "/"))),
    };
    Ok(value.text().to_owned())
}

/// As the kubelet does it: `$$` is `$`, and `$(NAME)` is replaced if the name is known.
fn expand(mut text: &str, env: &BTreeMap<String, String>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        let reference = after
            .strip_prefix('(')
            .and_then(|rest| rest.split_once(')'));
        let (value, rest) =
            match reference.and_then(|(name, rest)| Some((env.get(name)?.as_str(), rest))) {
                Some(known) => known,
                None => ("$", after.strip_prefix('$').unwrap_or(after)),
            };
        expanded.push_str(value);
        text = rest;
    }
    expanded + text
}
