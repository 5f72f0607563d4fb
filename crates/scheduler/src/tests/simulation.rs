//! Properties that hold over many passes. The real decision function is driven tick by tick, with
//! seeded arrivals, endings, cancellations and changes of quota. A tick is one second.

use std::collections::HashMap;

use fastrand::Rng;
use regatta_model::cluster::node::Tenant;
use regatta_model::job::run::RunId;
use regatta_model::reason::ReasonCode;
use serde_json::json;

use super::*;

const CPUS_PER_NODE: u64 = 8;
/// The most ticks that a run lasts, unless a test says otherwise.
const LONGEST_RUN: i64 = 12;
/// A limit on borrowing or lending that no test reaches.
const NO_LIMIT: u64 = 999;
const MIXED_QUEUE_NAMES: [&str; 4] = ["a", "b", "c", "d"];

struct Simulation {
    snapshot: Snapshot,
    rng: Rng,
    tick: i64,
    /// For each job that has ever started, the tick at which its latest run ends.
    ends: HashMap<String, i64>,
    /// The most ticks that a run lasts. With `None`, runs never end by themselves.
    longest_run: Option<i64>,
    submitted: usize,
    evictions: usize,
}

impl Simulation {
    fn new(seed: u64, queues: Value, node_count: usize) -> Self {
        let nodes = (0..node_count)
            .map(|index| node(&index.to_string(), CPUS_PER_NODE, "z"))
            .collect();
        let mut snapshot = snapshot_with_queues(queues);
        snapshot.clusters[0].nodes = Some(nodes);
        Self {
            snapshot,
            rng: Rng::with_seed(seed),
            tick: 0,
            ends: HashMap::new(),
            longest_run: Some(LONGEST_RUN),
            submitted: 0,
            evictions: 0,
        }
    }

    /// Returns the new job's id. Ids sort in the order of submission.
    fn submit(&mut self, queue: &str, pods: u32, cpus_per_pod: u64, priority: i32) -> String {
        self.submitted += 1;
        let id = format!("{:06}", self.submitted);
        self.snapshot.waiting.push(Candidate {
            priority,
            submitted_at: at(self.tick),
            ..gang(&id, queue, pods, cpus_per_pod)
        });
        id
    }

    /// Submits a job to one of the [`mixed_queues`].
    fn submit_at_random(&mut self) {
        let queue = self.random_queue();
        let pods = self.rng.u32(1..4);
        let cpus_per_pod = 1 << self.rng.u32(..3);
        let priority = self.rng.i32(0..3);
        let is_protected = self.rng.u8(..10) == 0;
        self.submit(queue, pods, cpus_per_pod, priority);
        self.snapshot.waiting.last_mut().unwrap().is_protected = is_protected;
    }

    /// Now and then changes a quota, cancels a waiting job, or ends a run early.
    fn disturb_at_random(&mut self) {
        match self.rng.u8(..20) {
            0 => {
                let quota = cpus(self.rng.u64(4..13));
                let queue = self.random_queue();
                self.snapshot.queues.get_mut(queue).unwrap().quota = quota;
            }
            1 | 2 => {
                self.snapshot.waiting.pop();
            }
            3 => {
                if let Some(oldest) = self.snapshot.running.first() {
                    self.ends.insert(oldest.job.id.clone(), 0);
                }
            }
            _ => {}
        }
    }

