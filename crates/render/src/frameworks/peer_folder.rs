//! Gives the pods of a run what they need to start programs on one another: the run's key, a few
//! small programs, and each other's short names.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regatta_agent::peers::{
    DOMAIN_VARIABLE, FIRST_RANK_VARIABLE, FOLDER_VARIABLE, KEY_FILE, NAMES_VARIABLE, PORT_VARIABLE,
};
use regatta_agent::slurm::hostlist;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::peers::{Group, Peers, Variables};
use crate::json::Json;
use crate::layout::Layout;
use crate::pod::agent::Place;
use crate::workload::Rendered;

/// The agents of a run listen on this port.
pub const AGENT_PORT: u16 = 7477;
const FOLDER: &str = "/regatta/peers";
const VOLUME: &str = "regatta-peers";
const DEFAULT_DNS_DOMAIN: &str = "cluster.local";
/// The addresses of all pods have to fit in one variable.
const MOST_PODS: usize = 2000;

pub struct PeerFile {
    pub name: &'static str,
    pub text: String,
    /// Programs look for the file here too.
    pub also_at: Option<String>,
}

impl PeerFile {
    pub fn new(name: &'static str, text: String) -> Self {
        Self {
            name,
            text,
            also_at: None,
        }
    }

    /// Makes a program that is one of the agent's modes.
    pub fn mode_of_agent(mode: &'static str, peers: &Peers<'_>) -> Self {
        let command = Place::of(peers.layout.context.info.local).shell_command(mode);
        Self::new(mode, format!("#!/bin/sh\nexec {command} \"$@\"\n"))
    }
}

/// Returns the path of one of the files, as text that the kubelet expands.
pub fn path_of(name: &str, peers: &Peers<'_>) -> String {
    Place::of(peers.layout.context.info.local).path(&format!("{FOLDER}/{name}"))
}

pub fn check_pod_count(peers: &Peers<'_>) -> Result<(), ValidationErrors> {
    if peers.all.len() <= MOST_PODS {
        return Ok(());
    }
    let message = format!("without an operator, this framework runs on at most {MOST_PODS} pods");
    Err(ValidationErrors::of("replicas", message))
}

pub fn host_list(peers: &Peers<'_>) -> String {
    let names: Vec<&String> = peers.all.iter().map(|peer| &peer.name).collect();
    hostlist::compress(&names)
}

/// Returns the variables by which a pod's agent finds the others.
pub fn variables_of_agent(peers: &Peers<'_>, group: &Group) -> Variables {
    let is_local = peers.layout.context.info.local;
    let mut env = Variables::default();
    env.set(NAMES_VARIABLE, host_list(peers));
    if !is_local {
        env.set(DOMAIN_VARIABLE, &peers.layout.name);
    }
    env.set(PORT_VARIABLE, peers.all[0].port);
    env.set(FIRST_RANK_VARIABLE, group.first_rank);
    env.set(FOLDER_VARIABLE, Place::of(is_local).path(FOLDER));
    env
}

/// Adds the Secret that holds the files to a run, and mounts it in each pod. The key is a file, since
/// many scripts print their variables.
pub fn add(rendered: &mut Rendered, layout: &Layout<'_>, files: &[PeerFile]) {
    let name = format!("{}-peers", layout.name);
    let key = layout.context.peer_key.map_or("", |key| &key.0);
    let mut data = json!({KEY_FILE: STANDARD.encode(key)});
    let mut items = vec![json!({"key": KEY_FILE, "path": KEY_FILE, "mode": 0o444})];
    for file in files {
        data[file.name] = STANDARD.encode(&file.text).into();
        items.push(json!({"key": file.name, "path": file.name, "mode": 0o555}));
    }
    rendered.companions.push(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name},
        "immutable": true,
        "data": data,
    }));

    let context = layout.context;
    let domain = context
        .info
        .preferences
        .dns_domain
        .as_deref()
        .unwrap_or(DEFAULT_DNS_DOMAIN);
    // Scripts hand the result of `hostname` to other pods.
    let search = format!("{}.{}.svc.{domain}", layout.name, context.namespace);
    for job in &mut rendered.workloads {
        let pod = job.make("/spec/template/spec");
        pod["volumes"]
            .push(json!({"name": VOLUME, "secret": {"secretName": name, "items": items}}));
        pod["dnsConfig"]["searches"].push(search.as_str().into());
        mount(pod.make("/containers/0/volumeMounts"), files);
    }
}

fn mount(mounts: &mut Value, files: &[PeerFile]) {
    mounts.push(json!({"name": VOLUME, "mountPath": FOLDER, "readOnly": true}));
    for file in files {
        let Some(path) = &file.also_at else { continue };
        // A file cannot be mounted into a volume that is read-only, and would litter any other.
        let covers =
            |mount: &Value| std::path::Path::new(path).starts_with(mount["mountPath"].text());
        if !mounts.items().iter().any(covers) {
            mounts.push(
                json!({"name": VOLUME, "mountPath": path, "subPath": file.name, "readOnly": true}),
            );
        }
    }
}
