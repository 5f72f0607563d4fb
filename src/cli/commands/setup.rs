//! The commands for what administrators set up. They differ only in their route and their columns.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use clap::Subcommand;
use regatta_client::Client;
use regatta_model::input;
use regatta_model::text::yaml;
use reqwest::Method;
use serde_json::{Value, json};

use super::output::{Output, grid};
use super::{pair, submit};

pub struct Collection {
    pub route: &'static str,
    /// The fields that a list shows.
    columns: &'static [&'static str],
}

pub const QUEUES: Collection = Collection {
    route: "queues",
    columns: &[
        "name",
        "state",
        "cohort",
        "weight",
        "quota",
        "pools",
        "namespace",
    ],
};
pub const POOLS: Collection = Collection {
    route: "pools",
    columns: &["name", "nodeSelector", "tolerations", "autoscaling"],
};
pub const FLAVOURS: Collection = Collection {
    route: "flavours",
    columns: &["name", "resources"],
};
pub const VOLUMES: Collection = Collection {
    route: "volumes",
    columns: &["name", "claim", "nfs", "hostPath", "readOnly", "queues"],
};
pub const USERS: Collection = Collection {
    route: "users",
    columns: &["name", "kind", "admin", "groups", "disabled"],
};
pub const GRANTS: Collection = Collection {
    route: "grants",
    columns: &["id", "queue", "user", "group", "role"],
};
pub const TOKENS: Collection = Collection {
    route: "tokens",
    columns: &["id", "name", "kind", "expiresAt", "lastUsedAt"],
};
pub const SECRETS: Collection = Collection {
    route: "secrets",
    columns: &["name", "updatedAt"],
};
pub const CLUSTERS: Collection = Collection {
    route: "clusters",
    columns: &[
        "name",
        "connection",
        "healthy",
        "cordoned",
        "runs",
        "capacity",
        "trouble",
    ],
};
pub const WEBHOOKS: Collection = Collection {
    route: "webhooks",
    columns: &["id", "url", "states", "pending", "lastError"],
};

#[derive(Subcommand)]
pub enum Action {
    List {
        #[command(flatten)]
        output: Output,
    },
    Get {
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// For example: create research quota.gpu=8 cohort=labs
    Create(Fields),
    /// For example: update research state=held. A value of null removes a field
    Update(Fields),
    Delete {
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Fields {
    /// The name, then FIELD=VALUE. A value is YAML, such as [a, b]; @FILE is that file's text, and @- stdin's
    #[arg(value_name = "NAME FIELD=VALUE")]
    words: Vec<String>,
    /// Read the fields from a file
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// Keeps the text of scalars as written, as the server does.
pub fn read_document(bytes: &[u8]) -> anyhow::Result<Value> {
    Ok(input::decode(
        &input::parse_one(bytes).map_err(|error| anyhow!("{error}"))?,
    )?)
}

impl Fields {
    fn to_json(&self) -> anyhow::Result<Value> {
        let mut body = self
            .file
            .as_ref()
            .map_or(Ok(json!({})), |file| read_document(&submit::read(file)?))?;
        ensure!(body.is_object(), "the file must hold a map of fields");
        for (index, word) in self.words.iter().enumerate() {
            let (path, text) = if index == 0 && !word.contains('=') {
                ("name".to_owned(), word.clone())
            } else {
                pair(word).map_err(|hint| anyhow!("{word}: {hint}"))?
            };
            let value = match text.strip_prefix('@') {
                Some(file) => String::from_utf8(submit::read(file.as_ref())?)?
                    .trim_end_matches(['\r', '\n'])
                    .into(),
                None if text == "null" => Value::Null,
                None if text.starts_with(['[', '{']) => read_document(text.as_bytes())?,
                None => text.into(),
            };
            // Only the first dot divides, since a key such as `amd.com/gpu` has its own.
            match path.split_once('.') {
                Some((field, key)) if body[field].is_object() => body[field][key] = value,
                Some((field, key)) => body[field] = json!({key: value}),
                None => body[path] = value,
            }
        }
        Ok(body)
    }
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(cell)).join("; "),
        Value::Object(fields) => Vec::from_iter(
            fields
                .iter()
                .map(|(key, field)| (key, cell(field)))
                .filter(|(_, text)| text != "-")
                .map(|(key, text)| format!("{key}={text}")),
        )
        .join(","),
        other => other.to_string(),
    };
    if text.is_empty() {
        "-".to_owned()
    } else {
        text
    }
}

/// A table of some fields of each item.
pub fn columns(items: &[Value], fields: &[&str]) -> String {
    let heading = |field: &&str| {
        field
            .chars()
            .flat_map(|c| {
                [
                    c.is_uppercase().then_some(' '),
                    Some(c.to_ascii_uppercase()),
                ]
            })
            .flatten()
            .collect()
    };
    grid(
        [fields.iter().map(heading).collect()].into_iter().chain(
            items
                .iter()
                .map(|item| fields.iter().map(|field| cell(&item[field])).collect()),
        ),
    )
}

impl Action {
    pub async fn run(self, client: &Client, collection: &Collection) -> anyhow::Result<ExitCode> {
        let route = collection.route;
        let (answer, output): (Value, _) = match self {
            Self::List { output } => {
                let items = client.list(&[route], &(), usize::MAX).await?;
                output.print(&json!({"items": items}), || {
                    Ok(columns(&items, collection.columns))
                })?;
                return Ok(ExitCode::SUCCESS);
            }
            Self::Delete { name } => {
                client
                    .send(client.request(Method::DELETE, &[route, &name]))
                    .await?;
                return Ok(ExitCode::SUCCESS);
            }
            Self::Get { name, output } => {
                let items: Vec<Value> = match client.get(&[route, &name]).await {
                    Err(regatta_client::Error::Refused(problem))
                        if matches!(
                            problem.code.as_str(),
                            "method_not_allowed" | "no_such_route"
                        ) =>
                    {
                        client.list(&[route], &(), usize::MAX).await?
                    }
                    found => vec![found?],
                };
                (
                    items
                        .into_iter()
                        .find(|item| cell(&item[collection.columns[0]]) == name)
                        .ok_or_else(|| anyhow!("there is no `{name}` among the {route}"))?,
                    output,
                )
            }
            Self::Create(fields) => (
                client
                    .fetch(client.post(&[route]).json(&fields.to_json()?))
                    .await?,
                fields.output,
            ),
            Self::Update(fields) => {
                let mut body = fields.to_json()?;
                let name = body
                    .as_object_mut()
                    .and_then(|fields| fields.remove("name"))
                    .ok_or_else(|| anyhow!("name what to update"))?;
                (
                    client
                        .fetch(
                            client
                                .request(Method::PATCH, &[route, &cell(&name)])
                                .json(&body),
                        )
                        .await?,
                    fields.output,
                )
            }
        };
        output.print(&answer, || Ok(yaml(&answer)))?;
        Ok(ExitCode::SUCCESS)
    }
}
