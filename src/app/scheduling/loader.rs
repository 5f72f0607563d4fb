//! Loading the snapshot that the scheduler decides from.
//!
//! The loader reads as little as will do for right decisions about some queues: the runs of their
//! cohorts, and the first jobs of each line. The runs of other queues matter only for the room on
//! nodes, and jobs further back matter only if those before them start. So it decides from a small
//! snapshot first, and reads more and decides again only where the decisions show the need.

use std::cmp::Reverse;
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

use super::time_budget::{Heartbeat, compute};
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::scheduling::admission::{self, JobRow};
use crate::db::{self, Connection, clusters};

/// How much of a line is read.
#[derive(Clone, Copy)]
struct Depth {
    jobs: usize,
    jobs_per_shape: usize,
}

/// Every line is first read this deep.
const SHALLOW: Depth = Depth {
    jobs: 32,
    jobs_per_shape: 2,
};
/// A line for which that was too little is read again, up to this many times as deep.
const MAX_DEPTH_FACTOR: usize = 16;
/// The lines that are read again share this many jobs among them.
const JOBS_OF_DEEP_READS: usize = 8192;

impl Depth {
    /// Returns the depth for each of so many lines, or `None` if it would be no deeper than before.
    fn shared_among(lines: usize) -> Option<Self> {
        let factor = (JOBS_OF_DEEP_READS / SHALLOW.jobs / lines.max(1)).min(MAX_DEPTH_FACTOR);
        if factor <= 1 {
            return None;
        }
        Some(Self {
            jobs: factor * SHALLOW.jobs,
            jobs_per_shape: factor * SHALLOW.jobs_per_shape,
        })
    }
}

struct WaitingJob {
    /// Numbers rise in the order of submission.
    number: i64,
    candidate: Candidate,
}

impl From<JobRow> for WaitingJob {
    fn from(row: JobRow) -> Self {
        Self {
            number: row.number,
            candidate: candidate(row),
        }
    }
}

pub struct SnapshotLoader {
    /// The snapshot is shared with the thread that decides.
    snapshot: Arc<Snapshot>,
    catalogue: Arc<CatalogueSnapshot>,
    has_all_runs: bool,
    /// What has been read of each queue's line.
    lines: HashMap<String, Vec<WaitingJob>>,
    /// This job gets into the snapshot however far back it stands, so that it can be explained.
    extra_job: Option<WaitingJob>,
}

impl SnapshotLoader {
    /// Reads the clusters, and the runs of these queues, which must make up whole cohorts.
    pub async fn begin(
        connection: &mut Connection,
        catalogue: &Arc<CatalogueSnapshot>,
        queues: Vec<&Queue>,
        runs_per_cluster: u32,
    ) -> db::Result<Self> {
        let mut snapshot = Snapshot::default();
        let mut lines = HashMap::new();
        for queue in queues {
            snapshot.queues.insert(queue.name.clone(), queue.clone());
            lines.insert(queue.name.clone(), Vec::new());
        }
        for pool in &catalogue.pools {
            snapshot.pools.insert(pool.name.clone(), pool.clone());
        }

        // Runs are read first. Whatever was changed before one of them ended is then seen by the
        // time its room is given away.
        let names: Vec<&str> = snapshot.queues.keys().map(String::as_str).collect();
        snapshot.running = read_running_jobs(connection, &names).await?;
        snapshot.clusters = read_clusters(connection, runs_per_cluster).await?;
        snapshot.now = db::now(connection).await?;
        Ok(Self {
            has_all_runs: snapshot.queues.len() == catalogue.queues.len(),
            snapshot: Arc::new(snapshot),
            catalogue: catalogue.clone(),
            lines,
            extra_job: None,
        })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// Puts a job into the snapshot even if it is not among the first of its line.
    pub fn include(&mut self, job: JobRow) {
        self.extra_job = Some(WaitingJob::from(job));
    }

    /// Adds the runs of all other queues, unless that has been done. Says whether it added any.
    pub async fn read_other_runs(&mut self, connection: &mut Connection) -> db::Result<bool> {
        if self.has_all_runs {
            return Ok(false);
        }
        self.has_all_runs = true;

        let snapshot = Arc::make_mut(&mut self.snapshot);
        let all_queues = &self.catalogue.queues;
        let other_names: Vec<&str> = all_queues
            .keys()
            .filter(|name| !snapshot.queues.contains_key(*name))
            .map(String::as_str)
            .collect();
        let others = read_running_jobs(connection, &other_names).await?;
        let has_added = !others.is_empty();
        for running_job in others {
            let name = &running_job.job.queue;
            if !snapshot.queues.contains_key(name) {
                snapshot
                    .queues
                    .insert(name.clone(), all_queues[name].clone());
            }
            snapshot.running.push(running_job);
        }
        snapshot.running.sort_by_key(|run| run.admitted_at);
        Ok(has_added)
    }

    /// Reads the lines and decides, again and again until no more reading could change the result.
    /// The decisions refer to [`Self::snapshot`] as it is afterwards.
    pub async fn decide(
        &mut self,
        connection: &mut Connection,
        heartbeat: Heartbeat<'_>,
    ) -> db::Result<Decisions> {
        let queues: BTreeSet<String> = self.lines.keys().cloned().collect();
        self.read_lines(connection, &queues, SHALLOW).await?;
        let mut read_deeply = BTreeSet::new();
        loop {
            let snapshot = self.snapshot();
            let decisions = compute(connection, heartbeat, move |budget| {
                decide(&snapshot, |has_progress| budget.is_spent(has_progress))
            })
            .await?;

            let has_more_runs =
                depends_on_other_runs(&decisions) && self.read_other_runs(connection).await?;
            // Each line is read deeply at most once. One that stays cut short is revisited, so the
            // next pass goes on with it.
            let too_shallow = &decisions.cut_short - &read_deeply;
            if !too_shallow.is_empty()
                && !decisions.ran_out_of_time
                && let Some(depth) = Depth::shared_among(read_deeply.len() + too_shallow.len())
            {
                self.read_lines(connection, &too_shallow, depth).await?;
                read_deeply.extend(too_shallow);
            } else if !has_more_runs {
                return Ok(decisions);
            }
        }
    }

    /// Reads the lines of these queues anew, and brings the snapshot's waiting jobs up to date.
    async fn read_lines(
        &mut self,
        connection: &mut Connection,
        queues: &BTreeSet<String>,
        depth: Depth,
    ) -> db::Result<()> {
        let names: Vec<&str> = queues.iter().map(String::as_str).collect();
        let limit = depth.jobs as i64;
        let limit_per_shape = depth.jobs_per_shape as i64;
        let mut rows = admission::heads(connection, &names, limit, limit_per_shape).await?;
        rows.sort_by_key(|row| (Reverse(row.priority), row.number));
        rows.dedup_by_key(|row| row.number);

        let mut rows_by_queue: HashMap<String, Vec<JobRow>> = HashMap::new();
        for row in rows {
            rows_by_queue
                .entry(row.queue.clone())
                .or_default()
                .push(row);
        }
        for queue in queues {
            let rows = rows_by_queue.remove(queue).unwrap_or_default();
            self.lines.insert(queue.clone(), make_line(rows, depth));
        }
        let waiting = self.merge_lines();
        Arc::make_mut(&mut self.snapshot).waiting = waiting;
        Ok(())
    }

    /// Returns the jobs of all lines, by priority and then by age.
    fn merge_lines(&self) -> Vec<Candidate> {
        let mut jobs: Vec<&WaitingJob> = self.lines.values().flatten().collect();
        if let Some(extra_job) = &self.extra_job {
            jobs.push(extra_job);
        }
        jobs.sort_by_key(|job| (Reverse(job.candidate.priority), job.number));
        jobs.dedup_by_key(|job| job.number);
        jobs.into_iter().map(|job| job.candidate.clone()).collect()
    }
}

/// Says whether the room on nodes, and so the runs of other queues, may matter to the decisions.
fn depends_on_other_runs(decisions: &Decisions) -> bool {
    let admits_any = decisions
        .waiting
        .iter()
        .any(|decision| matches!(decision, Some(Decision::Admit(_))));
    admits_any || !decisions.queues_to_revisit.is_empty()
}

/// What has been read of the jobs of one shape in a line.
#[derive(Default)]
struct ShapeTally {
    count: usize,
    last_index: usize,
}

/// Makes a line of one queue's ordered rows, and marks each job that an unread job may follow.
fn make_line(rows: Vec<JobRow>, depth: Depth) -> Vec<WaitingJob> {
    let mut shapes: HashMap<i64, ShapeTally> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        let tally = shapes.entry(row.shape).or_default();
        tally.count += 1;
        tally.last_index = index;
    }
    let mut line: Vec<WaitingJob> = rows.into_iter().map(WaitingJob::from).collect();

