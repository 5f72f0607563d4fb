//! All that the scheduler knows: the set-up, the nodes, the live runs and the front of each line.
//!
//! A [`World`] is fed one change at a time, and keeps its sums and indexes up to date as it goes.
//! Feeding it the same facts in any order, or all at once, gives the same world. After a round of
//! changes, call [`World::settle`] before a pass.

pub(crate) mod clusters;
pub(crate) mod lines;
pub(crate) mod runs;
pub(crate) mod setup;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use clusters::{Cluster, ClusterRoom, NodeNews};
use lines::Line;
use regatta_model::DateTime;
use regatta_model::cluster::node::Node;
use regatta_model::queue::quota::Ledger;
use regatta_model::queue::tree::MemberId;
use runs::Runs;
use setup::{Catalogue, Setup};

use crate::accounting::Accounting;
use crate::decisions::NewReason;
use crate::job::{Job, RunningJob, WaitingJob};
use crate::state::ClusterState;

/// What has happened since the last pass, which tells the next one where to look.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Changes {
    /// The queues whose waiting jobs have changed.
    pub lines: BTreeSet<MemberId>,
    /// The roots of the trees in which quota or a budget has been freed.
    pub trees: BTreeSet<MemberId>,
    /// Room on nodes may have been freed, or the time at which it will be has changed.
    pub room: bool,
    pub everything: bool,
}

/// Counters that show whether something that was worked out earlier still holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Versions {
    /// The indexes of queues, accounts and clusters have been given out anew.
    pub(crate) indexes: u64,
    /// The set-up or a cluster has changed.
    pub(crate) setup: u64,
    /// A node has changed, apart from our own pods on it.
    pub(crate) nodes: u64,
    /// Anything but the time and the lines has changed.
    pub(crate) holdings: u64,
    pub(crate) lines: u64,
}

impl Versions {
    pub fn has_same_setup(self, other: Self) -> bool {
        self.setup == other.setup
    }

    pub fn has_same_nodes(self, other: Self) -> bool {
        self.nodes == other.nodes
    }
}

#[derive(Clone, Debug, Default)]
pub struct World {
    /// The scheduler reads no clock of its own.
    pub(crate) now: DateTime,
    pub(crate) catalogue: Arc<Catalogue>,
    pub(crate) clusters: Vec<Arc<Cluster>>,
    pub(crate) runs: Runs,
    /// The sum of what the runs hold.
    pub(crate) held: ClusterState,
    /// The lines, by queue. A copy of the world shares those that it does not change.
    pub(crate) lines: Vec<Arc<Line>>,
    pub(crate) accounting: Accounting,
    pub(crate) changes: Changes,
    pub(crate) versions: Versions,
    /// The jobs whose pods have moved since the last settling.
    moved: HashSet<String>,
    /// A run has come that the ledger has no account for.
    lacks_accounts: bool,
    settled_at: Versions,
}

impl World {
    pub fn now(&self) -> DateTime {
        self.now
    }

    pub fn versions(&self) -> Versions {
        self.versions
    }

    pub fn setup(&self) -> &Setup {
        &self.catalogue.setup
    }

    /// What each queue and cohort has in use.
    pub fn ledger(&self) -> &Ledger {
        &self.held.ledger
    }

    pub fn run_count(&self) -> usize {
        self.runs.by_id.len()
    }

    /// The runs come in no order.
    pub fn runs(&self) -> impl Iterator<Item = &RunningJob> {
        self.runs.by_id.values().map(|run| &run.running)
    }

    /// The jobs come in no order.
    pub fn waiting(&self) -> impl Iterator<Item = &WaitingJob> {
        self.lines.iter().flat_map(|line| line.jobs())
    }

    /// The queues that have waiting jobs which the world does not hold.
    pub fn partial_lines(&self) -> BTreeSet<String> {
        let hiding = self.waiting().filter(|waiting| waiting.hides_others);
        hiding.map(|hider| hider.job.shape.queue.clone()).collect()
    }

