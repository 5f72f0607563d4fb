//! File systems, which are Regatta's volumes.

use regatta_model::auth::ROOT;
use regatta_model::queue::volume::{Nfs, Volume};
use regatta_model::text::quoted;
use serde_json::{Value, json};

use super::request::{Call, Posted, all};
use super::{Answer, Failure, Reply};

pub fn id_of(name: &str) -> String {
    format!("fs-{ROOT}-{name}")
}

pub fn type_of(volume: &Volume) -> &'static str {
    match (&volume.host_path, &volume.nfs) {
        (Some(_), _) => "local",
        (_, Some(_)) => "nfs",
        _ => "mock",
    }
}

fn view(volume: &Volume) -> Value {
    let nfs = volume.nfs.as_ref();
    json!({
        "id": id_of(&volume.name),
        "name": volume.name,
        "username": ROOT,
        "type": type_of(volume),
        "serverAddress": nfs.map_or("", |nfs| &nfs.server),
        "subPath": volume.host_path.as_ref().or(nfs.map(|nfs| &nfs.path)).map_or("", String::as_str),
        "properties": volume.claim.as_ref().map_or(json!({}), |claim| json!({"pvc": claim})),
    })
}

pub async fn usable(call: &Call) -> Answer<Vec<Volume>> {
    all(async |paging| call.app.catalogue.list_volumes(&call.caller, &paging).await).await
}

pub async fn create(Posted(call, fields): Posted) -> Reply {
    let (url, mut properties) = (fields.text("url")?, fields.map("properties")?);
    let mut volume = Volume {
        name: fields.text("name")?,
        claim: None,
        nfs: None,
        host_path: None,
        read_only: false,
        queues: Vec::new(),
    };
    let invalid = |message| Failure::of("InvalidArguments", message);
    match url.split_once("://").ok_or_else(|| {
        invalid("`url` must be local://PATH, nfs://SERVER/PATH or mock://.".to_owned())
    })? {
        ("local", path) => volume.host_path = Some(format!("/{}", path.trim_start_matches('/'))),
        ("nfs", place) => {
            let (server, path) = place.split_once('/').unwrap_or((place, ""));
            volume.nfs = Some(Nfs {
                server: server.to_owned(),
                path: format!("/{path}"),
            });
        }
        ("mock", _) => {
            volume.claim = Some(
                properties
                    .remove("pvc")
                    .ok_or_else(|| invalid("`properties.pvc` must name a claim.".to_owned()))?,
            )
        }
        (other, _) => {
            let advice = "Make a PersistentVolumeClaim for it, and register that as mock:// with the property `pvc`.";
            return Err(invalid(format!(
                "Regatta cannot mount storage of type {}. {advice}",
                quoted(other)
            )));
        }
    }
    let name = call
        .app
        .catalogue
        .create_volume(&call.caller, volume)
        .await?
        .name;
    Ok(json!({"fsName": name, "fsID": id_of(&name)}).into())
}

pub async fn list(call: Call) -> Reply {
    let volumes = usable(&call)
        .await?
        .into_iter()
        .filter(|volume| call.query("fsName").is_none_or(|name| name == volume.name));
    call.page_of(
        "fsList",
        volumes
            .map(|volume| (volume.name.clone(), view(&volume)))
            .collect(),
    )
}

pub async fn get(call: Call) -> Reply {
    Ok(view(&call.app.catalogue.volume(&call.caller, &call.name).await?).into())
}

pub async fn delete(call: Call) -> Answer<()> {
    Ok(call
        .app
        .catalogue
        .delete_volume(&call.caller, &call.name)
        .await?)
}
