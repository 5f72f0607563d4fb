//! What the fault suite breaks, and how.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use nix::sys::signal::Signal;
use serde_json::Value;

use super::workload::Replicas;
use crate::cluster::made_up_nodes::witnesses::Run;
use crate::support::cluster::{Namespace, call};
use crate::support::proxy::{Fault, Proxy};
use crate::support::relay::Relay;
use crate::support::s3::S3;
use crate::support::server::Server;
use crate::support::{check, eventually, items, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disruption {
    Kill(Role),
    Pause(Role),
    CrashDatabase,
    CutStorage,
    LoseReplies,
    Overload,
    CutStreams,
    DeletePods,
}

/// Names a replica by what it does. One replica may be both the holder and the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The cluster's executor.
    Holder,
    /// The replica that is not the holder.
    Other,
    /// The replica that schedules.
    Leader,
}

pub const DISRUPTIONS: [Disruption; 11] = [
    Disruption::Kill(Role::Holder),
    Disruption::Kill(Role::Other),
    Disruption::Kill(Role::Leader),
    Disruption::Pause(Role::Holder),
    Disruption::Pause(Role::Leader),
    Disruption::CrashDatabase,
    Disruption::CutStorage,
    Disruption::LoseReplies,
    Disruption::Overload,
    Disruption::CutStreams,
    Disruption::DeletePods,
];

/// Everything that can be broken.
pub struct System {
    pub servers: [Server; 2],
    pub proxy: Proxy,
    pub s3: S3,
    pub link_to_s3: Relay,
    pub namespace: Namespace,
    pub rng: Rng,
    /// The runs whose pods have been deleted.
    pub deleted: BTreeSet<Run>,
}

impl System {
    pub async fn disrupt(&mut self, disruption: Disruption, replicas: &Replicas) {
        match disruption {
            Disruption::Kill(role) => {
                let index = self.index_of(role);
                self.servers[index].restart(Signal::SIGKILL).await;
                replicas.replace(index, &self.servers[index]);
            }
            Disruption::Pause(role) => {
                let index = self.index_of(role);
                self.servers[index].process.signal(Signal::SIGSTOP);
                self.outlast_a_hold().await;
                self.servers[index].process.signal(Signal::SIGCONT);
            }
            Disruption::CrashDatabase => self.servers[0].database.crash().await,
            Disruption::CutStorage => {
                self.link_to_s3.cut();
                self.outlast_a_hold().await;
                self.link_to_s3.lead_to(&self.s3.url);
            }
            Disruption::LoseReplies => {
                for request in [
                    "POST /apis/batch",
                    "PATCH /apis/batch",
                    "DELETE /apis/batch",
                ] {
                    self.proxy.inject(&[request], 3, Fault::LoseReply);
                }
            }
            Disruption::Overload => {
                for (code, part) in [
                    (429, "POST "),
                    (500, "POST "),
                    (503, "PATCH "),
                    (502, "/log?"),
                    (500, "DELETE "),
                ] {
                    self.proxy
                        .inject(&[part], 2, Fault::Refuse(code, "Overloaded"));
                }
            }
            Disruption::CutStreams => {
                self.proxy.inject(
                    &["watch=true", &self.namespace.name],
                    2,
                    Fault::Refuse(410, "Expired"),
                );
                self.proxy.cut_streams();
            }
            Disruption::DeletePods => self.delete_pods().await,
        }
        tokio::time::sleep(Duration::from_millis(self.rng.u64(1000..4000))).await;
    }

    /// Each role belongs to the replica that has taken it last.
    fn index_of(&self, role: Role) -> usize {
        let [first, second] = &self.servers;
        let is_second = match role {
            Role::Holder => second.fence() > first.fence(),
            Role::Other => second.fence() <= first.fence(),
            Role::Leader => second.began_scheduling_at() > first.began_scheduling_at(),
        };
        usize::from(is_second)
    }

    async fn outlast_a_hold(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.rng.u64(4000..9000))).await;
    }

    /// Deletes one running pod of the real node, and up to three of the made-up nodes.
    async fn delete_pods(&mut self) {
        let namespace = &self.namespace;
        let pods = eventually(async || {
            let pods = namespace
                .list("pods?fieldSelector=status.phase%3DRunning&labelSelector=workload")
                .await;
            check(!items(&pods).is_empty(), "no pod runs").map(|()| pods)
        })
        .await;
        let (real, others): (Vec<_>, Vec<_>) = items(&pods)
            .iter()
            .partition(|pod| pod["spec"]["nodeName"] == "localhost");
        let mut victims = Vec::new();
        if let Some(pod) = self.rng.choice(real) {
            victims.push(pod);
        }
        victims.extend(self.rng.choose_multiple(others, 3));
        for pod in victims {
            let path = namespace.path(&format!("pods/{}", text(&pod["metadata"]["name"])));
            let deleted = call(&namespace.client, Method::DELETE, &path, Value::Null).await;
            if deleted.is_ok() {
                self.deleted.insert(Run::of_pod(pod));
            }
        }
    }
}
