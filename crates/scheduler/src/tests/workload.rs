//! A made-up installation that is driven tick by tick, with seeded arrivals, endings, cancellations
//! and changes. A tick is one second. Its scheduler lives on, and is fed by changes.

use std::collections::HashMap;

use fastrand::Rng;
use regatta_model::cluster::node::Tenant;
use regatta_model::job::run::RunId;
use regatta_model::queue::cohort::Cohort;
use regatta_model::reason::ReasonCode;
use regatta_model::units::amounts::Amounts;
use serde_json::json;

use super::*;
use crate::UsageRecord;

const CPUS_PER_NODE: u64 = 8;
/// The most ticks that a run lasts, unless a test says otherwise.
pub const LONGEST_RUN: i64 = 12;
/// A limit on borrowing or lending that no test reaches.
const NO_LIMIT: u64 = 999;
const MIXED_QUEUE_NAMES: [&str; 4] = ["a", "b", "c", "d"];

pub struct Workload {
    pub follower: Follower,
    pub scene: Scene,
    pub rng: Rng,
    pub tick: i64,
    /// For each job that has ever started, the tick at which its latest run ends.
    pub ends: HashMap<String, i64>,
    /// The most ticks that a run lasts. With `None`, runs never end by themselves.
    pub longest_run: Option<i64>,
    submitted: usize,
    pub evictions: usize,
}

impl Workload {
    pub fn new(seed: u64, queues: Value, node_count: usize) -> Self {
        let nodes = (0..node_count)
            .map(|index| node(&index.to_string(), CPUS_PER_NODE, "z"))
            .collect();
        let mut scene = scene_with_queues(queues);
        scene.clusters[0].nodes = Some(nodes);
        Self {
            follower: Follower::default(),
            scene,
            rng: Rng::with_seed(seed),
            tick: 0,
            ends: HashMap::new(),
            longest_run: Some(LONGEST_RUN),
            submitted: 0,
            evictions: 0,
        }
    }

    /// Returns the new job's id. Ids sort in the order of submission.
    pub fn submit(&mut self, queue: &str, pods: u32, cpus_per_pod: u64, priority: i32) -> String {
        self.submitted += 1;
        let id = format!("{:06}", self.submitted);
        self.scene.waiting.push(TestJob {
            number: Some(self.submitted as i64),
            priority,
            submitted_at: at(self.tick),
            ..gang(&id, queue, pods, cpus_per_pod)
        });
        id
    }

    /// Submits a job to one of the [`mixed_queues`].
    pub fn submit_at_random(&mut self) {
        let queue = self.random_queue();
        let pods = self.rng.u32(1..4);
        let cpus_per_pod = 1 << self.rng.u32(..3);
        let priority = self.rng.i32(0..3);
        let is_protected = self.rng.u8(..10) == 0;
        self.submit(queue, pods, cpus_per_pod, priority);
        let job = self.scene.waiting.last_mut().unwrap();
        job.is_protected = is_protected;
        job.owner = self.rng.char('u'..='w').to_string();
        job.longest = self
            .rng
            .bool()
            .then(|| Period::seconds(self.rng.u64(3..20)));
    }

    /// Now and then changes a quota or the nodes, cancels a waiting job, or ends a run early.
    pub fn disturb_at_random(&mut self) {
        match self.rng.u8(..20) {
            0 => {
                let quota = cpus(self.rng.u64(4..13));
                let queue = self.random_queue();
                self.scene.queues.get_mut(queue).unwrap().quota = quota;
            }
            1 | 2 => {
                self.scene.waiting.pop();
            }
            3 => {
                if let Some(oldest) = self.scene.running.first() {
                    self.ends.insert(oldest.job.id.clone(), 0);
                }
            }
            4 => {
                let idle = self.nodes().iter().position(|node| node.tenants.is_empty());
                match idle.filter(|_| self.nodes().len() > 4) {
                    Some(index) => drop(self.nodes().remove(index)),
                    None => {
                        let name = format!("added-{}", self.tick);
                        self.nodes().push(node(&name, CPUS_PER_NODE, "z"));
                    }
                }
            }
            _ => {}
        }
    }

