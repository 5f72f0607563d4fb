//! What is held of quota and nodes: now, or on paper at some later time.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use regatta_model::job::demand::Demand;
use regatta_model::queue::quota::Ledger;
use regatta_model::units::resources::Resources;

use crate::nodes::{self, NodeFit, Seater};
use crate::snapshot::{Candidate, RunningJob, Snapshot};

/// A pool of one cluster.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub pool: &'a str,
    pub cluster: usize,
    /// Its nodes that are left out.
    pub without: &'a [String],
}

/// What one run holds, or would.
#[derive(Clone)]
pub struct Allocation<'a> {
    pub job: &'a Candidate,
    pub site: Placement<'a>,
    pub seating: NodeFit,
}

/// The pods of a run that no node holds yet.
struct Unbound<'a> {
    /// The run's place in the snapshot.
    index: usize,
    site: Placement<'a>,
    pods: Demand,
}

impl Unbound<'_> {
    fn is_like(&self, other: &Self) -> bool {
        self.site.pool == other.site.pool
            && self.site.cluster == other.site.cluster
            && self.pods == other.pods
    }
}

#[derive(Clone)]
pub struct ClusterState<'a> {
    pub snapshot: &'a Snapshot,
    pub ledger: Ledger,
    /// By queue and owner.
    pub by_user: BTreeMap<(&'a str, &'a str), Resources>,
    /// By cluster and node. A pass makes many worlds that differ in a few nodes, and these share the rest.
    on_nodes: Vec<Vec<Rc<Resources>>>,
    runs: Vec<u32>,
}

impl<'a> ClusterState<'a> {
    pub fn empty(snapshot: &'a Snapshot) -> Self {
        let on_nodes = snapshot
            .clusters
            .iter()
            .map(|cluster| {
                std::iter::repeat_n(Rc::default(), cluster.nodes.as_ref().map_or(0, Vec::len))
                    .collect()
            })
            .collect();
        let held = snapshot.running.iter().filter_map(|holder| {
            Some((
                snapshot.queues.get(&holder.job.queue)?,
                holder.pool.as_str(),
                &holder.job.requests,
            ))
        });
        Self {
            snapshot,
            ledger: Ledger::with_former_pools(snapshot.queues.values(), held),
            by_user: BTreeMap::new(),
            on_nodes,
            runs: vec![0; snapshot.clusters.len()],
        }
    }

    /// The present, and the claim of each running job. Pods that are not bound yet are seated on paper.
    pub fn current(snapshot: &'a Snapshot) -> (Self, Vec<Allocation<'a>>) {
        let mut bound = HashMap::<_, (u32, NodeFit)>::new();
        for (index, node) in snapshot
            .clusters
            .iter()
            .flat_map(|cluster| cluster.nodes.iter().flatten().enumerate())
        {
            for tenant in &node.tenants {
                let (pods, seating) = bound
                    .entry((tenant.run.job.as_str(), tenant.run.attempt))
                    .or_default();
                *pods += tenant.pods;
                seating.seats.push((index, tenant.requests.clone()));
            }
        }
        let (mut world, mut claims) = (Self::empty(snapshot), Vec::new());
        for holder in &snapshot.running {
            let (pods, seating) = bound
                .remove(&(holder.job.id.as_str(), holder.attempt))
                .unwrap_or_default();
            let cluster = snapshot
                .clusters
                .iter()
                .position(|cluster| cluster.name == holder.cluster)
                .unwrap_or(usize::MAX);
            let claim = Allocation {
                job: &holder.job,
                site: Placement {
                    pool: &holder.pool,
                    cluster,
                    without: &[],
                },
                seating,
            };
            world.take(&claim);
            claims.push((pods, claim));
        }
        let unbound = snapshot.running.iter().zip(&claims).enumerate().filter_map(
            |(index, (holder, (pods, claim)))| {
                Some(Unbound {
                    index,
                    site: claim.site,
                    pods: world.unbound_pods(holder, *pods)?,
                })
            },
        );
        let unbound = Vec::from_iter(unbound);
        let mut claims = Vec::from_iter(claims.into_iter().map(|(_, claim)| claim));
        // A burst leaves thousands of equal runs unbound. Going through the nodes once for all gives the same seats.
        for alike in unbound.chunk_by(Unbound::is_like) {
            let first = &alike[0];
            let together = Self::seater(&[&world], first.site)
                .and_then(|seater| seater.seat_copies(&first.pods, alike.len()));
            let mut together = together.into_iter().flatten();
            for run in alike {
                let seating = together
                    .next()
                    .or_else(|| Self::seater(&[&world], run.site)?.seat(&run.pods));
                let Some(seating) = seating else { break };
                let claim = &mut claims[run.index];
                world.release(claim);
                claim.seating.seats.extend(seating.seats);
                world.take(claim);
            }
        }
        (world, claims)
    }

    /// A copy to keep a promise in. Users' caps are checked only against the present, so it leaves those out.
    pub fn for_promise(&self) -> Self {
        Self {
            snapshot: self.snapshot,
            ledger: self.ledger.clone(),
            by_user: BTreeMap::new(),
            on_nodes: self.on_nodes.clone(),
            runs: self.runs.clone(),
        }
    }