    let is_whole = line.len() < depth.jobs;
    for tally in shapes.values() {
        if !is_whole && tally.count >= depth.jobs_per_shape {
            line[tally.last_index].candidate.hides_others = true;
        }
    }
    // With too many shapes to read, an unread job may come next after any but the first jobs.
    if shapes.len() >= admission::MAX_SHAPES {
        for job in line.iter_mut().skip(depth.jobs - 1) {
            job.candidate.hides_others = true;
        }
    }
    line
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

async fn read_running_jobs(
    connection: &mut Connection,
    queues: &[&str],
) -> db::Result<Vec<RunningJob>> {
    let rows = admission::live_runs(connection, queues).await?;
    let running = rows.into_iter().map(|row| RunningJob {
        job: candidate(row.job),
        attempt: row.attempt,
        cluster: row.cluster,
        pool: row.pool,
        domains: row.domains,
        admitted_at: row.admitted_at,
        started_at: row.started_at,
        is_stopping: row.is_stopping,
        is_held: row.is_held,
    });
    Ok(running.collect())
}

async fn read_clusters(
    connection: &mut Connection,
    runs_per_cluster: u32,
) -> db::Result<Vec<ClusterRoom>> {
    let mut nodes_by_cluster = clusters::nodes(connection, None).await?;
    let mut rooms = Vec::new();
    for cluster in clusters::named(connection, None).await? {
        let tolerations = &cluster.settings.pod_defaults.tolerations;
        let nodes = nodes_by_cluster
            .remove(&cluster.settings.name)
            .map(|nodes| usable_nodes(nodes, tolerations));
        rooms.push(ClusterRoom {
            trouble: cluster.trouble(),
            has_failing_reports: cluster.failure.is_some(),
            nodes,
            is_cordoned: cluster.settings.cordoned,
            name: cluster.settings.name,
            namespace: cluster.settings.namespace,
            max_runs: runs_per_cluster,
            info: cluster.info,
        });
    }
    Ok(rooms)
}

/// Keeps the ready nodes, and drops the taints that every pod of the cluster tolerates.
fn usable_nodes(mut nodes: Vec<Node>, tolerations: &[Toleration]) -> Vec<Node> {
    nodes.retain(|node| node.state == NodeState::Ready);
    for node in &mut nodes {
        node.taints
            .retain(|taint| !tolerations.iter().any(|each| each.tolerates(taint)));
    }
    nodes
}
