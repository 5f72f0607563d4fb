//! A back end that runs containers' commands as processes on this machine. Images and limits do not
//! apply.
//!
//! It plays the API server (`registry`), the Job controller (`jobs`) and the kubelet (`pod`) for
//! the objects that are rendered, so that everything above it is the code that also runs against
//! Kubernetes.

mod commands;
mod environment;
mod jobs;
mod mounts;
mod output;
mod pod;
mod process;
mod registry;
mod sampling;
mod sandbox;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use regatta_agent::sampler::Sample;
use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::agent::AgentInfo;
use regatta_model::job::run::ObjectRef;
use regatta_render::agent::Place;
use regatta_render::kinds::{POD, job};
use regatta_render::{Json, Kind};
use registry::{Registry, Signals};
use serde_json::{Value, json};
use std::process::Stdio;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::io::StreamReader;
use tokio_util::task::TaskTracker;

use super::commands::{CommandRequest, RunningCommand};
use super::{
    Backend, CreateOptions, Error, ExecRequest, LogRequest, Pipes, Propagation, Result, Warning,
};
use crate::cache::{Cache, uid_of};

/// How long programs get to exit when the server stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Local {
    registry: Arc<Registry>,
    /// This folder holds a folder for each pod.
    folder: PathBuf,
    pod_tasks: TaskTracker,
}

impl Local {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            registry: Arc::default(),
            folder,
            pod_tasks: TaskTracker::new(),
        }
    }

    /// Starts a released Job's pods. A pod that fails is never started again.
    fn start_pods(&self, job: &Value) {
        let parallelism = job::parallelism(&job["spec"]);
        let slots = Arc::new(Semaphore::new(parallelism as usize));
        for pod in jobs::pods_of(job) {
            if let Ok(pod) = self.registry.insert(POD, pod) {
                let folder = self.pod_folder(&pod);
                let running = pod::run(self.registry.clone(), folder, pod, slots.clone());
                self.pod_tasks.spawn(running);
            }
        }
        // Earlier runs may have left nothing to do.
        jobs::end_if_finished(&self.registry, uid_of(job));
    }

    /// Makes a command with the folders and variables of a pod's container.
    fn prepare_exec(
        &self,
        request: &ExecRequest<'_>,
        words: Vec<String>,
    ) -> Result<(Command, Signals)> {
        let gone = || Error::NotFound("the pod is gone".to_owned());
        let pod = self.registry.get(POD.name, request.pod).ok_or_else(gone)?;
        let signals = self.registry.signals(uid_of(&pod)).ok_or_else(gone)?;
        let mut containers = pod.at("/spec/containers").items().iter();
        let mut container = containers
            .find(|container| container["name"] == request.container)
            .ok_or_else(gone)?
            .clone();
        container.merge(&json!({"command": words, "args": null}));
        let command = sandbox::command(&self.registry, &self.pod_folder(&pod), &pod, &container);
        Ok((
            command.map_err(|error| Error::Unavailable(format!("{error:#}")))?,
            signals,
        ))
    }

    fn pod_folder(&self, pod: &Value) -> PathBuf {
        self.folder.join(uid_of(pod))
    }
}

/// Returns whether an object has the label of each `key=value` in a selector.
fn matches_selector(object: &Value, selector: &str) -> bool {
    let labels = &object["metadata"]["labels"];
    selector
        .split(',')
        .filter_map(|requirement| requirement.split_once('='))
        .all(|(key, value)| labels[key] == value)
}

#[async_trait]
impl Backend for Local {
    async fn probe(&self) -> ClusterInfo {
        ClusterInfo {
            local: true,
            agent: Some(AgentInfo::default()),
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
            return Ok(object.clone());
        }
        self.registry.insert(kind, object.clone())
    }

    async fn get(&self, _namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        Ok(self.registry.get(kind.name, name))
    }

    async fn list(&self, _namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let objects = self
            .registry
            .find(|its_kind, object| its_kind == kind && matches_selector(object, selector));
        Ok(objects)
    }

    async fn patch(&self, _namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        let uid = &object.uid;
        let Some(update) = self.registry.update(uid, |object| object.merge(patch)) else {
            return Ok(());
        };
        let is_released =
            update.before["spec"]["suspend"] == true && update.after["spec"]["suspend"] == false;
        if is_released {
            self.start_pods(&update.after);
        }
        // The executor sets a deadline to stop a pod without deleting it.
        if !update.after["spec"]["activeDeadlineSeconds"].is_null() {
            self.registry.stop(uid);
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
        let Some(pod) = self.registry.get(POD.name, request.pod) else {
            return Err(Error::NotFound("the pod is gone".to_owned()));
        };
        output::read(&self.pod_folder(&pod), request).await
    }

    async fn reach_agent(&self, request: &ExecRequest<'_>) -> Result<Pipes> {
        let (mut command, _) = self.prepare_exec(request, Place::Local.service_command())?;
        // The agent ends when its input does.
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let child = child.map_err(|error| Error::Unavailable(error.to_string()))?;
        let pipes = child.stdin.zip(child.stdout);
        let (input, output) =
            pipes.ok_or_else(|| Error::Unavailable("the agent has no pipes".to_owned()))?;
        Ok(Pipes {
            input: Box::new(input),
            output: Box::new(output),
        })
    }

    async fn run_command(
        &self,
        request: &ExecRequest<'_>,
        wanted: CommandRequest,
    ) -> Result<RunningCommand> {
        let (command, signals) = self.prepare_exec(request, wanted.words.clone())?;
        commands::start(command, &wanted, signals.end)
            .map_err(|error| Error::Unavailable(format!("{error:#}")))
    }

    async fn reach_port(&self, _request: &ExecRequest<'_>, port: u16) -> Result<Pipes> {
        Ok(match TcpStream::connect(("localhost", port)).await {
            Ok(socket) => {
                let _ = socket.set_nodelay(true);
                let (output, input) = socket.into_split();
                Pipes {
                    input: Box::new(input),
                    output: Box::new(output),
                }
            }
            Err(error) => Pipes {
                input: Box::new(tokio::io::sink()),
                output: Box::new(StreamReader::new(futures::stream::iter([Err::<Bytes, _>(
                    error,
                )]))),
            },
        })
    }

    fn is_local(&self) -> bool {
        true
    }

    fn take_samples(&self, pod_uid: &str) -> Vec<Sample> {
        let signals = self.registry.signals(pod_uid);
        signals
            .map(|signals| std::mem::take(&mut *signals.samples.lock()))
            .unwrap_or_default()
    }

    fn replaces_pods(&self) -> bool {
        false
    }

    fn rotates_logs(&self) -> bool {
        false
    }

    async fn shut_down(&self) {
        for pod in self.registry.find(|kind, _| kind == POD) {
            self.registry.delete(uid_of(&pod));
        }
        self.pod_tasks.close();
        // Whatever is left after this is killed by its guard when this process exits.
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.pod_tasks.wait()).await;
    }
}
