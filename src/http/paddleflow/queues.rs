//! The routes for queues. `quotas` explains how their resources are translated.

use axum::Json;
use regatta_model::cluster::{Cluster, ClusterSettings};
use regatta_model::queue::{Queue, QueueState};
use regatta_model::units::resources::Resources;
use regatta_model::{StringMap, names};
use serde_json::{Value, json};

use super::entity::{DEFAULT_NAME, Entity, Timestamps};
use super::failure::Recode;
use super::fields::Fields;
use super::paging::{self, ListItem, all_pages};
use super::quotas::{self, Bounds, ELASTIC_COHORT, SPARE_QUEUE};
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result, amounts, clusters, notes};

/// PaddleFlow's two values of `quotaType`.
const ELASTIC: &str = "elasticQuota";
const CAPPED: &str = "volcanoCapabilityQuota";

/// Lists the caller's queues, without the spare queue, which PaddleFlow's clients never see.
pub async fn visible(call: &Call) -> Result<Vec<Queue>> {
    let Call { app, caller, .. } = call;
    let mut queues = all_pages(async |page| app.catalogue.list_queues(caller, &page).await).await?;
    queues.retain(|queue| queue.name != SPARE_QUEUE);
    Ok(queues)
}

/// Finds a queue by PaddleFlow's name for it.
pub async fn find(call: &Call, name: &str) -> Result<Queue> {
    let name = Entity::Queue.regatta_name(name);
    let found = call.app.catalogue.queue(&call.caller, &name).await;
    found.recode(Code::RecordNotFound, Code::QueueNameNotFound)
}

/// A PaddleFlow queue is in exactly one cluster, so only a queue's first is shown.
fn cluster_of(queue: &Queue) -> &str {
    queue.clusters.first().map_or(DEFAULT_NAME, String::as_str)
}

/// Returns a queue's own namespace, or else its cluster's, if that is among `clusters`.
pub fn namespace_of(queue: &Queue, clusters: &[Cluster]) -> String {
    if let Some(namespace) = &queue.namespace {
        return namespace.clone();
    }
    let name = cluster_of(queue);
    match clusters
        .iter()
        .find(|cluster| cluster.settings.name == name)
    {
        Some(cluster) => cluster.settings.namespace.clone(),
        None => String::new(),
    }
}

async fn views(call: &Call, queues: &[Queue]) -> Result<Vec<ListItem>> {
    let timestamps = Timestamps::load(call, Entity::Queue).await?;
    let clusters = clusters::visible(call).await?;
    let mut items = Vec::new();
    for queue in queues {
        items.push(timestamps.stamp(&queue.name, settings_view(queue, &clusters)));
    }
    Ok(items)
}

async fn view(call: &Call, queue: &Queue) -> Result<Value> {
    let mut items = views(call, std::slice::from_ref(queue)).await?;
    Ok(items.remove(0).view)
}

fn settings_view(queue: &Queue, clusters: &[Cluster]) -> Value {
    let bounds = Bounds::of(queue);
    let location: StringMap = notes::read_json(&queue.annotations, "location");
    let policies: Vec<String> = notes::read_json(&queue.annotations, "schedulingPolicy");
    let status = match queue.state {
        QueueState::Open => "open",
        QueueState::Held => "unavailable",
        QueueState::Draining => "closing",
        QueueState::Closed => "closed",
    };
    let mut view = json!({
        "name": Entity::Queue.paddleflow_name(&queue.name),
        "namespace": namespace_of(queue, clusters),
        "clusterName": Entity::Cluster.paddleflow_name(cluster_of(queue)),
        "quotaType": if quotas::is_elastic(queue) { ELASTIC } else { CAPPED },
        "maxResources": amounts::capacity_view(&bounds.max),
        "minResources": amounts::capacity_view(&bounds.min),
        "location": location,
        "status": status,
    });
    if !policies.is_empty() {
        view["schedulingPolicy"] = policies.into();
    }
    view
}

/// Merges a request's `location` and `schedulingPolicy` into a queue's notes. An empty value
/// removes a location, and a policy with `-` at its end removes that policy.
fn update_notes(queue: &mut Queue, fields: &Fields) -> Result<()> {
    let annotations = &mut queue.annotations;

    let mut location: StringMap = notes::read_json(annotations, "location");
    location.extend(fields.map("location")?);
    location.retain(|_, value| !value.is_empty());
    annotations.insert(notes::key("location"), json!(location).to_string());

    let mut policies: Vec<String> = notes::read_json(annotations, "schedulingPolicy");
    for change in fields.texts("schedulingPolicy")? {
        policies.retain(|policy| policy != change.trim_end_matches('-'));
        if !change.ends_with('-') {
            policies.push(change);
        }
    }
    annotations.insert(notes::key("schedulingPolicy"), json!(policies).to_string());
    Ok(())
}

