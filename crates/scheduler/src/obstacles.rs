//! Why a job cannot start, in sentences.

use regatta_model::job::explanation::{Holding, PoolStanding, Short};
use regatta_model::queue::quota::Shortage;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::reason::{Reason, ReasonCode};

use crate::nodes;
use crate::snapshot::{Candidate, Snapshot};
use crate::state::{ClusterState, Placement};

const HOLDERS_SHOWN: usize = 10;

/// Where the job could run if none of our jobs were in its way, in order of preference. A job that could run nowhere
/// waits for something other than its turn, and so holds up no other.
pub fn sites<'a>(
    empty: &ClusterState<'a>,
    queue: &Queue,
    job: &'a Candidate,
) -> Result<Vec<Placement<'a>>, Reason> {
    let snapshot = empty.snapshot;
    if matches!(queue.state, QueueState::Held | QueueState::Draining) {
        return Err(Reason::new(
            ReasonCode::QueueHeld,
            format!(
                "Queue {} is {}, and starts no job until it is opened.",
                queue.name, queue.state
            ),
        ));
    }
    if let Some(excess) = empty.ledger.excess(queue, &job.requests, !job.is_protected) {
        return Err(Reason::new(ReasonCode::OverQuota, format!("It {excess}.")));
    }
    let clusters = clusters(snapshot, queue, job)?;
    let pools = queue
        .allotments()
        .into_iter()
        .filter_map(|allotment| snapshot.pools.get(&allotment.pool));
    let pools = pools.filter(|pool| nodes::suits_pool(&job.demand, pool));
    let mut sites: Vec<_> = pools
        .flat_map(|pool| {
            clusters.iter().map(|&cluster| Placement {
                pool: &pool.name,
                cluster,
                without: &[],
            })
        })
        .collect();
    sites.retain(|site| empty.has_quota(job, *site));
    if sites.is_empty() {
        return Err(Reason::new(
            ReasonCode::NoPool,
            format!(
                "Its node selector or affinity rules out every pool of queue {} that is large enough.",
                queue.name
            ),
        ));
    }
    let possible: Vec<_> = sites
        .iter()
        .copied()
        .filter(|site| ClusterState::fit(&[empty], job, *site).is_some())
        .collect();
    if possible.is_empty() {
        let why = nodes(empty, job, sites[0]).unwrap_or_default();
        return Err(Reason::new(
            ReasonCode::NoNodes,
            format!(
                "Waiting for nodes that can hold it. In pool {}, even with no other job running, {why}.",
                sites[0].pool
            ),
        ));
    }
    // A bad node is better than none.
    let elsewhere = possible
        .iter()
        .filter(|_| !job.demand.bad_nodes.is_empty())
        .map(|site| Placement {
            without: &job.demand.bad_nodes,
            ..*site
        });
    let elsewhere: Vec<_> = elsewhere
        .filter(|site| ClusterState::fit(&[empty], job, *site).is_some())
        .collect();
    Ok(if elsewhere.is_empty() {
        possible
    } else {
        elsewhere
    })
}

/// The queue's clusters, in its order.
fn allowed(snapshot: &Snapshot, queue: &Queue) -> Vec<usize> {
    if queue.clusters.is_empty() {
        return (0..snapshot.clusters.len()).collect();
    }
    queue
        .clusters
        .iter()
        .filter_map(|name| {
            snapshot
                .clusters
                .iter()
                .position(|cluster| cluster.name == *name)
        })
        .collect()
}

fn clusters(snapshot: &Snapshot, queue: &Queue, job: &Candidate) -> Result<Vec<usize>, Reason> {
    let all = &snapshot.clusters;
    let (open, closed): (Vec<_>, Vec<_>) = allowed(snapshot, queue)
        .into_iter()
        .partition(|index| all[*index].trouble.is_none() && !all[*index].is_cordoned);
    let mut serving: Vec<_> = open
        .iter()
        .copied()
        .filter(|index| job.demand.is_served_by(&all[*index].info))
        .collect();
    serving.sort_by_key(|index| Some(&all[*index].name) == job.demand.bad_cluster.as_ref());
    if !serving.is_empty() {
        return Ok(serving);
    }
    if !open.is_empty()
        && !closed
            .iter()
            .any(|index| job.demand.is_served_by(&all[*index].info))
    {
        return Err(Reason::new(
            ReasonCode::NoOperator,
            job.demand
                .explain_missing(open.iter().map(|index| &all[*index].info)),
        ));
    }
    let troubles = closed.iter().map(|index| &all[*index]).map(|cluster| {
        format!(
            "cluster {}: {}",
            cluster.name,
            cluster.trouble.as_deref().unwrap_or("it is cordoned")
        )
    });
    let why = Some(Vec::from_iter(troubles).join("; ")).filter(|why| !why.is_empty());
    let why = why
        .as_deref()
        .unwrap_or("none is set up; add one, or start the server with KUBECONFIG set");
    Err(Reason::new(
        ReasonCode::NoCluster,
        format!("Waiting for a cluster ({why})."),
    ))
}

