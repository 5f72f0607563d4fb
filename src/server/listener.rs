//! The server's socket, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::settings::{Settings, Tls};

const HANDSHAKE: Duration = Duration::from_secs(10);

type Connection = Either<TcpStream, TlsStream<TcpStream>>;

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    /// They run beside one another, so that a slow client holds up nobody.
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let tls = settings.tls.as_ref().map(acceptor).transpose()?;
        let socket = TcpListener::bind(&settings.listen).await;
        let socket = socket.with_context(|| {
            format!(
                "cannot listen on {}; REGATTA_LISTEN chooses another address",
                settings.listen
            )
        })?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls,
            handshakes: JoinSet::new(),
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().is_loopback()
    }

    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.address
        )
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let (stream, peer) = tokio::select! {
                accepted = axum::serve::Listener::accept(&mut self.socket) => accepted,
                Some(handshake) = self.handshakes.join_next() => match handshake {
                    Ok(Some(secured)) => return secured,
                    _ => continue,
                },
            };
            if let Err(error) = tune(&stream) {
                tracing::debug!(%error, %peer, "could not set a connection's options");
            }
            let Some(tls) = &self.tls else {
                return (Either::Left(stream), peer);
            };
            let handshake = tokio::time::timeout(HANDSHAKE, tls.accept(stream));
            self.handshakes
                .spawn(async move { Some((Either::Right(handshake.await.ok()?.ok()?), peer)) });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    {
        let socket = socket2::SockRef::from(stream);
        // A client that has stopped reading would otherwise keep its answer in memory for ever.
        socket.set_tcp_user_timeout(Some(Duration::from_secs(300)))?;
        // The kernel would otherwise queue megabytes for each such client.
        socket.set_tcp_notsent_lowat(128 << 10)?;
    }
    Ok(())
}

fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(&tls.certificate).and_then(Iterator::collect);
    let chain = chain
        .with_context(|| format!("tls.certificate: cannot read {}", tls.certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(&tls.key)
        .with_context(|| format!("tls.key: cannot read {}", tls.key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(TlsAcceptor::from(Arc::new(config.context(
        "tls: the certificate and the key do not go together",
    )?)))
}
