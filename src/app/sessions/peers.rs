//! Calls the replica that holds a session.
//!
//! The session's row is all the trust that this needs. It has a ticket that works once, and the
//! digest of the holder's certificate, which is seldom made out to the address that replicas use.

use std::sync::Arc;
use std::time::Duration;

use regatta_session::{Link, socket_config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::ClientRequestBuilder;
use tokio_util::either::Either;

use crate::app::shared::crypto::sha256;
use crate::db::sessions::Holder;

pub const PEER_PATH: &str = "/api/v1/replica/session";
const DEADLINE: Duration = Duration::from_secs(5);

/// How other replicas reach this one.
#[derive(Clone, Default)]
pub struct Replica {
    pub(super) address: String,
    pub(super) certificate: Option<Vec<u8>>,
}

impl Replica {
    pub fn new(address: String, certificate: Option<&CertificateDer<'_>>) -> Self {
        Self {
            address,
            certificate: certificate.map(|certificate| sha256(certificate)),
        }
    }
}

pub async fn call(holder: &Holder) -> anyhow::Result<Link> {
    tokio::time::timeout(DEADLINE, connect(holder)).await?
}

async fn connect(holder: &Holder) -> anyhow::Result<Link> {
    let socket = TcpStream::connect(&holder.address).await?;
    socket.set_nodelay(true)?;
    let stream = match &holder.certificate {
        None => Either::Left(socket),
        Some(digest) => {
            let name = ServerName::from(socket.peer_addr()?.ip());
            Either::Right(connector(digest)?.connect(name, socket).await?)
        }
    };
    let request = ClientRequestBuilder::new(format!("ws://{}{PEER_PATH}", holder.address).parse()?)
        .with_header("authorization", format!("Bearer {}", holder.ticket));
    let (socket, _) =
        tokio_tungstenite::client_async_with_config(request, stream, Some(socket_config())).await?;
    Ok(Link::over(socket))
}

fn connector(digest: &[u8]) -> anyhow::Result<TlsConnector> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = OneCertificate {
        digest: digest.to_vec(),
        algorithms: provider.signature_verification_algorithms,
    };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// Trusts the certificate with this digest, and no other.
#[derive(Debug)]
struct OneCertificate {
    digest: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for OneCertificate {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if sha256(certificate) != self.digest {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