    fn random_queue(&mut self) -> &'static str {
        MIXED_QUEUE_NAMES[self.rng.usize(..MIXED_QUEUE_NAMES.len())]
    }

    fn cpus_held_by(&self, queue: &str) -> u64 {
        self.snapshot
            .running
            .iter()
            .filter(|running_job| running_job.job.queue == queue)
            .map(|running_job| cpu_count(&running_job.job.requests).unwrap())
            .sum()
    }

    fn jobs_waiting_in(&self, queue: &str) -> usize {
        self.snapshot
            .waiting
            .iter()
            .filter(|job| job.queue == queue)
            .count()
    }

    fn nodes(&mut self) -> &mut Vec<Node> {
        self.snapshot.clusters[0].nodes.as_mut().unwrap()
    }

    fn steps(&mut self, count: usize) {
        for _ in 0..count {
            self.step();
        }
    }

    /// Advances by one tick, makes a pass, and carries out its decisions.
    fn step(&mut self) {
        self.tick += 1;
        self.snapshot.now = at(self.tick);
        self.remove_ended_runs();
        self.snapshot
            .waiting
            .sort_by_key(|job| (-job.priority, job.id.clone()));

        let decisions = decide(&self.snapshot);
        for run in decisions.evictions.into_keys() {
            self.stop(run);
        }
        let waiting = std::mem::take(&mut self.snapshot.waiting);
        for (mut job, decision) in waiting.into_iter().zip(decisions.waiting) {
            match decision.unwrap() {
                Decision::Wait(reason) => {
                    job.is_preempting = reason.code == ReasonCode::Preempting;
                    self.snapshot.waiting.push(job);
                }
                Decision::Admit(_) => {
                    job.is_preempting = false;
                    self.start(job);
                }
            }
        }
    }

    /// Frees the nodes of the runs whose time has come. An evicted job goes back to its queue.
    fn remove_ended_runs(&mut self) {
        let ended: Vec<RunningJob> = self
            .snapshot
            .running
            .extract_if(.., |running_job| {
                self.ends[&running_job.job.id] <= self.tick
            })
            .collect();
        for running_job in ended {
            for node in self.nodes() {
                node.tenants
                    .retain(|tenant| tenant.run.job != running_job.job.id);
            }
            if running_job.is_stopping {
                self.snapshot.waiting.push(running_job.job);
            }
        }
    }

    /// Evicts a run, which takes up to three ticks to go.
    fn stop(&mut self, run: usize) {
        let running_job = &mut self.snapshot.running[run];
        assert!(!running_job.job.is_protected);
        assert!(!running_job.is_stopping);
        running_job.is_stopping = true;
        let end = self.tick + self.rng.i64(1..4);
        self.ends.insert(running_job.job.id.clone(), end);
        self.evictions += 1;
    }

    fn start(&mut self, job: Candidate) {
        self.check_quota(&job);
        let set = &job.demand.pod_sets[0];
        for _ in 0..set.count {
            self.bind_pod(&job.id, &set.requests);
        }
        let end = match self.longest_run {
            Some(longest) => self.tick + self.rng.i64(1..=longest),
            None => i64::MAX,
        };
        self.ends.insert(job.id.clone(), end);
        self.snapshot.running.push(RunningJob {
            admitted_at: at(self.tick),
            started_at: Some(at(self.tick)),
            ..running(job)
        });
    }

    /// Puts a pod on the fullest node that holds it, as a scheduler that packs would. Pods have 1,
    /// 2, 4 or 8 CPUs, so this finds room whenever there is any.
    fn bind_pod(&mut self, job_id: &str, requests: &Resources) {
        let wanted = cpu_count(requests).unwrap();
        let fullest = self
            .nodes()
            .iter_mut()
            .filter(|node| cpus_used_on(node) + wanted <= CPUS_PER_NODE)
            .max_by_key(|node| cpus_used_on(node))
            .expect("a gang is split: one of its pods has no node");
        fullest.tenants.push(Tenant {
            run: RunId {
                job: job_id.to_owned(),
                attempt: 1,
            },
            pods: 1,
            requests: requests.clone(),
        });
    }

    /// Checks an admission with arithmetic of its own, so as not to rely on the ledger. A lowered
    /// quota can leave more held than it allows, but must admit no more.
    fn check_quota(&self, job: &Candidate) {
        let queue = &self.snapshot.queues[&job.queue];
        let Some(quota) = cpu_count(&queue.quota) else {
            return;
        };
        let held = self.cpus_held_by(&job.queue) + cpu_count(&job.requests).unwrap();

        let borrowing_limit = cpu_count(&queue.borrowing_limit).unwrap_or(NO_LIMIT);
        assert!(
            held <= quota + borrowing_limit,
            "{} borrows past its limit",
            queue.name
        );

        let never_lent = quota - cpu_count(&queue.lending_limit).unwrap_or(quota);
        let cohort_allows = quota as i64 + self.cpus_offered_to(queue);
        assert!(
            held <= never_lent || held as i64 <= cohort_allows,
            "{} takes more than its cohort has",
            queue.name
        );
    }

    /// What the rest of the queue's cohort can lend it. This is negative if they have borrowed.
    fn cpus_offered_to(&self, queue: &Queue) -> i64 {
        let mut offered = 0;
        for other in self.snapshot.queues.values() {
            if other.name == queue.name || other.cohort.is_none() || other.cohort != queue.cohort {
                continue;
            }
            let quota = cpu_count(&other.quota).unwrap();
            let idle = quota as i64 - self.cpus_held_by(&other.name) as i64;
            let lending_limit = cpu_count(&other.lending_limit).unwrap_or(NO_LIMIT);
            offered += idle.min(lending_limit as i64);
        }
        offered
    }
}

fn cpu_count(resources: &Resources) -> Option<u64> {
    resources.get("cpu").map(Quantity::units)
}

fn cpus_used_on(node: &Node) -> u64 {
    node.tenants
        .iter()
        .map(|tenant| cpu_count(&tenant.requests).unwrap())
        .sum()
}

/// A cohort of three queues with different settings, and one queue outside it.
fn mixed_queues() -> Value {
    let fair = json!({"fairShare": true});
    json!([
        {
            "name": "a", "cohort": "x", "quota": {"cpu": 8}, "preemption": fair,
            "borrowingLimit": {"cpu": 10}, "reserveAfter": "5s",
        },
        {
            "name": "b", "cohort": "x", "quota": {"cpu": 8}, "preemption": fair,
            "lendingLimit": {"cpu": 4}, "weight": 2,
        },
        {"name": "c", "cohort": "x", "quota": {"cpu": 8}, "preemption": fair, "order": "strict"},
        {"name": "d", "quota": {"cpu": 12}},
    ])
}

