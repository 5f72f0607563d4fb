//! Fitting pods to nodes and zones, in a queue with no quota.

use regatta_model::cluster::node::{Taint, Tenant};
use regatta_model::job::run::RunId;
use regatta_model::job::spec::Topology;
use serde_json::json;

use super::*;

fn scene_with_nodes(nodes: Vec<Node>) -> Scene {
    let mut scene = scene_with_queues(json!([{"name": "q"}]));
    scene.clusters[0].nodes = Some(nodes);
    scene
}

#[test]
fn room_that_is_split_over_nodes_does_not_hold_one_pod_unless_the_pool_can_grow() {
    let mut scene = scene_with_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    scene.waiting = vec![gang("wide", "q", 1, 8), gang("split", "q", 2, 4)];
    assert_eq!(outcomes(&scene), ["no_nodes", "default"]);

    scene.pools.get_mut("default").unwrap().autoscaling = true;
    assert_eq!(outcomes(&scene), ["default", "default"]);
}

#[test]
fn pods_count_where_they_are_bound_and_on_paper_until_they_are() {
    let mut scene = scene_with_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    scene.running = vec![running(gang("first", "q", 2, 2))];
    scene.waiting = vec![gang("three", "q", 3, 2), gang("whole-node", "q", 1, 4)];
    // The unbound pods are counted on one node, which leaves the other free.
    assert_eq!(outcomes(&scene), ["no_room", "default"]);

    // Kubernetes then puts one on each.
    for node in scene.clusters[0].nodes.as_mut().unwrap() {
        node.tenants = vec![Tenant {
            run: RunId {
                job: "first".into(),
                attempt: 1,
            },
            pods: 1,
            requests: cpus(2),
        }];
    }
    assert_eq!(outcomes(&scene), ["no_room", "queued"]);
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
        let mut scene = scene_with_nodes(vec![tainted.clone()]);
        scene.waiting = vec![job];
        assert_eq!(outcomes(&scene), [expected]);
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
    let mut scene = scene_with_nodes(nodes);
    let mut job = gang("j", "q", pods, 4);
    job.demand.topology = Some(topology.clone());
    scene.waiting = vec![job];

    let Some(Decision::Admit(admission)) = decide(&scene).waiting.remove(0) else {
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
    let mut scene = scene_with_nodes(vec![node("a", 8, "z")]);
    for job in [gang("gang", "q", 2, 1), gang("lone", "q", 1, 1)] {
        scene.running.push(Running {
            started_at: None,
            ..running(job)
        });
    }
    // The default `readyTimeout` is 30 minutes.
    scene.now = at(1799);
    assert!(victims(&scene).is_empty());

    scene.now = at(1800);
    assert_eq!(victims(&scene), ["gang"]);

    scene.clusters[0].trouble = Some("away".into());
    assert!(victims(&scene).is_empty());
}

#[test]
fn a_node_that_is_set_aside_gets_no_job() {
    let mut scene = scene_with_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    scene.clusters[0].set_aside = vec!["a".into()];
    scene.waiting = vec![gang("whole-node", "q", 1, 4); 2];
    assert_eq!(outcomes(&scene), ["default", "no_room"]);
}

#[test]
fn a_job_that_needs_a_gpu_where_no_node_has_one_is_told_just_that() {
    let with_gpus = |count: u32| read::<Resources>(json!({"cpu": 1, "gpu": count}));
    let mut scene = scene_with_nodes(vec![node("a", 4, "z")]);
    scene.waiting = vec![gang("train", "q", 1, 1)];
    scene.waiting[0].requests = with_gpus(2);
    scene.waiting[0].demand.pod_sets[0].requests = with_gpus(2);
    let is_told = |scene: &Scene| match &decide(scene).waiting[0] {
        Some(Decision::Wait(reason)) => reason.message.starts_with("It needs a GPU, and no ready"),
        _ => panic!("it does not wait"),
    };
    assert!(is_told(&scene));

    scene.clusters[0].nodes.as_mut().unwrap()[0].capacity = with_gpus(1);
    assert!(!is_told(&scene));
}
