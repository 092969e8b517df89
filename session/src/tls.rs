//! TLS with no authority: the receiver signs its own certificate, and the invite pins it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::digest::{SHA256, digest};
use castflow_link::LinkSecret;
use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs::default_provider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};

use crate::Identity;

/// Names the protocol and its version.
const ALPN: &[u8] = b"castflow/2";

/// The handshake succeeds with this version too, so that its user can be told to upgrade.
const OLD_ALPN: &[u8] = b"castflow/1";

/// TLS wants a name, though only the fingerprint counts.
pub(crate) const SERVER_NAME: &str = "castflow";

const EXPORTER_LABEL: &[u8] = b"EXPERIMENTAL castflow link secret";

/// A receiver's side of TLS.
pub(crate) fn server(identity: &Identity) -> io::Result<QuicServerConfig> {
    let (chain, key) = (vec![identity.certificate.clone().into()], identity.key.clone());
    let mut config = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS13])
        .and_then(|it| {
            it.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::Pkcs8(key.into()))
        })
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![ALPN.into(), OLD_ALPN.into()];
    config.send_tls13_tickets = 0;
    config.try_into().map_err(io::Error::other)
}

/// A sender's side of TLS, which trusts what `pin` does.
pub(crate) fn client(pin: Arc<Pin>) -> io::Result<QuicClientConfig> {
    client_speaking(&[ALPN, OLD_ALPN], pin)
}

pub(crate) fn client_speaking(protocols: &[&[u8]], pin: Arc<Pin>) -> io::Result<QuicClientConfig> {
    let mut config = rustls::ClientConfig::builder_with_provider(Arc::clone(&pin.provider))
        .with_protocol_versions(&[&TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(pin)
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
    config.try_into().map_err(io::Error::other)
}

/// Whether the peer speaks only an earlier version of the protocol.
pub(crate) fn is_peer_old(connection: &quinn::Connection) -> bool {
    let agreed = connection.handshake_data().and_then(|it| it.downcast::<HandshakeData>().ok());
    agreed.is_none_or(|agreed| agreed.protocol.as_deref() != Some(ALPN))
}

/// The secret of the media link: the same at both ends, and new with every handshake.
pub(crate) fn link_secret(connection: &quinn::Connection) -> LinkSecret {
    let mut secret = LinkSecret([0; _]);
    connection.export_keying_material(&mut secret.0, EXPORTER_LABEL, b"").expect("it is short");
    secret
}

pub(crate) fn fingerprint(certificate: &[u8]) -> [u8; 32] {
    digest(&SHA256, certificate).as_ref().try_into().expect("that is the size of SHA-256")
}

/// Trusts one certificate, whatever its dates say, since the hosts' clocks may be far apart.
#[derive(Debug)]
pub(crate) struct Pin {
    fingerprint: [u8; 32],
    provider: Arc<CryptoProvider>,
    saw_another: AtomicBool,
}

impl Pin {
    pub(crate) fn new(fingerprint: [u8; 32]) -> Arc<Self> {
        Arc::new(Self {
            fingerprint,
            provider: default_provider().into(),
            saw_another: false.into(),
        })
    }

    /// Whether it has turned a certificate down.
    pub(crate) fn saw_another(&self) -> bool {
        self.saw_another.load(Ordering::Relaxed)
    }
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if fingerprint(certificate) == self.fingerprint {
            return Ok(ServerCertVerified::assertion());
        }
        self.saw_another.store(true, Ordering::Relaxed);
        Err(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
