//! Makes a server's set-up match a file. What the file does not name is left alone.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use regatta_client::{Client, Error};
use regatta_model::auth::{NewGrant, NewUser};
use regatta_model::cluster::ClusterSettings;
use regatta_model::input;
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{Flavour, Pool, Queue};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::submit;

#[derive(clap::Args)]
pub struct Apply {
    /// Lists named clusters, pools, flavours, queues, volumes, users and grants. `-` reads stdin
    #[arg(short, long)]
    file: PathBuf,
}

/// Read whole before anything is sent, so that a misspelt field changes nothing.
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
        let node = input::parse_one(&submit::read(&self.file)?)
            .map_err(|error| anyhow!("{}: {error}", self.file.display()))?;
        let set_up: SetUp =
            input::decode(&node).with_context(|| self.file.display().to_string())?;
        for cluster in set_up.clusters {
            // The rest of the answer is status. A kubeconfig is never shown, and so is always sent.
            let settled = json!(cluster);
            let patch_for = |existing: &Value| {
                let fields = settled
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, value)| **value != "" && existing[*key] != **value);
                Value::Object(
                    fields
                        .map(|(key, value)| (key.clone(), patch_between(&existing[key], value)))
                        .collect(),
                )
            };
            converge(client, "clusters", &settled, patch_for).await?;
        }
        let queues = Vec::from_iter(set_up.queues.into_iter().map(Queue::with_defaults));
        for (route, items) in [
            ("pools", json!(set_up.pools)),
            ("flavours", json!(set_up.flavours)),
            ("queues", json!(queues)),
            ("volumes", json!(set_up.volumes)),
        ] {
            for item in items.as_array().into_iter().flatten() {
                converge(client, route, item, |existing| {
                    patch_between(existing, item)
                })
                .await?;
            }
        }
        for user in set_up.users {
            // A password only starts an account off, so that applying the file again does not undo its owner's choice.
            let whole = json!({"name": user.name, "kind": user.kind, "password": user.password, "admin": user.admin, "groups": user.groups});
            let changeable =
                |account: &Value| json!({"admin": account["admin"], "groups": account["groups"]});
            converge(client, "users", &whole, |existing| {
                patch_between(&changeable(existing), &changeable(&whole))
            })
            .await?;
        }
        let existing: Vec<Value> = if set_up.grants.is_empty() {
            Vec::new()
        } else {
            client.list(&["grants"], &(), usize::MAX).await?
        };
        for grant in set_up.grants {
            let (wanted, name) = (
                json!(grant),
                format!(
                    "{}/{}/{}",
                    grant.queue,
                    grant.user.or(grant.group).unwrap_or_default(),
                    grant.role
                ),
            );
            let is_there = existing.iter().any(|other| {
                ["queue", "user", "group", "role"]
                    .iter()
                    .all(|field| other[field] == wanted[field])
            });
            if !is_there {
                client
                    .send(client.post(&["grants"]).json(&wanted))
                    .await
                    .with_context(|| format!("grants/{name}"))?;
            }
            say(
                "grants",
                &name,
                if is_there { "unchanged" } else { "created" },
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn say(route: &str, name: &str, what: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{route}/{name} {what}")
}

async fn converge(
    client: &Client,
    route: &str,
    wanted: &Value,
    patch_for: impl Fn(&Value) -> Value,
) -> anyhow::Result<()> {
    let name = wanted["name"]
        .as_str()
        .filter(|name| !name.is_empty())
        .with_context(|| format!("each of the {route} needs a `name`"))?;
    let (request, what) = match client
        .get(&[route, name])
        .await
        .map(|existing| patch_for(&existing))
    {
        Ok(patch) if patch == json!({}) => return Ok(say(route, name, "unchanged")?),
        Ok(patch) => (
            client.request(Method::PATCH, &[route, name]).json(&patch),
            "updated",
        ),
        Err(Error::Refused(problem)) if problem.status == 404 => {
            (client.post(&[route]).json(wanted), "created")
        }
        Err(error) => return Err(error.into()),
    };
    client
        .send(request)
        .await
        .with_context(|| format!("{route}/{name}"))?;
    Ok(say(route, name, what)?)
}

/// The merge patch that turns `old` into `new`.
fn patch_between(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    let differing = old_fields
        .keys()
        .chain(new_fields.keys())
        .filter(|key| old[key] != new[key]);
    differing
        .map(|key| (key.clone(), patch_between(&old[key], &new[key])))
        .collect()
}
