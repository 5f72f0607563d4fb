//! The session that leads a user's connections to ports of a pod.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use regatta_model::session::SessionEvent;
use regatta_render::PodView;
use regatta_render::kinds::POD;
use regatta_session::{Channel, Link, Message, Sender, Side, Tunnel};
use tokio::io::{AsyncReadExt, BufReader};

use super::{Ending, Session};
use crate::backend::Pipes;
use crate::cache::uid_of;

const BUFFER_BYTES: usize = 64 << 10;
const POD_CHECK_PERIOD: Duration = Duration::from_secs(5);

impl Session<'_> {
    pub(super) async fn forward(&self, link: Link, ports: &[u16]) -> Ending {
        let sender = link.sender.clone();
        let mut tunnel = Tunnel::new(link, Side::Executor, drop);
        let mut connections = FuturesUnordered::new();
        let mut pod_end = std::pin::pin!(self.wait_for_pod_end());
        loop {
            tokio::select! {
                channel = tunnel.accept() => match channel {
                    Some(channel) => connections.push(self.connect(channel, ports, &sender)),
                    None => return Ok(None),
                },
                Some(()) = connections.next() => {}
                () = &mut pod_end => return Err("The task has ended.".to_owned()),
            }
        }
    }

    async fn wait_for_pod_end(&self) {
        let offer = &self.offer;
        loop {
            tokio::time::sleep(POD_CHECK_PERIOD).await;
            match self
                .context
                .backend
                .get(&offer.namespace, POD, &offer.pod)
                .await
            {
                Ok(Some(pod))
                    if uid_of(&pod) == offer.pod_uid
                        && !PodView::of(&pod, &offer.run).has_exited() => {}
                Ok(_) => return,
                Err(_) => {}
            }
        }
    }

    async fn connect(&self, mut channel: Channel, ports: &[u16], sender: &Sender) {
        let Ok(port) = channel.read_u16().await else {
            return;
        };
        let result = if ports.contains(&port) {
            self.carry(&mut channel, port).await
        } else {
            Err(format!("Port {port} is not one of this session's."))
        };
        if let Err(message) = result {
            let _ = sender
                .send(Message::json(&SessionEvent::Notice { message }))
                .await;
        }
    }

    async fn carry(&self, channel: &mut Channel, port: u16) -> Result<(), String> {
        let _turn = self.context.connections.acquire().await;
        let reached = self
            .context
            .backend
            .reach_port(&self.container(), port)
            .await;
        let pipes = reached.map_err(|error| self.describe_refusal(&error, "pods/portforward"))?;
        match exchange(channel, pipes).await {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                Err(format!("Nothing listens on port {port} in the task's pod."))
            }
            // Programs break their connections off all the time.
            _ => Ok(()),
        }
    }
}

/// Kubernetes cannot close one direction alone, so the connection ends with either.
async fn exchange(channel: &mut Channel, mut pipes: Pipes) -> io::Result<u64> {
    let (from_user, mut to_user) = tokio::io::split(channel);
    let mut from_user = BufReader::with_capacity(BUFFER_BYTES, from_user);
    let mut from_pod = BufReader::with_capacity(BUFFER_BYTES, pipes.output);
    tokio::select! {
        // If the pod takes no more, what it has sent is still passed on.
        Ok(length) = tokio::io::copy_buf(&mut from_user, &mut pipes.input) => Ok(length),
        result = tokio::io::copy_buf(&mut from_pod, &mut to_user) => result,
    }
}