pub fn user_quota(now: &ClusterState<'_>, queue: &Queue, job: &Candidate) -> Option<Reason> {
    let held = now
        .by_user
        .get(&(queue.name.as_str(), job.owner.as_str()))?;
    let (name, most) = queue.user_quota.iter().find(|(name, most)| {
        job.requests
            .get(name)
            .is_some_and(|wanted| wanted > most.minus(held.get(name).unwrap_or_default()))
    })?;
    Some(Reason::new(
        ReasonCode::UserQuota,
        format!(
            "Waiting for {}'s other jobs: queue {} lets one user hold {most} {name}.",
            job.owner, queue.name
        ),
    ))
}

fn nodes<'a>(world: &ClusterState<'a>, job: &Candidate, site: Placement<'a>) -> Option<String> {
    let seater = ClusterState::seater(&[world], site).filter(|_| world.nodes_matter(job, site))?;
    seater
        .seat(&job.demand)
        .is_none()
        .then(|| seater.explain(&job.demand))
}

/// For a job that does not fit the present. It speaks of the site that is closest to taking the job.
pub fn blockage<'a>(now: &ClusterState<'a>, job: &Candidate, sites: &[Placement<'a>]) -> Reason {
    match sites.iter().find(|site| now.has_quota(job, **site)) {
        Some(site) => match nodes(now, job, *site) {
            Some(why) => Reason::new(
                ReasonCode::NoRoom,
                format!("Waiting for room in pool {}: {why}.", site.pool),
            ),
            None => Reason::new(
                ReasonCode::ClusterFull,
                format!(
                    "Cluster {} holds as many runs as it may.",
                    now.snapshot.clusters[site.cluster].name
                ),
            ),
        },
        None => {
            let pool = sites[0].pool;
            let short = |Shortage {
                             resource,
                             needed,
                             available,
                         }| {
                format!("it needs {needed} {resource} and {available} is available")
            };
            let shortages = Vec::from_iter(
                now.ledger
                    .shortages(&job.queue, pool, &job.requests)
                    .into_iter()
                    .map(short),
            )
            .join("; ");
            let shortages = if shortages.is_empty() {
                "with `preemptible: false` it may not borrow"
            } else {
                &shortages
            };
            Reason::new(
                ReasonCode::Quota,
                format!(
                    "Waiting for quota of queue {} in pool {pool}: {shortages}.",
                    job.queue
                ),
            )
        }
    }
}

/// How a job stands in each pool of its queue at present.
pub fn standings(snapshot: &Snapshot, job: &Candidate) -> Vec<PoolStanding> {
    let (Some(queue), (now, _)) = (
        snapshot.queues.get(&job.queue),
        ClusterState::current(snapshot),
    ) else {
        return Vec::new();
    };
    let shares_quota = |other: &str| {
        other == queue.name
            || (queue.cohort.is_some()
                && snapshot
                    .queues
                    .get(other)
                    .is_some_and(|other| other.cohort == queue.cohort))
    };
    let short = |pool: &str,
                 Shortage {
                     resource,
                     needed,
                     available,
                 }| {
        let holders = snapshot
            .running
            .iter()
            .filter(|holder| holder.pool == pool && shares_quota(&holder.job.queue))
            .map(|holder| &holder.job);
        let holding = |job: &Candidate| {
            Some(Holding {
                queue: job.queue.clone(),
                owner: Some(job.owner.clone()),
                job: Some(job.id.clone()),
                amount: job.requests.get(&resource)?,
            })
        };
        let mut holders: Vec<_> = holders.filter_map(holding).collect();
        holders.sort_by_key(|holding| std::cmp::Reverse(holding.amount));
        holders.truncate(HOLDERS_SHOWN);
        Short {
            short: needed.minus(available),
            resource,
            needed,
            available,
            holders,
        }
    };
    let standing = |pool: &'_ regatta_model::queue::Pool| {
        let shortages = now
            .ledger
            .shortages(&job.queue, &pool.name, &job.requests)
            .into_iter()
            .map(|shortage| short(&pool.name, shortage))
            .collect();
        let by_cluster: Option<Vec<_>> = allowed(snapshot, queue)
            .into_iter()
            .map(|cluster| {
                nodes(
                    &now,
                    job,
                    Placement {
                        pool: &snapshot.pools[&pool.name].name,
                        cluster,
                        without: &[],
                    },
                )
            })
            .collect();
        PoolStanding {
            pool: pool.name.clone(),
            shortages,
            nodes: by_cluster.and_then(|reasons| reasons.into_iter().next()),
        }
    };
    queue
        .allotments()
        .iter()
        .filter_map(|allotment| snapshot.pools.get(&allotment.pool))
        .map(standing)
        .collect()
}
