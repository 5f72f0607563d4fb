//! Fitting pods to nodes and zones, in a queue with no quota.

use regatta_model::cluster::node::{Taint, Tenant};
use regatta_model::job::run::RunId;
use regatta_model::job::spec::Topology;
use serde_json::json;

use super::*;

fn snapshot_with_nodes(nodes: Vec<Node>) -> Snapshot {
    let mut snapshot = snapshot_with_queues(json!([{"name": "q"}]));
    snapshot.clusters[0].nodes = Some(nodes);
    snapshot
}

#[test]
fn room_that_is_split_over_nodes_does_not_hold_one_pod_unless_the_pool_can_grow() {
    let mut snapshot = snapshot_with_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    snapshot.waiting = vec![gang("wide", "q", 1, 8), gang("split", "q", 2, 4)];
    assert_eq!(outcomes(&snapshot), ["no_nodes", "default"]);

    snapshot.pools.get_mut("default").unwrap().autoscaling = true;
    assert_eq!(outcomes(&snapshot), ["default", "default"]);
}

#[test]
fn pods_count_where_they_are_bound_and_on_paper_until_they_are() {
    let mut snapshot = snapshot_with_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    snapshot.running = vec![running(gang("first", "q", 2, 2))];
    snapshot.waiting = vec![gang("three", "q", 3, 2), gang("whole-node", "q", 1, 4)];
    // The unbound pods are counted on one node, which leaves the other free.
    assert_eq!(outcomes(&snapshot), ["no_room", "default"]);

    // Kubernetes then puts one on each.
    for node in snapshot.clusters[0].nodes.as_mut().unwrap() {
        node.tenants = vec![Tenant {
            run: RunId {
                job: "first".into(),
                attempt: 1,
            },
            pods: 1,
            requests: cpus(2),
        }];
    }
    assert_eq!(outcomes(&snapshot), ["no_room", "queued"]);
}

#[test]
fn taints_selectors_and_affinity_rule_nodes_out() {
    let tainted = Node {
        taints: vec![Taint {
            key: "spot".into(),
            value: String::new(),
            effect: "NoSchedule".into(),
        }],
        ..node("a", 4, "east")
    };
    let tolerations = json!([{"key": "spot", "operator": "Exists"}]);
    let not_east = json!([[{"key": "zone", "operator": "NotIn", "values": ["east"]}]]);
    let x_or_any_zone = json!([
        [{"key": "x", "operator": "Exists"}],
        [{"key": "zone", "operator": "Exists"}],
    ]);
    for (pod_fields, expected) in [
        (json!({}), "no_nodes"),
        (json!({"tolerations": tolerations}), "default"),
        (
            json!({"tolerations": tolerations, "nodeSelector": {"zone": "west"}}),
            "no_nodes",
        ),
        (
            json!({"tolerations": tolerations, "affinity": not_east}),
            "no_nodes",
        ),
        (
            json!({"tolerations": tolerations, "affinity": x_or_any_zone}),
            "default",
        ),
    ] {
        let mut job = gang("j", "q", 1, 1);
        job.demand.pod_sets[0] = PodDemand {
            count: 1,
            ..serde_json::from_value(pod_fields).unwrap()
        };
        let mut snapshot = snapshot_with_nodes(vec![tainted.clone()]);
        snapshot.waiting = vec![job];
        assert_eq!(outcomes(&snapshot), [expected]);
    }
}

/// Makes a pass for a gang whose pods each fill a node, where the zone `large` has two nodes and
/// `small` has one. Returns the zones that the gang is kept to, or `None` if it waits.
fn chosen_zones(pods: u32, topology: &Topology) -> Option<Vec<String>> {
    let nodes = vec![
        node("a", 4, "large"),
        node("b", 4, "large"),
        node("c", 4, "small"),
    ];
    let mut snapshot = snapshot_with_nodes(nodes);
    let mut job = gang("j", "q", pods, 4);
    job.demand.topology = Some(topology.clone());
    snapshot.waiting = vec![job];

    let Some(Decision::Admit(admission)) = decide(&snapshot).waiting.remove(0) else {
        return None;
    };
    let zones = admission
        .domains
        .into_iter()
        .filter_map(|domain| domain.value);
    Some(zones.collect())
}

#[test]
fn a_gang_takes_the_smallest_zone_that_holds_it_and_spreads_only_if_it_may() {
    let required = Topology {
        required: Some("zone".to_owned()),
        preferred: None,
    };
    let preferred = Topology {
        required: None,
        preferred: Some("zone".to_owned()),
    };
    assert_eq!(chosen_zones(1, &required).unwrap(), ["small"]);
    assert_eq!(chosen_zones(2, &preferred).unwrap(), ["large"]);
    assert_eq!(chosen_zones(3, &required), None);
    assert!(chosen_zones(3, &preferred).unwrap().is_empty());
}

#[test]
fn a_gang_that_is_late_is_withdrawn_but_a_lone_pod_or_a_silent_cluster_is_waited_for() {
    let mut snapshot = snapshot_with_nodes(vec![node("a", 8, "z")]);
    for job in [gang("gang", "q", 2, 1), gang("lone", "q", 1, 1)] {
        snapshot.running.push(RunningJob {
            started_at: None,
            ..running(job)
        });
    }
    // The default `readyTimeout` is 30 minutes.
    snapshot.now = at(1799);
    assert!(victims(&snapshot).is_empty());

    snapshot.now = at(1800);
    assert_eq!(victims(&snapshot), ["gang"]);

    snapshot.clusters[0].trouble = Some("away".into());
    assert!(victims(&snapshot).is_empty());
}
