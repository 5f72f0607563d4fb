//! Clusters and their resources. A cluster that is `offline` is cordoned.

use base64::prelude::*;
use regatta_model::cluster::node::{NodeState, NodeStatus, PODS};
use regatta_model::cluster::{Cluster, ClusterSettings};
use regatta_model::input::decode;
use regatta_model::names;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, Resources};
use serde_json::{Map, Value, json};

use super::failure::Recode;
use super::fields::Fields;
use super::request::{Call, Posted, all};
use super::words::{NOTE, our_name, spell_twice, stamped, their_name};
use super::{Answer, Failure, Reply, queues};

const NOTES: [(&str, &str); 6] = [
    ("description", ""),
    ("endpoint", ""),
    ("source", "OnPremise"),
    ("clusterType", "Kubernetes"),
    ("version", ""),
    ("setting", ""),
];
const CODES: &[(&str, &str)] = &[
    ("RecordNotFound", "ClusterNameNotFound"),
    ("InvalidArguments", "InvalidClusterCredential"),
];

fn status(cluster: &Cluster) -> &'static str {
    if cluster.settings.cordoned {
        "offline"
    } else {
        "online"
    }
}

async fn views(call: &Call, clusters: &[Cluster]) -> Answer<Vec<(String, Value)>> {
    let timestamps = call.app.catalogue.timestamps("cluster").await?;
    let view = |cluster: &Cluster| {
        let (name, note) = (&cluster.settings.name, |key: &str| {
            cluster.settings.annotations.get(&format!("{NOTE}{key}"))
        });
        let namespaces: Option<Vec<String>> =
            note("namespaceList").and_then(|text| serde_json::from_str(text).ok());
        let mut item = json!({"clusterName": their_name("cluster", name), "status": status(cluster), "credential": "", "namespaceList": namespaces});
        NOTES.iter().for_each(|(key, default)| {
            item[key] = note(key).map_or(*default, String::as_str).into()
        });
        stamped("cluster", name, timestamps.get(name), item)
    };
    Ok(clusters.iter().map(view).collect())
}

/// The merge patch for the settings that a request gives.
fn changes(fields: &Fields) -> Answer<Value> {
    let mut patch = json!({"annotations": {}});
    for (key, _) in NOTES {
        fields
            .given(key)?
            .into_iter()
            .for_each(|text| patch["annotations"][format!("{NOTE}{key}")] = text.into());
    }
    let namespaces = fields.texts("namespaceList")?;
    if !namespaces.is_empty() {
        patch["annotations"][format!("{NOTE}namespaceList")] = json!(namespaces).to_string().into();
    }
    let invalid = |message| Err(Failure::of("InvalidClusterProperties", message));
    if !["", "Kubernetes", "K3S"].contains(&fields.text("clusterType")?.as_str()) {
        return invalid("`clusterType` must be Kubernetes or K3S.");
    }
    match fields.text("status")?.as_str() {
        "" => {}
        status @ ("online" | "offline") => patch["cordoned"] = (status == "offline").into(),
        _ => return invalid("`status` must be online or offline."),
    }
    if let Some(credential) = fields.given("credential")? {
        let text = BASE64_STANDARD
            .decode(credential.replace(['\n', '\r'], ""))
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        patch["kubeconfig"] = text
            .ok_or_else(|| {
                Failure::of(
                    "InvalidClusterCredential",
                    "`credential` must be a kubeconfig in base64.",
                )
            })?
            .into();
    }
    Ok(patch)
}

pub async fn create(Posted(call, fields): Posted) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let name = fields.text("clusterName")?;
    names::dns_label(&name)
        .map_err(|why| Failure::of("InvalidNamePattern", format!("clusterName: {why}")))?;
    let settings = ClusterSettings {
        name: our_name("cluster", &name),
        ..decode(&(&changes(&fields)?).into())?
    };
    let created = call
        .app
        .clusters
        .create_cluster(&call.caller, settings)
        .await
        .recode(CODES)?;
    Ok(views(&call, &[created]).await?.remove(0).1.into())
}

async fn chosen(call: &Call, names: &[impl AsRef<str>]) -> Answer<Vec<Cluster>> {
    call.require_admin("OnlyRootAllowed")?;
    let mut clusters = queues::clusters(call).await?;
    clusters.retain(|cluster| {
        names.is_empty()
            || names
                .iter()
                .any(|name| our_name("cluster", name.as_ref().trim()) == cluster.settings.name)
    });
    Ok(clusters)
}

fn named_in_query(call: &Call) -> Vec<&str> {
    call.query("clusterNames")
        .into_iter()
        .flat_map(|names| names.split(','))
        .collect()
}

pub async fn list(call: Call) -> Reply {
    let mut clusters = chosen(&call, &named_in_query(&call)).await?;
    clusters.retain(|cluster| {
        call.query("clusterStatus")
            .is_none_or(|wanted| wanted == status(cluster))
    });
    call.page_of("clusterList", views(&call, &clusters).await?)
}

async fn find(call: &Call) -> Answer<Cluster> {
    call.require_admin("AccessDenied")?;
    call.app
        .clusters
        .cluster(&call.caller, &our_name("cluster", &call.name))
        .await
        .recode(CODES)
}

pub async fn get(call: Call) -> Reply {
    Ok(views(&call, &[find(&call).await?])
        .await?
        .remove(0)
        .1
        .into())
}

