//! The real decision function, driven tick by tick by seeded arrivals, endings, cancels and changes of quota.

use fastrand::Rng;
use regatta_model::cluster::node::Tenant;
use regatta_model::job::run::RunId;
use regatta_model::reason::ReasonCode;

use super::*;

const NODE_SIZE: u64 = 8;

struct Simulation {
    snapshot: Snapshot,
    rng: Rng,
    tick: i64,
    /// By job: the tick at which its run ends.
    ends: std::collections::HashMap<String, i64>,
    /// The longest that a run lasts. None never ends by itself.
    longest_run: Option<i64>,
    submitted: usize,
    evictions: usize,
}

impl Simulation {
    fn new(seed: u64, queues: Value, nodes: usize) -> Self {
        let mut snapshot = setting(queues);
        snapshot.clusters[0].nodes = Some(
            (0..nodes)
                .map(|index| node(&index.to_string(), NODE_SIZE, "z"))
                .collect(),
        );
        Self {
            snapshot,
            rng: Rng::with_seed(seed),
            tick: 0,
            ends: Default::default(),
            longest_run: Some(12),
            submitted: 0,
            evictions: 0,
        }
    }

    fn submit(&mut self, queue: &str, pods: u32, each: u64, priority: i32) -> String {
        self.submitted += 1;
        let id = format!("{:06}", self.submitted);
        self.snapshot.waiting.push(Candidate {
            priority,
            submitted_at: at(self.tick),
            ..gang(&id, queue, pods, each)
        });
        id
    }

    fn held(&self, queue: &str) -> u64 {
        self.snapshot
            .running
            .iter()
            .filter(|holder| holder.job.queue == queue)
            .map(|holder| size(&holder.job))
            .sum()
    }

    fn waiting_in(&self, queue: &str) -> usize {
        self.snapshot
            .waiting
            .iter()
            .filter(|job| job.queue == queue)
            .count()
    }

    fn nodes(&mut self) -> &mut Vec<Node> {
        self.snapshot.clusters[0].nodes.as_mut().unwrap()
    }

    fn step(&mut self) {
        self.tick += 1;
        self.snapshot.now = at(self.tick);
        let ended: Vec<_> = self
            .snapshot
            .running
            .extract_if(.., |holder| self.ends[&holder.job.id] <= self.tick)
            .collect();
        for holder in ended {
            self.nodes().iter_mut().for_each(|node| {
                node.tenants
                    .retain(|tenant| tenant.run.job != holder.job.id)
            });
            self.snapshot
                .waiting
                .extend(holder.is_stopping.then_some(holder.job));
        }
        self.snapshot
            .waiting
            .sort_by_key(|job| (-job.priority, job.id.clone()));

        let decisions = decide(&self.snapshot);
        for index in decisions.evictions.into_keys() {
            let holder = &mut self.snapshot.running[index];
            assert!(!holder.job.is_protected && !holder.is_stopping);
            holder.is_stopping = true;
            self.ends
                .insert(holder.job.id.clone(), self.tick + self.rng.i64(1..4));
            self.evictions += 1;
        }
        for (job, decision) in std::mem::take(&mut self.snapshot.waiting)
            .into_iter()
            .zip(decisions.waiting)
        {
            match decision.unwrap() {
                Decision::Wait(reason) => self.snapshot.waiting.push(Candidate {
                    is_preempting: reason.code == ReasonCode::Preempting,
                    ..job
                }),
                Decision::Admit(_) => self.start(Candidate {
                    is_preempting: false,
                    ..job
                }),
            }
        }
    }

    fn start(&mut self, job: Candidate) {
        self.check_quota(&job);
        // Pods are 1, 2, 4 or 8 CPUs and go to the fullest node that holds them, as a scheduler that packs would do it.
        let set = job.demand.pod_sets[0].clone();
        for _ in 0..set.count {
            let used = |node: &Node| {
                node.tenants
                    .iter()
                    .map(|tenant| tenant.requests.get("cpu").unwrap().units())
                    .sum::<u64>()
            };
            let fits = |node: &&mut Node| {
                used(node) + set.requests.get("cpu").unwrap().units() <= NODE_SIZE
            };
            let node = self
                .nodes()
                .iter_mut()
                .filter(fits)
                .max_by_key(|node| used(node))
                .expect("a gang is split: one of its pods has no node");
            node.tenants.push(Tenant {
                run: RunId {
                    job: job.id.clone(),
                    attempt: 1,
                },
                pods: 1,
                requests: set.requests.clone(),
            });
        }
        self.ends.insert(
            job.id.clone(),
            self.longest_run
                .map_or(i64::MAX, |longest| self.tick + self.rng.i64(1..=longest)),
        );
        self.snapshot.running.push(RunningJob {
            admitted_at: at(self.tick),
            started_at: Some(at(self.tick)),
            ..running(job)
        });
    }

    /// By its own arithmetic, not the ledger's. A lowered quota can leave more held than it allows, but admits no more.
    fn check_quota(&self, job: &Candidate) {
        let amount = |resources: &Resources| resources.get("cpu").map(Quantity::units);
        let (own, held) = (
            &self.snapshot.queues[&job.queue],
            self.held(&job.queue) + size(job),
        );
        let Some(quota) = amount(&own.quota) else {
            return;
        };
        assert!(
            held <= quota + amount(&own.borrowing_limit).unwrap_or(999),
            "{} borrows past its limit",
            own.name
        );
        let others = self.snapshot.queues.values().filter(|other| {
            other.name != own.name && other.cohort.is_some() && other.cohort == own.cohort
        });
        let spare: i64 = others
            .map(|other| {
                (amount(&other.quota).unwrap() as i64 - self.held(&other.name) as i64)
                    .min(amount(&other.lending_limit).unwrap_or(999) as i64)
            })
            .sum();
        let kept = quota - amount(&own.lending_limit).unwrap_or(quota);
        assert!(
            held <= kept || held as i64 <= quota as i64 + spare,
            "{} takes more than its cohort has",
            own.name
        );
    }
}

