//! Reading what a mirror lacks, all from one snapshot of the database.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use regatta_model::cluster::node::Node;
use regatta_scheduler::{ClusterRoom, PastUse, RunningJob, Setup, UsageRecord, Weighing};

use super::lines::{self, Depth, Lines, SHALLOW};
use super::mirror::{Mirror, Seen};
use crate::db::catalogue::{cohorts, pools, queues, windows};
use crate::db::clusters::{self, nodes};
use crate::db::jobs::gates;
use crate::db::scheduling::changes::{self, Changes};
use crate::db::scheduling::{accounts, admission};
use crate::db::{self, Connection, DbPool};

pub struct News {
    pub seen: Seen,
    /// These are all facts, and replace whatever the mirror has.
    pub is_everything: bool,
    pub setup: Option<Setup>,
    /// A cluster can fall silent without any change, so all are read each time.
    pub clusters: Vec<ClusterRoom>,
    pub nodes: Vec<NodeNews>,
    pub live_runs: Vec<RunningJob>,
    /// The jobs that have no live run any more.
    pub ended_runs: BTreeSet<String>,
    pub lines: Lines,
    pub usage: Vec<UsageRecord>,
    pub seeds: BTreeMap<Weighing, Vec<PastUse>>,
    pub has_endings: bool,
    pub has_node_faults: bool,
}

pub struct NodeNews {
    pub cluster: String,
    pub changed: Vec<Node>,
    pub removed: BTreeSet<String>,
}

/// Of the mirror, this changes only the shapes that it knows.
pub async fn read(pool: &DbPool, mirror: &mut Mirror, runs_per_cluster: u32) -> db::Result<News> {
    let asked_at = Instant::now();
    let mut tx = pool.begin_snapshot().await?;
    let cursor = mirror.seen.as_ref().map(|seen| seen.cursor.as_str());
    let position = changes::position(&mut tx, cursor).await?;
    let mut news = News {
        seen: Seen {
            cursor: position.cursor,
            time: position.time,
            asked_at,
        },
        is_everything: !position.can_resume,
        setup: None,
        clusters: read_clusters(&mut tx, runs_per_cluster).await?,
        nodes: Vec::new(),
        live_runs: Vec::new(),
        ended_runs: BTreeSet::new(),
        lines: Lines::new(),
        usage: Vec::new(),
        seeds: BTreeMap::new(),
        has_endings: gates::has_endings(&mut tx).await?,
        has_node_faults: false,
    };
    match mirror.seen.as_ref().filter(|_| position.can_resume) {
        Some(seen) => {
            let changes = changes::since(&mut tx, &seen.cursor, seen.time).await?;
            news.look_up(&mut tx, changes, mirror).await?;
        }
        None => news.read_everything(&mut tx, mirror).await?,
    }
    tx.commit().await?;
    Ok(news)
}

impl News {
    async fn read_everything(
        &mut self,
        connection: &mut Connection,
        mirror: &mut Mirror,
    ) -> db::Result<()> {
        let setup = read_setup(connection).await?;
        for cluster in &self.clusters {
            self.nodes.push(NodeNews {
                cluster: cluster.name.clone(),
                changed: nodes::named(connection, &cluster.name, None).await?,
                removed: BTreeSet::new(),
            });
        }
        let shapes = &mut mirror.shapes;
        admission::live_runs(connection, None, |row| {
            self.live_runs.push(shapes.running(row));
        })
        .await?;
        let queues = setup.queues.iter().map(|it| it.name.clone()).collect();
        self.lines = lines::read(connection, &queues, SHALLOW, shapes).await?;
        self.setup = Some(setup);
        Ok(())
    }

    async fn look_up(
        &mut self,
        connection: &mut Connection,
        changes: Changes,
        mirror: &mut Mirror,
    ) -> db::Result<()> {
        self.usage = changes.usage;
        self.has_node_faults = changes.has_node_faults;
        if changes.has_new_setup {
            self.setup = Some(read_setup(connection).await?);
        }
        for (cluster, mut removed) in changes.nodes {
            let names: Vec<String> = removed.iter().cloned().collect();
            let changed = nodes::named(connection, &cluster, Some(&names)).await?;
            for node in &changed {
                removed.remove(&node.name);
            }
            self.nodes.push(NodeNews {
                cluster,
                changed,
                removed,
            });
        }

        let shapes = &mut mirror.shapes;
        if !changes.runs.is_empty() {
            let jobs: Vec<String> = changes.runs.iter().cloned().collect();
            self.ended_runs = changes.runs;
            admission::live_runs(connection, Some(&jobs), |row| {
                self.ended_runs.remove(&row.job.id);
                self.live_runs.push(shapes.running(row));
            })
            .await?;
        }

        let queues = &changes.lines | &mirror.stale_lines;
        let shallow = &queues - &mirror.deep_lines;
        let deep = &queues & &mirror.deep_lines;
        let depth = Depth::shared_among(mirror.deep_lines.len()).unwrap_or(SHALLOW);
        self.lines = lines::read(connection, &shallow, SHALLOW, shapes).await?;
        self.lines
            .extend(lines::read(connection, &deep, depth, shapes).await?);

        for weighing in mirror.world.unseeded() {
            let sums = accounts::past_use(connection, weighing, self.seen.time).await?;
            self.seeds.insert(weighing, sums);
        }
        Ok(())
    }
}

async fn read_setup(connection: &mut Connection) -> db::Result<Setup> {
    Ok(Setup {
        queues: queues::named(connection, None).await?,
        cohorts: cohorts::all(connection).await?,
        pools: pools::all(connection).await?,
        windows: windows::all(connection).await?,
    })
}

async fn read_clusters(
    connection: &mut Connection,
    runs_per_cluster: u32,
) -> db::Result<Vec<ClusterRoom>> {
    let rows = clusters::named(connection, None).await?;
    let rooms = rows.into_iter().map(|cluster| ClusterRoom {
        trouble: cluster.trouble(),
        has_failing_reports: cluster.failure.is_some(),
        is_cordoned: cluster.settings.cordoned,
        name: cluster.settings.name,
        namespace: cluster.settings.namespace,
        max_runs: runs_per_cluster,
        info: cluster.info,
        knows_nodes: cluster.knows_nodes,
        set_aside: cluster.set_aside.into_iter().collect(),
    });
    Ok(rooms.collect())
}
