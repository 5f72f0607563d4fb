//! Kubeconfigs that arrive through the API. One can name files and commands, and those would be the server's.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::auth::secret::SecretString;
use crate::input;
use crate::text::quoted;

const INLINE: [&str; 12] = [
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
const FILES: [&str; 4] = [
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
    /// The variables that a kubeconfig may set for such a command. Many, such as `LD_PRELOAD`, would run other code.
    pub exec_variables: Vec<String>,
}

pub struct Vetted {
    /// The current context alone, written out again, so that what is loaded is exactly what was checked.
    pub text: SecretString,
    pub namespace: Option<String>,
}

/// No message quotes a value that could be a credential.
pub fn vet(text: &SecretString, allowances: &Allowances) -> Result<Vetted, String> {
    let file: Option<Value> = input::parse_one(text.0.as_bytes())
        .ok()
        .and_then(|node| input::decode(&node).ok());
    let file = file
        .filter(Value::is_object)
        .ok_or("is not the text of a kubeconfig; send the file's content")?;
    let entry = |kind: &str, name: &Value| {
        let all = file[format!("{kind}s")]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let found = all.iter().find(|entry| {
            entry["name"] == *name || (name.as_str().is_none_or(str::is_empty) && all.len() == 1)
        });
        found.and_then(|entry| entry[kind].as_object()).cloned()
    };
    let context = Value::from(
        entry("context", &file["current-context"])
            .ok_or("has no current context; set `current-context`")?,
    );
    let mut cluster =
        entry("cluster", &context["cluster"]).ok_or("lacks the cluster that its context names")?;
    let mut user = entry("user", &context["user"]).unwrap_or_default();
    for fields in [&mut cluster, &mut user] {
        fields.retain(|key, value| key != "extensions" && !value.is_null());
        check(fields, allowances)?;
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

fn check(fields: &Map<String, Value>, allowances: &Allowances) -> Result<(), String> {
    let is_among = |allowed: &[String], name: &Value| allowed.iter().any(|allowed| name == allowed);
    for (key, value) in fields
        .iter()
        .filter(|(key, _)| !INLINE.contains(&key.as_str()))
    {
        if FILES.contains(&key.as_str()) {
            if !allowances.allow_files {
                return Err(format!(
                    "names a file in `{key}`; put its content in with `kubectl config view --flatten`, or set the server's kubeconfigs.allowFiles"
                ));
            }
        } else if key != "exec" {
            return Err(format!(
                "has {}, which Regatta does not take; use a token, a certificate or `regatta executor`",
                quoted(key)
            ));
        } else if !is_among(&allowances.exec_commands, &value["command"]) {
            let command = quoted(value["command"].as_str().unwrap_or_default());
            return Err(format!(
                "would run {command} on the server; add it to the server's kubeconfigs.execCommands, or use a token"
            ));
        } else if let Some(variable) = value["env"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|variable| !is_among(&allowances.exec_variables, &variable["name"]))
        {
            let name = quoted(variable["name"].as_str().unwrap_or_default());
            return Err(format!(
                "sets the variable {name}; add it to the server's kubeconfigs.execVariables"
            ));
        }
    }
    Ok(())
}
