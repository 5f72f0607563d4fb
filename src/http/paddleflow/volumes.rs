//! The routes for PaddleFlow's file systems, which are Regatta's volumes.

use axum::Json;
use regatta_model::auth::ROOT;
use regatta_model::queue::volume::{Nfs, Volume};
use regatta_model::text::quoted;
use serde_json::{Value, json};

use super::fields::Fields;
use super::paging::{self, ListItem, all_pages};
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result};

/// PaddleFlow's ids name an owner. Volumes have none, so they are all shown as root's.
pub fn id_of(name: &str) -> String {
    format!("fs-{ROOT}-{name}")
}

pub fn type_of(volume: &Volume) -> &'static str {
    if volume.host_path.is_some() {
        "local"
    } else if volume.nfs.is_some() {
        "nfs"
    } else {
        // This is PaddleFlow's name for an existing PersistentVolumeClaim.
        "mock"
    }
}

/// Lists the volumes that the caller may mount.
pub async fn usable(call: &Call) -> Result<Vec<Volume>> {
    let Call { app, caller, .. } = call;
    all_pages(async |page| app.catalogue.list_volumes(caller, &page).await).await
}

fn view(volume: &Volume) -> Value {
    let nfs_server = volume.nfs.as_ref().map(|nfs| nfs.server.as_str());
    let nfs_path = volume.nfs.as_ref().map(|nfs| nfs.path.as_str());
    let path = volume.host_path.as_deref().or(nfs_path);
    let properties = match &volume.claim {
        Some(claim) => json!({"pvc": claim}),
        None => json!({}),
    };
    json!({
        "id": id_of(&volume.name),
        "name": volume.name,
        "username": ROOT,
        "type": type_of(volume),
        "serverAddress": nfs_server.unwrap_or_default(),
        "subPath": path.unwrap_or_default(),
        "properties": properties,
    })
}

/// Reads a new volume. The scheme of its `url` says what kind of storage it is.
fn read_volume(fields: &Fields) -> Result<Volume> {
    let url = fields.text("url")?;
    let mut properties = fields.map("properties")?;
    let mut volume = Volume {
        name: fields.text("name")?,
        claim: None,
        nfs: None,
        host_path: None,
        read_only: false,
        queues: Vec::new(),
    };
    let Some((scheme, location)) = url.split_once("://") else {
        let message = "`url` must be local://PATH, nfs://SERVER/PATH or mock://.";
        return Err(Failure::new(Code::InvalidArguments, message));
    };
    match scheme {
        "local" => volume.host_path = Some(format!("/{}", location.trim_start_matches('/'))),
        "nfs" => {
            let (server, path) = location.split_once('/').unwrap_or((location, ""));
            volume.nfs = Some(Nfs {
                server: server.to_owned(),
                path: format!("/{path}"),
            });
        }
        "mock" => {
            let Some(claim) = properties.remove("pvc") else {
                let message = "`properties.pvc` must name a claim.";
                return Err(Failure::new(Code::InvalidArguments, message));
            };
            volume.claim = Some(claim);
        }
        other => {
            let message = format!(
                "Regatta cannot mount storage of type {}. Make a PersistentVolumeClaim for it, \
                 and register that as mock:// with the property `pvc`.",
                quoted(other)
            );
            return Err(Failure::new(Code::InvalidArguments, message));
        }
    }
    Ok(volume)
}

pub async fn create(Posted { call, fields }: Posted) -> Reply {
    let volume = read_volume(&fields)?;
    let catalogue = &call.app.catalogue;
    let name = catalogue.create_volume(&call.caller, volume).await?.name;
    Ok(Json(json!({"fsName": name, "fsID": id_of(&name)})))
}

pub async fn list(call: Call) -> Reply {
    let mut volumes = usable(&call).await?;
    if let Some(name) = call.query("fsName") {
        volumes.retain(|volume| volume.name == name);
    }
    let mut items = Vec::new();
    for volume in &volumes {
        items.push(ListItem {
            sort_key: volume.name.clone(),
            view: view(volume),
        });
    }
    paging::reply_from_list(&call, "fsList", items)
}

pub async fn get(call: Call) -> Reply {
    let volume = call.app.catalogue.volume(&call.caller, &call.name).await?;
    Ok(Json(view(&volume)))
}

pub async fn delete(call: Call) -> Result<()> {
    let catalogue = &call.app.catalogue;
    catalogue.delete_volume(&call.caller, &call.name).await?;
    Ok(())
}