    /// Moves the clock, which never goes back.
    pub fn set_now(&mut self, now: DateTime) {
        self.now = self.now.max(now);
        if self.accounting.renews_at.is_some_and(|time| time <= now) {
            self.accounting = self.accounting.renewed(&self.catalogue, self.now);
            for run in self.runs.by_id.values() {
                let queue = run.allocation.queue;
                self.accounting.start(queue, &run.running, self.now);
            }
            self.versions.holdings += 1;
            self.changes.everything = true;
        }
    }

    pub fn set_setup(&mut self, setup: Setup) {
        if setup != self.catalogue.setup {
            self.index_anew(setup);
        }
    }

    /// Clusters are tried in this order. The nodes of a cluster that stays are kept.
    pub fn set_clusters(&mut self, rooms: Vec<ClusterRoom>) {
        if self.clusters.iter().map(|known| &known.room).eq(&rooms) {
            return;
        }
        let keeps_indexes = self.clusters.len() == rooms.len()
            && std::iter::zip(&self.clusters, &rooms).all(|(known, room)| {
                known.room.name == room.name && known.room.knows_nodes == room.knows_nodes
            });
        let mut former = std::mem::take(&mut self.clusters);
        for room in rooms {
            let index = former.iter().position(|known| known.room.name == room.name);
            let mut cluster = index.map(|index| former.remove(index)).unwrap_or_default();
            if cluster.room != room {
                Arc::make_mut(&mut cluster).set_room(room);
            }
            self.clusters.push(cluster);
        }
        self.note_new_setup();
        if !keeps_indexes {
            self.index_anew(self.catalogue.setup.clone());
        }
    }

    /// Adds a node, or replaces the one of its name.
    pub fn put_node(&mut self, cluster: &str, node: Node) {
        self.change_node(cluster, |cluster| cluster.put_node(node));
    }

    pub fn remove_node(&mut self, cluster: &str, name: &str) {
        self.change_node(cluster, |cluster| cluster.remove_node(name));
    }

    fn change_node(&mut self, cluster: &str, change: impl FnOnce(&mut Cluster) -> NodeNews) {
        let Some(index) = self.cluster_index(cluster) else {
            return;
        };
        let news = change(Arc::make_mut(&mut self.clusters[index]));
        if news.has_changed_itself || !news.jobs.is_empty() {
            self.versions.nodes += u64::from(news.has_changed_itself);
            self.versions.holdings += 1;
            self.changes.room = true;
        }
        let known = news.jobs.into_iter();
        self.moved
            .extend(known.filter(|job| self.runs.by_id.contains_key(job)));
    }

    /// Adds a job's live run, or replaces the one that it had.
    pub fn put_run(&mut self, running: RunningJob) {
        if let Some(known) = self.runs.by_id.get(&running.job.id) {
            if known.running == running {
                return;
            }
            let as_started = RunningJob {
                started_at: running.started_at,
                ..known.running.clone()
            };
            if as_started == running {
                // A start frees nothing, but moves the run's end, which reservations go by.
                self.changes.room |= running.ends_by().is_some();
                self.let_go(&running.job.id);
            } else {
                self.remove_run(&running.job.id);
            }
        }
        let shape = &running.job.shape;
        if let Some(queue) = self.catalogue.tree().queue(&shape.queue)
            && !self.catalogue.queue(queue).has_pool(&running.pool)
        {
            self.lacks_accounts = true;
        }
        self.versions.holdings += 1;
        self.hold(running, None);
    }

    pub fn remove_run(&mut self, job: &str) {
        let Some(run) = self.let_go(job) else {
            // The run has come and gone unseen, and the pass that admitted it has counted its room.
            return self.reconsider_everything();
        };
        let root = self.catalogue.tree().root(run.allocation.queue);
        self.changes.trees.insert(root);
        self.changes.room = true;
        self.versions.holdings += 1;
    }

