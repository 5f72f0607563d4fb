//! The commands that talk to a server. Results go to stdout, and everything else to stderr.
//!
//! Each file in `commands/` holds the arguments and the steps of one command, or of a few that
//! belong together. What several commands share is in the modules beside that folder, and those
//! never import a command.

mod arguments;
mod attachments;
mod code;
mod commands;
mod curves;
mod examples;
mod fetching;
mod follow;
mod git;
mod hashing;
mod input;
mod job_fields;
mod job_names;
mod job_output;
mod job_set;
mod output;
mod progress;
mod project;
mod saved_logins;
mod session;
mod setup_file;
mod slurm;
mod table;
mod trace;
mod waiting;

use std::process::ExitCode;

use clap::Subcommand;
use commands::jobs::JobAction;
use commands::{
    apply, clusters, cp, exec, health, job_sets, jobs, login, logs, metrics, notify, outputs,
    port_forward, queues, run, sbatch, setup, show, simulate, stats, submit, usage, wait, why,
};
pub use examples::with_examples;
pub use saved_logins::SavedLogins;

#[derive(Subcommand)]
pub enum Command {
    /// Log in to a server and remember the token
    Login(login::Login),
    /// Revoke and forget the token
    Logout,
    /// Show who you are, on which server, and with which roles
    Whoami(output::Output),
    /// Change your password
    Passwd,
    /// Show or change where your notifications go
    Notify(notify::Notify),
    /// Run a command as a job, show its output, and exit with its exit code
    Run(Box<run::Run>),
    /// Submit the jobs in a YAML or JSON file
    Submit(Box<submit::Submit>),
    /// Submit a Slurm script
    Sbatch(sbatch::Sbatch),
    /// List jobs, newest first
    List(show::List),
    /// Show a job with its tasks and events
    Get(show::Get),
    /// Print a job's log
    Logs(logs::Logs),
    /// Run a command in a running job, or open a shell there
    Exec(exec::Exec),
    /// Lead ports of this machine to ports of a running job
    PortForward(port_forward::PortForward),
    /// Copy a file or folder out of a running job, or into it
    Cp(cp::Cp),
    /// Show how much CPU, memory and GPU a job's tasks use
    Stats(stats::Stats),
    /// Show the metrics that a job has printed, or compare those of a set
    Metrics(metrics::Metrics),
    /// End the hold of failed jobs, so that they fail or retry as they would have
    Release(jobs::Ids),
    /// List the files that a job has stored
    Outputs(outputs::Outputs),
    /// Download a job's outputs, checkpoints or code
    Download(outputs::Download),
    /// Wait for jobs to end, and exit with the code of the first that did not succeed
    Wait(wait::Wait),
    /// Change a job's priority, labels, annotations, timeout or queue
    Update(jobs::Update),
    /// Cancel jobs
    Cancel(jobs::Cancel),
    /// Submit a job again, with changes if any are given
    Rerun(Box<run::Rerun>),
    /// Delete jobs that have ended, with their logs
    Delete(jobs::Ids),
    /// Say why a job waits, or why it ended as it did
    Why(why::Why),
    /// Take jobs off the cluster and out of their queues until they are resumed
    Suspend(jobs::Stop),
    /// Send suspended jobs back to their queues
    Resume(jobs::Ids),
    /// Stop running jobs and send them back to their queues
    Preempt(jobs::Stop),
    /// Count, watch, cancel, reprioritise or rerun a set of jobs
    #[command(subcommand, alias = "jobsets")]
    Jobset(job_sets::Action),
    /// Report CPU-, memory- and GPU-hours
    Usage(usage::Usage),
    /// Say whether the server can do its work, and exit with 1 if it cannot
    Health(health::Health),
    /// Make clusters, queues, cohorts, users and the rest of the set-up match a file
    Apply(apply::Apply),
    /// Replay a trace or the server's history under a set-up, and report the waits
    Simulate(simulate::Simulate),
    /// Manage jobs that are submitted at the times of a cron line
    #[command(subcommand, alias = "schedules")]
    Schedule(setup::Action),
    /// Manage queues
    #[command(subcommand, alias = "queues")]
    Queue(queues::Action),
    /// Manage the groups of queues that share their quota
    #[command(subcommand, alias = "cohorts")]
    Cohort(setup::Action),
    /// Manage maintenance windows
    #[command(subcommand, alias = "windows")]
    Window(setup::Action),
    /// Manage pools of nodes
    #[command(subcommand, alias = "pools")]
    Pool(setup::Action),
    /// Manage named sizes
    #[command(subcommand, alias = "flavours")]
    Flavour(setup::Action),
    /// Manage registered volumes
    #[command(subcommand, alias = "volumes")]
    Volume(setup::Action),
    /// Manage accounts
    #[command(subcommand, alias = "users")]
    User(setup::Action),
    /// Manage roles on queues
    #[command(subcommand, alias = "grants")]
    Grant(setup::Action),
    /// Manage your API tokens
    #[command(subcommand, alias = "tokens")]
    Token(setup::Action),
    /// Manage your stored secrets
    #[command(subcommand, alias = "secrets")]
    Secret(setup::Action),
    /// Manage your webhooks
    #[command(subcommand, alias = "webhooks")]
    Webhook(setup::Action),
    /// Manage clusters, and see their health and nodes
    #[command(subcommand, alias = "clusters")]
    Cluster(clusters::Action),
}

