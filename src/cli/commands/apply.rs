//! `regatta apply`, which makes a server's set-up match a file. What the file does not name is left
//! alone.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use regatta_client::{Client, Error};
use regatta_model::auth::NewGrant;
use regatta_model::problem::join_path;
use regatta_model::text::printable;
use reqwest::{Method, RequestBuilder};
use serde_json::{Map, Value, json};

use crate::cli::job_output::note_warnings;
use crate::cli::setup_file::{Base, SetupFile};
use crate::cli::table::cell;

/// A grant has no name. Two grants are the same if these fields are.
const GRANT_FIELDS: [&str; 4] = ["queue", "user", "group", "role"];

#[derive(clap::Args)]
pub struct Apply {
    /// Lists named clusters, pools, flavours, cohorts, queues, windows, volumes, users, grants and schedules. `-` reads stdin
    #[arg(short, long)]
    file: PathBuf,
    /// Show what would change, field by field, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Apply {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        // The file is checked whole before anything is sent, so that a slip in it changes nothing.
        let mut set_up = SetupFile::read(&self.file)?;
        let base = if set_up.concerns_scheduler() {
            Base::of_server(client).await?
        } else {
            Base::of_new_server()
        };
        let file_name = || self.file.display().to_string();
        let outcome = set_up.laid_over(&base).with_context(file_name)?;
        set_up.check_queue_names(&outcome).with_context(file_name)?;
        set_up.warn_of_slips(&outcome);
        // With parents first, no step on the way makes a cycle.
        set_up
            .cohorts
            .sort_by_cached_key(|cohort| cohort.lineage(&outcome.cohorts).len());

        // An item comes after those that it may refer to.
        for cluster in set_up.clusters {
            self.apply_item(client, "clusters", json!(cluster), cluster_patch)
                .await?;
        }
        for pool in set_up.pools {
            self.apply_item(client, "pools", json!(pool), merge_patch)
                .await?;
        }
        for flavour in set_up.flavours {
            self.apply_item(client, "flavours", json!(flavour), merge_patch)
                .await?;
        }
        for cohort in set_up.cohorts {
            self.apply_item(client, "cohorts", json!(cohort), merge_patch)
                .await?;
        }
        for queue in set_up.queues {
            let queue = queue.with_defaults();
            self.apply_item(client, "queues", json!(queue), merge_patch)
                .await?;
        }
        for window in set_up.windows {
            self.apply_item(client, "windows", json!(window), merge_patch)
                .await?;
        }
        for volume in set_up.volumes {
            self.apply_item(client, "volumes", json!(volume), merge_patch)
                .await?;
        }
        for user in set_up.users {
            let account = json!({
                "name": user.name,
                "kind": user.kind,
                "password": user.password,
                "admin": user.admin,
                "groups": user.groups,
            });
            self.apply_item(client, "users", account, user_patch)
                .await?;
        }
        self.apply_grants(client, set_up.grants).await?;
        for schedule in set_up.schedules {
            self.apply_item(client, "schedules", json!(schedule), schedule_patch)
                .await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// What applying does to an item.
#[derive(Clone, Copy)]
enum Outcome {
    Created,
    Updated,
    Unchanged,
}

impl Apply {
    /// Sends a request, unless this is a dry run, and says what it does.
    async fn carry_out(
        &self,
        client: &Client,
        request: Option<RequestBuilder>,
        item: &str,
        outcome: Outcome,
    ) -> anyhow::Result<()> {
        if let Some(request) = request.filter(|_| !self.dry_run) {
            let answer: Value = client
                .fetch(request)
                .await
                .with_context(|| item.to_owned())?;
            note_warnings(&answer);
        }
        let mood = if self.dry_run { "would be " } else { "" };
        let words = match outcome {
            Outcome::Created => format!("{mood}created"),
            Outcome::Updated => format!("{mood}updated"),
            Outcome::Unchanged => "unchanged".to_owned(),
        };
        Ok(writeln!(std::io::stdout(), "{item} {words}")?)
    }

    /// Creates the item, or else sends the patch that `make_patch` makes from the existing item and
    /// the wanted one.
    async fn apply_item(
        &self,
        client: &Client,
        route: &str,
        wanted: Value,
        make_patch: fn(&Value, &Value) -> Value,
    ) -> anyhow::Result<()> {
        let name = wanted["name"].as_str().unwrap_or_default();
        ensure!(!name.is_empty(), "each of the {route} needs a `name`");
        let item = format!("{route}/{name}");
        let existing: Value = match client.get(&[route, name]).await {
            Ok(existing) => existing,
            Err(Error::Refused(problem)) if problem.status == 404 => {
                let request = client.post(&[route]).json(&wanted);
                return self
                    .carry_out(client, Some(request), &item, Outcome::Created)
                    .await;
            }
            Err(error) => return Err(error.into()),
        };
        let patch = make_patch(&existing, &wanted);
        if patch == json!({}) {
            return self
                .carry_out(client, None, &item, Outcome::Unchanged)
                .await;
        }
        let request = client.request(Method::PATCH, &[route, name]).json(&patch);
        self.carry_out(client, Some(request), &item, Outcome::Updated)
            .await?;
        if self.dry_run {
            print_changes("", &existing, &patch)?;
        }
        Ok(())
    }

    /// Creates those of the grants that do not exist. A grant cannot be changed.
    async fn apply_grants(&self, client: &Client, grants: Vec<NewGrant>) -> anyhow::Result<()> {
        if grants.is_empty() {
            return Ok(());
        }
        let existing: Vec<Value> = client.list(&["grants"], &(), usize::MAX).await?;
        for grant in grants {
            let wanted = json!(grant);
            let grantee = grant.user.or(grant.group).unwrap_or_default();
            let item = format!("grants/{}/{grantee}/{}", grant.queue, grant.role);
            if existing.iter().any(|other| is_same_grant(other, &wanted)) {
                self.carry_out(client, None, &item, Outcome::Unchanged)
                    .await?;
            } else {
                let request = client.post(&["grants"]).json(&wanted);
                self.carry_out(client, Some(request), &item, Outcome::Created)
                    .await?;
            }
        }
        Ok(())
    }
}

/// Prints a line for each field that a merge patch changes.
fn print_changes(path: &str, old: &Value, patch: &Value) -> std::io::Result<()> {
    let Some(fields) = patch.as_object().filter(|fields| !fields.is_empty()) else {
        let change = match path {
            "kubeconfig" => "replaced".to_owned(),
            _ => format!("{} -> {}", cell(old), cell(patch)),
        };
        return writeln!(
            std::io::stdout(),
            "  {}",
            printable(&format!("{path}: {change}"))
        );
    };
    fields
        .iter()
        .try_for_each(|(key, change)| print_changes(&join_path(path, key), &old[key], change))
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

/// Leaves out what the server adds to a schedule.
fn schedule_patch(existing: &Value, wanted: &Value) -> Value {
    let mut old = existing.clone();
    if let Some(fields) = old.as_object_mut() {
        fields.retain(|key, _| !matches!(key.as_str(), "owner" | "next" | "ticks" | "createdAt"));
    }
    merge_patch(&old, wanted)
}
