//! The page of clusters, with their nodes and what is free on them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use maud::{Markup, html};
use regatta_model::cluster::Cluster;
use regatta_model::cluster::node::{Capacity, NodeStatus};
use regatta_model::units::resources::{CPU, GPU, MEMORY};

use super::error::PageResult;
use super::layout;
use super::parts::{ago, amount, badge, empty_state, table, usage_bar};
use super::request::{PageRequest, WHOLE_LIST};

/// The resources that the page shows, in the order of the node table's columns.
const SHOWN_RESOURCES: [&str; 3] = [GPU, CPU, MEMORY];

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let clusters = app.clusters.list_clusters(caller, WHOLE_LIST).await?;
    let mut cards = Vec::new();
    for cluster in &clusters.items {
        let name = &cluster.settings.name;
        let mut nodes = app.clusters.list_nodes(caller, name, WHOLE_LIST).await?;
        nodes.items.sort_by_key(|node| Reverse(node.free.get(GPU)));
        cards.push(cluster_card(cluster, &nodes.items));
    }
    let body = html! {
        .heading {
            h1 { "Clusters" }
        }
        #clusters data-live="timer" {
            @if cards.is_empty() {
                (no_clusters())
            }
            @for card in cards {
                (card)
            }
        }
    };
    Ok(layout::page(Some(caller), "/clusters", "Clusters", body))
}

fn no_clusters() -> Markup {
    let advice = html! {
        "An administrator adds one with "
        code { "regatta cluster create NAME" }
        "."
    };
    empty_state("No cluster yet", advice)
}

fn cluster_card(cluster: &Cluster, nodes: &[NodeStatus]) -> Markup {
    let health = if cluster.healthy {
        "healthy"
    } else {
        "unhealthy"
    };
    html! {
        section.card {
            h2 {
                (cluster.settings.name) " " (badge(health))
                @if cluster.settings.cordoned {
                    " " (badge("cordoned"))
                }
            }
            @if let Some(trouble) = &cluster.trouble {
                @if let Some(since) = cluster.stale_since {
                    p.error { "Last healthy " (ago(since)) ": " (trouble) }
                }
            }
            p.hint { (cluster.runs) " running · serves " (available_kinds(cluster)) }
            @if let Some(capacity) = &cluster.capacity {
                (capacity_in_use(capacity))
                h3 { (capacity.ready_nodes) " of " (capacity.nodes) " nodes are ready" }
                (node_table(nodes))
            } @else {
                p { "Its nodes are not known, so jobs are admitted by quota alone." }
            }
        }
    }
}

/// Lists the kinds of workload that a cluster can run, sorted and each named once.
fn available_kinds(cluster: &Cluster) -> String {
    let kinds: BTreeSet<&str> = cluster
        .runtimes
        .iter()
        .filter(|runtime| runtime.available)
        .map(|runtime| runtime.kind.as_str())
        .collect();
    kinds.into_iter().collect::<Vec<_>>().join(", ")
}

fn capacity_in_use(capacity: &Capacity) -> Markup {
    html! {
        h3 {
            "In use"
            @if let Some(free) = capacity.free.get(GPU) {
                ", with " (amount(GPU, free)) " GPUs free"
            }
        }
        @for (resource, total) in capacity.total.iter() {
            @if SHOWN_RESOURCES.contains(&resource) && total.units() > 0 {
                @let free = capacity.free.get(resource).unwrap_or_default();
                (usage_bar(resource, total.minus(free), total))
            }
        }
    }
}

fn node_table(nodes: &[NodeStatus]) -> Markup {
    let rows = html! {
        @for node in nodes {
            tr {
                td.figure { (node.name) }
                td { (badge(node.state)) }
                @for resource in SHOWN_RESOURCES {
                    td.figure { (free_on_node(node, resource)) }
                }
            }
        }
    };
    let headings = ["Node", "State", "Free GPUs", "Free CPUs", "Free memory"];
    table(&headings, rows)
}

fn free_on_node(node: &NodeStatus, resource: &str) -> String {
    match node.capacity.get(resource) {
        Some(total) if total.units() > 0 => {
            let free = node.free.get(resource).unwrap_or_default();
            format!("{} of {}", amount(resource, free), amount(resource, total))
        }
        _ => "–".to_owned(),
    }
}