#[test]
fn quota_is_never_exceeded_and_no_gang_is_split() {
    for seed in 0..12 {
        let mut simulation = Simulation::new(seed, mixed_queues(), 6);
        for _ in 0..150 {
            if simulation.snapshot.waiting.len() < 20 {
                simulation.submit_at_random();
            }
            simulation.disturb_at_random();
            // Each admission is checked as it is carried out.
            simulation.step();
        }
        assert!(
            simulation.ends.len() > 30 && simulation.evictions > 0,
            "seed {seed} has tested little"
        );
    }
}

#[test]
fn preemption_comes_to_rest() {
    for seed in 0..25 {
        let mut simulation = Simulation::new(seed, mixed_queues(), 4);
        simulation.longest_run = None;
        for _ in 0..25 {
            simulation.submit_at_random();
            simulation.step();
        }
        simulation.steps(40);
        let evictions = simulation.evictions;
        assert!(evictions > 0, "seed {seed} has tested little");

        simulation.steps(15);
        assert_eq!(
            simulation.evictions, evictions,
            "seed {seed}: jobs still preempt one another"
        );
    }
}

#[test]
fn a_large_job_waits_a_bounded_time_under_an_endless_stream_of_small_ones() {
    for seed in 0..8 {
        // The large job is short of quota in its own queue.
        check_bounded_wait(seed, json!({"cpu": 20}), None, "q");
        // It is short of nodes, which another queue fills.
        check_bounded_wait(seed, json!({}), None, "other");
        // It is short of nodes, and has to borrow too.
        check_bounded_wait(seed, json!({"cpu": 0}), Some("x"), "other");
    }
}

/// Submits a large job to the queue `q`, which has this quota and cohort, while `busy_queue` never
/// runs out of small jobs. These must pass it until it is overdue, and no longer.
fn check_bounded_wait(seed: u64, quota: Value, cohort: Option<&str>, busy_queue: &str) {
    const SUBMITTED_AT: i64 = 10;
    const OVERDUE_AT: i64 = SUBMITTED_AT + 20;

    let no_preemption = json!({"withinQueue": false});
    let queues = json!([
        {"name": "q", "quota": quota, "reserveAfter": "20s", "preemption": no_preemption},
        {"name": "other", "quota": {}, "reserveAfter": "20s", "preemption": no_preemption},
        {"name": "lender", "cohort": "x", "quota": {"cpu": 20}},
    ]);
    let mut simulation = Simulation::new(seed, queues, 3);
    simulation.snapshot.queues.get_mut("q").unwrap().cohort = cohort.map(str::to_owned);

    // One run never ends, so a reservation must not count on any particular node.
    let notebook = simulation.submit(busy_queue, 1, 2, 0);
    simulation.step();
    simulation.ends.insert(notebook, i64::MAX);

    let mut large_job = String::new();
    while !simulation.ends.contains_key(&large_job) {
        while simulation.jobs_waiting_in(busy_queue) < 6 {
            simulation.submit(busy_queue, 1, 1, 0);
        }
        if simulation.tick == SUBMITTED_AT {
            large_job = simulation.submit("q", 2, 8, 1);
        }
        simulation.step();
        assert!(
            simulation.tick <= OVERDUE_AT + LONGEST_RUN + 1,
            "seed {seed}: it is starved by queue {busy_queue}"
        );
    }
    assert!(
        simulation.tick >= OVERDUE_AT,
        "seed {seed}: the small jobs never passed it"
    );
}

#[test]
fn shares_approach_the_weights() {
    const TICKS: u32 = 150;
    const BORROWERS: [&str; 3] = ["a", "b", "c"];

    let queues = json!([
        {"name": "a", "cohort": "x", "quota": {"cpu": 0}, "weight": 1},
        {"name": "b", "cohort": "x", "quota": {"cpu": 0}, "weight": 2},
        {"name": "c", "cohort": "x", "quota": {"cpu": 0}, "weight": 5},
        {"name": "lender", "cohort": "x", "quota": {"cpu": 48}},
    ]);
    let mut simulation = Simulation::new(1, queues, 8);
    let mut cpu_ticks: HashMap<&str, u64> = HashMap::new();
    for _ in 0..TICKS {
        for queue in BORROWERS {
            while simulation.jobs_waiting_in(queue) < 12 {
                let cpus_per_pod = 1 << simulation.rng.u32(..2);
                simulation.submit(queue, 1, cpus_per_pod, 0);
            }
        }
        simulation.step();
        for queue in BORROWERS {
            *cpu_ticks.entry(queue).or_default() += simulation.cpus_held_by(queue);
        }
    }

    let lent_cpu_ticks = f64::from(TICKS) * 48.0;
    let total_weight = 8.0;
    for queue in BORROWERS {
        let weight = f64::from(simulation.snapshot.queues[queue].weight);
        let share = cpu_ticks[queue] as f64 / lent_cpu_ticks;
        let deviation: f64 = share - weight / total_weight;
        assert!(
            deviation.abs() < 0.04,
            "weight {weight} has had {share:.3} of the cohort"
        );
    }
}
