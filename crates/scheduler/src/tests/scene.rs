//! A plain list of facts, as a database holds them, and a scheduler that follows it by changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::cluster::node::Node;
use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::job::demand::Demand;
use regatta_model::queue::cohort::Cohort;
use regatta_model::queue::{Pool, Queue};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use regatta_model::units::resources::Resources;

use crate::{
    Admission, ClusterRoom, Job, Plan, RunningJob, Setup, Shape, UsageRecord, WaitingJob, World,
};

#[derive(Clone, Default)]
pub struct Scene {
    pub now: DateTime,
    pub clusters: Vec<Cluster>,
    pub pools: BTreeMap<String, Pool>,
    pub queues: BTreeMap<String, Queue>,
    pub cohorts: Vec<Cohort>,
    pub windows: Vec<MaintenanceWindow>,
    pub running: Vec<Running>,
    pub waiting: Vec<TestJob>,
    /// Records are only ever added.
    pub usage: Vec<UsageRecord>,
}

#[derive(Clone, Default)]
pub struct Cluster {
    pub name: String,
    pub trouble: Option<String>,
    pub has_failing_reports: bool,
    pub nodes: Option<Vec<Node>>,
    pub set_aside: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
pub struct TestJob {
    pub id: String,
    /// Without one, its place in the scene's list is its number.
    pub number: Option<i64>,
    pub queue: String,
    pub owner: String,
    pub priority: i32,
    pub submitted_at: DateTime,
    pub requests: Resources,
    pub demand: Demand,
    /// It is the timeout too.
    pub longest: Option<Period>,
    pub is_protected: bool,
    pub is_preempting: bool,
}

#[derive(Clone, Default)]
pub struct Running {
    pub job: TestJob,
    pub cluster: String,
    pub pool: String,
    pub admitted_at: DateTime,
    pub started_at: Option<DateTime>,
    pub is_stopping: bool,
    pub is_over_budget: bool,
    pub given_back: Resources,
}

pub enum Decision {
    Admit(Admission),
    Wait(Reason),
}

/// A pass's decisions, by the indexes of the scene's lists.
pub struct Verdicts {
    pub waiting: Vec<Option<Decision>>,
    /// The jobs that are admitted, in order.
    pub admitted: Vec<usize>,
    pub evicted: Vec<usize>,
}

#[derive(Default)]
pub struct Follower {
    pub world: World,
    pub plan: Plan,
    shapes: Vec<Arc<Shape>>,
    last: Scene,
    runs: Vec<RunningJob>,
    lines: HashMap<String, Vec<WaitingJob>>,
    waiting: Vec<Job>,
}

impl Follower {
    pub fn of(scene: &Scene) -> Self {
        let mut follower = Self::default();
        follower.follow(scene);
        follower
    }

    /// Feeds the world with what differs from the last scene.
    pub fn follow(&mut self, scene: &Scene) {
        self.world.set_now(scene.now);
        self.world.set_setup(Setup {
            queues: scene.queues.values().cloned().collect(),
            cohorts: scene.cohorts.clone(),
            pools: scene.pools.values().cloned().collect(),
            windows: scene.windows.clone(),
        });
        self.follow_clusters(scene);
        self.follow_runs(scene);
        self.follow_lines(scene);
        // A gauge that is new takes all records, and any other only those that are new.
        let unseeded = self.world.unseeded();
        for record in &scene.usage[self.last.usage.len()..] {
            self.world.add_usage(record);
        }
        for weighing in unseeded {
            let sums = super::accounting::past_use(scene, weighing);
            self.world.seed(weighing, &sums);
        }
        self.world.settle();
        self.last = scene.clone();
    }

