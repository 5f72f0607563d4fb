//! Keeps the agent's program in ConfigMaps, for as long as a namespace's pods need it, and finds out
//! which rights are missing for that.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{Method, header};
use parking_lot::Mutex;
use regatta_agent::{LOADER, PROGRAM};
use regatta_model::cluster::agent::{AgentInfo, CarriedAgent};
use regatta_model::job::run::ObjectRef;
use regatta_model::storage::Digest;
use regatta_model::text::clean;
use regatta_render::agent::{VERSION_KEY, config_map_name};
use regatta_render::{Json, Kind};
use serde_json::{Map, Value, json};

use super::pacer::Lane;
use super::{Kubernetes, calls};
use crate::backend::{Backend, Error, Propagation, Result};
use crate::cache::{Cache, reference, uid_of};

const CONFIG_MAP: Kind = Kind {
    api_version: "v1",
    name: "ConfigMap",
    plural: "configmaps",
};
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 1_000_000;
const VERSION_DIGITS: usize = 12;
/// Somebody may delete the ConfigMaps or grant a right, so a try is believed only for this long.
const BELIEVED_FOR: Duration = Duration::from_secs(60);
const PASSING_ERROR_BELIEVED_FOR: Duration = Duration::from_secs(2);
/// While a right is missing, it is asked about this often.
const REVIEW_PERIOD: Duration = Duration::from_secs(15);
/// These make the API server leave the large content out of its answers.
const ONE_WITHOUT_CONTENT: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const LIST_WITHOUT_CONTENT: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let both = format!("{}{}", Digest::of(LOADER), Digest::of(PROGRAM));
    Digest::of(both.as_bytes()).as_str()[..VERSION_DIGITS].to_owned()
});

/// One file of the agent's volume, which has a ConfigMap of its own.
struct Part {
    file: String,
    bytes: &'static [u8],
}

fn parts() -> Vec<Part> {
    let mut parts = vec![Part {
        file: "regatta-agent".to_owned(),
        bytes: LOADER,
    }];
    for (index, bytes) in PROGRAM.chunks(PART_BYTES).enumerate() {
        parts.push(Part {
            file: format!("part-{index}"),
            bytes,
        });
    }
    parts
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Exec,
    Installing,
    Removing,
}

/// The latest try at putting the agent in a namespace.
struct Installation {
    tried_at: Instant,
    result: Result<()>,
}

impl Installation {
    fn is_believed(&self, resync: Duration) -> bool {
        let may_pass = self.result.as_ref().is_err_and(|error| !error.is_lasting());
        let longest = if may_pass {
            PASSING_ERROR_BELIEVED_FOR
        } else {
            BELIEVED_FOR
        };
        self.tried_at.elapsed() < longest.min(resync / 2)
    }
}

type Guarded = Arc<tokio::sync::Mutex<Option<Installation>>>;

#[derive(Default)]
pub struct Agents {
    /// A namespace's lock is held while its ConfigMaps are made or removed.
    installations: Mutex<BTreeMap<String, Guarded>>,
    /// The sentences that say what is missing, by namespace.
    missing: Mutex<BTreeMap<String, BTreeMap<Need, String>>>,
}

impl Agents {
    fn installation(&self, namespace: &str) -> Guarded {
        self.installations
            .lock()
            .entry(namespace.to_owned())
            .or_default()
            .clone()
    }

    fn note(&self, namespace: &str, need: Need, sentence: Option<String>) {
        let mut missing = self.missing.lock();
        let of_namespace = missing.entry(namespace.to_owned()).or_default();
        match sentence {
            Some(sentence) => of_namespace.insert(need, clean(&sentence)),
            None => of_namespace.remove(&need),
        };
    }
}

impl Kubernetes {
    pub(super) fn agent_info(&self) -> AgentInfo {
        let missing = self.agents.missing.lock();
        AgentInfo {
            carried: self.describe_carried_agent(),
            image: self.options.agent_image.clone(),
            missing_rights: missing
                .values()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect(),
        }
    }