impl Command {
    /// Returns the arguments that name jobs.
    fn job_references(&mut self) -> Vec<&mut String> {
        match self {
            Self::Run(command) => command.fields.job_references(),
            Self::Rerun(command) => {
                let mut references = command.fields.job_references();
                references.push(&mut command.id);
                references
            }
            Self::Get(show::Get { id, .. })
            | Self::Exec(exec::Exec { id, .. })
            | Self::PortForward(port_forward::PortForward { id, .. })
            | Self::Stats(stats::Stats { id, .. })
            | Self::Update(jobs::Update { id, .. })
            | Self::Why(why::Why { id, .. }) => vec![id],
            Self::Logs(logs::Logs { id, .. }) | Self::Metrics(metrics::Metrics { id, .. }) => {
                id.iter_mut().collect()
            }
            Self::Outputs(outputs::Outputs { which, .. })
            | Self::Download(outputs::Download { which, .. }) => vec![&mut which.id],
            Self::Wait(command) => command.ids.iter_mut().collect(),
            Self::Release(ids)
            | Self::Delete(ids)
            | Self::Resume(ids)
            | Self::Cancel(jobs::Cancel { ids, .. })
            | Self::Suspend(jobs::Stop { ids, .. })
            | Self::Preempt(jobs::Stop { ids, .. }) => ids.ids.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    pub async fn run(mut self) -> anyhow::Result<ExitCode> {
        let client = &saved_logins::client_from_environment()?;
        // All are resolved first, so that an ambiguous one leaves every job as it is.
        for reference in self.job_references() {
            job_names::resolve(client, reference).await?;
        }
        match self {
            Self::Login(command) => command.run(client).await,
            Self::Logout => login::logout(client).await,
            Self::Whoami(output) => login::whoami(client, &output).await,
            Self::Notify(command) => command.run(client).await,
            Self::Passwd => login::change_password(client).await,
            Self::Run(command) => command.run(client).await,
            Self::Submit(command) => command.run(client).await,
            Self::Sbatch(command) => command.run(client).await,
            Self::List(command) => command.run(client).await,
            Self::Get(command) => command.run(client).await,
            Self::Logs(command) => command.run(client).await,
            Self::Exec(command) => command.run(client).await,
            Self::PortForward(command) => command.run(client).await,
            Self::Cp(command) => command.run(client).await,
            Self::Stats(command) => command.run(client).await,
            Self::Metrics(command) => command.run(client).await,
            Self::Release(ids) => ids.act(client, JobAction::Release).await,
            Self::Outputs(command) => command.run(client).await,
            Self::Download(command) => command.run(client).await,
            Self::Wait(command) => command.run(client).await,
            Self::Update(command) => command.run(client).await,
            Self::Cancel(command) => command.run(client).await,
            Self::Rerun(command) => command.run(client).await,
            Self::Delete(ids) => ids.delete(client).await,
            Self::Why(command) => command.run(client).await,
            Self::Suspend(ids) => ids.act(client, JobAction::Suspend).await,
            Self::Resume(ids) => ids.act(client, JobAction::Resume).await,
            Self::Preempt(ids) => ids.act(client, JobAction::Preempt).await,
            Self::Jobset(action) => action.run(client).await,
            Self::Usage(command) => command.run(client).await,
            Self::Health(command) => command.run(client).await,
            Self::Apply(command) => command.run(client).await,
            Self::Schedule(action) => action.run(client, &setup::SCHEDULES).await,
            Self::Simulate(command) => command.run(client).await,
            Self::Queue(action) => action.run(client).await,
            Self::Cohort(action) => action.run(client, &setup::COHORTS).await,
            Self::Window(action) => action.run(client, &setup::WINDOWS).await,
            Self::Pool(action) => action.run(client, &setup::POOLS).await,
            Self::Flavour(action) => action.run(client, &setup::FLAVOURS).await,
            Self::Volume(action) => action.run(client, &setup::VOLUMES).await,
            Self::User(action) => action.run(client, &setup::USERS).await,
            Self::Grant(action) => action.run(client, &setup::GRANTS).await,
            Self::Token(action) => action.run(client, &setup::TOKENS).await,
            Self::Secret(action) => action.run(client, &setup::SECRETS).await,
            Self::Webhook(action) => action.run(client, &setup::WEBHOOKS).await,
            Self::Cluster(action) => action.run(client).await,
        }
    }
}
