//! The session that leads a user's connections to ports of a pod.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use regatta_model::session::SessionEvent;
use regatta_render::PodView;
use regatta_render::kinds::POD;
use regatta_session::{Channel, Link, Message, Sender, Side, Tunnel};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

use super::{Ending, Session};
use crate::backend::Pipes;
use crate::cache::uid_of;

const BUFFER_BYTES: usize = 64 << 10;
/// Kubernetes cannot pass on that the user has only finished sending. So the connection is closed
/// once the pod too has been silent for this long.
const AFTER_LAST_REQUEST: Duration = Duration::from_secs(3);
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
        let _ = channel.shutdown().await;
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

async fn exchange(channel: &mut Channel, mut pipes: Pipes) -> io::Result<()> {
    let (from_user, mut to_user) = tokio::io::split(channel);
    let user_finished = CancellationToken::new();
    let upstream = async {
        let mut from_user = BufReader::with_capacity(BUFFER_BYTES, from_user);
        let _ = tokio::io::copy_buf(&mut from_user, &mut pipes.input).await;
        user_finished.cancel();
        std::future::pending().await
    };
    let downstream = async {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let silence = async {
                user_finished.cancelled().await;
                tokio::time::sleep(AFTER_LAST_REQUEST).await;
            };
            let length = tokio::select! {
                length = pipes.output.read(&mut buffer) => length?,
                () = silence => 0,
            };
            if length == 0 {
                return Ok(());
            }
            to_user.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        result = downstream => result,
        never = upstream => never,
    }
}