    pub(super) fn describe_carried_agent(&self) -> Option<CarriedAgent> {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            _ => return None,
        };
        (!PROGRAM.is_empty() && !LOADER.is_empty()).then(|| CarriedAgent {
            version: VERSION.clone(),
            parts: parts().len(),
            architecture: architecture.to_owned(),
            fits_all_nodes: self.nodes.are_all_linux_on(architecture),
        })
    }

    /// Makes sure that a namespace has the ConfigMaps of the owner that `selector` stands for.
    pub(super) async fn put_agent(&self, namespace: &str, selector: &str) -> Result<()> {
        let installation = self.agents.installation(namespace);
        let mut latest = installation.lock().await;
        if let Some(latest) = &*latest
            && latest.is_believed(self.options.resync.0)
        {
            return latest.result.clone();
        }
        let mut created = Vec::new();
        let result = self.create_parts(namespace, selector, &mut created).await;
        if result.as_ref().is_err_and(Error::is_lasting) {
            // Some parts are of no use without the others, and may fill a quota that jobs need.
            for part in &created {
                let _ = self.delete(namespace, part, Propagation::Background).await;
            }
        }
        let lasting = result.as_ref().err().filter(|error| error.is_lasting());
        let refusal = lasting.map(|error| {
            format!(
                "Jobs in {namespace} get no agent, since its ConfigMaps are refused. Give the executor \
                 `create` and `get` on configmaps there, or set the cluster's `agentImage`. The cluster says: {error}"
            )
        });
        self.agents.note(namespace, Need::Installing, refusal);
        *latest = Some(Installation {
            tried_at: Instant::now(),
            result: result.clone(),
        });
        result
    }

    async fn create_parts(
        &self,
        namespace: &str,
        selector: &str,
        created: &mut Vec<ObjectRef>,
    ) -> Result<()> {
        let owner = selector
            .split(',')
            .filter_map(|requirement| requirement.split_once('='));
        let mut labels: Map<String, Value> = owner
            .map(|(key, value)| (key.to_owned(), value.into()))
            .collect();
        labels.insert(VERSION_KEY.to_owned(), VERSION.as_str().into());
        for (index, part) in parts().into_iter().enumerate() {
            let name = config_map_name(selector, &VERSION, index);
            let lookup =
                calls::request(Method::GET, &calls::path(namespace, CONFIG_MAP, &name, &[]));
            match self
                .call(
                    Lane::Ordinary,
                    lookup.header(header::ACCEPT, ONE_WITHOUT_CONTENT),
                    None,
                )
                .await
            {
                Ok(_) => continue,
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
            let config_map = json!({
                "metadata": {"name": name, "labels": labels},
                "immutable": true,
                "binaryData": {part.file: BASE64_STANDARD.encode(part.bytes)},
            });
            let creation =
                calls::request(Method::POST, &calls::path(namespace, CONFIG_MAP, "", &[]));
            let creation = creation.header(header::ACCEPT, ONE_WITHOUT_CONTENT);
            match self.call(Lane::Ordinary, creation, Some(&config_map)).await {
                Ok(part) => created.push(reference(CONFIG_MAP, &name, uid_of(&part))),
                Err(Error::AlreadyExists) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Removes a namespace's unused ConfigMaps from time to time, until it is dropped.
    pub(super) async fn keep_removing_agents(
        &self,
        namespace: &str,
        selector: &str,
        cache: &Cache,
    ) {
        loop {
            tokio::time::sleep(self.options.resync.0).await;
            let refusal = match self.remove_unused_agents(namespace, selector, cache).await {
                Err(Error::Forbidden(_)) => Some(format!(
                    "The agent's old ConfigMaps stay in {namespace}. Give the executor `list` and `delete` on configmaps there."
                )),
                _ => None,
            };
            self.agents.note(namespace, Need::Removing, refusal);
        }
    }

    async fn remove_unused_agents(
        &self,
        namespace: &str,
        selector: &str,
        cache: &Cache,
    ) -> Result<()> {
        let resync = self.options.resync.0;
        // A cache that lags may lack a workload that uses them.
        if self.freshness.age_in(namespace) >= resync {
            return Ok(());
        }
        let installation = self.agents.installation(namespace);
        let mut latest = installation.lock().await;
        let mut used = cache.agent_versions(namespace);
        // A run that is being launched has no workload yet.
        if latest
            .as_ref()
            .is_some_and(|latest| latest.tried_at.elapsed() < resync * 2)
        {
            used.insert(VERSION.clone());
        } else {
            *latest = None;
        }
        let labels = format!("{selector},{VERSION_KEY}");
        let path = calls::path(namespace, CONFIG_MAP, "", &[("labelSelector", &labels)]);
        let listing =
            calls::request(Method::GET, &path).header(header::ACCEPT, LIST_WITHOUT_CONTENT);
        for config_map in self.call(Lane::Ordinary, listing, None).await?["items"].items() {
            if !used.contains(config_map["metadata"]["labels"][VERSION_KEY].text()) {
                let object = reference(
                    CONFIG_MAP,
                    config_map.at("/metadata/name").text(),
                    uid_of(config_map),
                );
                self.delete(namespace, &object, Propagation::Background)
                    .await?;
            }
        }
        Ok(())
    }

    /// Keeps asking whether the executor may reach a namespace's agents, until it is dropped.
    pub(super) async fn keep_reviewing_exec(&self, namespace: &str) {
        loop {
            let is_denied = self.is_exec_denied(namespace, "create").await
                || self.is_exec_denied(namespace, "get").await;
            let sentence = is_denied.then(|| {
                format!(
                    "Jobs in {namespace} cannot have code, inputs, outputs, stored checkpoints, shells, holds or \
                     `stall`. Give the executor `create` and `get` on pods/exec there."
                )
            });
            self.agents.note(namespace, Need::Exec, sentence);
            tokio::time::sleep(if is_denied {
                REVIEW_PERIOD
            } else {
                self.options.resync.0
            })
            .await;
        }
    }

    async fn is_exec_denied(&self, namespace: &str, verb: &str) -> bool {
        let action = json!({"namespace": namespace, "verb": verb, "resource": "pods", "subresource": "exec"});
        let review = json!({"spec": {"resourceAttributes": action}});
        let request = calls::request(
            Method::POST,
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        );
        let answer = self.call(Lane::Ordinary, request, Some(&review)).await;
        answer.is_ok_and(|answer| answer.at("/status/allowed") == false)
    }
}
