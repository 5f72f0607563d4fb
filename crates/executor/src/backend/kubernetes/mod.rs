//! The back end for a real cluster.
//!
//! Every request goes through `calls`, which paces it (`pacer`) and signs it (`credentials`). On
//! top of that, `list_watch` follows one kind of object, for the cache (`informer`) and for the
//! inventory (`nodes`). Objects are plain JSON throughout.

mod agent;
mod calls;
mod claims;
mod credentials;
mod discovery;
mod exec;
mod informer;
mod kubeconfig;
mod lean;
mod list_watch;
mod log_client;
mod nodes;
mod pacer;
mod polls;
mod proxy;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use agent::Agents;
use async_trait::async_trait;
use bytes::Bytes;
use calls::Traffic;
use chrono::SecondsFormat;
use claims::ClaimTemplates;
use credentials::Credentials;
pub use credentials::Source;
use discovery::Discovery;
use futures::future::join_all;
use futures::stream::BoxStream;
use http::Method;
use http::request::Builder;
use list_watch::Freshness;
use nodes::Nodes;
use pacer::{Lane, Pacer};
use polls::Polls;
use regatta_model::DateTime;
use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::agent::CarriedAgent;
use regatta_model::job::run::ObjectRef;
use regatta_model::protocol::Inventory;
use regatta_render::agent::Place;
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use warnings::Warnings;

use super::commands::{CommandRequest, RunningCommand};
use super::{
    Backend, CreateOptions, Error, ExecRequest, KillEvent, LogRequest, Pipes, Propagation, Result,
    Warning,
};
use crate::Options;
use crate::cache::{Cache, uid_of};

/// How many requests for logs may wait for their answer at once. The limit is high because a node
/// that is gone answers nothing, and many pods may be on it.
const PARALLEL_LOG_CALLS: usize = 256;

pub struct Kubernetes {
    credentials: Credentials,
    pacer: Pacer,
    /// Logs are paced apart. The API server's own flow control does not cover them, and they must
    /// not crowd out other calls.
    log_pacer: Pacer,
    /// Each followed log holds one of these permits. A log that gets none is polled.
    log_streams: Arc<Semaphore>,
    log_polls: Polls,
    warnings: Warnings,
    options: Options,
    discovery: Discovery,
    nodes: Nodes,
    freshness: Freshness,
    agents: Agents,
    claim_templates: ClaimTemplates,
}

impl Kubernetes {
    pub fn new(source: Source, options: &Options) -> Self {
        Self {
            credentials: Credentials::new(source, options.clone()),
            pacer: Pacer::new(options.calls_per_second, options.parallel_calls.into()),
            log_pacer: Pacer::new(options.calls_per_second, PARALLEL_LOG_CALLS),
            log_streams: Arc::new(Semaphore::new(options.log_streams as usize)),
            log_polls: Polls::default(),
            warnings: Warnings::default(),
            options: options.clone(),
            discovery: Discovery::default(),
            nodes: Nodes::default(),
            freshness: Freshness::default(),
            agents: Agents::default(),
            claim_templates: ClaimTemplates::default(),
        }
    }

