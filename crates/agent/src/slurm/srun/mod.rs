//! `srun`, which starts a step of a Slurm script on the run's pods.

mod request;
mod shape;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io};

use request::{Gpus, Request};
use shape::Shape;

use super::{STEP_VARIABLE, hostlist, tasks};
use crate::peers::Roster;
use crate::peers::bookings::{Booking, Seat};
use crate::peers::messages::{Launch, Task, Variable};
use crate::peers::step::{Part, Step};

pub fn run(arguments: &[String]) -> Result<u8, String> {
    // Open MPI asks for the version, to know which options it can use.
    if matches!(arguments, [only] if only == "--version" || only == "-V") {
        println!("slurm 22.05.0, as far as Regatta provides it");
        return Ok(0);
    }
    let request = Request::read(arguments)?;
    for warning in &request.warnings {
        eprintln!("srun: warning: {warning}");
    }
    let roster = Roster::from_environment().map_err(|error| error.to_string())?;
    let shape = Shape::of(&request, &roster)?;
    launch(&request, &shape, &roster).map_err(|error| error.to_string())
}

fn launch(request: &Request, shape: &Shape, roster: &Roster) -> io::Result<u8> {
    let on_wait = || {
        eprintln!("srun: waiting for other steps to free their CPUs or GPUs; --overlap does not")
    };
    let booking = Booking::make(roster, &shape.wish, on_wait)?;
    if request.overlaps {
        booking.give_back();
    }
    let mut variables = exported(request.export.as_deref().unwrap_or("ALL"));
    variables.extend(of_step(request, shape, &booking, roster));
    let shared = Launch {
        command: command(&request.command),
        folder: env::current_dir()?.join(request.folder.as_deref().unwrap_or(Path::new(""))),
        variables,
        ..Launch::default()
    };

    let mut parts = Vec::new();
    let numbers = shape.task_numbers(request.is_cyclic);
    for (node, (seat, numbers)) in booking.seats.iter().zip(numbers).enumerate() {
        let mut launch = shared.clone();
        launch.variables.extend([
            Variable::new("SLURM_NODEID", node),
            Variable::new("SLURMD_NODENAME", &roster.names[seat.rank]),
            Variable::new("SLURM_GTIDS", listed(&numbers)),
        ]);
        for (local, number) in numbers.iter().enumerate() {
            let mut variables = vec![
                Variable::new("SLURM_PROCID", number),
                Variable::new("SLURM_LOCALID", local),
            ];
            if let Some(gpus) = gpus_of_task(request, shape, seat, local) {
                let names = [
                    "SLURM_STEP_GPUS",
                    "CUDA_VISIBLE_DEVICES",
                    "ROCR_VISIBLE_DEVICES",
                ];
                variables.extend(names.map(|name| Variable::new(name, listed(gpus))));
            }
            let number = u64::from(*number);
            launch.tasks.push(Task { number, variables });
        }
        parts.push(Part {
            rank: seat.rank,
            launch,
        });
    }
    let step = Step {
        program: "srun",
        parts,
        labels_lines: request.labels_lines,
        reports_failures: true,
        kills_on_failure: request.kills_on_failure,
        wait_after_first_end: request.wait,
        time_limit: request.time_limit,
    };
    let code = step.run(roster);
    booking.give_back();
    code
}

fn listed(numbers: &[impl ToString]) -> String {
    let words: Vec<String> = numbers.iter().map(ToString::to_string).collect();
    words.join(",")
}

/// Like Slurm, this finds a program in the working directory if it is not on the path.
fn command(words: &[String]) -> Vec<OsString> {
    let mut command: Vec<OsString> = words.iter().map(OsString::from).collect();
    let program = &words[0];
    let path = env::var_os("PATH").unwrap_or_default();
    let is_on_path = env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !program.contains('/') && !is_on_path && Path::new(program).is_file() {
        command[0] = format!("./{program}").into();
    }
    command
}

/// Returns the variables that `--export` passes on. With `ALL`, a variable that is set keeps its value.
fn exported(list: &str) -> Vec<Variable> {
    let entries: Vec<&str> = list.split(',').collect();
    let exports_all = entries
        .iter()
        .any(|entry| entry.eq_ignore_ascii_case("ALL"));
    let assignments = entries.iter().filter_map(|entry| entry.split_once('='));
    let mut variables: Vec<Variable> = assignments
        .map(|(name, value)| Variable::new(name, value))
        .collect();
    for (name, value) in env::vars_os() {
        let is_named = entries.iter().any(|entry| name == *entry);
        if exports_all || is_named || name.as_bytes().starts_with(b"SLURM") {
            variables.push(Variable { name, value });
        }
    }
    variables
}

fn of_step(request: &Request, shape: &Shape, booking: &Booking, roster: &Roster) -> Vec<Variable> {
    let hosts: Vec<&String> = booking
        .seats
        .iter()
        .map(|seat| &roster.names[seat.rank])
        .collect();
    let total: u32 = shape.tasks.iter().sum();
    let mut variables = Vec::new();
    let mut set = |names: &[&str], value: &dyn ToString| {
        variables.extend(
            names
                .iter()
                .map(|name| Variable::new(name, value.to_string())),
        );
    };
    set(&[STEP_VARIABLE, "SLURM_STEPID"], &booking.step);
    set(
        &["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"],
        &total,
    );
    set(&["SLURM_NNODES", "SLURM_STEP_NUM_NODES"], &hosts.len());
    set(&["SLURM_STEP_NODELIST"], &hostlist::compress(&hosts));
    set(
        &["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"],
        &tasks::write_counts(&shape.tasks),
    );
    if let Some(address) = roster.own_address() {
        set(
            &["SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"],
            &address,
        );
    }
    if let Some(count) = request.tasks_per_node {
        set(&["SLURM_NTASKS_PER_NODE"], &count);
    }
    if let Some(count) = request.cpus_per_task {
        set(&["SLURM_CPUS_PER_TASK"], &count);
    }
    variables
}

/// Returns `None` for a task that sees all of its pod's GPUs.
fn gpus_of_task<'a>(
    request: &Request,
    shape: &Shape,
    seat: &'a Seat,
    local: usize,
) -> Option<&'a [usize]> {
    match shape.gpus? {
        Gpus::PerTask(count @ 1..) if !request.ignores_gpu_binding => {
            seat.gpus.chunks(count as usize).nth(local)
        }
        _ => Some(&seat.gpus),
    }
}
