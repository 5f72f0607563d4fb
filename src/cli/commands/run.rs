//! Making jobs from flags.

use std::process::ExitCode;

use regatta_client::Client;
use serde_json::{Map, Value, json};

use super::output::Output;
use super::{attachments, follow, pair, submit};

/// The server checks the values, so that they mean the same as in a file.
#[derive(clap::Args)]
pub struct Fields {
    #[arg(long)]
    image: Option<String>,
    #[arg(long)]
    name: Option<String>,
    #[arg(short, long)]
    queue: Option<String>,
    #[arg(long)]
    job_set: Option<String>,
    /// Such as pytorch, tensorflow or jax
    #[arg(long)]
    framework: Option<String>,
    /// How many pods
    #[arg(long)]
    replicas: Option<u32>,
    /// Make this many jobs, each with its own REGATTA_ARRAY_INDEX
    #[arg(long, value_name = "SIZE")]
    array: Option<u32>,
    /// Start only once this job has succeeded
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Mount a registered volume
    #[arg(short, long = "volume", value_name = "NAME=PATH", value_parser = pair)]
    volumes: Vec<(String, String)>,
    /// Give a port of the first pod a Service
    #[arg(short, long = "port")]
    ports: Vec<u16>,
    /// Send a file or folder with the job, into its working directory
    #[arg(long = "file", value_name = "PATH[:DESTINATION]")]
    files: Vec<String>,
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// Set a variable from a stored secret
    #[arg(long = "secret", value_name = "VARIABLE=SECRET", value_parser = pair)]
    secrets: Vec<(String, String)>,
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    #[arg(long)]
    cpu: Option<String>,
    /// Such as 16Gi
    #[arg(long)]
    memory: Option<String>,
    #[arg(long)]
    gpu: Option<String>,
    /// A named size, in place of --cpu, --memory and --gpu
    #[arg(long)]
    flavour: Option<String>,
    /// An integer, or very-low, low, normal, high or very-high
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<String>,
    /// Such as 90m
    #[arg(long)]
    timeout: Option<String>,
    /// How often to start it again if it fails
    #[arg(long)]
    retries: Option<u16>,
    #[arg(long, value_name = "FOLDER")]
    working_dir: Option<String>,
    /// The program and its arguments. One argument with spaces in it is run by a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Fields {
    pub fn to_json(&self) -> anyhow::Result<Value> {
        let map = |pairs: &[(String, String)]| {
            Map::from_iter(
                pairs
                    .iter()
                    .map(|(key, value)| (key.clone(), value.as_str().into())),
            )
        };
        let command = match self.command.as_slice() {
            [line] if line.contains(char::is_whitespace) => json!(line),
            words => json!(words),
        };
        Ok(without_blanks(json!({
            "image": self.image,
            "name": self.name,
            "queue": self.queue,
            "jobSet": self.job_set,
            "framework": self.framework,
            "replicas": self.replicas,
            "array": self.array,
            "dependsOn": self.after,
            "volumes": Vec::from_iter(self.volumes.iter().map(|(name, path)| json!({"name": name, "path": path}))),
            "ports": Vec::from_iter(self.ports.iter().map(|port| json!({"port": port}))),
            "command": command,
            "files": attachments::read(&self.files)?,
            "env": map(&self.env),
            "secrets": Vec::from_iter(self.secrets.iter().map(|(variable, name)| json!({"name": name, "env": variable}))),
            "labels": map(&self.labels),
            "resources": without_blanks(json!({"cpu": self.cpu, "memory": self.memory, "gpu": self.gpu})),
            "flavour": self.flavour,
            "priority": self.priority,
            "timeout": self.timeout,
            "retry": without_blanks(json!({"limit": self.retries})),
            "workingDir": self.working_dir,
        })))
    }
}

/// In a rerun, a null would remove what the flags did not mention.
pub fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!({}) && *value != json!([]));
    }
    object
}

#[derive(clap::Args)]
pub struct Run {
    /// Print the job's id and return at once
    #[arg(short, long)]
    detach: bool,
    /// Print the Kubernetes objects instead of running anything
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fields: Fields,
}

impl Run {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let request = client
            .post(&["jobs"])
            .query(&[("dryRun", self.dry_run)])
            .json(&self.fields.to_json()?);
        let answer: Value = client.fetch(request).await?;
        if self.dry_run {
            submit::print_dry_run(&answer, &self.output)
        } else if self.detach || self.fields.array.is_some() {
            submit::print_submitted(&answer, &self.output)
        } else {
            follow::attend(client, &answer).await
        }
    }
}

#[derive(clap::Args)]
pub struct Rerun {
    id: String,
    /// Show the new job's output, and exit with its exit code
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fields: Fields,
}

impl Rerun {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let job: Value = client
            .fetch(
                client
                    .post(&["jobs", &self.id, "rerun"])
                    .json(&self.fields.to_json()?),
            )
            .await?;
        if self.follow {
            follow::attend(client, &job).await
        } else {
            submit::print_submitted(&job, &self.output)
        }
    }
}