    /// Patches or deletes an object. That counts as done if the object is gone.
    async fn change(
        &self,
        method: Method,
        namespace: &str,
        object: &ObjectRef,
        body: &Value,
    ) -> Result<()> {
        let kind = kind_of(object)?;
        let stops_work = method == Method::DELETE
            || !body.at("/spec/activeDeadlineSeconds").is_null()
            || !body.at("/metadata/ownerReferences").is_null();
        let lane = if stops_work {
            Lane::Urgent
        } else {
            Lane::Ordinary
        };
        let path = calls::path(namespace, kind, &object.name, &[]);
        let request = calls::request(method, &path);
        match self.call(lane, request, Some(body)).await {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error @ Error::Throttled(_)) => Err(error),
            // If another object has taken the name, the answer is a failed precondition, not a 404.
            Err(_) if self.is_gone(namespace, kind, object).await => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns whether a direct read proves that the object with this UID is gone.
    async fn is_gone(&self, namespace: &str, kind: Kind, object: &ObjectRef) -> bool {
        match self.get(namespace, kind, &object.name).await {
            Ok(Some(found)) => uid_of(&found) != object.uid,
            Ok(None) => true,
            Err(_) => false,
        }
    }

    /// Lists the objects that match a query, in one call.
    async fn list_matching(
        &self,
        namespace: &str,
        kind: Kind,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>> {
        let mut list = self.read(&calls::path(namespace, kind, "", query)).await?;
        match list["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Takes a permit to follow a log, if the request asks for that. If none is free, this waits
    /// for the log's turn to be polled.
    async fn log_stream_permit(&self, request: &LogRequest<'_>) -> Option<OwnedSemaphorePermit> {
        if !request.follow {
            return None;
        }
        if let Ok(permit) = self.log_streams.clone().try_acquire_owned() {
            return Some(permit);
        }
        let line = if request.is_quiet {
            &self.log_polls.quiet
        } else {
            &self.log_polls.active
        };
        line.wait_for_turn().await;
        None
    }
}

fn kind_of(object: &ObjectRef) -> Result<Kind> {
    kinds::known(&object.api_version, &object.kind).ok_or_else(|| {
        Error::Invalid(format!(
            "this executor does not know the kind {}",
            object.kind
        ))
    })
}

fn releases_job(object: &ObjectRef, patch: &Value) -> bool {
    kind_of(object).is_ok_and(|kind| kind == kinds::job::KIND)
        && *patch.at("/spec/suspend") == false
}

/// Makes a request act as a user and their groups.
fn impersonate(mut request: Builder, user: &str, groups: &[String]) -> Result<Builder> {
    if is_reserved(user) {
        return Err(Error::Invalid(format!("Regatta does not act as {user}")));
    }
    request = request.header("impersonate-user", user);
    for group in groups {
        if !is_reserved(group) {
            request = request.header("impersonate-group", group);
        }
    }
    Ok(request)
}

/// Returns whether a user or group is one of Kubernetes' own, some of which have every right.
fn is_reserved(name: &str) -> bool {
    name.starts_with("system:")
}

#[async_trait]
impl Backend for Kubernetes {
    async fn probe(&self) -> ClusterInfo {
        self.discover().await
    }

    fn carried_agent(&self) -> Option<CarriedAgent> {
        self.describe_carried_agent()
    }

    async fn install_agent(&self, namespace: &str, selector: &str) -> Result<()> {
        self.put_agent(namespace, selector).await
    }

    async fn reach_agent(&self, request: &ExecRequest<'_>) -> Result<Pipes> {
        self.exec(request, Place::Pod.service_command()).await
    }

    async fn run_command(
        &self,
        request: &ExecRequest<'_>,
        command: CommandRequest,
    ) -> Result<RunningCommand> {
        self.exec_for_user(request, command).await
    }

    async fn reach_port(&self, request: &ExecRequest<'_>, port: u16) -> Result<Pipes> {
        self.forward(request, port).await
    }

    async fn watch_nodes(&self) {
        self.track_inventory().await;
    }

    fn inventory(&self, installation: &str) -> Option<Inventory> {
        self.nodes.inventory(installation)
    }

    fn inventory_revision(&self) -> u64 {
        self.nodes.revision()
    }

    fn unreachable_since(&self, node: &str) -> Option<DateTime> {
        self.nodes.unreachable_since(node)
    }

    fn sync_ages(&self) -> BTreeMap<String, u32> {
        self.freshness.ages()
    }

    async fn watch(&self, namespace: &str, selector: &str, cache: Arc<Cache>) {
        let mut informers = Vec::new();
        for runtime in kinds::ALL {
            informers.push(self.inform(namespace, runtime.kind(), selector, &cache));
        }
        informers.push(self.inform(namespace, POD, selector, &cache));
        tokio::join!(
            join_all(informers),
            self.keep_reviewing_exec(namespace),
            self.keep_listing_claim_templates(namespace),
            self.keep_removing_agents(namespace, selector, &cache),
        );
    }

    async fn create(
        &self,
        namespace: &str,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> Result<Value> {
        let mut query = vec![("fieldValidation", "Strict"), ("fieldManager", "regatta")];
        if options.dry_run {
            query.push(("dryRun", "All"));
        }
        let mut request = calls::request(Method::POST, &calls::path(namespace, kind, "", &query));
        if let Some(actor) = options.actor {
            request = impersonate(request, actor.user, actor.groups)?;
        }
        self.call(Lane::Ordinary, request, Some(object)).await
    }

    async fn get(&self, namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        match self.read(&calls::path(namespace, kind, name, &[])).await {
            Ok(object) => Ok(Some(object)),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn list(&self, namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let query = [("labelSelector", selector)];
        self.list_matching(namespace, kind, &query).await
    }

    async fn patch(&self, namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        let mut patch = patch.clone();
        // A UID cannot change, so naming it makes the patch fail on any other object.
        *patch.make("/metadata/uid") = object.uid.as_str().into();
        if releases_job(object, &patch) {
            // Once this list is emptied, the API server no longer works out who owns each field,
            // which is much of the cost of every later write. A Job's controller has no use for it.
            patch["metadata"]["managedFields"] = json!([{}]);
        }
        self.change(Method::PATCH, namespace, object, &patch).await
    }

    async fn patch_status(
        &self,
        namespace: &str,
        object: &ObjectRef,
        status: &Value,
    ) -> Result<()> {
        let subresource = format!("{}/status", object.name);
        let path = calls::path(namespace, kind_of(object)?, &subresource, &[]);
        let patch = json!({"metadata": {"uid": object.uid}, "status": status});
        let request = calls::request(Method::PATCH, &path);
        self.call(Lane::Ordinary, request, Some(&patch)).await?;
        Ok(())
    }

    async fn delete(
        &self,
        namespace: &str,
        object: &ObjectRef,
        propagation: Propagation,
    ) -> Result<()> {
        let mut options = match propagation {
            Propagation::Foreground => json!({"propagationPolicy": "Foreground"}),
            Propagation::Background => json!({"propagationPolicy": "Background"}),
            Propagation::Forced => {
                json!({"propagationPolicy": "Background", "gracePeriodSeconds": 0})
            }
        };
        options["preconditions"] = json!({"uid": object.uid});
        self.change(Method::DELETE, namespace, object, &options)
            .await
    }

    async fn warnings(&self, namespace: &str, uid: &str) -> Result<Vec<Warning>> {
        self.warnings_about(namespace, uid).await
    }

    async fn kills(&self, namespace: &str) -> Result<Vec<KillEvent>> {
        self.list_kills(namespace).await
    }

    async fn log(&self, request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let permit = self.log_stream_permit(request).await;
        let follow = permit.is_some().to_string();
        let previous = request.previous.to_string();
        let since = match request.since {
            Some(since) => since.to_rfc3339_opts(SecondsFormat::Secs, true),
            None => String::new(),
        };
        let query = [
            ("container", request.container),
            ("timestamps", "true"),
            ("follow", follow.as_str()),
            ("previous", previous.as_str()),
            ("sinceTime", since.as_str()),
        ];
        let name = format!("{}/log", request.pod);
        let path = calls::path(request.namespace, POD, &name, &query);
        // This future is large, and boxing it keeps a log small while it waits for its turn.
        let chunks = Box::pin(self.open(Traffic::Logs, &path)).await?;
        Ok(Box::pin(async_stream::stream! {
            let _held_while_reading = permit;
            for await chunk in chunks {
                yield chunk;
            }
        }))
    }

    fn rotates_logs(&self) -> bool {
        true
    }
}