pub async fn create(Posted { call, fields }: Posted) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    let name = read_new_name(&fields)?;
    let cluster = find_online_cluster(&call, &fields.text("clusterName")?).await?;
    let namespace = read_namespace(&fields, &cluster)?;
    let mut queue = Queue {
        name: Entity::Queue.regatta_name(&name),
        namespace: Some(namespace),
        clusters: vec![cluster.name],
        cohort: read_cohort(&fields)?,
        ..Queue::default()
    };
    // PaddleFlow orders jobs by priority, and does not stop one for another of its queue.
    queue.preemption.within_queue = false;
    quotas::set_initial_bounds(&mut queue, &fields)?;
    update_notes(&mut queue, &fields)?;

    let created = call.app.catalogue.create_queue(&call.caller, queue).await;
    let created = created.recode(Code::DuplicatedName, Code::QueueNameDuplicated)?;
    quotas::stock_spare_queue(&call, &created).await?;
    Ok(Json(json!({"name": name})))
}

fn read_new_name(fields: &Fields) -> Result<String> {
    let Some(name) = fields.optional_text("name")? else {
        let message = "A queue needs a `name`.";
        return Err(Failure::new(Code::QueueNameNotFound, message));
    };
    names::dns_label(&name).map_err(|why| Failure::new(Code::InvalidNamePattern, why))?;
    if name == SPARE_QUEUE {
        let message = "This name is taken by the queue that elastic queues borrow from.";
        return Err(Failure::new(Code::QueueNameDuplicated, message));
    }
    Ok(name)
}

async fn find_online_cluster(call: &Call, name: &str) -> Result<ClusterSettings> {
    let name = Entity::Cluster.regatta_name(name);
    let found = call.app.clusters.cluster(&call.caller, &name).await;
    let cluster = found.recode(Code::RecordNotFound, Code::ClusterNotFound)?;
    if cluster.settings.cordoned {
        let message = "The cluster is offline.";
        return Err(Failure::new(Code::InvalidClusterStatus, message));
    }
    Ok(cluster.settings)
}

/// The namespace must be one of the cluster's, if the cluster lists any.
fn read_namespace(fields: &Fields, cluster: &ClusterSettings) -> Result<String> {
    let namespace = fields.text("namespace")?;
    names::dns_label(&namespace)
        .map_err(|why| Failure::new(Code::NamespaceNotFound, format!("namespace: {why}")))?;
    let allowed: Vec<String> = notes::read_json(&cluster.annotations, "namespaceList");
    if !allowed.is_empty() && !allowed.contains(&namespace) {
        let message = format!("The cluster's namespaces are {}.", allowed.join(", "));
        return Err(Failure::new(Code::NamespaceNotFound, message));
    }
    Ok(namespace)
}

fn read_cohort(fields: &Fields) -> Result<Option<String>> {
    match fields.text("quotaType")?.as_str() {
        "" | ELASTIC => Ok(Some(ELASTIC_COHORT.to_owned())),
        CAPPED => Ok(None),
        _ => {
            let message = format!("`quotaType` must be {ELASTIC} or {CAPPED}.");
            Err(Failure::new(Code::QueueQuotaTypeIsNotSupported, message))
        }
    }
}

pub async fn list(call: Call) -> Reply {
    let mut queues = visible(&call).await?;
    if let Some(name) = call.query("name") {
        let name = Entity::Queue.regatta_name(name);
        queues.retain(|queue| queue.name == name);
    }
    let items = views(&call, &queues).await?;
    paging::reply_from_list(&call, "queueList", items)
}

pub async fn get(call: Call) -> Reply {
    let queue = find(&call, &call.name).await?;
    let statuses = call
        .app
        .catalogue
        .queue_statuses(&call.caller, std::slice::from_ref(&queue))
        .await?;
    let mut used = Resources::default();
    for status in &statuses {
        for used_in_pool in status.used.values() {
            used.add(used_in_pool);
        }
    }
    let mut idle = Bounds::of(&queue).max;
    idle.subtract(&used);

    let mut view = view(&call, &queue).await?;
    view["usedResources"] = amounts::capacity_view(&used);
    view["idleResources"] = amounts::capacity_view(&idle);
    Ok(Json(view))
}

pub async fn update(Posted { call, fields }: Posted) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    let catalogue = &call.app.catalogue;
    let name = Entity::Queue.regatta_name(&call.name);
    let old = catalogue.queue(&call.caller, &name).await?;
    let mut new = old.clone();
    quotas::update_bounds(&mut new, &fields)?;
    update_notes(&mut new, &fields)?;

    let patch = json!({
        "quota": amounts::merge_patch(&old.quota, &new.quota),
        "borrowingLimit": amounts::merge_patch(&old.borrowing_limit, &new.borrowing_limit),
        "annotations": new.annotations,
    });
    let updated = catalogue
        .update_queue(&call.caller, &old.name, (&patch).into())
        .await
        .recode(Code::InvalidArguments, Code::QueueUpdateFailed)?;
    quotas::stock_spare_queue(&call, &updated).await?;
    Ok(Json(view(&call, &updated).await?))
}

pub async fn delete(call: Call) -> Result<()> {
    let name = Entity::Queue.regatta_name(&call.name);
    let deleted = call.app.catalogue.delete_queue(&call.caller, &name).await;
    deleted
        .recode(Code::RecordNotFound, Code::QueueNameNotFound)
        .recode(Code::ActionNotAllowed, Code::QueueIsInUse)
        .recode(Code::AccessDenied, Code::OnlyRootAllowed)
}
