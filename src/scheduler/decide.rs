//! The scheduler's decisions, as a pure function of a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::cluster::ClusterInfo;
use crate::model::demand::Demand;
use crate::model::job::Reason;
use crate::model::queue::Queue;
use crate::model::resources::Resources;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub clusters: Vec<ClusterRoom>,
    pub queues: BTreeMap<String, QueueUse>,
    /// Highest priority first, then oldest.
    pub waiting: Vec<WaitingJob>,
}

#[derive(Clone, Debug)]
pub struct ClusterRoom {
    pub name: String,
    pub namespace: String,
    pub trouble: Option<String>,
    pub free_runs: u32,
    pub info: ClusterInfo,
}

#[derive(Clone, Debug)]
pub struct QueueUse {
    pub queue: Queue,
    pub used: Resources,
}

#[derive(Clone, Debug)]
pub struct WaitingJob {
    pub id: String,
    pub queue: String,
    pub requests: Resources,
    pub demand: Demand,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit { cluster: String, namespace: String },
    Wait(Reason),
}

/// One decision for each waiting job, in order. No job passes one ahead of it that is waiting for quota to be freed.
pub fn decide(snapshot: &Snapshot) -> Vec<Decision> {
    let (mut clusters, mut queues) = (snapshot.clusters.clone(), snapshot.queues.clone());
    let mut blocked = BTreeSet::new();
    let mut decide_one = |job: &WaitingJob| -> Result<Decision, Reason> {
        let behind = || Reason::new("queued", format!("Waiting in queue {} behind jobs that come first.", job.queue));
        let QueueUse { queue, used } = queues.get_mut(&job.queue).ok_or_else(behind)?;
        // A job larger than a quota that has since been lowered must not block the queue.
        if let Some(excess) = queue.excess(&job.requests) {
            return Err(Reason::new("over_quota", format!("It {excess}.")));
        }
        if clusters.iter().any(|cluster| cluster.trouble.is_none())
            && !clusters.iter().any(|cluster| job.demand.is_served_by(&cluster.info))
        {
            return Err(Reason::new(
                "no_operator",
                job.demand.explain_missing(clusters.iter().map(|cluster| &cluster.info)),
            ));
        }
        if blocked.contains(&job.queue) {
            return Err(behind());
        }
        if let Some(shortage) = shortage(queue, used, &job.requests) {
            blocked.insert(job.queue.clone());
            return Err(shortage);
        }
        let cluster = choose_cluster(&mut clusters)?;
        cluster.free_runs -= 1;
        used.add(&job.requests);
        let namespace = queue.namespace.clone().unwrap_or_else(|| cluster.namespace.clone());
        Ok(Decision::Admit { cluster: cluster.name.clone(), namespace })
    };
    snapshot.waiting.iter().map(|job| decide_one(job).unwrap_or_else(Decision::Wait)).collect()
}

fn shortage(queue: &Queue, used: &Resources, requests: &Resources) -> Option<Reason> {
    queue.quota.iter().find_map(|(name, quota)| {
        let (wanted, free) = (requests.get(name)?, quota.minus(used.get(name).unwrap_or_default()));
        let message = || {
            format!("Waiting for quota: it needs {wanted} {name}, and queue {} has {free} of {quota} free.", queue.name)
        };
        (wanted > free).then(|| Reason::new("quota", message()))
    })
}

fn choose_cluster(clusters: &mut [ClusterRoom]) -> Result<&mut ClusterRoom, Reason> {
    if let Some(index) = clusters.iter().position(|cluster| cluster.trouble.is_none() && cluster.free_runs > 0) {
        return Ok(&mut clusters[index]);
    }
    let troubles = clusters.iter().map(|cluster| {
        format!("cluster {}: {}", cluster.name, cluster.trouble.as_deref().unwrap_or("it holds as many runs as it may"))
    });
    let why = match troubles.collect::<Vec<_>>().join("; ") {
        none if none.is_empty() => "none is set up; start the server with KUBECONFIG set".to_owned(),
        troubles => troubles,
    };
    Err(Reason::new("no_cluster", format!("Waiting for a cluster ({why}).")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::quantity::Quantity;

    fn gpus(count: u64) -> Resources {
        [("gpu", Quantity::from_units(count))].into_iter().collect()
    }

    fn snapshot(quota: u64, used: u64, free_runs: u32, sizes: &[u64]) -> Snapshot {
        let queue = QueueUse { queue: Queue { quota: gpus(quota), ..Queue::named("q") }, used: gpus(used) };
        Snapshot {
            clusters: vec![ClusterRoom {
                name: "c".into(),
                namespace: "n".into(),
                trouble: None,
                free_runs,
                info: Default::default(),
            }],
            queues: [("q".to_owned(), queue)].into(),
            waiting: sizes
                .iter()
                .map(|size| WaitingJob {
                    id: "j".into(),
                    queue: "q".into(),
                    requests: gpus(*size),
                    demand: Default::default(),
                })
                .collect(),
        }
    }

    fn codes(snapshot: &Snapshot) -> Vec<String> {
        let code = |decision| match decision {
            Decision::Admit { .. } => "admit".to_owned(),
            Decision::Wait(reason) => reason.code,
        };
        decide(snapshot).into_iter().map(code).collect()
    }

    #[test]
    fn a_job_short_of_quota_holds_its_place_but_one_that_can_never_fit_does_not() {
        assert_eq!(codes(&snapshot(4, 1, 9, &[8, 2, 2, 1])), ["over_quota", "admit", "quota", "queued"]);
    }

    #[test]
    fn jobs_wait_for_a_cluster_and_hear_why() {
        let mut snapshot = snapshot(4, 0, 9, &[1]);
        snapshot.clusters[0].trouble = Some("no executor is connected".into());
        let expected = Reason::new("no_cluster", "Waiting for a cluster (cluster c: no executor is connected).");
        assert_eq!(decide(&snapshot), [Decision::Wait(expected)]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn admissions_stay_within_quota_and_room(
            quota in 0..12u64, used in 0..14u64, room in 0..6u32, sizes in prop::collection::vec(1..8u64, 0..10),
        ) {
            let codes = codes(&snapshot(quota, used, room, &sizes));
            let admitted: Vec<_> = sizes.iter().zip(&codes).filter(|(_, code)| *code == "admit").map(|(size, _)| *size).collect();
            prop_assert!(admitted.iter().sum::<u64>() <= quota.saturating_sub(used));
            prop_assert!(admitted.len() <= room as usize);
            if room > 0 && sizes.first().is_some_and(|size| used + size <= quota) {
                prop_assert_eq!(&codes[0], "admit");
            }
        }
    }
}
