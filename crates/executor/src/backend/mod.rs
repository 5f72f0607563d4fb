//! The part of the Kubernetes API that an executor uses.
//!
//! `kubernetes` implements it with a real cluster, and `local` with processes on this machine.
//! Unit tests use `scripted`, which keeps its objects in memory.

pub mod commands;
pub mod kubernetes;
pub mod local;
#[cfg(test)]
pub mod scripted;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use commands::{CommandRequest, RunningCommand};
use futures::stream::BoxStream;
use regatta_agent::sampler::Sample;
use regatta_model::DateTime;
use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::agent::CarriedAgent;
use regatta_model::job::run::ObjectRef;
use regatta_model::protocol::Inventory;
use regatta_render::{Kill, Kind};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::cache::Cache;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("an object of this name exists already")]
    AlreadyExists,
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Permissions, quota or an admission rule stand in the way.
    #[error("{0}")]
    Forbidden(String),
    /// The API server asks for fewer requests.
    #[error("the API server is overloaded: {0}")]
    Throttled(String),
    /// The request may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// Whether the same request will be refused again until somebody changes the cluster.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::NotFound(_) | Self::Invalid(_) | Self::Forbidden(_)
        )
    }
}

pub struct LogRequest<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
    pub follow: bool,
    /// Whether to read the instance before the container's latest restart.
    pub previous: bool,
    /// Lines before this time, which is a whole second, may be left out.
    pub since: Option<DateTime>,
    /// The container has printed nothing of late, so the request may wait longer if the log cannot
    /// be followed.
    pub is_quiet: bool,
}

pub struct ExecRequest<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
}

/// Leads to a command or a port in a pod. Dropping both pipes lets go of it.
pub struct Pipes {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
}

/// A user whom a call impersonates.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub user: &'a str,
    pub groups: &'a [String],
}

#[derive(Clone, Copy, Default)]
pub struct CreateOptions<'a> {
    /// The user to act as, in place of the executor itself.
    pub actor: Option<Actor<'a>>,
    pub dry_run: bool,
}

/// A Kubernetes event of the type `Warning`.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub reason: String,
    pub message: String,
}

/// An event in which the kubelet says that it kills a container for a probe or a hook.
#[derive(Clone, Debug)]
pub struct KillEvent {
    pub pod_uid: String,
    pub kill: Kill,
}

/// How a deletion treats what depends on the object.
#[derive(Clone, Copy, Debug)]
pub enum Propagation {
    /// The object stays until its pods are gone.
    Foreground,
    /// The object goes at once, and the garbage collector removes its pods later.
    Background,
    /// A pod goes at once, whether or not its node has stopped it.
    Forced,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// Asks the cluster whether it can be used, and which kinds it serves.
    async fn probe(&self) -> ClusterInfo;

    /// Keeps what is known of nodes up to date, until it is dropped.
    async fn watch_nodes(&self) {}

    /// Returns the nodes, or `None` until they have been listed or the list has been refused. The
    /// installation's own pods are listed on each node, and all other pods are subtracted from it.
    fn inventory(&self, _installation: &str) -> Option<Inventory> {
        Some(Inventory::default())
    }

    /// Returns a number that grows whenever the inventory may have changed.
    fn inventory_revision(&self) -> u64 {
        0
    }

    /// Returns when a node stopped reporting, if it has.
    fn unreachable_since(&self, _node: &str) -> Option<DateTime> {
        None
    }

    /// Returns, for each watched kind, how many seconds ago all of its objects were last known.
    fn sync_ages(&self) -> BTreeMap<String, u32> {
        BTreeMap::new()
    }

    /// Keeps the cache up to date with a namespace's matching workloads and pods, until it is
    /// dropped.
    async fn watch(&self, namespace: &str, selector: &str, cache: Arc<Cache>);

    async fn create(
        &self,
        namespace: &str,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> Result<Value>;

    async fn get(&self, namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>>;

    async fn list(&self, namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>>;

    /// Applies a merge patch. Like `delete`, it does nothing once the object with that UID is gone.
    async fn patch(&self, namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()>;

    /// Applies a merge patch to an object's status.
    async fn patch_status(
        &self,
        namespace: &str,
        object: &ObjectRef,
        status: &Value,
    ) -> Result<()> {
        self.patch(namespace, object, &json!({"status": status}))
            .await
    }

    async fn delete(
        &self,
        namespace: &str,
        object: &ObjectRef,
        propagation: Propagation,
    ) -> Result<()>;

    /// Returns the warnings about one object, oldest first.
    async fn warnings(&self, namespace: &str, uid: &str) -> Result<Vec<Warning>>;

    /// Returns the kills that the namespace's events tell of now, oldest first.
    async fn kills(&self, _namespace: &str) -> Result<Vec<KillEvent>> {
        Ok(Vec::new())
    }

    /// Whether the cluster has controllers that make a pod again when it has ended or gone.
    fn replaces_pods(&self) -> bool {
        true
    }

    /// Streams a container's output, with an RFC 3339 time and a space before each line.
    async fn log(&self, request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>>;

    /// Describes the agent that `install_agent` installs. A probe says the same, but of the nodes
    /// as they were a while ago.
    fn carried_agent(&self) -> Option<CarriedAgent> {
        None
    }

    /// Makes the agent's program available to those of a namespace's pods that match a selector.
    async fn install_agent(&self, _namespace: &str, _selector: &str) -> Result<()> {
        Ok(())
    }

    /// Starts the agent's service in a running container.
    async fn reach_agent(&self, _request: &ExecRequest<'_>) -> Result<Pipes> {
        Err(Error::Invalid("this back end has no agent".to_owned()))
    }

    async fn run_command(
        &self,
        _request: &ExecRequest<'_>,
        _command: CommandRequest,
    ) -> Result<RunningCommand> {
        Err(Error::Invalid("this back end runs no commands".to_owned()))
    }

    /// Connects to a port of a pod. If nothing listens there, the first read is refused.
    async fn reach_port(&self, _request: &ExecRequest<'_>, _port: u16) -> Result<Pipes> {
        Err(Error::Invalid("this back end has no ports".to_owned()))
    }

    /// Whether pods are processes of this machine, which the back end measures by itself.
    fn is_local(&self) -> bool {
        false
    }

    /// Returns what such a back end has measured of a pod since the last call.
    fn take_samples(&self, _pod_uid: &str) -> Vec<Sample> {
        Vec::new()
    }

    /// Whether a log's older part can be taken away while its container runs.
    fn rotates_logs(&self) -> bool;

    /// Ends whatever cannot outlive this process.
    async fn shut_down(&self) {}
}
