//! The routes for the nodes of clusters and their resources. Each route has a format of its own.

use axum::Json;
use regatta_model::cluster::Cluster;
use regatta_model::cluster::node::{NodeState, NodeStatus, PODS};
use regatta_model::units::resources::{CPU, Resources};
use serde_json::{Map, Value, json};

use super::entity::Entity;
use super::paging::all_pages;
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result, amounts, clusters, queues};

/// The size of a page of [`resources_by_node`], unless the request gives one.
const DEFAULT_RESOURCE_PAGE: i64 = 1000;
/// The default and largest size of a page of [`list`].
const MAX_NODE_PAGE: i64 = 100;

async fn nodes_of(call: &Call, cluster: &Cluster) -> Result<Vec<NodeStatus>> {
    let Call { app, caller, .. } = call;
    let name = &cluster.settings.name;
    all_pages(async |page| app.clusters.list_nodes(caller, name, &page).await).await
}

/// Cuts one page out of a list. Pages are numbered from 1.
fn numbered_page(nodes: Vec<NodeStatus>, number: i64, size: i64) -> Vec<NodeStatus> {
    let skipped = (number.max(1) - 1).saturating_mul(size);
    nodes
        .into_iter()
        .skip(skipped as usize)
        .take(size as usize)
        .collect()
}

/// Gives the total and idle resources of each cluster and of each of its nodes.
pub async fn resources(call: Call) -> Reply {
    let mut by_cluster = Map::new();
    for cluster in clusters::select_by_query(&call).await? {
        let mut node_list = Vec::new();
        for node in nodes_of(&call, &cluster).await? {
            node_list.push(json!({
                "nodeName": node.name,
                "schedulable": node.state == NodeState::Ready,
                "total": amounts::capacity_view(&node.capacity),
                "idle": amounts::capacity_view(&node.free),
            }));
        }
        let name = Entity::Cluster.paddleflow_name(&cluster.settings.name);
        let capacity = cluster.capacity.unwrap_or_default();
        let view = json!({
            "summary": {
                "total": amounts::capacity_view(&capacity.total),
                "idle": amounts::capacity_view(&capacity.free),
            },
            "nodeList": node_list,
            "errMsg": cluster.trouble.unwrap_or_default(),
        });
        by_cluster.insert(name, view);
    }
    Ok(Json(Value::Object(by_cluster)))
}

/// Selects the nodes that have a label with a certain value.
struct LabelFilter {
    key: String,
    value: String,
}

impl LabelFilter {
    fn parse(text: &str) -> Result<Self> {
        let Some((key, value)) = text.split_once('=') else {
            let message = "`labels` must be KEY=VALUE.";
            return Err(Failure::new(Code::InvalidArguments, message));
        };
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
        })
    }

    fn matches(&self, node: &NodeStatus) -> bool {
        node.labels.get(&self.key) == Some(&self.value)
    }
}

/// Gives the resources and labels of a page of nodes, for some clusters or for those of a queue.
pub async fn resources_by_node(Posted { call, fields }: Posted) -> Reply {
    let mut cluster_names = fields.texts("clusterNames")?;
    let queue_name = fields.optional_text("queueName")?;
    let label = fields.optional_text("labels")?;
    if let Some(queue_name) = &queue_name {
        cluster_names = queues::find(&call, queue_name).await?.clusters;
    }
    let label_filter = label.as_deref().map(LabelFilter::parse).transpose()?;
    let page_size = match fields.number("pageSize")? {
        size @ 1.. => size,
        _ => DEFAULT_RESOURCE_PAGE,
    };

    let mut by_cluster = Map::new();
    for cluster in clusters::select(&call, &cluster_names).await? {
        let mut nodes = nodes_of(&call, &cluster).await?;
        if let Some(filter) = &label_filter {
            nodes.retain(|node| filter.matches(node));
        }
        let name = Entity::Cluster.paddleflow_name(&cluster.settings.name);
        let mut view = json!({
            "allocatable": {},
            "capacity": {},
            "labels": {},
            "clusterName": name,
        });
        if let Some(queue_name) = &queue_name {
            view["queueName"] = json!(queue_name);
        }
        for node in numbered_page(nodes, fields.number("pageNo")?, page_size) {
            view["allocatable"][&node.name] = json!(node.free.to_kubernetes());
            view["capacity"][&node.name] = json!(node.capacity.to_kubernetes());
            view["labels"][&node.name] = json!(node.labels);
        }
        by_cluster.insert(name, view);
    }
    Ok(Json(Value::Object(by_cluster)))
}

/// Lists a page of one cluster's nodes, with what is in use on each.
pub async fn list(call: Call) -> Reply {
    let cluster = clusters::find(&call).await?;
    let nodes = nodes_of(&call, &cluster).await?;
    let total_count = nodes.len();
    let page_size = match call.query_number::<i64>("pageSize")? {
        Some(size @ 1..=MAX_NODE_PAGE) => size,
        _ => MAX_NODE_PAGE,
    };
    let page_number = call.query_number::<i64>("pageNo")?.unwrap_or(1);
    let page = numbered_page(nodes, page_number, page_size);
    let node_list: Vec<Value> = page.iter().map(node_view).collect();
    Ok(Json(
        json!({"totalCount": total_count, "nodeList": node_list}),
    ))
}

fn node_view(node: &NodeStatus) -> Value {
    let mut used = node.capacity.clone();
    used.subtract(&node.free);
    json!({
        "nodeName": node.name,
        "nodeIP": "",
        "podsCount": used.get(PODS).unwrap_or_default().units(),
        "labels": node.labels,
        "used": as_integers(&used),
        "capacity": as_integers(&node.capacity),
        "pods": [],
    })
}

/// Shows amounts as whole numbers, with CPUs in thousandths.
fn as_integers(resources: &Resources) -> Value {
    let mut integers = Map::new();
    for (name, amount) in resources.to_kubernetes() {
        let scale = if name == CPU { 1000 } else { 1 };
        integers.insert(name.to_owned(), amount.times(scale).units().into());
    }
    Value::Object(integers)
}
