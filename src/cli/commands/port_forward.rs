//! `regatta port-forward`, which leads ports of this machine to ports of a running job.

use std::io;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use regatta_client::Client;
use regatta_model::session::{SessionEvent, SessionRequest};
use regatta_model::text::printable;
use regatta_session::{Channel, MOST_CHANNELS, Side, Tunnel};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cli::job_names;
use crate::cli::output::note;
use crate::cli::session::BROKEN;

const BUFFER_BYTES: usize = 64 << 10;
/// Kubernetes cannot pass on that the user has only finished sending. So the connection is closed
/// once the pod too has been silent for this long.
const AFTER_LAST_REQUEST: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct PortForward {
    /// Which task, where the job has several
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// A port of the job, after the one to listen on here if that differs. `:PORT` takes any free one
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = route)]
    ports: Vec<Route>,
}

#[derive(Clone, Copy)]
struct Route {
    local: u16,
    remote: u16,
}

fn route(text: &str) -> Result<Route, &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() {
        Ok(0)
    } else {
        local.parse()
    };
    match (local, remote.parse()) {
        (Ok(local), Ok(remote @ 1..)) => Ok(Route { local, remote }),
        _ => Err("write it like 6006 or 8080:80, with ports up to 65535"),
    }
}

struct Accepted {
    socket: TcpStream,
    remote: u16,
}

impl PortForward {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut listeners = Vec::new();
        let mut announcements = String::new();
        for Route { local, remote } in self.ports.iter().copied() {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
                .await
                .with_context(|| {
                    format!("cannot listen on port {local} here; `:{remote}` takes any free port")
                })?;
            announcements += &format!(
                "http://{} leads to port {remote} of job {}\n",
                listener.local_addr()?,
                self.id
            );
            listeners.push(stream::poll_fn(move |context| {
                let accepted = listener.poll_accept(context);
                accepted.map(|result| Some(result.map(|(socket, _)| Accepted { socket, remote })))
            }));
        }
        let request = SessionRequest::Forward {
            ports: self.ports.iter().map(|route| route.remote).collect(),
        };
        request.validate().map_err(anyhow::Error::msg)?;
        let link = client.open_session(&self.id, self.task, &request).await?;
        io::Write::write_all(&mut io::stdout(), announcements.as_bytes())?;

        let last_words = Arc::new(OnceLock::new());
        let for_tunnel = last_words.clone();
        let mut tunnel = Tunnel::new(link, Side::Client, move |text| {
            match serde_json::from_str(&text) {
                Ok(SessionEvent::Notice { message }) => note(message),
                Ok(SessionEvent::Error { message }) => drop(for_tunnel.set(printable(&message))),
                _ => {}
            }
        });
        let mut arrivals = stream::select_all(listeners);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                // Further connections wait in the listeners' backlogs.
                Some(accepted) = arrivals.next(), if connections.len() < MOST_CHANNELS => {
                    let Some(channel) = tunnel.open().await else { break };
                    connections.spawn(carry(accepted?, channel));
                }
                Some(_) = connections.join_next() => {}
                None = tunnel.accept() => break,
            }
        }
        bail!(last_words.get().cloned().unwrap_or(BROKEN.to_owned()))
    }
}

async fn carry(mut accepted: Accepted, mut channel: Channel) -> io::Result<()> {
    accepted.socket.set_nodelay(true)?;
    channel.write_u16(accepted.remote).await?;
    let (from_user, mut to_user) = accepted.socket.split();
    let (mut from_pod, mut to_pod) = tokio::io::split(channel);
    let user_finished = CancellationToken::new();
    let upstream = async {
        let _ = tokio::io::copy_buf(
            &mut BufReader::with_capacity(BUFFER_BYTES, from_user),
            &mut to_pod,
        )
        .await;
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
                length = from_pod.read(&mut buffer) => length?,
                () = silence => 0,
            };
            if length == 0 {
                return to_user.shutdown().await;
            }
            to_user.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        result = downstream => result,
        never = upstream => never,
    }
}
