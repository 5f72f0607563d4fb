//! Reads as little as will do for right decisions about some queues: their cohorts, and the first jobs of each.
//!
//! Other queues' runs matter only for the room on nodes, and jobs further back only if those before them start.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use regatta_model::cluster::node::{Node, NodeState};
use regatta_model::job::demand::Toleration;
use regatta_model::queue::Queue;
use regatta_model::reason::ReasonCode;
use regatta_model::units::duration::Period;
use regatta_scheduler::admit::decide;
use regatta_scheduler::snapshot::{
    Candidate, ClusterRoom, Decision, Decisions, RunningJob, Snapshot,
};

use super::time_budget::{Pulse, compute};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::scheduling::admission::{self, JobRow};
use crate::db::{self, Connection, clusters};

/// How much of a line is read.
#[derive(Clone, Copy)]
struct Depth {
    jobs: usize,
    of_each_shape: usize,
}

/// At first.
const GLANCE: Depth = Depth {
    jobs: 32,
    of_each_shape: 2,
};
/// If a glance was too short, and up to this many times as deep.
const LONGEST_LOOK: usize = 16;
/// The lines that get a longer look share this many jobs among them.
const JOBS_PER_LONG_LOOK: usize = 8192;

pub struct SnapshotLoader {
    /// It is shared with the thread that decides.
    snapshot: Arc<Snapshot>,
    catalogue: Arc<CatalogueSnapshot>,
    has_all_runs: bool,
    /// By queue, each job with its number.
    lines: HashMap<String, Vec<(i64, Candidate)>>,
    /// A job that is decided on wherever it stands.
    guest: Option<(i64, Candidate)>,
}