    /// Replaces what the world holds of a queue's line.
    pub fn set_line(&mut self, queue: &str, jobs: impl IntoIterator<Item = WaitingJob>) {
        if let Some(line) = self.changed_line(queue) {
            *line = Arc::new(jobs.into_iter().collect());
        }
    }

    /// Replaces lines of a copy of the world with longer ones that were read a moment later. The copy
    /// keeps its versions.
    pub fn lengthen_lines(&mut self, lines: BTreeMap<String, Vec<WaitingJob>>) {
        let versions = self.versions;
        for (queue, mut line) in lines {
            line.retain(|waiting| !self.runs.by_id.contains_key(&waiting.job.id));
            self.set_line(&queue, line);
        }
        self.versions = versions;
    }

    pub fn enqueue(&mut self, waiting: WaitingJob) {
        if let Some(line) = self.changed_line(&waiting.job.shape.queue) {
            Arc::make_mut(line).insert(waiting);
        }
    }

    fn changed_line(&mut self, queue: &str) -> Option<&mut Arc<Line>> {
        let id = self.catalogue.tree().queue(queue)?;
        self.changes.lines.insert(id);
        self.versions.lines += 1;
        Some(&mut self.lines[id.0])
    }

    /// The line of a job's queue, for a change that calls for no further pass.
    pub(crate) fn line_of(&mut self, job: &Job) -> Option<&mut Line> {
        let id = self.catalogue.tree().queue(&job.shape.queue)?;
        Some(Arc::make_mut(&mut self.lines[id.0]))
    }

    /// Takes note that jobs have been given a reason.
    pub fn note_reason(&mut self, news: &NewReason) {
        for job in &news.jobs {
            if let Some(line) = self.line_of(job) {
                line.set_reason(job, &news.reason);
            }
        }
    }

    /// Does the work that is best done once after many changes.
    pub fn settle(&mut self) {
        if self.lacks_accounts {
            self.index_anew(self.catalogue.setup.clone());
        }
        for job in std::mem::take(&mut self.moved) {
            if let Some(run) = self.let_go(&job) {
                self.hold(run.running.clone(), None);
            }
        }
        if self.settled_at.holdings != self.versions.holdings {
            self.place_unbound_pods();
        }
        self.settled_at = self.versions;
    }

    /// Has the next pass look at every line.
    pub fn reconsider_everything(&mut self) {
        self.changes.everything = true;
    }

    /// Call this once a pass has dealt with the changes so far.
    pub fn forget_changes(&mut self) {
        self.changes = Changes::default();
    }

    pub(crate) fn cluster_index(&self, name: &str) -> Option<usize> {
        self.clusters
            .iter()
            .position(|cluster| cluster.room.name == name)
    }

    fn note_new_setup(&mut self) {
        self.versions.setup += 1;
        self.versions.holdings += 1;
        self.changes.everything = true;
    }

    /// Gives out all indexes anew, and adds up the runs again.
    fn index_anew(&mut self, setup: Setup) {
        let catalogue = Arc::new(Catalogue::new(setup, self.runs()));
        let former_catalogue = std::mem::replace(&mut self.catalogue, catalogue);
        let queue_count = self.catalogue.setup.queues.len();

        let lines = std::mem::replace(&mut self.lines, vec![Arc::default(); queue_count]);
        for (queue, line) in std::iter::zip(&former_catalogue.setup.queues, lines) {
            if let Some(id) = self.catalogue.tree().queue(&queue.name) {
                self.lines[id.0] = line;
            }
        }
        self.held = ClusterState::empty(self);
        self.accounting = self.accounting.renewed(&self.catalogue, self.now);
        let runs = std::mem::replace(&mut self.runs, Runs::for_queues(queue_count));
        for run in runs.by_id.into_values() {
            self.hold(run.running.clone(), None);
        }
        self.lacks_accounts = false;
        self.changes = Changes::default();
        self.versions.indexes += 1;
        self.note_new_setup();
    }
}
