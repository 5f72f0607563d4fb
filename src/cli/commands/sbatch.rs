//! `regatta sbatch`, which submits a Slurm script.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{CommandFactory, Parser, ValueEnum};
use regatta_client::Client;
use regatta_model::job::Job;
use regatta_model::job::spec::{Condition, Dependency, SLURM};
use regatta_model::names;
use regatta_model::queue::{DEFAULT_QUEUE, Queue};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::code::{self, Sending};
use crate::cli::input::read_file;
use crate::cli::job_fields::JobFlags;
use crate::cli::job_names;
use crate::cli::job_output::{print_dry_run, print_submitted};
use crate::cli::job_set::JobSetName;
use crate::cli::output::{Format, Output, note};
use crate::cli::project;
use crate::cli::slurm::script::Script;
use crate::cli::slurm::translation::Translation;
use crate::cli::slurm::values::Awaited;
use crate::cli::slurm::{self, Directive};
use crate::cli::waiting::{exit_code, exit_code_of_set, wait_for_job, wait_for_job_set};

const HELP: &str = "\
It takes the options of Slurm's sbatch, which win over the script's #SBATCH lines. It also takes
--dry-run, -o json, -o yaml, and the long flags of `regatta run`, such as --image, --code, --outputs,
--checkpoints, --volume and --env. Each option that is not honoured is named in a warning.";

#[derive(clap::Args)]
#[command(override_usage = "regatta sbatch [OPTIONS] SCRIPT [ARGUMENTS]...", after_help = HELP)]
pub struct Sbatch {
    /// Options, the script, and its arguments. Without a script or --wrap, it reads stdin
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

/// The flags that are Regatta's own.
#[derive(Parser)]
#[command(no_binary_name = true, name = "regatta sbatch")]
struct OwnFlags {
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    job: JobFlags,
}

/// The command line, sorted out by Slurm's rules, since those differ from clap's.
struct Arguments {
    directives: Vec<Directive>,
    own: OwnFlags,
    wrapped: Option<String>,
    /// The script, and its arguments.
    operands: Vec<String>,
}

impl Arguments {
    fn read(words: &[String]) -> anyhow::Result<Self> {
        let mut own_options = String::new();
        for flag in OwnFlags::command().get_arguments() {
            if let Some(name) = flag.get_long().filter(|name| *name != "framework") {
                let mark = if flag.get_action().takes_values() {
                    "="
                } else {
                    ""
                };
                own_options += &format!(" {name}{mark}");
            }
        }
        let table = slurm::table(&own_options);
        let of_slurm = slurm::table("").names();
        let (options, operands) = table
            .read(words)
            .map_err(|mistake| anyhow!(slurm::describe(mistake, &table)))?;

        let mut directives = Vec::new();
        let mut own_words = Vec::new();
        let mut wrapped = None;
        for option in options {
            let name = option.name.as_str();
            let is_format = name == "output" && Format::from_str(option.text(), false).is_ok();
            if matches!(name, "help" | "usage" | "version") {
                bail!("nothing is submitted with --{name}; see `regatta help sbatch`");
            } else if name == "wrap" {
                wrapped = option.value;
            } else if of_slurm.contains(&name) && !is_format {
                directives.push(Directive { line: None, option });
            } else {
                let value = option.value.as_ref().map(|value| format!("={value}"));
                own_words.push(format!("--{name}{}", value.unwrap_or_default()));
            }
        }
        Ok(Self {
            directives,
            own: OwnFlags::parse_from(own_words),
            wrapped,
            operands: operands.to_vec(),
        })
    }

    /// Returns the script, and the name that Slurm would give its job.
    fn script(&self) -> anyhow::Result<(Script, String)> {
        if let Some(command) = &self.wrapped {
            ensure!(self.operands.is_empty(), "give either --wrap or a script");
            let script = Script::read(format!("#!/bin/sh\n{command}\n").as_bytes())?;
            return Ok((script, "wrap".to_owned()));
        }
        let path = Path::new(self.operands.first().map_or("-", String::as_str));
        let script = Script::read(&read_file(path)?).with_context(|| path.display().to_string())?;
        let name = path.file_name().filter(|name| *name != "-");
        Ok((
            script,
            name.map_or("sbatch".to_owned(), |name| name.display().to_string()),
        ))
    }
}

impl Sbatch {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let arguments = Arguments::read(&self.words)?;
        let (script, default_name) = arguments.script()?;
        let mut translation = Translation::of(&[script.directives, arguments.directives].concat())?;
        let flags = arguments.own.job.to_json()?;
        let defaults = project::defaults()?.unwrap_or(json!({}));
        let is_dry_run = arguments.own.dry_run || translation.is_dry_run;

