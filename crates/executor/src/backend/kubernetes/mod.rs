//! The back end for a real cluster.

mod calls;
mod credentials;
mod discovery;
mod informer;
mod lean;
mod list_watch;
mod nodes;
mod pacer;
mod polls;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use credentials::Credentials;
pub use credentials::Source;
use futures::stream::BoxStream;
use http::Method;
use pacer::{Lane, Pacer};
use regatta_model::DateTime;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::ObjectRef;
use regatta_model::protocol::Inventory;
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Backend, CreateOptions, Error, LogRequest, Propagation, Result, Warning};
use crate::Options;
use crate::cache::{Cache, uid_of};

/// A node that is gone answers nothing, and many pods may be on it.
const LOGS_OPENING: usize = 256;

pub struct Kubernetes {
    credentials: Credentials,
    calls: Pacer,
    /// The API server's own flow control does not cover logs, and they must not crowd out other calls.
    log_calls: Pacer,
    log_streams: Arc<Semaphore>,
    log_polls: polls::Polls,
    warnings: warnings::Warnings,
    options: Options,
    catalogue: discovery::Catalogue,
    nodes: nodes::Nodes,
    freshness: list_watch::Freshness,
}

impl Kubernetes {
    pub fn new(source: Source, options: &Options) -> Self {
        Self {
            credentials: Credentials::new(source),
            calls: Pacer::new(options.calls_per_second, options.parallel_calls.into()),
            log_calls: Pacer::new(options.calls_per_second, LOGS_OPENING),
            log_streams: Arc::new(Semaphore::new(options.log_streams as usize)),
            options: options.clone(),
            catalogue: Default::default(),
            log_polls: Default::default(),
            warnings: Default::default(),
            nodes: Default::default(),
            freshness: Default::default(),
        }
    }

    /// Whether the object with this UID is gone. Its replacement would fail a precondition, not give a 404.
    async fn is_gone(&self, namespace: &str, kind: Kind, object: &ObjectRef) -> bool {
        self.get(namespace, kind, &object.name)
            .await
            .is_ok_and(|found| found.is_none_or(|found| uid_of(&found) != object.uid))
    }

    async fn change(
        &self,
        method: Method,
        namespace: &str,
        object: &ObjectRef,
        body: &Value,
    ) -> Result<()> {
        let kind = kinds::known(&object.api_version, &object.kind);
        let kind = kind.ok_or_else(|| {
            Error::Invalid(format!(
                "this executor does not know the kind {}",
                object.kind
            ))
        })?;
        let stops_work =
            method == Method::DELETE || !body.at("/spec/activeDeadlineSeconds").is_null();
        let request = calls::request(method, &calls::path(namespace, kind, &object.name, &[]));
        match self
            .call(
                if stops_work {
                    Lane::Urgent
                } else {
                    Lane::Ordinary
                },
                request,
                Some(body),
            )
            .await
        {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(error @ Error::Throttled(_)) => Err(error),
            Err(_) if self.is_gone(namespace, kind, object).await => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn query(
        &self,
        namespace: &str,
        kind: Kind,
        query: &[(&str, &str)],
    ) -> Result<Vec<Value>> {
        match self.read(&calls::path(namespace, kind, "", query)).await?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }
}

#[async_trait]
impl Backend for Kubernetes {
    async fn probe(&self) -> ClusterInfo {
        self.discover().await
    }

    async fn watch_nodes(&self) {
        self.take_inventory().await;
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
        let all = kinds::ALL.iter().map(|runtime| runtime.kind()).chain([POD]);
        futures::future::join_all(all.map(|kind| self.inform(namespace, kind, selector, &cache)))
            .await;
    }

    async fn create(
        &self,
        namespace: &str,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> Result<Value> {
        let query = [
            ("fieldValidation", "Strict"),
            ("fieldManager", "regatta"),
            ("dryRun", if options.dry_run { "All" } else { "" }),
        ];
        let mut request = calls::request(Method::POST, &calls::path(namespace, kind, "", &query));
        if let Some((user, groups)) = options.actor {
            // These names are Kubernetes' own, and some have every right.
            let is_reserved = |name: &str| name.starts_with("system:");
            if is_reserved(user) {
                return Err(Error::Invalid(format!("Regatta does not act as {user}")));
            }
            let groups = groups.iter().filter(|group| !is_reserved(group));
            request = groups.fold(
                request.header("impersonate-user", user),
                |request, group| request.header("impersonate-group", group),
            );
        }
        self.call(Lane::Ordinary, request, Some(object)).await
    }

    async fn get(&self, namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        match self.read(&calls::path(namespace, kind, name, &[])).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn list(&self, namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        self.query(namespace, kind, &[("labelSelector", selector)])
            .await
    }

    async fn patch(&self, namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        let mut patch = patch.clone();
        // A UID cannot change, so naming it makes the patch fail on any other object.
        *patch.make("/metadata/uid") = object.uid.as_str().into();
        self.change(Method::PATCH, namespace, object, &patch).await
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

    async fn log(&self, request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let since = request
            .since
            .map(|since| since.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
        let permit = request
            .follow
            .then(|| self.log_streams.clone().try_acquire_owned().ok())
            .flatten();
        if request.follow && permit.is_none() {
            self.log_polls.turn(request.is_quiet).await;
        }
        let (follow, previous) = (permit.is_some().to_string(), request.previous.to_string());
        let mut query = vec![
            ("container", request.container),
            ("timestamps", "true"),
            ("follow", &follow),
            ("previous", &previous),
        ];
        query.extend(since.as_deref().map(|since| ("sinceTime", since)));
        let path = calls::path(
            request.namespace,
            POD,
            &format!("{}/log", request.pod),
            &query,
        );
        let chunks = Box::pin(self.open(&self.log_calls, &path)).await?;
        Ok(Box::pin(async_stream::stream! {
            let _held = permit;
            for await chunk in chunks {
                yield chunk;
            }
        }))
    }

    fn rotates_logs(&self) -> bool {
        true
    }
}