impl SnapshotLoader {
    /// Reads the runs of these queues, which make up whole cohorts.
    pub async fn begin(
        connection: &mut Connection,
        catalogue: &Arc<CatalogueSnapshot>,
        queues: Vec<&Queue>,
        most_runs: u32,
    ) -> db::Result<Self> {
        let catalogue = catalogue.clone();
        let mut snapshot = Snapshot {
            queues: queues
                .into_iter()
                .map(|queue| (queue.name.clone(), queue.clone()))
                .collect(),
            pools: catalogue
                .pools
                .iter()
                .map(|pool| (pool.name.clone(), pool.clone()))
                .collect(),
            ..Snapshot::default()
        };
        // Runs are read first: whatever was changed before one ended is then seen by the time its room is given away.
        snapshot.running = holders(
            connection,
            &Vec::from_iter(snapshot.queues.keys().map(String::as_str)),
        )
        .await?;
        (snapshot.clusters, snapshot.now) = (
            rooms(connection, most_runs).await?,
            db::now(connection).await?,
        );
        let lines = snapshot
            .queues
            .keys()
            .map(|name| (name.clone(), Vec::new()))
            .collect();
        Ok(Self {
            has_all_runs: snapshot.queues.len() == catalogue.queues.len(),
            snapshot: Arc::new(snapshot),
            catalogue,
            lines,
            guest: None,
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    pub fn include(&mut self, job: JobRow) {
        self.guest = Some((job.number, candidate(job)));
    }

    /// Says whether there were any.
    pub async fn read_other_runs(&mut self, connection: &mut Connection) -> db::Result<bool> {
        if std::mem::replace(&mut self.has_all_runs, true) {
            return Ok(false);
        }
        let Snapshot {
            queues, running, ..
        } = Arc::make_mut(&mut self.snapshot);
        let all = &self.catalogue.queues;
        let others = holders(
            connection,
            &Vec::from_iter(
                all.keys()
                    .filter(|name| !queues.contains_key(*name))
                    .map(String::as_str),
            ),
        )
        .await?;
        for name in others.iter().map(|holder| &holder.job.queue) {
            queues
                .entry(name.clone())
                .or_insert_with(|| all[name].clone());
        }
        let any = !others.is_empty();
        running.extend(others);
        running.sort_by_key(|holder| holder.admitted_at);
        Ok(any)
    }

    pub async fn decide(
        &mut self,
        connection: &mut Connection,
        pulse: Pulse<'_>,
    ) -> db::Result<Decisions> {
        self.read_lines(connection, &self.lines.keys().cloned().collect(), GLANCE)
            .await?;
        let mut read_long = BTreeSet::new();
        loop {
            let snapshot = self.snapshot();
            let decisions = compute(connection, pulse, move |budget| {
                decide(&snapshot, |progress| budget.is_spent(progress))
            })
            .await?;
            let admits = decisions
                .waiting
                .iter()
                .any(|decision| matches!(decision, Some(Decision::Admit(_))));
            let has_more_runs = (admits || !decisions.blocked_queues.is_empty())
                && self.read_other_runs(connection).await?;
            let too_short = &decisions.cut_short - &read_long;
            let times =
                (JOBS_PER_LONG_LOOK / GLANCE.jobs / (read_long.len() + too_short.len()).max(1))
                    .min(LONGEST_LOOK);
            // A line that stays cut short is a contender, so the next pass goes on with it.
            if !too_short.is_empty() && times > 1 && !decisions.ran_out_of_time {
                let depth = Depth {
                    jobs: times * GLANCE.jobs,
                    of_each_shape: times * GLANCE.of_each_shape,
                };
                self.read_lines(connection, &too_short, depth).await?;
                read_long.extend(too_short);
            } else if !has_more_runs {
                return Ok(decisions);
            }
        }
    }

    async fn read_lines(
        &mut self,
        connection: &mut Connection,
        queues: &BTreeSet<String>,
        depth: Depth,
    ) -> db::Result<()> {
        let Depth {
            jobs: most,
            of_each_shape: most_alike,
        } = depth;
        let names = Vec::from_iter(queues.iter().map(String::as_str));
        let mut rows = admission::heads(connection, &names, most as i64, most_alike as i64).await?;
        rows.sort_by(|a, b| {
            (&a.queue, b.priority, a.number).cmp(&(&b.queue, a.priority, b.number))
        });
        rows.dedup_by_key(|row| row.number);
        let mut rows = rows.into_iter().peekable();
        for queue in queues {
            let (mut line, mut shapes) = (Vec::new(), HashMap::<_, (usize, usize)>::new());
            while let Some(row) = rows.next_if(|row| row.queue == *queue) {
                let (count, last) = shapes.entry(row.shape).or_default();
                (*count, *last) = (*count + 1, line.len());
                line.push((row.number, candidate(row)));
            }
            let is_whole = line.len() < most;
            // With too many shapes to read, an unread job may come next after any but the first jobs.
            let first_unsure = if shapes.len() >= admission::MOST_SHAPES {
                most - 1
            } else {
                usize::MAX
            };
            shapes.into_values().for_each(|(count, last)| {
                line[last].1.hides_others = !is_whole && count >= most_alike
            });
            line.iter_mut()
                .skip(first_unsure)
                .for_each(|(_, job)| job.hides_others = true);
            self.lines.insert(queue.clone(), line);
        }
        let mut waiting = Vec::from_iter(self.lines.values().flatten().chain(&self.guest));
        waiting.sort_by_key(|(number, job)| (std::cmp::Reverse(job.priority), *number));
        waiting.dedup_by_key(|(number, _)| *number);
        Arc::make_mut(&mut self.snapshot).waiting =
            waiting.into_iter().map(|(_, job)| job.clone()).collect();
        Ok(())
    }
}

pub fn candidate(row: JobRow) -> Candidate {
    Candidate {
        id: row.id,
        queue: row.queue,
        owner: row.owner,
        priority: row.priority,
        submitted_at: row.created_at,
        requests: row.requests,
        demand: row.demand,
        longest: row
            .longest_seconds
            .map(|seconds| Period::seconds(seconds.unsigned_abs())),
        is_protected: !row.preemptible,
        is_preempting: row.reason.code == ReasonCode::Preempting,
        hides_others: false,
        reason: Some(row.reason),
    }
}

async fn holders(connection: &mut Connection, queues: &[&str]) -> db::Result<Vec<RunningJob>> {
    let running = admission::live_runs(connection, queues)
        .await?
        .into_iter()
        .map(|(job, run)| RunningJob {
            job: candidate(job),
            attempt: run.attempt,
            cluster: run.cluster,
            pool: run.pool,
            domains: run.domains,
            admitted_at: run.created_at,
            started_at: run.started_at,
            is_stopping: run.is_stopping,
        });
    Ok(running.collect())
}

async fn rooms(connection: &mut Connection, most_runs: u32) -> db::Result<Vec<ClusterRoom>> {
    let mut nodes = clusters::nodes(connection, None).await?;
    let rooms = clusters::named(connection, None)
        .await?
        .into_iter()
        .map(|cluster| ClusterRoom {
            trouble: cluster.trouble(),
            nodes: nodes
                .remove(&cluster.settings.name)
                .map(|nodes| usable(nodes, &cluster.settings.pod_defaults.tolerations)),
            is_cordoned: cluster.settings.cordoned,
            name: cluster.settings.name,
            namespace: cluster.settings.namespace,
            most_runs,
            info: cluster.info,
        });
    Ok(rooms.collect())
}

fn usable(mut nodes: Vec<Node>, tolerated: &[Toleration]) -> Vec<Node> {
    nodes.retain(|node| node.state == NodeState::Ready);
    nodes.iter_mut().for_each(|node| {
        node.taints
            .retain(|taint| !tolerated.iter().any(|own| own.tolerates(taint)))
    });
    nodes
}