        if !translation.pool_wishes.is_empty() || translation.fields["queue"].is_string() {
            let named =
                [&flags, &translation.fields, &defaults].map(|fields| fields["queue"].as_str());
            let pools = pools_of(client, named.into_iter().flatten().next()).await?;
            translation.pick_pool(&pools);
        }
        let mut fields = translation.fields;
        fields["framework"] = SLURM.into();
        fields["command"] = script.text.into();
        if let [_script, own @ ..] = &arguments.operands[..]
            && !own.is_empty()
        {
            fields["slurm"]["arguments"] = json!(own);
        }
        let mut spec = json!({"name": default_name});
        for layer in [&defaults, &fields, &flags] {
            spec = project::overlaid(&spec, layer)?;
        }
        add_dependencies(client, &mut spec, translation.awaited).await?;

        for warning in translation.warnings.iter().chain(&script.warnings) {
            note(format!("warning: {warning}"));
        }
        if spec["code"].is_null() && spec["volumes"].is_null() && arguments.wrapped.is_none() {
            note(
                "the script runs in a container, without this machine's paths; `--code .` sends this folder",
            );
        }
        code::send_all(
            client,
            std::slice::from_mut(&mut spec),
            Sending::of(is_dry_run),
        )
        .await?;
        let request = client.post(&["jobs"]).query(&[("dryRun", is_dry_run)]);
        let answer: Value = client.fetch(request.json(&spec)).await?;
        if is_dry_run {
            print_dry_run(&answer, &arguments.own.output)?;
            return Ok(ExitCode::SUCCESS);
        }
        print_submitted(&answer, &arguments.own.output)?;
        if translation.waits {
            return wait(client, Job::deserialize(&answer)?).await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Without a name, this looks at the queue `default`, or at the only one that the caller has.
async fn pools_of(client: &Client, queue: Option<&str>) -> anyhow::Result<Vec<String>> {
    let queue: Option<Queue> = match queue {
        Some(name) => client
            .get(&["queues", name])
            .await
            .context("a partition is a queue here; name one with --partition")?,
        None => {
            let all: Vec<Queue> = client.list(&["queues"], &(), usize::MAX).await?;
            let is_only = all.len() == 1;
            all.into_iter()
                .find(|queue| is_only || queue.name == DEFAULT_QUEUE)
        }
    };
    let allotments = queue.into_iter().flat_map(|queue| queue.pools);
    Ok(allotments.map(|allotment| allotment.pool).collect())
}

async fn add_dependencies(
    client: &Client,
    spec: &mut Value,
    awaited: Vec<Awaited>,
) -> anyhow::Result<()> {
    let mut dependencies =
        Option::<Vec<Dependency>>::deserialize(&spec["dependsOn"])?.unwrap_or_default();
    for one in awaited {
        match one {
            Awaited::Job { mut id, when } => {
                job_names::resolve(client, &mut id).await?;
                let job: Job = client.get(&["jobs", &id]).await.context("--dependency")?;
                let mut dependency = Dependency {
                    when: Some(when),
                    ..Dependency::default()
                };
                match job.array_that_it_leads() {
                    Some(_) => dependency.array = Some(id),
                    None => dependency.job = Some(id),
                }
                dependencies.push(dependency);
            }
            Awaited::Namesakes => dependencies
                .extend(namesakes(client, spec["name"].as_str().unwrap_or_default()).await?),
        }
    }
    spec["dependsOn"] = json!(dependencies);
    Ok(())
}

/// Returns a dependency on each of the caller's jobs of this name that has not ended.
async fn namesakes(client: &Client, name: &str) -> anyhow::Result<Vec<Dependency>> {
    let caller: Value = client.get(&["me"]).await?;
    let filter = [
        ("owner", caller["name"].as_str().unwrap_or_default()),
        ("name", name),
        ("state", "queued,starting,running,stopping,suspended"),
    ];
    let mut jobs: Vec<Job> = client.list(&["jobs"], &filter, usize::MAX).await?;
    jobs.retain(|job| match &job.array {
        Some(_) => names::without_number(&job.name) == Some(name),
        None => job.name == name,
    });
    let on_end = |job: Job| Dependency {
        job: Some(job.id),
        when: Some(Condition::Ended),
        ..Dependency::default()
    };
    Ok(jobs.into_iter().map(on_end).collect())
}

async fn wait(client: &Client, job: Job) -> anyhow::Result<ExitCode> {
    if let Some(array) = &job.array {
        let set = wait_for_job_set(
            client,
            JobSetName {
                name: &array.job_set,
                owner: None,
            },
        )
        .await?;
        return Ok(exit_code_of_set(&set));
    }
    let ended = Job::deserialize(wait_for_job(client, &job.id, "").await?)?;
    Ok(ExitCode::from(exit_code(ended.state, ended.exit_code)))
}
