//! The routes for clusters. A cluster that PaddleFlow calls `offline` is a cordoned one.

use axum::Json;
use base64::prelude::*;
use regatta_model::cluster::{Cluster, ClusterSettings};
use regatta_model::input::decode;
use regatta_model::names;
use serde_json::{Value, json};

use super::entity::{Entity, Timestamps};
use super::failure::Recode;
use super::fields::Fields;
use super::paging::{self, ListItem, all_pages};
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result, notes, queues};
use crate::app::auth::authorize::{Action, Resource, authorize};

/// The text fields that are only kept as notes, each with what is shown if it was never set.
const NOTED_FIELDS: [(&str, &str); 6] = [
    ("description", ""),
    ("endpoint", ""),
    ("source", "OnPremise"),
    ("clusterType", "Kubernetes"),
    ("version", ""),
    ("setting", ""),
];

fn with_cluster_codes<T>(result: crate::app::Result<T>) -> Result<T> {
    result
        .recode(Code::RecordNotFound, Code::ClusterNameNotFound)
        .recode(Code::InvalidArguments, Code::InvalidClusterCredential)
}

/// Lists all clusters, or none if the caller may not see them.
pub async fn visible(call: &Call) -> Result<Vec<Cluster>> {
    let Call { app, caller, .. } = call;
    if authorize(caller, Action::Read, Resource::Infrastructure).is_err() {
        return Ok(Vec::new());
    }
    all_pages(async |page| app.clusters.list_clusters(caller, &page).await).await
}

/// Lists the clusters with these names for an administrator. No names means all clusters.
pub async fn select(call: &Call, names: &[String]) -> Result<Vec<Cluster>> {
    call.require_admin(Code::OnlyRootAllowed)?;
    let mut clusters = visible(call).await?;
    if !names.is_empty() {
        let wanted: Vec<String> = names
            .iter()
            .map(|name| Entity::Cluster.regatta_name(name.trim()))
            .collect();
        clusters.retain(|cluster| wanted.contains(&cluster.settings.name));
    }
    Ok(clusters)
}

/// Lists the clusters that the parameter `clusterNames` names.
pub async fn select_by_query(call: &Call) -> Result<Vec<Cluster>> {
    let names: Vec<String> = match call.query("clusterNames") {
        Some(list) => list.split(',').map(str::to_owned).collect(),
        None => Vec::new(),
    };
    select(call, &names).await
}

/// Finds the cluster that the path names, for an administrator.
pub async fn find(call: &Call) -> Result<Cluster> {
    call.require_admin(Code::AccessDenied)?;
    let name = Entity::Cluster.regatta_name(&call.name);
    with_cluster_codes(call.app.clusters.cluster(&call.caller, &name).await)
}

fn status(cluster: &Cluster) -> &'static str {
    if cluster.settings.cordoned {
        "offline"
    } else {
        "online"
    }
}

fn list_item(cluster: &Cluster, timestamps: &Timestamps) -> ListItem {
    let settings = &cluster.settings;
    let namespaces: Option<Vec<String>> = notes::read_json(&settings.annotations, "namespaceList");
    let mut view = json!({
        "clusterName": Entity::Cluster.paddleflow_name(&settings.name),
        "status": status(cluster),
        "credential": "",
        "namespaceList": namespaces,
    });
    for (field, default) in NOTED_FIELDS {
        let note = settings.annotations.get(&notes::key(field));
        view[field] = note.map_or(default, String::as_str).into();
    }
    timestamps.stamp(&settings.name, view)
}

async fn reply_with(call: &Call, cluster: &Cluster) -> Reply {
    let timestamps = Timestamps::load(call, Entity::Cluster).await?;
    Ok(Json(list_item(cluster, &timestamps).view))
}

