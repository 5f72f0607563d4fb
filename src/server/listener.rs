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
use crate::app::sessions::Replica;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Connection = Either<TcpStream, TlsStream<TcpStream>>;

/// A connection whose TLS handshake has succeeded.
struct Secured {
    stream: TlsStream<TcpStream>,
    peer: SocketAddr,
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    certificate: Option<CertificateDer<'static>>,
    /// TLS handshakes run as tasks of their own, so that a slow client holds up nobody.
    handshakes: JoinSet<Option<Secured>>,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let mut tls = None;
        let mut certificate = None;
        if let Some(files) = &settings.tls {
            let chain = read_chain(files)?;
            certificate = chain.first().cloned();
            tls = Some(tls_acceptor(files, chain)?);
        }
        let listen = &settings.listen;
        let socket = TcpListener::bind(listen).await.with_context(|| {
            format!("cannot listen on {listen}; REGATTA_LISTEN chooses another address")
        })?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            tls,
            certificate,
            handshakes: JoinSet::new(),
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().is_loopback()
    }

    /// Says how other replicas reach this one. `wanted` is a host, with or without a port.
    pub fn replica(&self, wanted: Option<&str>) -> anyhow::Result<Replica> {
        let host = match wanted {
            Some(wanted) => wanted.to_owned(),
            None if self.address.ip().is_unspecified() => {
                nix::unistd::gethostname()?.to_string_lossy().into_owned()
            }
            None => self.address.ip().to_string(),
        };
        let address = match host.parse() {
            Ok(ip) => SocketAddr::new(ip, self.address.port()).to_string(),
            Err(_) if host.contains(':') => host,
            Err(_) => format!("{host}:{}", self.address.port()),
        };
        Ok(Replica::new(address, self.certificate.as_ref()))
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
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
                    Ok(Some(secured)) => return (Either::Right(secured.stream), secured.peer),
                    _ => continue,
                },
            };
            if let Err(error) = set_socket_options(&stream) {
                tracing::debug!(%error, %peer, "could not set a connection's options");
            }
            let Some(tls) = &self.tls else {
                return (Either::Left(stream), peer);
            };
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
            self.handshakes.spawn(async move {
                match handshake.await {
                    Ok(Ok(stream)) => Some(Secured { stream, peer }),
                    _ => None,
                }
            });
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

fn set_socket_options(stream: &TcpStream) -> io::Result<()> {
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

fn read_chain(tls: &Tls) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(&tls.certificate)
        .and_then(|certificates| certificates.collect::<Result<Vec<_>, _>>())
        .with_context(|| format!("tls.certificate: cannot read {}", tls.certificate.display()))
}

fn tls_acceptor(tls: &Tls, chain: Vec<CertificateDer<'static>>) -> anyhow::Result<TlsAcceptor> {
    let key = PrivateKeyDer::from_pem_file(&tls.key)
        .with_context(|| format!("tls.key: cannot read {}", tls.key.display()))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("tls: the certificate and the key do not go together")?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
