//! The back end for a real cluster.

mod calls;
mod discovery;
mod informer;
mod nodes;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Options;
use super::backend::{Backend, Error, LogRequest, Propagation, Result, Warning};
use super::cache::{Cache, uid_of};
use crate::model::cluster::ClusterInfo;
use crate::model::node::Node;
use crate::model::run::ObjectRef;
use crate::model::text::clean;
use crate::runtime::kinds::{self, POD};
use crate::runtime::{Json, Kind};

const PARALLEL_CALLS: usize = 32;
/// Jobs never share the namespace of a server that runs in the cluster.
const IN_CLUSTER_NAMESPACE: &str = "regatta-jobs";
const EVENT: Kind = Kind { api_version: "v1", name: "Event", plural: "events" };

pub struct Kubernetes {
    client: kube::Client,
    calls: Semaphore,
    options: Options,
    catalogue: discovery::Catalogue,
    inventory: nodes::Inventory,
}

impl Kubernetes {
    /// Uses the current context of these files, or with none, the pod's own identity. Also gives the namespace for jobs.
    pub async fn connect(kubeconfigs: &[impl AsRef<Path>], options: &Options) -> anyhow::Result<(Self, String)> {
        let mut config = if kubeconfigs.is_empty() {
            let mut config = kube::Config::incluster()?;
            IN_CLUSTER_NAMESPACE.clone_into(&mut config.default_namespace);
            config
        } else {
            let merge = |merged: Kubeconfig, path| merged.merge(Kubeconfig::read_from(path)?);
            let merged = kubeconfigs.iter().try_fold(Kubeconfig::default(), merge)?;
            kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await?
        };
        // Callers do the retrying, and each call has a deadline of its own: a log may be quiet for days.
        (config.default_retry, config.read_timeout) = (false, None);
        let namespace = config.default_namespace.clone();
        Ok((
            Self {
                client: config.try_into()?,
                calls: Semaphore::new(PARALLEL_CALLS),
                options: options.clone(),
                catalogue: Default::default(),
                inventory: Default::default(),
            },
            namespace,
        ))
    }

    /// Whether the object with this UID is gone. Its replacement would fail a precondition, not give a 404.
    async fn is_gone(&self, namespace: &str, kind: Kind, object: &ObjectRef) -> bool {
        self.get(namespace, kind, &object.name)
            .await
            .is_ok_and(|found| found.is_none_or(|found| uid_of(&found) != object.uid))
    }

    async fn change(&self, method: Method, namespace: &str, object: &ObjectRef, body: &Value) -> Result<()> {
        let kind = kinds::known(&object.api_version, &object.kind);
        let kind =
            kind.ok_or_else(|| Error::Invalid(format!("this executor does not know the kind {}", object.kind)))?;
        match self.call(method, &calls::path(namespace, kind, &object.name, &[]), Some(body)).await {
            Ok(_) | Err(Error::NotFound(_)) => Ok(()),
            Err(_) if self.is_gone(namespace, kind, object).await => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn query(&self, namespace: &str, kind: Kind, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        match self.call(Method::GET, &calls::path(namespace, kind, "", query), None).await?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }
}

#[async_trait]
impl Backend for Kubernetes {
    async fn probe(&self) -> ClusterInfo {
        let info = self.discover().await;
        // Until the nodes have been listed or refused, a gang would be admitted blind.
        ClusterInfo {
            trouble: info
                .trouble
                .or_else(|| (!self.inventory.is_settled()).then(|| "its nodes are being listed".to_owned())),
            ..info
        }
    }

    async fn watch_nodes(&self) {
        self.take_inventory().await;
    }

    fn nodes(&self, installation: &str) -> Option<Vec<Node>> {
        self.inventory.nodes(installation)
    }

    async fn watch(&self, namespace: &str, selector: &str, cache: Arc<Cache>) {
        let all = kinds::ALL.iter().map(|runtime| runtime.kind()).chain([POD]);
        futures::future::join_all(all.map(|kind| self.inform(namespace, kind, selector, &cache))).await;
    }

    async fn create(&self, namespace: &str, kind: Kind, object: &Value) -> Result<Value> {
        let query = [("fieldValidation", "Strict"), ("fieldManager", "regatta")];
        self.call(Method::POST, &calls::path(namespace, kind, "", &query), Some(object)).await
    }

    async fn get(&self, namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        match self.call(Method::GET, &calls::path(namespace, kind, name, &[]), None).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn list(&self, namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        self.query(namespace, kind, &[("labelSelector", selector)]).await
    }

    async fn patch(&self, namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        let mut patch = patch.clone();
        // A UID cannot change, so naming it makes the patch fail on any other object.
        *patch.make("/metadata/uid") = object.uid.as_str().into();
        self.change(Method::PATCH, namespace, object, &patch).await
    }

    async fn delete(&self, namespace: &str, object: &ObjectRef, propagation: Propagation) -> Result<()> {
        let policy = match propagation {
            Propagation::Foreground => "Foreground",
            Propagation::Background => "Background",
        };
        self.change(
            Method::DELETE,
            namespace,
            object,
            &json!({"propagationPolicy": policy, "preconditions": {"uid": object.uid}}),
        )
        .await
    }

    async fn warnings(&self, namespace: &str, uid: &str) -> Result<Vec<Warning>> {
        let mut events = self
            .query(namespace, EVENT, &[("fieldSelector", &format!("involvedObject.uid={uid},type=Warning"))])
            .await?;
        events.sort_by_key(|event| event["lastTimestamp"].time().or(event["eventTime"].time()));
        Ok(events
            .iter()
            .map(|event| Warning { reason: clean(event["reason"].text()), message: clean(event["message"].text()) })
            .collect())
    }

    async fn log(&self, request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let since = request.since.map(|since| since.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
        let (follow, previous) = (request.follow.to_string(), request.previous.to_string());
        let mut query = vec![
            ("container", request.container),
            ("timestamps", "true"),
            ("follow", &follow),
            ("previous", &previous),
        ];
        query.extend(since.as_deref().map(|since| ("sinceTime", since)));
        let path = calls::path(request.namespace, POD, &format!("{}/log", request.pod), &query);
        let mut body = Box::pin(
            self.within_deadline(self.client.request_stream(calls::request(Method::GET, &path, None)?)).await?,
        );
        let chunks = async_stream::try_stream! {
            loop {
                let chunk = Bytes::copy_from_slice(body.fill_buf().await.map_err(|error| Error::Unavailable(error.to_string()))?);
                if chunk.is_empty() {
                    break;
                }
                body.consume_unpin(chunk.len());
                yield chunk;
            }
        };
        Ok(chunks.boxed())
    }

    fn rotates_logs(&self) -> bool {
        true
    }
}
