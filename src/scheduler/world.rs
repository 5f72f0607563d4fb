//! What is held of quota and nodes: now, or on paper at some later time.

use std::collections::{BTreeMap, HashMap};

use super::seating::{self, Seater, Seating};
use super::snapshot::{Candidate, Holder, Snapshot};
use crate::model::quota::Ledger;
use crate::model::resources::Resources;

/// A pool of one cluster.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub pool: &'a str,
    pub cluster: usize,
    /// Its nodes that are left out.
    pub without: &'a [String],
}

/// What one run holds, or would.
#[derive(Clone)]
pub struct Claim<'a> {
    pub job: &'a Candidate,
    pub site: Site<'a>,
    pub seating: Seating,
}

#[derive(Clone)]
pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub ledger: Ledger,
    /// By queue and owner.
    pub by_user: BTreeMap<(&'a str, &'a str), Resources>,
    /// By cluster and node.
    on_nodes: Vec<Vec<Resources>>,
    runs: Vec<u32>,
}

impl<'a> World<'a> {
    pub fn empty(snapshot: &'a Snapshot) -> Self {
        let on_nodes = snapshot
            .clusters
            .iter()
            .map(|cluster| vec![Resources::default(); cluster.nodes.as_ref().map_or(0, Vec::len)])
            .collect();
        let held = snapshot.running.iter().filter_map(|holder| {
            Some((snapshot.queues.get(&holder.job.queue)?, holder.pool.as_str(), &holder.job.requests))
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
    pub fn current(snapshot: &'a Snapshot) -> (Self, Vec<Claim<'a>>) {
        let mut bound = HashMap::<_, (u32, Seating)>::new();
        for (index, node) in snapshot.clusters.iter().flat_map(|cluster| cluster.nodes.iter().flatten().enumerate()) {
            for tenant in &node.tenants {
                let (pods, seating) = bound.entry((tenant.run.job.as_str(), tenant.run.attempt)).or_default();
                *pods += tenant.pods;
                seating.seats.push((index, tenant.requests.clone()));
            }
        }
        let (mut world, mut claims) = (Self::empty(snapshot), Vec::new());
        for holder in &snapshot.running {
            let (pods, seating) = bound.remove(&(holder.job.id.as_str(), holder.attempt)).unwrap_or_default();
            let cluster =
                snapshot.clusters.iter().position(|cluster| cluster.name == holder.cluster).unwrap_or(usize::MAX);
            let claim = Claim { job: &holder.job, site: Site { pool: &holder.pool, cluster, without: &[] }, seating };
            world.take(&claim);
            claims.push((pods, claim));
        }
        for (holder, (pods, claim)) in snapshot.running.iter().zip(&mut claims) {
            if let Some(unbound) = world.seat_unbound(holder, *pods, claim.site) {
                world.release(claim);
                claim.seating.seats.extend(unbound.seats);
                world.take(claim);
            }
        }
        (world, claims.into_iter().map(|(_, claim)| claim).collect())
    }

    fn seat_unbound(&self, holder: &Holder, mut bound: u32, site: Site<'a>) -> Option<Seating> {
        // A job that Kueue holds back has no pods.
        let is_kueues = self.snapshot.queues.get(&holder.job.queue).is_some_and(|queue| queue.kueue.is_some());
        if is_kueues || holder.job.demand.pod_sets.iter().map(|set| set.count).sum::<u32>() <= bound {
            return None;
        }
        let mut rest = holder.job.demand.clone();
        rest.topology = None;
        for set in &mut rest.pod_sets {
            (set.count, bound, set.topology) = (set.count.saturating_sub(bound), bound.saturating_sub(set.count), None);
            let domains =
                holder.domains.iter().filter(|domain| domain.role.as_ref().is_none_or(|role| *role == set.role));
            set.node_selector.extend(domains.filter_map(|domain| Some((domain.label.clone(), domain.value.clone()?))));
        }
        Self::seater(&[self], site)?.seat(&rest)
    }

    pub fn take(&mut self, claim: &Claim<'a>) {
        self.ledger.charge(&claim.job.queue, claim.site.pool, &claim.job.requests);
        self.book(claim, Resources::add, 1);
    }

    pub fn release(&mut self, claim: &Claim<'a>) {
        self.ledger.refund(&claim.job.queue, claim.site.pool, &claim.job.requests);
        self.book(claim, Resources::subtract, -1);
    }

    fn book(&mut self, claim: &Claim<'a>, change: fn(&mut Resources, &Resources), runs: i32) {
        change(self.by_user.entry((&claim.job.queue, &claim.job.owner)).or_default(), &claim.job.requests);
        let Some((count, nodes)) = self.runs.get_mut(claim.site.cluster).zip(self.on_nodes.get_mut(claim.site.cluster))
        else {
            return;
        };
        *count = count.saturating_add_signed(runs);
        claim
            .seating
            .seats
            .iter()
            .for_each(|(node, taken)| nodes.get_mut(*node).into_iter().for_each(|used| change(used, taken)));
    }

    /// With what is free on each node in all of these worlds. `None` where the nodes are not known.
    pub fn seater(worlds: &[&Self], site: Site<'a>) -> Option<Seater<'a>> {
        let snapshot = worlds.first()?.snapshot;
        let nodes = snapshot.clusters.get(site.cluster)?.nodes.as_ref()?;
        let free = nodes.iter().enumerate().map(|(index, node)| {
            if site.without.contains(&node.name) {
                return Resources::default();
            }
            let mut free = node.room.clone();
            if let [world] = worlds {
                free.subtract(&world.on_nodes[site.cluster][index]);
                return free;
            }
            let mut used = Resources::default();
            worlds.iter().for_each(|world| used.raise_to(&world.on_nodes[site.cluster][index]));
            free.subtract(&used);
            free
        });
        Some(Seater { nodes, pool: snapshot.pools.get(site.pool)?, free: free.collect() })
    }

    /// Keeps what the job needs from others, until runs that may end in any order have made room for it. If its pods do
    /// not fit now, that is on every node that could take them, since nobody knows which will empty first.
    pub fn set_aside(&mut self, job: &'a Candidate, site: Site<'a>) {
        let seating = Self::seater(&[self], site).filter(|_| self.nodes_matter(job, site));
        let seating = seating.map(|seater| seater.seat(&job.demand).unwrap_or_else(|| seater.everywhere(&job.demand)));
        self.take(&Claim { job, site, seating: seating.unwrap_or_default() });
    }

    pub fn has_quota(&self, job: &Candidate, site: Site<'_>) -> bool {
        self.ledger.shortages(&job.queue, site.pool, &job.requests).is_empty()
            && !(job.is_protected && self.ledger.would_borrow(&job.queue, site.pool, &job.requests))
    }

    pub fn has_slot(&self, site: Site<'_>) -> bool {
        self.runs[site.cluster] < self.snapshot.clusters[site.cluster].most_runs
    }

    /// Whether nodes can keep a job from this site. Kueue and an autoscaler see to them themselves.
    pub fn nodes_matter(&self, job: &Candidate, site: Site<'_>) -> bool {
        self.snapshot.pools.get(site.pool).is_some_and(|pool| !pool.autoscaling)
            && self.snapshot.queues.get(&job.queue).is_some_and(|queue| queue.kueue.is_none())
    }

    /// The job's claim, if it fits the site in all of these worlds.
    pub fn fit(worlds: &[&Self], job: &'a Candidate, site: Site<'a>) -> Option<Claim<'a>> {
        if !worlds.iter().all(|world| world.has_quota(job, site) && world.has_slot(site)) {
            return None;
        }
        let seating = match Self::seater(worlds, site).map(|seater| seater.seat(&job.demand)) {
            Some(Some(seating)) => seating,
            Some(None) if worlds[0].nodes_matter(job, site) => return None,
            _ if worlds[0].snapshot.clusters[site.cluster].info.local => Seating::default(),
            _ => seating::unchecked(&job.demand),
        };
        Some(Claim { job, site, seating })
    }
}
