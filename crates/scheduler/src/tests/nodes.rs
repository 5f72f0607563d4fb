use regatta_model::cluster::node::{Taint, Tenant};
use regatta_model::job::run::RunId;
use regatta_model::job::spec::Topology;

use super::*;

fn on_nodes(nodes: Vec<Node>) -> Snapshot {
    let mut snapshot = setting(json!([{"name": "q"}]));
    snapshot.clusters[0].nodes = Some(nodes);
    snapshot
}

#[test]
fn room_that_is_split_over_nodes_does_not_hold_one_pod_unless_the_pool_can_grow() {
    let mut snapshot = on_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    snapshot.waiting = vec![gang("wide", "q", 1, 8), gang("split", "q", 2, 4)];
    assert_eq!(outcomes(&snapshot), ["no_nodes", "default"]);
    snapshot.pools.get_mut("default").unwrap().autoscaling = true;
    assert_eq!(outcomes(&snapshot), ["default", "default"]);
}

#[test]
fn pods_count_where_they_are_bound_and_on_paper_until_they_are() {
    let mut snapshot = on_nodes(vec![node("a", 4, "z"), node("b", 4, "z")]);
    snapshot.running = vec![running(gang("first", "q", 2, 2))];
    snapshot.waiting = vec![gang("three", "q", 3, 2), gang("whole-node", "q", 1, 4)];
    assert_eq!(outcomes(&snapshot), ["no_room", "default"]);
    for node in snapshot.clusters[0].nodes.iter_mut().flatten() {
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
    let toleration = json!([{"key": "spot", "operator": "Exists"}]);
    for (fields, expected) in [
        (json!({}), "no_nodes"),
        (json!({"tolerations": toleration}), "default"),
        (
            json!({"tolerations": toleration, "nodeSelector": {"zone": "west"}}),
            "no_nodes",
        ),
        (
            json!({"tolerations": toleration, "affinity": [[{"key": "zone", "operator": "NotIn", "values": ["east"]}]]}),
            "no_nodes",
        ),
        (
            json!({"tolerations": toleration, "affinity": [[{"key": "x", "operator": "Exists"}], [{"key": "zone", "operator": "Exists"}]]}),
            "default",
        ),
    ] {
        let (mut snapshot, mut job) = (on_nodes(vec![tainted.clone()]), gang("j", "q", 1, 1));
        job.demand.pod_sets[0] = PodDemand {
            count: 1,
            ..serde_json::from_value(fields).unwrap()
        };
        snapshot.waiting = vec![job];
        assert_eq!(outcomes(&snapshot), [expected]);
    }
}

#[test]
fn a_gang_takes_the_smallest_zone_that_holds_it_and_spreads_only_if_it_may() {
    let mut snapshot = on_nodes(vec![
        node("a", 4, "large"),
        node("b", 4, "large"),
        node("c", 4, "small"),
    ]);
    let zone = || Some("zone".to_owned());
    for (pods, required, preferred, expected) in [
        (1, zone(), None, Some(vec!["small"])),
        (2, None, zone(), Some(vec!["large"])),
        (3, zone(), None, None),
        (3, None, zone(), Some(vec![])),
    ] {
        snapshot.waiting = vec![gang("j", "q", pods, 4)];
        snapshot.waiting[0].demand.topology = Some(Topology {
            required,
            preferred,
        });
        let decisions = decide(&snapshot);
        let Some(Decision::Admit(admission)) = &decisions.waiting[0] else {
            assert_eq!(expected, None);
            continue;
        };
        assert_eq!(
            Some(Vec::from_iter(
                admission
                    .domains
                    .iter()
                    .filter_map(|domain| domain.value.as_deref())
            )),
            expected
        );
    }
}

#[test]
fn a_gang_that_is_late_is_withdrawn_but_a_lone_pod_or_a_silent_cluster_is_waited_for() {
    let mut snapshot = on_nodes(vec![node("a", 8, "z")]);
    snapshot.running = [gang("gang", "q", 2, 1), gang("lone", "q", 1, 1)]
        .map(|job| RunningJob {
            started_at: None,
            ..running(job)
        })
        .into();
    snapshot.now = at(1799);
    assert!(victims(&snapshot).is_empty());
    snapshot.now = at(1800);
    assert_eq!(victims(&snapshot), ["gang"]);
    snapshot.clusters[0].trouble = Some("away".into());
    assert!(victims(&snapshot).is_empty());
}
