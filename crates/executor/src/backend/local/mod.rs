//! A back end that runs containers' commands as processes on this machine. Images and limits do not apply.
//!
//! It plays the API server, the Job controller and the kubelet for the objects that the runtimes render, so that
//! everything above it is the code that also runs against Kubernetes.

mod output;
mod pod;
mod process;
mod registry;
mod sandbox;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::ObjectRef;
use regatta_model::job::spec::MAX_REPLICAS;
use regatta_render::kinds::{POD, job};
use regatta_render::{Json, Kind};
use registry::Registry;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::{Backend, CreateOptions, Error, LogRequest, Propagation, Result, Warning};
use crate::cache::{Cache, uid_of};

/// What programs get to exit in when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Local {
    registry: Arc<Registry>,
    /// Holds a folder for each pod.
    folder: PathBuf,
    pods: TaskTracker,
}

impl Local {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            registry: Arc::default(),
            folder,
            pods: TaskTracker::new(),
        }
    }

    /// Starts a released Job's pods. None is ever started again.
    fn start_pods(&self, job: &Value) {
        let (name, spec) = (job.at("/metadata/name").text(), &job["spec"]);
        let count = spec["completions"]
            .count()
            .unwrap_or_else(|| job::parallelism(spec));
        let turns = Arc::new(tokio::sync::Semaphore::new(job::parallelism(spec) as usize));
        for index in 0..count.min(MAX_REPLICAS) {
            let mut pod = spec["template"].clone();
            let metadata = json!({"name": format!("{name}-{index}"), "namespace": job["metadata"]["namespace"], "ownerReferences": [{"uid": uid_of(job)}]});
            pod.merge(&json!({"metadata": metadata, "spec": {"nodeName": "local"}, "status": {"phase": "Pending"}}));
            if spec["completionMode"] == "Indexed" {
                let index = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
                pod.merge(&json!({"metadata": {"labels": index, "annotations": index}}));
            }
            if let Ok(pod) = self.registry.insert(POD, pod) {
                self.pods.spawn(pod::run(
                    self.registry.clone(),
                    self.folder.join(uid_of(&pod)),
                    pod,
                    turns.clone(),
                ));
            }
        }
    }
}

#[async_trait]
impl Backend for Local {
    async fn probe(&self) -> ClusterInfo {
        ClusterInfo {
            local: true,
            ..ClusterInfo::default()
        }
    }

    async fn watch(&self, _namespace: &str, _selector: &str, cache: Arc<Cache>) {
        self.registry.publish_to(cache);
    }

    async fn create(
        &self,
        _namespace: &str,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> Result<Value> {
        if options.dry_run {
            Ok(object.clone())
        } else {
            self.registry.insert(kind, object.clone())
        }
    }

    async fn get(&self, _namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        Ok(self.registry.get(kind.name, name))
    }

    async fn list(
        &self,
        _namespace: &str,
        wanted_kind: Kind,
        selector: &str,
    ) -> Result<Vec<Value>> {
        let wanted: Vec<_> = selector
            .split(',')
            .filter_map(|term| term.split_once('='))
            .collect();
        Ok(self.registry.find(|kind, pod| {
            kind == wanted_kind
                && wanted
                    .iter()
                    .all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        }))
    }

    async fn patch(&self, _namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        let Some((before, after)) = self
            .registry
            .update(&object.uid, |object| object.merge(patch))
        else {
            return Ok(());
        };
        if before["spec"]["suspend"] == true && after["spec"]["suspend"] == false {
            self.start_pods(&after);
        }
        if !after["spec"]["activeDeadlineSeconds"].is_null() {
            self.registry.stop(&object.uid);
        }
        Ok(())
    }

    async fn delete(
        &self,
        _namespace: &str,
        object: &ObjectRef,
        _propagation: Propagation,
    ) -> Result<()> {
        self.registry.delete(&object.uid);
        Ok(())
    }

    async fn warnings(&self, _namespace: &str, _uid: &str) -> Result<Vec<Warning>> {
        Ok(Vec::new())
    }

    async fn log(&self, request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let pod = self
            .registry
            .get(POD.name, request.pod)
            .ok_or_else(|| Error::NotFound("the pod is gone".to_owned()))?;
        output::read(
            &output::path(&self.folder.join(uid_of(&pod)), request.container),
            request.follow,
        )
        .await
    }

    fn rotates_logs(&self) -> bool {
        false
    }

    async fn shut_down(&self) {
        self.registry
            .find(|kind, _| kind == POD)
            .iter()
            .for_each(|pod| self.registry.delete(uid_of(pod)));
        self.pods.close();
        // Whatever is left is killed by its guard when this process exits.
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.pods.wait()).await;
    }
}