    fn random_queue(&mut self) -> &'static str {
        MIXED_QUEUE_NAMES[self.rng.usize(..MIXED_QUEUE_NAMES.len())]
    }

    pub fn cpus_held_by(&self, queue: &str) -> u64 {
        self.scene
            .running
            .iter()
            .filter(|running_job| running_job.job.queue == queue)
            .map(|running_job| cpu_count(&running_job.job.requests).unwrap())
            .sum()
    }

    pub fn jobs_waiting_in(&self, queue: &str) -> usize {
        self.scene
            .waiting
            .iter()
            .filter(|job| job.queue == queue)
            .count()
    }

    fn nodes(&mut self) -> &mut Vec<Node> {
        self.scene.clusters[0].nodes.as_mut().unwrap()
    }

    pub fn steps(&mut self, count: usize) {
        for _ in 0..count {
            self.step();
        }
    }

    /// Advances by one tick, and makes passes until there is nothing left to decide.
    pub fn step(&mut self) {
        self.tick += 1;
        self.scene.now = at(self.tick);
        self.remove_ended_runs();
        for _ in 0..50 {
            self.follower.follow(&self.scene);
            if !self.follower.plan.is_due(&self.follower.world) {
                return;
            }
            let verdicts = self.follower.pass();
            self.carry_out(verdicts);
        }
        panic!("the passes do not come to rest");
    }

    fn carry_out(&mut self, verdicts: Verdicts) {
        for run in verdicts.evicted {
            self.stop(run);
        }
        let mut waiting = std::mem::take(&mut self.scene.waiting);
        for (job, decision) in waiting.iter_mut().zip(&verdicts.waiting) {
            if let Some(Decision::Wait(reason)) = decision {
                job.is_preempting = reason.code == ReasonCode::Preempting;
            }
        }
        for &index in &verdicts.admitted {
            if let Some(Decision::Admit(admission)) = &verdicts.waiting[index] {
                waiting[index].is_preempting = false;
                self.start(waiting[index].clone(), admission.is_over_budget);
            }
        }
        let left = waiting.into_iter().enumerate();
        let left = left.filter(|(index, _)| !verdicts.admitted.contains(index));
        self.scene.waiting = left.map(|(_, job)| job).collect();
    }

    /// Frees the nodes of the runs whose time has come. An evicted job goes back to its queue.
    fn remove_ended_runs(&mut self) {
        let ended: Vec<Running> = self
            .scene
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
            self.scene.usage.push(UsageRecord {
                queue: running_job.job.queue.clone(),
                owner: running_job.job.owner.clone(),
                amounts: Amounts::of(&running_job.job.requests),
                times: running_job.admitted_at..self.scene.now,
            });
            if running_job.is_stopping {
                self.scene.waiting.push(running_job.job);
            }
        }
    }

    /// Evicts a run, which takes up to three ticks to go.
    fn stop(&mut self, run: usize) {
        let running_job = &mut self.scene.running[run];
        assert!(!running_job.job.is_protected);
        assert!(!running_job.is_stopping);
        running_job.is_stopping = true;
        let end = self.tick + self.rng.i64(1..4);
        self.ends.insert(running_job.job.id.clone(), end);
        self.evictions += 1;
    }

    fn start(&mut self, job: TestJob, is_over_budget: bool) {
        self.check_quota(&job);
        let set = &job.demand.pod_sets[0];
        for _ in 0..set.count {
            self.bind_pod(&job.id, &set.requests);
        }
        let end = match self.longest_run {
            Some(longest) => {
                let timeout = job.longest.map_or(longest, |it| it.0.as_secs() as i64);
                self.tick + self.rng.i64(1..=longest.min(timeout))
            }
            None => i64::MAX,
        };
        self.ends.insert(job.id.clone(), end);
        self.scene.running.push(Running {
            admitted_at: at(self.tick),
            started_at: Some(at(self.tick)),
            is_over_budget,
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

    /// Checks an admission with arithmetic of its own, so as not to rely on the ledger: at no level
    /// may it deepen a debt past the borrowing limit. A lowered quota can leave such a debt behind.
    fn check_quota(&self, job: &TestJob) {
        let queue = &self.scene.queues[&job.queue];
        if cpu_count(&queue.quota).is_none() {
            return;
        }
        let check = |name: &str, has_parent: bool, limit: &Resources| {
            let may_owe = if has_parent { limit_of(limit) } else { 0 };
            let after = self.balance(name, Some(job));
            assert!(after >= -may_owe, "{name} borrows past its limit");
            after
        };
        let mut after = check(&queue.name, queue.cohort.is_some(), &queue.borrowing_limit);
        let mut lending_limit = limit_of(&queue.lending_limit);
        let mut above = queue.cohort.clone();
        // What stays within the part that is never lent concerns no level above.
        while let Some(name) = above.filter(|_| after < lending_limit) {
            let cohort = self.cohort(&name);
            after = check(&name, cohort.parent.is_some(), &cohort.borrowing_limit);
            lending_limit = limit_of(&cohort.lending_limit);
            above = cohort.parent;
        }
    }

    fn cohort(&self, name: &str) -> Cohort {
        let defined = self.scene.cohorts.iter().find(|cohort| cohort.name == name);
        defined.cloned().unwrap_or_default()
    }

    /// The CPUs that a queue or a cohort has left, with `extra` running. It is negative for a borrower.
    fn balance(&self, name: &str, extra: Option<&TestJob>) -> i64 {
        if let Some(queue) = self.scene.queues.get(name) {
            let extra = extra.filter(|job| job.queue == name);
            let added = extra.and_then(|job| cpu_count(&job.requests)).unwrap_or(0);
            return cpu_count(&queue.quota).unwrap() as i64
                - (self.cpus_held_by(name) + added) as i64;
        }
        let mut balance = cpu_count(&self.cohort(name).quota).unwrap_or(0) as i64;
        for queue in self.scene.queues.values() {
            if queue.cohort.as_deref() == Some(name) {
                balance += self
                    .balance(&queue.name, extra)
                    .min(limit_of(&queue.lending_limit));
            }
        }
        for cohort in &self.scene.cohorts {
            if cohort.parent.as_deref() == Some(name) {
                balance += self
                    .balance(&cohort.name, extra)
                    .min(limit_of(&cohort.lending_limit));
            }
        }
        balance
    }
}

fn limit_of(limit: &Resources) -> i64 {
    cpu_count(limit).unwrap_or(NO_LIMIT) as i64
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
pub fn mixed_queues() -> Value {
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

/// The queues of [`mixed_queues`] in a tree of three levels, with random limits and history.
pub fn random_tree(seed: u64, node_count: usize) -> Workload {
    let mut workload = Workload::new(seed, mixed_queues(), node_count);
    let rng = &mut workload.rng;
    let mut limit = || match rng.bool() {
        true => json!({"cpu": rng.u64(0..8)}),
        false => json!({}),
    };
    let mut cohorts = json!([
        {"name": "root", "quota": limit()},
        {"name": "x", "parent": "root", "borrowingLimit": limit(), "lendingLimit": limit()},
        {"name": "y", "parent": "root", "borrowingLimit": limit(), "quota": limit(), "weight": 2},
        {"name": "z", "parent": "y", "lendingLimit": limit()},
    ]);
    for cohort in cohorts.as_array_mut().unwrap() {
        if rng.bool() {
            cohort["usageHalfLife"] = json!("20s");
        }
    }
    for queue in workload.scene.queues.values_mut() {
        queue.cohort = Some(rng.choice(["x", "y", "z", "root"]).unwrap().to_owned());
        queue.usage_half_life = rng.bool().then(|| Period::seconds(30));
        queue.reserve_after = Period::seconds(rng.u64(0..10));
    }
    workload.scene.cohorts = read(cohorts);
    workload
}
