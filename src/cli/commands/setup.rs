//! The commands for what is set up on a server, such as `regatta queue` and `regatta user`. They
//! differ only in their route and their columns.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use clap::Subcommand;
use regatta_client::{Client, Error};
use regatta_model::input;
use regatta_model::text::yaml;
use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::arguments::key_value;
use crate::cli::code::{self, Sending};
use crate::cli::input::read_file;
use crate::cli::job_output::note_warnings;
use crate::cli::output::Output;
use crate::cli::table::cell;

/// One kind of item that the API lists, creates, updates and deletes.
pub struct Collection {
    /// The collection's path below `/api/v1`.
    route: &'static str,
    /// The fields that a list shows. The first one identifies an item.
    pub columns: &'static [&'static str],
}

pub const QUEUES: Collection = Collection {
    route: "queues",
    columns: &[
        "name", "state", "cohort", "running", "waiting", "used", "quota", "pools",
    ],
};

pub const COHORTS: Collection = Collection {
    route: "cohorts",
    columns: &[
        "name",
        "parent",
        "weight",
        "quota",
        "borrowingLimit",
        "lendingLimit",
        "pools",
    ],
};

pub const WINDOWS: Collection = Collection {
    route: "windows",
    columns: &["name", "cluster", "pool", "start", "end", "message"],
};

pub const SCHEDULES: Collection = Collection {
    route: "schedules",
    columns: &["name", "owner", "cron", "timeZone", "paused", "ticks"],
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

impl Collection {
    pub async fn list(&self, client: &Client) -> Result<Vec<Value>, Error> {
        client.list(&[self.route], &(), usize::MAX).await
    }

    async fn get(&self, client: &Client, name: &str) -> anyhow::Result<Value> {
        let items = match client.get::<Value>(&[self.route, name]).await {
            Ok(item) => vec![item],
            // Some collections cannot be asked for one item, so their list is searched instead.
            Err(error) if is_missing_route(&error) => self.list(client).await?,
            Err(error) => return Err(error.into()),
        };
        let key = self.columns[0];
        items
            .into_iter()
            .find(|item| cell(&item[key]) == name)
            .with_context(|| format!("there is no `{name}` among the {}", self.route))
    }

    /// Changes the item that `name` in the patch names.
    async fn update(&self, client: &Client, mut patch: Value) -> anyhow::Result<Value> {
        let name = patch
            .as_object_mut()
            .and_then(|fields| fields.remove("name"))
            .context("name what to update")?;
        let request = client.request(Method::PATCH, &[self.route, &cell(&name)]);
        Ok(client.fetch(request.json(&patch)).await?)
    }
}

fn is_missing_route(error: &Error) -> bool {
    let Error::Refused(problem) = error else {
        return false;
    };
    matches!(
        problem.code.as_str(),
        "method_not_allowed" | "no_such_route"
    )
}

#[derive(Subcommand)]
pub enum Action {
    /// List all that you may see
    List {
        #[command(flatten)]
        output: Output,
    },
    /// Show one with all its fields
    Get {
        /// Its name, or its id if it has no name
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Make one
    Create(Fields),
    /// Change the given fields of one. A value of null removes a field
    Update(Fields),
    /// Delete one
    Delete {
        /// Its name, or its id if it has no name
        name: String,
    },
}

impl Action {
    pub async fn run(self, client: &Client, collection: &Collection) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { output } => {
                let items = collection.list(client).await?;
                output.print_list(&items, collection.columns)?;
            }
            Self::Get { name, output } => {
                let item = collection.get(client, &name).await?;
                print_item(&item, &output)?;
            }
            Self::Create(fields) => {
                let request = client
                    .post(&[collection.route])
                    .json(&fields.with_code_sent(client).await?);
                let item: Value = client.fetch(request).await?;
                note_warnings(&item);
                print_item(&item, &fields.output)?;
            }
            Self::Update(fields) => {
                let item = collection
                    .update(client, fields.with_code_sent(client).await?)
                    .await?;
                print_item(&item, &fields.output)?;
            }
            Self::Delete { name } => {
                let request = client.request(Method::DELETE, &[collection.route, &name]);
                client.send(request).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// People get a single item as YAML, since a row could not hold all of its fields.
fn print_item(item: &Value, output: &Output) -> anyhow::Result<()> {
    output.print(item, || Ok(yaml(item)))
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

impl Fields {
    /// A schedule's job may name a folder of code, which is relative to the file that names it.
    async fn with_code_sent(&self, client: &Client) -> anyhow::Result<Value> {
        let mut body = self.to_json()?;
        if let Some(job) = body.get_mut("job") {
            if let Some(beside) = self.file.as_deref().and_then(Path::parent)
                && let Some(folder) = code::folder_in(job)
            {
                job["code"] = beside.join(folder).to_string_lossy().into();
            }
            code::send_all(client, std::slice::from_mut(job), Sending::Real).await?;
        }
        Ok(body)
    }
    /// The file's fields, if there is a file, overlaid with those of the arguments.
    fn to_json(&self) -> anyhow::Result<Value> {
        let mut body = match &self.file {
            Some(file) => parse_document(&read_file(file)?)?,
            None => json!({}),
        };
        ensure!(body.is_object(), "the file must hold a map of fields");

        for (index, word) in self.words.iter().enumerate() {
            if index == 0 && !word.contains('=') {
                body["name"] = parse_value(word)?;
                continue;
            }
            let field = key_value(word).map_err(|hint| anyhow!("{word}: {hint}"))?;
            set_field(&mut body, &field.key, parse_value(&field.value)?);
        }
        Ok(body)
    }
}

/// Reads the `VALUE` of `FIELD=VALUE`. A scalar is sent as text, for the server to interpret.
fn parse_value(text: &str) -> anyhow::Result<Value> {
    if let Some(file) = text.strip_prefix('@') {
        let contents = String::from_utf8(read_file(Path::new(file))?)?;
        return Ok(Value::from(contents.trim_end_matches(['\r', '\n'])));
    }
    if text == "null" {
        return Ok(Value::Null);
    }
    if text.starts_with(['[', '{']) {
        return parse_document(text.as_bytes());
    }
    Ok(Value::from(text))
}

/// Parses YAML or JSON. It keeps the text of scalars as written, as the server does.
fn parse_document(bytes: &[u8]) -> anyhow::Result<Value> {
    let document = input::parse_one(bytes).map_err(|error| anyhow!("{error}"))?;
    Ok(input::decode(&document)?)
}

/// Sets `FIELD` or `FIELD.KEY`. Only the first dot divides the path, since a key such as
/// `amd.com/gpu` has dots of its own.
fn set_field(body: &mut Value, path: &str, value: Value) {
    let Some((field, key)) = path.split_once('.') else {
        body[path] = value;
        return;
    };
    if !body[field].is_object() {
        body[field] = json!({});
    }
    body[field][key] = value;
}
