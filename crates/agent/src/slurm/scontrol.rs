//! The parts of `scontrol` that scripts use from inside a job.

use std::env;
use std::io::{self, Write};

use super::hostlist;
use crate::peers::variable;
use crate::supervisor::{REQUEUE_SIGNAL, SUPERVISOR_VARIABLE};
use crate::system;

pub fn run(arguments: &[String]) -> Result<u8, String> {
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let own_nodes = env::var("SLURM_NODELIST").unwrap_or_default();
    let text = match words[..] {
        ["show", "hostname" | "hostnames"] => hostlist::expand(&own_nodes)?.join("\n"),
        ["show", "hostname" | "hostnames", list] => hostlist::expand(list)?.join("\n"),
        ["show", "hostlist", list] => hostlist::compress(&hostlist::expand(list)?),
        ["requeue", job] => return requeue(job),
        _ => {
            return Err(
                "under Regatta, only `show hostnames`, `show hostlist` and `requeue JOB` work"
                    .to_owned(),
            );
        }
    };
    match writeln!(io::stdout(), "{text}") {
        // Most scripts read only the first name, through `head`.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.to_string()),
        _ => Ok(0),
    }
}

fn requeue(job: &str) -> Result<u8, String> {
    let text_of = |name: &str| env::var(name).unwrap_or_default();
    let in_array = format!(
        "{}_{}",
        text_of("SLURM_ARRAY_JOB_ID"),
        text_of("SLURM_ARRAY_TASK_ID")
    );
    let own_ids = [text_of("SLURM_JOB_ID"), text_of("REGATTA_JOB_ID"), in_array];
    if !own_ids.iter().any(|id| id == job) {
        return Err(format!(
            "a job can requeue only itself, and `{job}` is not its id"
        ));
    }
    let supervisor = variable(SUPERVISOR_VARIABLE)
        .map_err(|_| "only the job's own programs can requeue it; use `regatta preempt`")?;
    system::send(supervisor, REQUEUE_SIGNAL);
    Ok(0)
}