    fn unbound_pods(&self, holder: &RunningJob, mut bound: u32) -> Option<Demand> {
        // A job that Kueue holds back has no pods.
        let is_kueues = self
            .snapshot
            .queues
            .get(&holder.job.queue)
            .is_some_and(|queue| queue.kueue.is_some());
        if is_kueues
            || holder
                .job
                .demand
                .pod_sets
                .iter()
                .map(|set| set.count)
                .sum::<u32>()
                <= bound
        {
            return None;
        }
        let mut rest = holder.job.demand.clone();
        rest.topology = None;
        for set in &mut rest.pod_sets {
            (set.count, bound, set.topology) = (
                set.count.saturating_sub(bound),
                bound.saturating_sub(set.count),
                None,
            );
            let domains = holder
                .domains
                .iter()
                .filter(|domain| domain.role.as_ref().is_none_or(|role| *role == set.role));
            set.node_selector.extend(
                domains.filter_map(|domain| Some((domain.label.clone(), domain.value.clone()?))),
            );
        }
        Some(rest)
    }

    pub fn take(&mut self, claim: &Allocation<'a>) {
        self.ledger
            .charge(&claim.job.queue, claim.site.pool, &claim.job.requests);
        self.book(claim, Resources::add, 1);
    }

    pub fn release(&mut self, claim: &Allocation<'a>) {
        self.ledger
            .refund(&claim.job.queue, claim.site.pool, &claim.job.requests);
        self.book(claim, Resources::subtract, -1);
    }

    fn book(&mut self, claim: &Allocation<'a>, change: fn(&mut Resources, &Resources), runs: i32) {
        change(
            self.by_user
                .entry((&claim.job.queue, &claim.job.owner))
                .or_default(),
            &claim.job.requests,
        );
        let Some((count, nodes)) = self
            .runs
            .get_mut(claim.site.cluster)
            .zip(self.on_nodes.get_mut(claim.site.cluster))
        else {
            return;
        };
        *count = count.saturating_add_signed(runs);
        for (node, taken) in &claim.seating.seats {
            if let Some(used) = nodes.get_mut(*node) {
                change(Rc::make_mut(used), taken);
            }
        }
    }

    /// With what is free on each node in all of these worlds. `None` where the nodes are not known.
    pub fn seater<'w>(worlds: &[&'w Self], site: Placement<'a>) -> Option<Seater<'w>> {
        let snapshot = worlds.first()?.snapshot;
        let nodes = snapshot.clusters.get(site.cluster)?.nodes.as_ref()?;
        let used = worlds
            .iter()
            .map(|world| world.on_nodes[site.cluster].as_slice())
            .collect();
        Some(Seater {
            nodes,
            pool: snapshot.pools.get(site.pool)?,
            without: site.without,
            used,
        })
    }

    /// Keeps what the job needs from others, until runs that may end in any order have made room for it. If its pods do
    /// not fit now, that is on every node that could take them, since nobody knows which will empty first.
    pub fn set_aside(&mut self, job: &'a Candidate, site: Placement<'a>) {
        let seating = Self::seater(&[self], site).filter(|_| self.nodes_matter(job, site));
        let seating = seating.map(|seater| {
            seater
                .seat(&job.demand)
                .unwrap_or_else(|| seater.everywhere(&job.demand))
        });
        self.take(&Allocation {
            job,
            site,
            seating: seating.unwrap_or_default(),
        });
    }

    pub fn has_quota(&self, job: &Candidate, site: Placement<'_>) -> bool {
        self.ledger
            .shortages(&job.queue, site.pool, &job.requests)
            .is_empty()
            && !(job.is_protected
                && self
                    .ledger
                    .would_borrow(&job.queue, site.pool, &job.requests))
    }

    pub fn has_slot(&self, site: Placement<'_>) -> bool {
        self.runs[site.cluster] < self.snapshot.clusters[site.cluster].most_runs
    }

    /// Whether nodes can keep a job from this site. Kueue and an autoscaler see to them themselves.
    pub fn nodes_matter(&self, job: &Candidate, site: Placement<'_>) -> bool {
        self.snapshot
            .pools
            .get(site.pool)
            .is_some_and(|pool| !pool.autoscaling)
            && self
                .snapshot
                .queues
                .get(&job.queue)
                .is_some_and(|queue| queue.kueue.is_none())
    }

    /// The job's claim, if it fits the site in all of these worlds.
    pub fn fit(
        worlds: &[&Self],
        job: &'a Candidate,
        site: Placement<'a>,
    ) -> Option<Allocation<'a>> {
        if !worlds
            .iter()
            .all(|world| world.has_quota(job, site) && world.has_slot(site))
        {
            return None;
        }
        let seating = match Self::seater(worlds, site).map(|seater| seater.seat(&job.demand)) {
            Some(Some(seating)) => seating,
            Some(None) if worlds[0].nodes_matter(job, site) => return None,
            _ if worlds[0].snapshot.clusters[site.cluster].info.local => NodeFit::default(),
            _ => nodes::unchecked(&job.demand),
        };
        Some(Allocation { job, site, seating })
    }
}
