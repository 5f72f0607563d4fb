//! A TCP relay that can be cut or silenced, and pointed at another server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub url: String,
    pub port: u16,
    link: Arc<Mutex<Link>>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Link {
    /// The address to which new connections lead.
    address: String,
    /// Cancelling this ends the connections that were made over this link.
    cut: CancellationToken,
    /// Cancelling this leaves those connections open, and passes nothing more over them.
    silence: CancellationToken,
    /// Each open connection holds a clone of this.
    tickets: Arc<()>,
}

impl Link {
    async fn carry(self, mut near: TcpStream) -> std::io::Result<()> {
        let mut far = TcpStream::connect(&self.address).await?;
        let copying = tokio::io::copy_bidirectional(&mut near, &mut far);
        match self.silence.run_until_cancelled(copying).await {
            Some(result) => result.map(drop),
            None => std::future::pending().await,
        }
    }
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        Self::listening_on("127.0.0.1", url).await
    }

    pub async fn listening_on(host: &str, url: &str) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let own_address = listener.local_addr().unwrap();
        let link = Arc::new(Mutex::new(Link::default()));
        let current = link.clone();
        let serving = tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let link = current.lock().clone();
                tokio::spawn(link.cut.clone().run_until_cancelled_owned(link.carry(near)));
            }
        });
        let relay = Self {
            url: format!("http://{own_address}"),
            port: own_address.port(),
            link,
            _serving: AbortOnDropHandle::new(serving),
        };
        relay.lead_to(url);
        relay
    }

    pub fn cut(&self) {
        self.link.lock().cut.cancel();
    }

    /// Makes the open connections go dead. New ones work.
    pub fn silence(&self) {
        std::mem::take(&mut self.link.lock().silence).cancel();
    }

    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.link.lock().tickets) - 1
    }

    pub fn lead_to(&self, url: &str) {
        *self.link.lock() = Link {
            address: url.trim_start_matches("http://").to_owned(),
            ..Link::default()
        };
    }
}
