//! Clusters, with their nodes and what is free on them.

use maud::{Markup, html};
use regatta_model::cluster::Cluster;
use regatta_model::cluster::node::NodeStatus;
use regatta_model::units::resources::{CPU, GPU, MEMORY};

use super::layout;
use super::parts::{ago, amount, badge, bar, empty, table};
use super::request::{Shown, Visit, WHOLE_LIST};

pub async fn page(visit: Visit) -> Shown {
    let mut sections = Vec::new();
    for cluster in visit
        .app
        .clusters
        .list_clusters(&visit.caller, WHOLE_LIST)
        .await?
        .items
    {
        let mut nodes = visit
            .app
            .clusters
            .list_nodes(&visit.caller, &cluster.settings.name, WHOLE_LIST)
            .await?
            .items;
        nodes.sort_by_key(|node| std::cmp::Reverse(node.free.get(GPU)));
        sections.push(section(&cluster, &nodes));
    }
    let body = html! {
        .heading { h1 { "Clusters" } }
        #clusters data-live="timer" {
            @if sections.is_empty() { (empty("No cluster yet", html! { "An administrator adds one with " code { "regatta cluster create NAME" } "." })) }
            @for section in sections { (section) }
        }
    };
    Ok(layout::page(
        Some(&visit.caller),
        "/clusters",
        "Clusters",
        body,
    ))
}

fn section(cluster: &Cluster, nodes: &[NodeStatus]) -> Markup {
    let kinds: std::collections::BTreeSet<_> = cluster
        .runtimes
        .iter()
        .filter(|runtime| runtime.available)
        .map(|runtime| runtime.kind.as_str())
        .collect();
    let rows = html! {
        @for node in nodes {
            tr {
                td.figure { (node.name) } td { (badge(node.state)) }
                @for name in [GPU, CPU, MEMORY] {
                    td.figure { @if let Some(all) = node.capacity.get(name).filter(|all| all.units() > 0) { (amount(name, node.free.get(name).unwrap_or_default())) " of " (amount(name, all)) } @else { "–" } }
                }
            }
        }
    };
    html! {
        section.card {
            h2 { (cluster.settings.name) " " (badge(if cluster.healthy { "healthy" } else { "unhealthy" })) @if cluster.settings.cordoned { " " (badge("cordoned")) } }
            @if let Some((trouble, since)) = cluster.trouble.as_ref().zip(cluster.stale_since) { p.error { "Last healthy " (ago(since)) ": " (trouble) } }
            p.hint { (cluster.runs) " running · serves " (Vec::from_iter(kinds).join(", ")) }
            @if let Some(capacity) = &cluster.capacity {
                h3 { "In use" @if let Some(free) = capacity.free.get(GPU) { ", with " (amount(GPU, free)) " GPUs free" } }
                @for (name, total) in capacity.total.iter().filter(|(name, total)| [CPU, GPU, MEMORY].contains(name) && total.units() > 0) {
                    (bar(name, total.minus(capacity.free.get(name).unwrap_or_default()), total))
                }
                h3 { (capacity.ready_nodes) " of " (capacity.nodes) " nodes are ready" }
                (table(&["Node", "State", "Free GPUs", "Free CPUs", "Free memory"], rows))
            } @else {
                p { "Its nodes are not known, so jobs are admitted by quota alone." }
            }
        }
    }
}
