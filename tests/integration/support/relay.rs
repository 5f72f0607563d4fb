//! A TCP relay that can be cut, and pointed at another server.

use std::sync::{Arc, Mutex};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    pub url: String,
    /// Where it leads, and what ends the connections that it has made.
    link: Arc<Mutex<(String, CancellationToken)>>,
    _serving: AbortOnDropHandle<()>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (own, link) = (
            listener.local_addr().unwrap(),
            Arc::<Mutex<(String, CancellationToken)>>::default(),
        );
        let current = link.clone();
        let serving = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (address, cut) = current.lock().unwrap().clone();
                tokio::spawn(cut.run_until_cancelled_owned(async move {
                    tokio::io::copy_bidirectional(
                        &mut near,
                        &mut TcpStream::connect(address).await?,
                    )
                    .await
                }));
            }
        });
        let relay = Self {
            url: format!("http://{own}"),
            link,
            _serving: AbortOnDropHandle::new(serving),
        };
        relay.lead_to(url);
        relay
    }

    pub fn cut(&self) {
        self.link.lock().unwrap().1.cancel();
    }

    pub fn lead_to(&self, url: &str) {
        *self.link.lock().unwrap() = (
            url.trim_start_matches("http://").to_owned(),
            CancellationToken::new(),
        );
    }
}