/// Reads a request as a merge patch for a cluster's settings.
fn read_patch(fields: &Fields) -> Result<Value> {
    let mut patch = json!({"annotations": {}});
    for (field, _) in NOTED_FIELDS {
        if let Some(text) = fields.optional_text(field)? {
            patch["annotations"][notes::key(field)] = text.into();
        }
    }
    let namespaces = fields.texts("namespaceList")?;
    if !namespaces.is_empty() {
        patch["annotations"][notes::key("namespaceList")] = json!(namespaces).to_string().into();
    }
    let cluster_type = fields.text("clusterType")?;
    if !matches!(cluster_type.as_str(), "" | "Kubernetes" | "K3S") {
        let message = "`clusterType` must be Kubernetes or K3S.";
        return Err(Failure::new(Code::InvalidClusterProperties, message));
    }
    match fields.text("status")?.as_str() {
        "" => {}
        "online" => patch["cordoned"] = false.into(),
        "offline" => patch["cordoned"] = true.into(),
        _ => {
            let message = "`status` must be online or offline.";
            return Err(Failure::new(Code::InvalidClusterProperties, message));
        }
    }
    if let Some(credential) = fields.optional_text("credential")? {
        let Some(kubeconfig) = decode_credential(&credential) else {
            let message = "`credential` must be a kubeconfig in base64.";
            return Err(Failure::new(Code::InvalidClusterCredential, message));
        };
        patch["kubeconfig"] = kubeconfig.into();
    }
    Ok(patch)
}

/// Line breaks are ignored, because the `base64` program wraps its output.
fn decode_credential(credential: &str) -> Option<String> {
    let unwrapped = credential.replace(['\n', '\r'], "");
    let bytes = BASE64_STANDARD.decode(unwrapped).ok()?;
    String::from_utf8(bytes).ok()
}

pub async fn create(Posted { call, fields }: Posted) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    let name = fields.text("clusterName")?;
    names::dns_label(&name)
        .map_err(|why| Failure::new(Code::InvalidNamePattern, format!("clusterName: {why}")))?;
    let patch = read_patch(&fields)?;
    let mut settings: ClusterSettings = decode(&(&patch).into())?;
    settings.name = Entity::Cluster.regatta_name(&name);

    let clusters = &call.app.clusters;
    let created = with_cluster_codes(clusters.create_cluster(&call.caller, settings).await)?;
    reply_with(&call, &created).await
}

pub async fn list(call: Call) -> Reply {
    let mut clusters = select_by_query(&call).await?;
    if let Some(wanted) = call.query("clusterStatus") {
        clusters.retain(|cluster| status(cluster) == wanted);
    }
    let timestamps = Timestamps::load(&call, Entity::Cluster).await?;
    let items = clusters
        .iter()
        .map(|cluster| list_item(cluster, &timestamps))
        .collect();
    paging::reply_from_list(&call, "clusterList", items)
}

pub async fn get(call: Call) -> Reply {
    let cluster = find(&call).await?;
    reply_with(&call, &cluster).await
}

pub async fn update(Posted { call, fields }: Posted) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    let name = Entity::Cluster.regatta_name(&call.name);
    check_namespaces(&call, &name, &fields.texts("namespaceList")?).await?;
    let patch = read_patch(&fields)?;
    let updated = call
        .app
        .clusters
        .update_cluster(&call.caller, &name, (&patch).into())
        .await;
    let updated = with_cluster_codes(updated)?;
    reply_with(&call, &updated).await
}

/// Refuses a new list of namespaces that leaves out one which a queue of the cluster uses.
async fn check_namespaces(call: &Call, cluster: &str, namespaces: &[String]) -> Result<()> {
    let queues = queues::visible(call).await?;
    if namespaces.is_empty() {
        return Ok(());
    }
    for queue in queues {
        if queue.clusters.iter().any(|name| name == cluster)
            && let Some(namespace) = &queue.namespace
            && !namespaces.contains(namespace)
        {
            let name = &queue.name;
            let message = format!("`namespaceList` lacks the namespace of queue {name}.");
            return Err(Failure::new(Code::InvalidClusterProperties, message));
        }
    }
    Ok(())
}

/// Deletes a cluster together with the queues that have no other cluster, or deletes nothing.
pub async fn delete(call: Call) -> Result<()> {
    call.require_admin(Code::OnlyRootAllowed)?;
    let name = Entity::Cluster.regatta_name(&call.name);
    call.app
        .clusters
        .delete_cluster_and_queues(&call.caller, &name)
        .await
        .recode(Code::RecordNotFound, Code::ClusterNotFound)
        .recode(Code::ActionNotAllowed, Code::QueueIsInUse)
}
