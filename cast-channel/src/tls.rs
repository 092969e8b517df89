//! TLS as Cast uses it: the certificate is self-signed, and device authentication vouches for it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use x509_parser::parse_x509_certificate;

use crate::auth::certificate_for;
use crate::connection::Stream;

/// Senders refuse a TLS certificate that has over four days left.
const LIFETIME: Duration = Duration::from_hours(48);

/// An encrypted stream, and the receiver's certificate for it.
pub(crate) type Secured = (Box<dyn Stream>, CertificateDer<'static>);

pub(crate) async fn connect(tcp: TcpStream, device: IpAddr) -> io::Result<Secured> {
    tcp.set_nodelay(true)?;
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = Arc::new(HoldsItsKey(provider.signature_verification_algorithms));
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    let stream = TlsConnector::from(Arc::new(config)).connect(device.into(), tcp).await?;
    let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
    Ok((Box::new(stream), presented.ok_or_else(|| io::Error::other("it has no certificate"))?))
}

/// Each connection gets a new certificate, so that none expires under a long-lived listener.
pub(crate) async fn accept(tcp: TcpStream) -> io::Result<Secured> {
    tcp.set_nodelay(true)?;
    let key = rcgen::KeyPair::generate().map_err(io::Error::other)?;
    let certificate = certificate_for("castflow TLS", LIFETIME).self_signed(&key);
    let certificate = certificate.map_err(io::Error::other)?.der().clone();
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(vec![certificate.clone()], key))
        .map_err(io::Error::other)?;
    Ok((Box::new(TlsAcceptor::from(Arc::new(config)).accept(tcp).await?), certificate))
}

/// Checks only that the peer holds the key of the certificate that it presents.
///
/// It reads that key itself, because some TVs present certificates that webpki will not parse.
#[derive(Debug)]
struct HoldsItsKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for HoldsItsKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (_, parsed) =
            parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let key = &parsed.public_key().subject_public_key.data;
        let schemes = self.0.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|it| it.verify_signature(key, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (_, parsed) =
            parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let key = parsed.public_key().raw.into();
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
