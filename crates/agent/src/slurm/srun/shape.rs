//! Works out how many tasks a step has, and on which of the job's pods they may run.

use std::env;

use super::request::{Gpus, Request};
use crate::peers::Roster;
use crate::peers::bookings::{Share, Wish};
use crate::slurm::tasks;

/// No pod runs more tasks of one step.
const MOST_TASKS_PER_NODE: u32 = 1024;

/// Reads a number that the job has set, or that its script has changed.
fn of_job(name: &str) -> Option<u32> {
    tasks::count(&env::var(name).ok()?).ok()
}

pub struct Shape {
    /// How many tasks each of the step's pods gets.
    pub tasks: Vec<u32>,
    pub gpus: Option<Gpus>,
    pub wish: Wish,
}

impl Shape {
    pub fn of(request: &Request, roster: &Roster) -> Result<Self, String> {
        let required = ranks_of(&request.required_hosts, roster)?;
        let excluded = ranks_of(&request.excluded_hosts, roster)?;
        let mut choices = required.clone();
        let others = request.relative..roster.names.len();
        choices.extend(others.filter(|rank| !required.contains(rank) && !excluded.contains(rank)));

        let usual = if required.is_empty() {
            choices.len()
        } else {
            required.len()
        };
        let mut nodes = request.nodes.unwrap_or(usual as u32);
        if nodes == 0 || nodes as usize > choices.len() {
            return Err(format!(
                "the step needs {} nodes, and the job has {} for it",
                nodes.max(1),
                choices.len()
            ));
        }
        let total = task_count(request, nodes, roster.names.len() as u32);
        if let (None, Some(per_node)) = (request.nodes, request.tasks_per_node) {
            nodes = nodes.min(total.div_ceil(per_node));
        }
        nodes = nodes.min(total);
        if total.div_ceil(nodes) > MOST_TASKS_PER_NODE {
            return Err(format!(
                "a node runs at most {MOST_TASKS_PER_NODE} tasks of a step"
            ));
        }
        if !required.is_empty() || request.relative > 0 {
            choices.truncate(required.len().max(nodes as usize));
        }

        let tasks = tasks::share_out(total, nodes);
        let gpus = request
            .gpus
            .or(of_job("SLURM_GPUS_PER_TASK").map(Gpus::PerTask));
        let size = Share {
            cpus: cpus_of_node(request, roster.names.len() as u32),
            gpus: of_job("SLURM_GPUS_ON_NODE").unwrap_or(0).into(),
        };
        let cpus_per_task = request
            .cpus_per_task
            .or(of_job("SLURM_CPUS_PER_TASK"))
            .unwrap_or(1);
        let need_of = |count: &u32| Share {
            cpus: u64::from(*count) * u64::from(cpus_per_task),
            gpus: match gpus {
                None => 0,
                Some(Gpus::PerNode(gpus)) => gpus.into(),
                Some(Gpus::PerTask(gpus)) => u64::from(*count) * u64::from(gpus),
                Some(Gpus::InAll(gpus)) => gpus.div_ceil(nodes).into(),
            },
        };
        let needs: Vec<Share> = tasks.iter().map(need_of).collect();
        if needs[0].gpus > size.gpus {
            return Err(format!(
                "the step needs {} GPUs on a node, and the job has {}",
                needs[0].gpus, size.gpus
            ));
        }
        let waits = (request.is_exact || request.gpus.is_some()) && !request.overlaps;
        let wish = Wish {
            choices,
            needs,
            waits_for_room_in: waits.then_some(size),
            gpus_per_pod: size.gpus,
        };
        Ok(Self { tasks, gpus, wish })
    }

    /// Returns the numbers of the tasks on each pod.
    pub fn task_numbers(&self, is_cyclic: bool) -> Vec<Vec<u32>> {
        let nodes = self.tasks.len() as u32;
        let mut before = 0;
        let mut numbers = Vec::new();
        for (node, count) in (0..).zip(&self.tasks) {
            let number = |local: u32| {
                if is_cyclic {
                    node + local * nodes
                } else {
                    before + local
                }
            };
            numbers.push((0..*count).map(number).collect());
            before += count;
        }
        numbers
    }
}

/// A job that names no CPUs has the queue's default, which may be fewer than it has tasks or GPUs.
fn cpus_of_node(request: &Request, nodes: u32) -> u64 {
    if request.gpus.is_some() && of_job("SLURM_CPUS_PER_TASK").is_none() {
        return u64::MAX;
    }
    let tasks = of_job("SLURM_NTASKS").unwrap_or(1).div_ceil(nodes);
    of_job("SLURM_CPUS_ON_NODE").unwrap_or(1).max(tasks).into()
}

fn ranks_of(hosts: &[String], roster: &Roster) -> Result<Vec<usize>, String> {
    let mut ranks = Vec::new();
    for host in hosts {
        ranks.push(
            roster
                .rank_of(host)
                .ok_or_else(|| format!("`{host}` is not a node of this job"))?,
        );
    }
    ranks.sort();
    ranks.dedup();
    Ok(ranks)
}

/// A step that names no number of tasks has the job's, or its nodes' part of those.
fn task_count(request: &Request, nodes: u32, nodes_of_job: u32) -> u32 {
    match (
        request.tasks,
        request.tasks_per_node,
        of_job("SLURM_NTASKS"),
    ) {
        (Some(tasks), _, _) => tasks,
        (None, Some(per_node), _) => nodes.saturating_mul(per_node),
        (None, None, Some(tasks)) if nodes == nodes_of_job => tasks,
        (None, None, Some(tasks)) => tasks.div_ceil(nodes_of_job).saturating_mul(nodes),
        (None, None, None) => nodes,
    }
}
