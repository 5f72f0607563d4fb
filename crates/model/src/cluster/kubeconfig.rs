//! Checks the kubeconfigs that arrive through the API.
//!
//! A kubeconfig can name files to read and commands to run, and both would be the server's. So only
//! known fields are accepted, and files and commands only where the server's settings allow them.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::auth::secret::SecretString;
use crate::input;
use crate::text::quoted;

/// The fields of a cluster or a user that hold their value themselves, and so are always safe.
const INLINE_FIELDS: [&str; 12] = [
    "server",
    "certificate-authority-data",
    "insecure-skip-tls-verify",
    "tls-server-name",
    "disable-compression",
    "client-certificate-data",
    "client-key-data",
    "token",
    "username",
    "password",
    "as",
    "as-groups",
];
/// The fields that name a file on the server.
const FILE_FIELDS: [&str; 4] = [
    "certificate-authority",
    "client-certificate",
    "client-key",
    "tokenFile",
];

/// The `kubeconfigs` section of the settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Allowances {
    pub allow_files: bool,
    pub exec_commands: Vec<String>,
    /// The variables that a kubeconfig may set for one of `exec_commands`. They need allowing
    /// because many, such as `LD_PRELOAD`, would run other code.
    pub exec_variables: Vec<String>,
}

/// A kubeconfig that has passed the checks.
pub struct Vetted {
    /// The text holds only the current context. It is written out anew, so that what is loaded is
    /// exactly what was checked.
    pub text: SecretString,
    pub namespace: Option<String>,
}

/// Checks a kubeconfig and reduces it to its current context. No error message quotes a value that
/// could be a credential.
pub fn vet(text: &SecretString, allowances: &Allowances) -> Result<Vetted, String> {
    let file = parse(&text.0).ok_or("is not the text of a kubeconfig; send the file's content")?;
    let context = find_entry(&file, "context", &file["current-context"])
        .map(Value::Object)
        .ok_or("has no current context; set `current-context`")?;
    let mut cluster = find_entry(&file, "cluster", &context["cluster"])
        .ok_or("lacks the cluster that its context names")?;
    let mut user = find_entry(&file, "user", &context["user"]).unwrap_or_default();

    for fields in [&mut cluster, &mut user] {
        fields.retain(|key, value| key != "extensions" && !value.is_null());
        for (key, value) in fields.iter() {
            check_field(key, value, allowances)?;
        }
    }
    let server = cluster
        .get("server")
        .and_then(Value::as_str)
        .unwrap_or_default();
    if !server.starts_with("https://") && !server.starts_with("http://") {
        return Err("needs a `server` that begins with https://".to_owned());
    }

    let vetted = json!({
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "current-context": "only",
    });
    Ok(Vetted {
        text: SecretString(vetted.to_string()),
        namespace: context["namespace"].as_str().map(str::to_owned),
    })
}

/// The parser's errors are dropped on purpose, because they could quote a credential.
fn parse(text: &str) -> Option<Value> {
    let document = input::parse_one(text.as_bytes()).ok()?;
    let file: Value = input::decode(&document).ok()?;
    file.is_object().then_some(file)
}

/// Returns the fields of the `context`, `cluster` or `user` with this name. If no name is given and
/// the file has only one of that kind, that one is meant.
fn find_entry(file: &Value, kind: &str, name: &Value) -> Option<Map<String, Value>> {
    let entries = file[format!("{kind}s")].as_array()?;
    let is_unnamed = name.as_str().is_none_or(str::is_empty);
    let entry = match entries.as_slice() {
        [only] if is_unnamed => only,
        _ => entries.iter().find(|entry| entry["name"] == *name)?,
    };
    entry[kind].as_object().cloned()
}

fn check_field(key: &str, value: &Value, allowances: &Allowances) -> Result<(), String> {
    if INLINE_FIELDS.contains(&key) {
        return Ok(());
    }
    if FILE_FIELDS.contains(&key) {
        if allowances.allow_files {
            return Ok(());
        }
        return Err(format!(
            "names a file in `{key}`; put its content in with `kubectl config view --flatten`, \
             or set the server's kubeconfigs.allowFiles"
        ));
    }
    if key == "exec" {
        return check_exec(value, allowances);
    }
    Err(format!(
        "has {}, which Regatta does not take; use a token, a certificate or `regatta executor`",
        quoted(key)
    ))
}

/// Checks the command by which a kubeconfig gets its credentials, and the variables that it sets.
fn check_exec(exec: &Value, allowances: &Allowances) -> Result<(), String> {
    if !is_among(&exec["command"], &allowances.exec_commands) {
        let command = quoted(exec["command"].as_str().unwrap_or_default());
        return Err(format!(
            "would run {command} on the server; \
             add it to the server's kubeconfigs.execCommands, or use a token"
        ));
    }
    let Some(variables) = exec["env"].as_array() else {
        return Ok(());
    };
    for variable in variables {
        if !is_among(&variable["name"], &allowances.exec_variables) {
            let name = quoted(variable["name"].as_str().unwrap_or_default());
            return Err(format!(
                "sets the variable {name}; add it to the server's kubeconfigs.execVariables"
            ));
        }
    }
    Ok(())
}

fn is_among(name: &Value, allowed: &[String]) -> bool {
    allowed.iter().any(|allowed| name == allowed)
}
