//! The page of clusters, with their nodes and what is free on them.

use std::collections::BTreeSet;

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::cluster::Cluster;
use regatta_model::cluster::node::{Capacity, NodeState, NodeStatus};
use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::units::amounts::Amounts;
use regatta_model::units::resources::{CPU, MEMORY, is_gpu};
use serde_json::json;

use super::error::PageResult;
use super::parts::format::{ago, amount, local_time, resource_name};
use super::parts::{badge, empty_state, is_administrator, table, usage_bar};
use super::request::{PageRequest, WHOLE_LIST};
use super::{layout, windows};

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let clusters = app.clusters.list_clusters(caller, WHOLE_LIST).await?;
    let windows = windows::by_time(&request).await?;
    let mut cards = Vec::new();
    for cluster in &clusters.items {
        let name = &cluster.settings.name;
        let mut nodes = app
            .clusters
            .list_nodes(caller, name, WHOLE_LIST)
            .await?
            .items;
        let free_gpus = |node: &NodeStatus| {
            if takes_jobs(node) {
                Amounts::of(&node.free).gpus
            } else {
                -1.0
            }
        };
        nodes.sort_by(|one, other| free_gpus(other).total_cmp(&free_gpus(one)));
        let next_window = windows.iter().find(|window| {
            window.end > Utc::now() && window.cluster.as_ref().is_none_or(|own| own == name)
        });
        cards.push(cluster_card(
            cluster,
            next_window,
            &nodes,
            is_administrator(caller),
        ));
    }
    let body = html! {
        .heading {
            h1 { "Clusters" }
        }
        #clusters data-live {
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

fn takes_jobs(node: &NodeStatus) -> bool {
    node.state == NodeState::Ready && node.set_aside.is_none()
}

fn no_clusters() -> Markup {
    let advice = html! {
        "An administrator adds one with "
        code { "regatta cluster create NAME" }
        "."
    };
    empty_state("No cluster yet", advice)
}

fn cluster_card(
    cluster: &Cluster,
    next_window: Option<&MaintenanceWindow>,
    nodes: &[NodeStatus],
    may_restore: bool,
) -> Markup {
    let health = if cluster.healthy {
        "healthy"
    } else {
        "unhealthy"
    };
    html! {
        section.card id={ "cluster-" (cluster.settings.name) } {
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
            @if let Some(window) = next_window {
                p {
                    a href="/windows" { "Maintenance" }
                    @if let Some(pool) = &window.pool { " of pool " (pool) }
                    " from " (local_time(window.start)) " until " (local_time(window.end)) "."
                }
            }
            @if let Some(capacity) = &cluster.capacity {
                (capacity_in_use(cluster, capacity, nodes))
                h3 {
                    (capacity.ready_nodes) " of " (capacity.nodes) " nodes "
                    @if cluster.healthy { "are ready" } @else { "were ready" }
                }
                @if nodes.len() < capacity.nodes as usize {
                    p.hint { "These are the first " (nodes.len()) " by name." }
                }
                .nodes { (node_table(cluster, nodes, may_restore)) }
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

/// Lists the GPUs of each make that the nodes have, and then CPU and memory.
fn shown_resources(nodes: &[NodeStatus]) -> Vec<&str> {
    let amounts = nodes.iter().flat_map(|node| node.capacity.iter());
    let gpus = amounts.filter(|(name, total)| is_gpu(name) && total.units() > 0);
    let makes: BTreeSet<&str> = gpus.map(|(name, _)| name).collect();
    makes.into_iter().chain([CPU, MEMORY]).collect()
}

fn capacity_in_use(cluster: &Cluster, capacity: &Capacity, nodes: &[NodeStatus]) -> Markup {
    let set_aside = nodes
        .iter()
        .filter(|node| node.state == NodeState::Ready && node.set_aside.is_some());
    let mut usable = capacity.free.clone();
    for node in set_aside {
        usable.subtract(&node.free);
    }
    let has_gpus = Amounts::of(&capacity.total).gpus > 0.0;
    html! {
        h3 {
            @if !cluster.healthy {
                "In use when it was last healthy"
            } @else if has_gpus && !cluster.settings.cordoned {
                "In use, with " (Amounts::of(&usable).gpus) " of its GPUs free"
            } @else {
                "In use"
            }
        }
        @for resource in shown_resources(nodes) {
            @let total = capacity.total.get(resource).unwrap_or_default();
            @if total.units() > 0 {
                (usage_bar(resource, total.minus(capacity.free.get(resource).unwrap_or_default()), total))
            }
        }
    }
}

fn node_table(cluster: &Cluster, nodes: &[NodeStatus], may_restore: bool) -> Markup {
    let resources = shown_resources(nodes);
    let name = &cluster.settings.name;
    let rows = html! {
        @for node in nodes {
            tr id={ "node-" (name) "/" (node.name) } {
                td.figure { (node.name) }
                td {
                    @if !cluster.healthy {
                        (badge("unknown"))
                    } @else if let Some(set_aside) = &node.set_aside {
                        (badge("set aside")) " " small { (set_aside.reason) } " "
                        @if may_restore {
                            button data-call={ "POST /api/v1/clusters/" (name) "/restore" }
                                data-body=(json!({"node": node.name})) { "Restore" }
                        }
                    } @else {
                        (badge(node.state))
                    }
                }
                @for resource in &resources {
                    td.figure { (free_on_node(node, resource, cluster.healthy && takes_jobs(node))) }
                }
            }
        }
    };
    let free: Vec<String> = resources
        .iter()
        .map(|resource| format!("{} free", resource_name(resource)))
        .collect();
    let mut headings = vec!["Node", "State"];
    headings.extend(free.iter().map(String::as_str));
    table(&headings, rows)
}

fn free_on_node(node: &NodeStatus, resource: &str, is_usable: bool) -> String {
    let Some(total) = node
        .capacity
        .get(resource)
        .filter(|total| total.units() > 0)
    else {
        return String::new();
    };
    let free = node.free.get(resource).unwrap_or_default();
    let free = if is_usable {
        amount(resource, free)
    } else {
        "–".to_owned()
    };
    format!("{free} of {}", amount(resource, total))
}
