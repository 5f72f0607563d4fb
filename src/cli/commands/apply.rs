//! `regatta apply`, which makes a server's set-up match a file. What the file does not name is left
//! alone.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use regatta_client::{Client, Error};
use regatta_model::auth::{NewGrant, NewUser};
use regatta_model::cluster::ClusterSettings;
use regatta_model::input;
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{Flavour, Pool, Queue};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::cli::input::read_file;

/// A grant has no name. Two grants are the same if these fields are.
const GRANT_FIELDS: [&str; 4] = ["queue", "user", "group", "role"];

#[derive(clap::Args)]
pub struct Apply {
    /// Lists named clusters, pools, flavours, queues, volumes, users and grants. `-` reads stdin
    #[arg(short, long)]
    file: PathBuf,
}

/// The file's contents. They are read whole before anything is sent, so that a misspelt field
/// changes nothing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SetUp {
    clusters: Vec<ClusterSettings>,
    pools: Vec<Pool>,
    flavours: Vec<Flavour>,
    queues: Vec<Queue>,
    volumes: Vec<Volume>,
    users: Vec<NewUser>,
    grants: Vec<NewGrant>,
}

impl Apply {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let set_up = self.read_set_up()?;
        // An item comes after those that it may refer to.
        for cluster in set_up.clusters {
            apply_item(client, "clusters", json!(cluster), cluster_patch).await?;
        }
        for pool in set_up.pools {
            apply_item(client, "pools", json!(pool), merge_patch).await?;
        }
        for flavour in set_up.flavours {
            apply_item(client, "flavours", json!(flavour), merge_patch).await?;
        }
        for queue in set_up.queues {
            let queue = queue.with_defaults();
            apply_item(client, "queues", json!(queue), merge_patch).await?;
        }
        for volume in set_up.volumes {
            apply_item(client, "volumes", json!(volume), merge_patch).await?;
        }
        for user in set_up.users {
            let account = json!({
                "name": user.name,
                "kind": user.kind,
                "password": user.password,
                "admin": user.admin,
                "groups": user.groups,
            });
            apply_item(client, "users", account, user_patch).await?;
        }
        apply_grants(client, set_up.grants).await?;
        Ok(ExitCode::SUCCESS)
    }

    fn read_set_up(&self) -> anyhow::Result<SetUp> {
        let name = self.file.display();
        let bytes = read_file(&self.file)?;
        let document = input::parse_one(&bytes).map_err(|error| anyhow!("{name}: {error}"))?;
        input::decode(&document).with_context(|| name.to_string())
    }
}

/// What applying has done to an item.
#[derive(Clone, Copy)]
enum Outcome {
    Created,
    Updated,
    Unchanged,
}

fn report(route: &str, name: &str, outcome: Outcome) -> anyhow::Result<()> {
    let word = match outcome {
        Outcome::Created => "created",
        Outcome::Updated => "updated",
        Outcome::Unchanged => "unchanged",
    };
    writeln!(std::io::stdout(), "{route}/{name} {word}")?;
    Ok(())
}

/// Creates the item, or else sends the patch that `make_patch` makes from the existing item and
/// the wanted one.
async fn apply_item(
    client: &Client,
    route: &str,
    wanted: Value,
    make_patch: fn(&Value, &Value) -> Value,
) -> anyhow::Result<()> {
    let name = wanted["name"].as_str().unwrap_or_default();
    ensure!(!name.is_empty(), "each of the {route} needs a `name`");
    let item_path = || format!("{route}/{name}");

    let existing: Value = match client.get(&[route, name]).await {
        Ok(existing) => existing,
        Err(Error::Refused(problem)) if problem.status == 404 => {
            let request = client.post(&[route]).json(&wanted);
            client.send(request).await.with_context(item_path)?;
            return report(route, name, Outcome::Created);
        }
        Err(error) => return Err(error.into()),
    };

    let patch = make_patch(&existing, &wanted);
    if patch == json!({}) {
        return report(route, name, Outcome::Unchanged);
    }
    let request = client.request(Method::PATCH, &[route, name]).json(&patch);
    client.send(request).await.with_context(item_path)?;
    report(route, name, Outcome::Updated)
}

/// Creates those of the grants that do not exist. A grant cannot be changed.
async fn apply_grants(client: &Client, grants: Vec<NewGrant>) -> anyhow::Result<()> {
    if grants.is_empty() {
        return Ok(());
    }
    let existing: Vec<Value> = client.list(&["grants"], &(), usize::MAX).await?;
    for grant in grants {
        let wanted = json!(grant);
        let grantee = grant.user.or(grant.group).unwrap_or_default();
        let name = format!("{}/{grantee}/{}", grant.queue, grant.role);
        if existing.iter().any(|other| is_same_grant(other, &wanted)) {
            report("grants", &name, Outcome::Unchanged)?;
            continue;
        }
        let request = client.post(&["grants"]).json(&wanted);
        client
            .send(request)
            .await
            .with_context(|| format!("grants/{name}"))?;
        report("grants", &name, Outcome::Created)?;
    }
    Ok(())
}

fn is_same_grant(one: &Value, other: &Value) -> bool {
    GRANT_FIELDS.iter().all(|field| one[field] == other[field])
}

/// The JSON merge patch that turns `old` into `new`.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let Some(old_fields) = old.as_object() else {
        return new.clone();
    };
    let Some(new_fields) = new.as_object() else {
        return new.clone();
    };
    let mut patch = Map::new();
    for key in old_fields.keys().chain(new_fields.keys()) {
        // A missing field reads as null, which in a patch removes it.
        if old[key] != new[key] {
            patch.insert(key.clone(), merge_patch(&old[key], &new[key]));
        }
    }
    Value::Object(patch)
}

/// Compares only the cluster's settings, since the rest of the server's answer is status. An empty
/// setting keeps its value. A kubeconfig is never shown, so one that is given is always sent.
fn cluster_patch(existing: &Value, wanted: &Value) -> Value {
    let mut patch = Map::new();
    if let Some(settings) = wanted.as_object() {
        for (key, value) in settings {
            if value.as_str() != Some("") && existing[key] != *value {
                patch.insert(key.clone(), merge_patch(&existing[key], value));
            }
        }
    }
    Value::Object(patch)
}

/// Compares only `admin` and `groups`. A password just starts an account off, so that applying the
/// file again does not undo its owner's choice.
fn user_patch(existing: &Value, wanted: &Value) -> Value {
    let old = json!({"admin": existing["admin"], "groups": existing["groups"]});
    let new = json!({"admin": wanted["admin"], "groups": wanted["groups"]});
    merge_patch(&old, &new)
}
