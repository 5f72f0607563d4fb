//! The flags that describe a job, for `run`, `submit`, `sbatch`, `rerun` and `jobset rerun`.

use std::convert::Infallible;

use anyhow::ensure;
use regatta_model::job::spec::Input;
use serde_json::{Map, Value, json};

use super::arguments::{KeyValue, key_value};
use super::attachments;

#[derive(clap::Args)]
pub struct JobFields {
    #[command(flatten)]
    flags: JobFlags,
    /// The program and its arguments. One argument with spaces in it is run by a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

/// The server checks the values, so that they mean the same as in a file.
#[derive(clap::Args)]
pub struct JobFlags {
    /// The container image, such as python:3.12
    #[arg(long)]
    image: Option<String>,
    /// A name by which you can find the job again
    #[arg(long)]
    name: Option<String>,
    /// Where the job waits [default: `default`, or the only queue that you may submit to]
    #[arg(short, long)]
    queue: Option<String>,
    /// Run only in this pool of the queue
    #[arg(long)]
    pool: Option<String>,
    /// Put the job in a set of this name, to watch or cancel it with others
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
    /// Make a job for every combination of these values, each with its own in its variables
    #[arg(long, value_name = "NAME=VALUE,VALUE...", value_parser = key_value, conflicts_with = "array")]
    grid: Vec<KeyValue>,
    /// Run at most this many jobs of the array or the grid at once
    #[arg(long, value_name = "JOBS")]
    parallelism: Option<u32>,
    /// Start only once this job has succeeded
    #[arg(long, value_name = "ID")]
    after: Vec<String>,
    /// Start only once all jobs of this job's array have succeeded
    #[arg(long, value_name = "ID")]
    after_array: Vec<String>,
    /// Start only once all jobs that are now in this set of yours have succeeded
    #[arg(long, value_name = "NAME")]
    after_set: Vec<String>,
    /// Mount a registered volume
    #[arg(short, long = "volume", value_name = "NAME=PATH", value_parser = key_value)]
    volumes: Vec<KeyValue>,
    /// Give a port of the first pod a Service
    #[arg(short, long = "port")]
    ports: Vec<u16>,
    /// Send a file or folder with the job, into its working directory
    #[arg(long = "file", value_name = "PATH[:DESTINATION]")]
    files: Vec<String>,
    /// Send a folder of code, in which the job starts
    #[arg(long, value_name = "FOLDER")]
    code: Option<String>,
    /// A shell script to run before the command, in each pod
    #[arg(long, value_name = "SCRIPT")]
    setup: Option<String>,
    /// Keep these files and folders of the working directory
    #[arg(long, value_name = "PATTERN")]
    outputs: Vec<String>,
    /// Carry $REGATTA_CHECKPOINT_DIR over to the job's next run
    #[arg(long)]
    checkpoints: bool,
    /// Keep the pods for a shell for this long if it fails, such as 30m
    #[arg(long, value_name = "TIME")]
    hold_on_failure: Option<String>,
    /// Fail it once nothing has been printed or saved for this long, such as 20m
    #[arg(long, value_name = "TIME")]
    stall: Option<String>,
    /// Send SIGUSR1 this long before the timeout, such as 5m
    #[arg(long, value_name = "TIME")]
    warn: Option<String>,
    /// Send you a message on these occasions: any of start, end, fail, stall, hold and budget, or none
    #[arg(long, value_name = "OCCASIONS")]
    notify: Option<String>,
    /// Read this metric from the log, as in `loss=0.3`
    #[arg(long = "metric", value_name = "NAME", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Start the command without Regatta's agent
    #[arg(long)]
    no_agent: bool,
    /// Wait for another job, and put its outputs in the working directory
    #[arg(long = "input", value_name = "ID[:FOLDER]", value_parser = input)]
    inputs: Vec<Input>,
    /// Set a variable. With only a name, it gets the value that it has here
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<KeyValue>,
    /// Set a variable from a stored secret
    #[arg(long = "secret", value_name = "VARIABLE=SECRET", value_parser = key_value)]
    secrets: Vec<KeyValue>,
    /// Attach a label, by which lists and usage can be filtered
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = key_value)]
    labels: Vec<KeyValue>,
    /// CPUs for each pod, such as 4 or 500m
    #[arg(long)]
    cpu: Option<String>,
    /// Memory for each pod, such as 16Gi
    #[arg(long)]
    memory: Option<String>,
    /// GPUs for each pod
    #[arg(long)]
    gpu: Option<String>,
    /// A named size, in place of --cpu, --memory and --gpu
    #[arg(long)]
    flavour: Option<String>,
    /// An integer, or very-low, low, normal, high or very-high
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<String>,
    /// The longest that one run may take, such as 90m
    #[arg(long)]
    timeout: Option<String>,
    /// How often it waits again after its timeout
    #[arg(long, value_name = "TIMES")]
    requeue_on_timeout: Option<u16>,
    /// Do not start it before this RFC 3339 time
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// How often to start it again if it fails
    #[arg(long)]
    retries: Option<u16>,
    /// The absolute path at which the command starts
    #[arg(long, value_name = "FOLDER")]
    working_dir: Option<String>,
}

