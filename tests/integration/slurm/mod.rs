//! `regatta sbatch`, and the `srun` and `scontrol` that its scripts get.
//!
//! Where a test says that it is as in Slurm, its expectations were seen with Slurm 22.05.

mod cluster;
mod sbatch;
mod steps;

use serde_json::Value;

use crate::support::IMAGE;
use crate::support::project::Project;
use crate::support::server::Server;

/// Submits a script for `/bin/sh` with these options, and returns the job's id.
async fn sbatch(server: &Server, options: &str, body: &str) -> String {
    let project = Project::with(&[("job.sh", &format!("#!/bin/sh\n{body}\n"))]);
    let mut arguments = vec!["sbatch", "--image", IMAGE];
    arguments.extend(options.split_whitespace());
    arguments.push("job.sh");
    project
        .ok(server, &arguments)
        .await
        .stdout
        .trim()
        .to_owned()
}

/// Runs a script that has to succeed, and returns what it has printed.
async fn output_of(server: &Server, options: &str, body: &str) -> String {
    let id = sbatch(server, options, body).await;
    server.reaches(&id, "succeeded").await;
    server.log(&id, "task=node-0").await
}

async fn reason_codes(server: &Server, id: &str) -> Value {
    server.runs(id, "/outcome/reason/code").await
}