fn size(job: &Candidate) -> u64 {
    job.requests.get("cpu").unwrap().units()
}

fn mixed_queues() -> Value {
    let fair = json!({"fairShare": true});
    json!([
        {"name": "a", "cohort": "x", "quota": {"cpu": 8}, "borrowingLimit": {"cpu": 10}, "preemption": fair, "reserveAfter": "5s"},
        {"name": "b", "cohort": "x", "quota": {"cpu": 8}, "lendingLimit": {"cpu": 4}, "preemption": fair, "weight": 2},
        {"name": "c", "cohort": "x", "quota": {"cpu": 8}, "preemption": fair, "order": "strict"},
        {"name": "d", "quota": {"cpu": 12}},
    ])
}

fn submit_at_random(simulation: &mut Simulation) {
    let rng = &mut simulation.rng;
    let (queue, pods, each, priority) = (
        ["a", "b", "c", "d"][rng.usize(..4)],
        rng.u32(1..4),
        1 << rng.u32(..3),
        rng.i32(0..3),
    );
    let is_protected = rng.u8(..10) == 0;
    simulation.submit(queue, pods, each, priority);
    simulation.snapshot.waiting.last_mut().unwrap().is_protected = is_protected;
}

#[test]
fn quota_is_never_exceeded_and_no_gang_is_split() {
    for seed in 0..12 {
        let mut simulation = Simulation::new(seed, mixed_queues(), 6);
        for _ in 0..150 {
            if simulation.snapshot.waiting.len() < 20 {
                submit_at_random(&mut simulation);
            }
            match simulation.rng.u8(..20) {
                0 => {
                    simulation
                        .snapshot
                        .queues
                        .get_mut(["a", "b", "c", "d"][simulation.rng.usize(..4)])
                        .unwrap()
                        .quota = cpus(simulation.rng.u64(4..13))
                }
                1 | 2 => drop(simulation.snapshot.waiting.pop()),
                3 => simulation.ends.extend(
                    simulation
                        .snapshot
                        .running
                        .first()
                        .map(|holder| (holder.job.id.clone(), 0)),
                ),
                _ => {}
            }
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
        let mut simulation = Simulation {
            longest_run: None,
            ..Simulation::new(seed, mixed_queues(), 4)
        };
        for _ in 0..25 {
            submit_at_random(&mut simulation);
            simulation.step();
        }
        (0..40).for_each(|_| simulation.step());
        let evictions = simulation.evictions;
        assert!(evictions > 0, "seed {seed} has tested little");
        (0..15).for_each(|_| simulation.step());
        assert_eq!(
            simulation.evictions, evictions,
            "seed {seed}: jobs still preempt one another"
        );
    }
}

#[test]
fn a_large_job_waits_a_bounded_time_under_an_endless_stream_of_small_ones() {
    let patient = |name, quota| json!({"name": name, "quota": quota, "reserveAfter": "20s", "preemption": {"withinQueue": false}});
    for seed in 0..8 {
        // It is short of quota in its own queue, or of nodes beside another queue, as a borrower or not.
        for (quota, cohort, small_ones) in [
            (json!({"cpu": 20}), None, "q"),
            (json!({}), None, "other"),
            (json!({"cpu": 0}), Some("x"), "other"),
        ] {
            let lender = json!({"name": "lender", "cohort": "x", "quota": {"cpu": 20}});
            let mut simulation = Simulation::new(
                seed,
                json!([patient("q", quota), patient("other", json!({})), lender]),
                3,
            );
            simulation.snapshot.queues.get_mut("q").unwrap().cohort = cohort.map(str::to_owned);
            let notebook = simulation.submit(small_ones, 1, 2, 0);
            simulation.step();
            simulation.ends.insert(notebook, i64::MAX);
            let mut large = String::new();
            while !simulation.ends.contains_key(&large) {
                while simulation.waiting_in(small_ones) < 6 {
                    simulation.submit(small_ones, 1, 1, 0);
                }
                if simulation.tick == 10 {
                    large = simulation.submit("q", 2, 8, 1);
                }
                simulation.step();
                assert!(
                    simulation.tick <= 10 + 20 + 12 + 1,
                    "seed {seed}: it is starved by queue {small_ones}"
                );
            }
            assert!(
                simulation.tick >= 30,
                "seed {seed}: the small jobs never passed it"
            );
        }
    }
}

#[test]
fn shares_approach_the_weights() {
    let borrower =
        |name, weight| json!({"name": name, "cohort": "x", "quota": {"cpu": 0}, "weight": weight});
    let queues = json!([borrower("a", 1), borrower("b", 2), borrower("c", 5), {"name": "lender", "cohort": "x", "quota": {"cpu": 48}}]);
    let (mut simulation, mut held) = (Simulation::new(1, queues, 8), [0; 3]);
    for _ in 0..150 {
        for queue in ["a", "b", "c"] {
            while simulation.waiting_in(queue) < 12 {
                let each = 1 << simulation.rng.u32(..2);
                simulation.submit(queue, 1, each, 0);
            }
        }
        simulation.step();
        ["a", "b", "c"]
            .iter()
            .zip(&mut held)
            .for_each(|(queue, total)| *total += simulation.held(queue));
    }
    for (total, weight) in held.into_iter().zip([1.0, 2.0, 5.0]) {
        let share = total as f64 / (150.0 * 48.0);
        assert!(
            (share - weight / 8.0).abs() < 0.04,
            "weight {weight} has had {share:.3} of the cohort"
        );
    }
}