pub async fn update(Posted(call, fields): Posted) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let (name, namespaces) = (
        our_name("cluster", &call.name),
        fields.texts("namespaceList")?,
    );
    let mut queues = queues::visible(&call)
        .await?
        .into_iter()
        .filter(|queue| queue.clusters.contains(&name) && !namespaces.is_empty());
    if let Some(queue) = queues.find(|queue| {
        queue
            .namespace
            .as_ref()
            .is_some_and(|own| !namespaces.contains(own))
    }) {
        return Err(Failure::of(
            "InvalidClusterProperties",
            format!(
                "`namespaceList` lacks the namespace of queue {}.",
                queue.name
            ),
        ));
    }
    let updated = call
        .app
        .clusters
        .update_cluster(&call.caller, &name, (&changes(&fields)?).into())
        .await
        .recode(CODES)?;
    Ok(views(&call, &[updated]).await?.remove(0).1.into())
}

/// The queues that have no other cluster go with it, unless anything stands in the way of the whole.
pub async fn delete(call: Call) -> Answer<()> {
    call.require_admin("OnlyRootAllowed")?;
    let deleted = call
        .app
        .clusters
        .delete_cluster_and_queues(&call.caller, &our_name("cluster", &call.name))
        .await;
    deleted.recode(&[
        ("RecordNotFound", "ClusterNotFound"),
        ("ActionNotAllowed", "QueueIsInUse"),
    ])
}

async fn nodes_of(call: &Call, cluster: &Cluster) -> Answer<Vec<NodeStatus>> {
    all(async |paging| {
        call.app
            .clusters
            .list_nodes(&call.caller, &cluster.settings.name, &paging)
            .await
    })
    .await
}

pub async fn resources(call: Call) -> Reply {
    let mut by_name = Map::new();
    for cluster in chosen(&call, &named_in_query(&call)).await? {
        let view = |node: NodeStatus| json!({"nodeName": node.name, "schedulable": node.state == NodeState::Ready, "total": spell_twice(&node.capacity), "idle": spell_twice(&node.free)});
        let (nodes, capacity) = (
            Vec::from_iter(nodes_of(&call, &cluster).await?.into_iter().map(view)),
            cluster.capacity.unwrap_or_default(),
        );
        let summary =
            json!({"total": spell_twice(&capacity.total), "idle": spell_twice(&capacity.free)});
        by_name.insert(
            their_name("cluster", &cluster.settings.name),
            json!({"summary": summary, "nodeList": nodes, "errMsg": cluster.trouble.unwrap_or_default()}),
        );
    }
    Ok(Value::Object(by_name).into())
}

fn page<T>(items: Vec<T>, number: i64, size: i64) -> impl Iterator<Item = T> {
    items
        .into_iter()
        .skip((number.max(1) - 1).saturating_mul(size) as usize)
        .take(size as usize)
}

pub async fn resources_by_node(Posted(call, fields): Posted) -> Reply {
    let (mut names, queue, label) = (
        fields.texts("clusterNames")?,
        fields.given("queueName")?,
        fields.given("labels")?,
    );
    if let Some(queue) = &queue {
        names = queues::find(&call, queue).await?.clusters;
    }
    let label = label
        .as_deref()
        .map(|label| {
            label
                .split_once('=')
                .ok_or_else(|| Failure::of("InvalidArguments", "`labels` must be KEY=VALUE."))
        })
        .transpose()?;
    let (size, mut by_name) = (
        Some(fields.number("pageSize")?)
            .filter(|size| *size > 0)
            .unwrap_or(1000),
        Map::new(),
    );
    for cluster in chosen(&call, &names).await? {
        let (name, mut nodes) = (
            their_name("cluster", &cluster.settings.name),
            nodes_of(&call, &cluster).await?,
        );
        nodes.retain(|node| {
            label.is_none_or(|(key, value)| node.labels.get(key).is_some_and(|own| own == value))
        });
        let mut item =
            json!({"allocatable": {}, "capacity": {}, "labels": {}, "clusterName": name});
        queue
            .iter()
            .for_each(|queue| item["queueName"] = queue.as_str().into());
        for node in page(nodes, fields.number("pageNo")?, size) {
            item["allocatable"][&node.name] = json!(node.free.to_kubernetes());
            item["capacity"][&node.name] = json!(node.capacity.to_kubernetes());
            item["labels"][&node.name] = json!(node.labels);
        }
        by_name.insert(name, item);
    }
    Ok(Value::Object(by_name).into())
}

pub async fn nodes(call: Call) -> Reply {
    let nodes = nodes_of(&call, &find(&call).await?).await?;
    let integers = |amounts: &Resources| {
        let whole = |(name, amount): (&str, Quantity)| {
            (
                name.to_owned(),
                json!(amount.times(if name == CPU { 1000 } else { 1 }).units()),
            )
        };
        amounts
            .to_kubernetes()
            .into_iter()
            .map(whole)
            .collect::<Value>()
    };
    let view = |node: NodeStatus| {
        let mut used = node.capacity.clone();
        used.subtract(&node.free);
        json!({"nodeName": node.name, "nodeIP": "", "podsCount": used.get(PODS).unwrap_or_default().units(), "labels": node.labels, "used": integers(&used), "capacity": integers(&node.capacity), "pods": []})
    };
    let (total, size) = (
        nodes.len(),
        call.number::<i64>("pageSize")?
            .filter(|size| (1..=100).contains(size))
            .unwrap_or(100),
    );
    Ok(json!({"totalCount": total, "nodeList": Vec::from_iter(page(nodes, call.number("pageNo")?.unwrap_or(1), size).map(view))}).into())
}