impl JobFields {
    pub fn job_references(&mut self) -> Vec<&mut String> {
        let JobFlags {
            after,
            after_array,
            inputs,
            ..
        } = &mut self.flags;
        let of_inputs = inputs.iter_mut().map(|input| &mut input.job);
        after
            .iter_mut()
            .chain(after_array)
            .chain(of_inputs)
            .collect()
    }

    /// The job's spec, with only the fields that were given. This reads the attached files.
    pub fn to_json(&self) -> anyhow::Result<Value> {
        let command = match self.command.as_slice() {
            [script] if script.contains(char::is_whitespace) => json!(script),
            words => json!(words),
        };
        let mut fields = self.flags.to_json()?;
        fields["command"] = command;
        Ok(without_blanks(fields))
    }
}

impl JobFlags {
    fn array(&self) -> anyhow::Result<Value> {
        let mut grid = Map::new();
        for KeyValue { key, value } in &self.grid {
            let values: Vec<&str> = value.split(',').map(str::trim).collect();
            ensure!(
                !values.contains(&""),
                "--grid {key}={value} has an empty value"
            );
            let earlier = grid.insert(key.clone(), json!(values));
            ensure!(
                earlier.is_none(),
                "--grid names {key} twice; list its values with commas"
            );
        }
        // The nulls remove a file's array of another kind.
        let mut array = match self.array {
            Some(size) => json!({"size": size, "parameters": null, "grid": null}),
            None if grid.is_empty() => json!({}),
            None => json!({"size": null, "parameters": null, "grid": grid}),
        };
        if let Some(limit) = self.parallelism {
            array["parallelism"] = limit.into();
        }
        Ok(array)
    }

    fn dependencies(&self) -> Vec<Value> {
        let jobs = self.after.iter().map(|id| json!({"job": id}));
        let arrays = self.after_array.iter().map(|id| json!({"array": id}));
        let sets = self.after_set.iter().map(|name| json!({"jobSet": name}));
        jobs.chain(arrays).chain(sets).collect()
    }

    pub fn to_json(&self) -> anyhow::Result<Value> {
        let volumes: Vec<Value> = self
            .volumes
            .iter()
            .map(|volume| json!({"name": volume.key, "path": volume.value}))
            .collect();
        let ports: Vec<Value> = self
            .ports
            .iter()
            .map(|port| json!({"port": port}))
            .collect();
        let secrets: Vec<Value> = self
            .secrets
            .iter()
            .map(|secret| json!({"name": secret.value, "env": secret.key}))
            .collect();
        let files = attachments::read(&self.files)?;
        let resources = json!({"cpu": self.cpu, "memory": self.memory, "gpu": self.gpu});
        let retry = json!({"limit": self.retries});

        Ok(without_blanks(json!({
            "image": self.image,
            "name": self.name,
            "queue": self.queue,
            "pool": self.pool,
            "jobSet": self.job_set,
            "framework": self.framework,
            "replicas": self.replicas,
            "array": self.array()?,
            "dependsOn": self.dependencies(),
            "volumes": volumes,
            "ports": ports,
            "code": self.code,
            "setup": self.setup,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "checkpoints": self.checkpoints.then_some(true),
            "agent": self.no_agent.then_some(false),
            "holdOnFailure": self.hold_on_failure,
            "stall": without_blanks(json!({"after": self.stall})),
            "notify": self.notify.as_deref().map(|list| json!({"when": occasions(list)})),
            "metrics": self.metrics,
            "files": files,
            "env": to_object(&self.env),
            "secrets": secrets,
            "labels": to_object(&self.labels),
            "resources": without_blanks(resources),
            "flavour": self.flavour,
            "priority": self.priority,
            "timeout": self.timeout,
            "warn": without_blanks(json!({"before": self.warn})),
            "requeueOnTimeout": self.requeue_on_timeout,
            "notBefore": self.not_before,
            "retry": without_blanks(retry),
            "workingDir": self.working_dir,
        })))
    }
}

/// Splits a list such as `end,fail`. The server checks the words.
pub fn occasions(list: &str) -> Vec<&str> {
    list.split(',')
        .map(str::trim)
        .filter(|word| *word != "none")
        .collect()
}

fn input(text: &str) -> Result<Input, Infallible> {
    let (job, path) = match text.split_once(':') {
        Some((job, path)) => (job, Some(path.trim_end_matches('/').to_owned())),
        None => (text, None),
    };
    Ok(Input {
        job: job.to_owned(),
        path,
    })
}

fn variable(text: &str) -> Result<KeyValue, String> {
    if text.contains('=') {
        return key_value(text);
    }
    let value =
        std::env::var(text).map_err(|_| format!("{text} is not set here; write NAME=VALUE"))?;
    Ok(KeyValue {
        key: text.to_owned(),
        value,
    })
}

fn to_object(pairs: &[KeyValue]) -> Map<String, Value> {
    pairs
        .iter()
        .map(|pair| (pair.key.clone(), json!(pair.value)))
        .collect()
}

/// Drops the object's null and empty fields. In a rerun or an update, such a field would remove
/// something that the flags did not mention.
pub fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !is_blank(value));
    }
    object
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}