    fn follow_clusters(&mut self, scene: &Scene) {
        let rooms = scene.clusters.iter().map(|cluster| ClusterRoom {
            name: cluster.name.clone(),
            trouble: cluster.trouble.clone(),
            has_failing_reports: cluster.has_failing_reports,
            knows_nodes: cluster.nodes.is_some(),
            set_aside: cluster.set_aside.iter().cloned().collect(),
            max_runs: 100_000,
            ..ClusterRoom::default()
        });
        self.world.set_clusters(rooms.collect());
        for (index, cluster) in scene.clusters.iter().enumerate() {
            let nodes = cluster.nodes.as_deref().unwrap_or_default();
            let former = self.last.clusters.get(index);
            let former = former
                .and_then(|it| it.nodes.as_deref())
                .unwrap_or_default();
            for gone in former
                .iter()
                .filter(|old| nodes.iter().all(|new| new.name != old.name))
            {
                self.world.remove_node(&cluster.name, &gone.name);
            }
            for node in nodes.iter().filter(|node| !former.contains(node)) {
                self.world.put_node(&cluster.name, node.clone());
            }
        }
    }

    fn follow_runs(&mut self, scene: &Scene) {
        let mut runs: Vec<RunningJob> = Vec::new();
        for (index, running) in scene.running.iter().enumerate() {
            let mut job = self.job(&running.job, index);
            if runs.iter().any(|other| other.job.id == job.id) {
                job.id = format!("{}-{index}", job.id);
            }
            runs.push(RunningJob {
                job,
                attempt: 1,
                cluster: running.cluster.clone(),
                pool: running.pool.clone(),
                admitted_at: running.admitted_at,
                started_at: running.started_at,
                is_stopping: running.is_stopping,
                is_over_budget: running.is_over_budget,
                given_back: running.given_back.clone(),
                ..RunningJob::default()
            });
        }
        for former in &self.runs {
            if runs.iter().all(|run| run.job.id != former.job.id) {
                self.world.remove_run(&former.job.id);
            }
        }
        for run in runs.iter().filter(|run| !self.runs.contains(run)) {
            self.world.put_run(run.clone());
        }
        self.runs = runs;
    }

    fn follow_lines(&mut self, scene: &Scene) {
        let mut lines: HashMap<String, Vec<WaitingJob>> = HashMap::new();
        self.waiting.clear();
        for (index, given) in scene.waiting.iter().enumerate() {
            let job = self.job(given, scene.running.len() + index);
            self.waiting.push(job.clone());
            let reason = Reason::new(ReasonCode::Preempting, "");
            let line = lines.entry(given.queue.clone()).or_default();
            line.push(WaitingJob {
                reason: given.is_preempting.then(|| Arc::new(reason)),
                ..WaitingJob::new(job)
            });
        }
        for queue in scene.queues.keys() {
            if lines.get(queue) != self.lines.get(queue) {
                let line = lines.get(queue).cloned().unwrap_or_default();
                self.world.set_line(queue, line);
            }
        }
        self.lines = lines;
    }

    fn job(&mut self, given: &TestJob, index: usize) -> Job {
        let shape = Shape {
            queue: given.queue.clone(),
            owner: given.owner.clone(),
            requests: given.requests.clone(),
            demand: given.demand.clone(),
            timeout: given.longest,
            longest: given.longest,
            is_protected: given.is_protected,
        };
        let known = self.shapes.iter().position(|known| **known == shape);
        let position = known.unwrap_or_else(|| {
            self.shapes.push(Arc::new(shape));
            self.shapes.len() - 1
        });
        Job {
            id: given.id.clone(),
            number: given.number.unwrap_or(index as i64),
            priority: given.priority,
            submitted_at: given.submitted_at,
            shape: self.shapes[position].clone(),
        }
    }

    /// Makes a pass with no time limit.
    pub fn pass(&mut self) -> Verdicts {
        let decisions = crate::decide(&self.world, &mut self.plan, |_| false);
        self.world.forget_changes();
        let decision = |job: &Job| match decisions.admission_of(job) {
            Some(admission) => Some(Decision::Admit(admission.clone())),
            None => Some(Decision::Wait(Reason::clone(decisions.reason_of(job)?))),
        };
        let index_of = |job: &Job| self.waiting.iter().position(|it| it == job).unwrap();
        let is_evicted = |run: &usize| decisions.evictions.contains_key(&self.runs[*run].job.id);
        Verdicts {
            waiting: self.waiting.iter().map(decision).collect(),
            admitted: decisions
                .admitted
                .iter()
                .map(|it| index_of(&it.job))
                .collect(),
            evicted: (0..self.runs.len()).filter(is_evicted).collect(),
        }
    }
}
