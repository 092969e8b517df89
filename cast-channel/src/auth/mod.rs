//! Device authentication: a key that a trusted root vouches for signs the TLS certificate.

mod identity;
mod roots;

use std::time::{Duration, SystemTime};

use aws_lc_rs::signature;
use prost::Message;

pub(crate) use self::identity::certificate_for;
pub use self::identity::{CredentialsError, Identity};
pub use self::roots::TrustRoots;

/// The TLS certificate's end is also the end of the signature over it, so it must come soon.
const MAX_TLS_LIFETIME: Duration = Duration::from_hours(4 * 24);

const PKCS1_V15: i32 = 1;
const SHA1: i32 = 0;
const SHA256: i32 = 1;

/// Why a device is not trusted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// Its reply is not an answer to the challenge.
    #[error("it declined the challenge, or its reply cannot be read")]
    NoResponse,
    /// A certificate is not X.509.
    #[error("one of its certificates cannot be read")]
    Unreadable,
    /// It sent more than [`TrustRoots::MAX_CHAIN`] certificates.
    #[error("its chain has more than {} certificates", TrustRoots::MAX_CHAIN)]
    ChainTooLong,
    /// No trusted root stands behind its chain.
    #[error(
        "its certificate chain does not lead to a trusted root: it ends at {0:?}. A receiver with \
         a developer certificate is trusted only if its root is named"
    )]
    UnknownRoot(String),
    /// A certificate has expired, or is not valid yet.
    #[error("the certificate {name:?} is valid only {validity}: check both ends' clocks")]
    OutOfDate {
        /// Whose it is.
        name: String,
        /// From when to when.
        validity: String,
    },
    /// A certificate is used for something that it does not allow.
    #[error("the certificate {name:?} {fault}")]
    Unfit {
        /// Whose it is.
        name: String,
        /// What is wrong with it.
        fault: &'static str,
    },
    /// It answered another challenge than ours.
    #[error("it answered another challenge than the one that it was sent")]
    WrongNonce,
    /// It does not hold the certificate's key, or something between relays the challenge.
    #[error("its signature does not match its certificate and this connection")]
    BadSignature,
}

#[derive(Clone, PartialEq, Message)]
struct DeviceAuthMessage {
    #[prost(message, optional, tag = "1")]
    challenge: Option<Challenge>,
    #[prost(message, optional, tag = "2")]
    response: Option<Response>,
}

#[derive(Clone, PartialEq, Message)]
struct Challenge {
    #[prost(int32, optional, tag = "1")]
    signature_algorithm: Option<i32>,
    #[prost(bytes = "vec", optional, tag = "2")]
    nonce: Option<Vec<u8>>,
    #[prost(int32, optional, tag = "3")]
    hash_algorithm: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
struct Response {
    #[prost(bytes = "vec", required, tag = "1")]
    signature: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "2")]
    certificate: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    intermediates: Vec<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    nonce: Option<Vec<u8>>,
    #[prost(int32, optional, tag = "6")]
    hash_algorithm: Option<i32>,
}

/// The payload that asks a device to prove itself.
pub(crate) fn challenge(nonce: &[u8]) -> Vec<u8> {
    let challenge = Some(Challenge {
        signature_algorithm: Some(PKCS1_V15),
        nonce: Some(nonce.into()),
        hash_algorithm: Some(SHA256),
    });
    DeviceAuthMessage { challenge, response: None }.encode_to_vec()
}

impl Identity {
    /// The reply to `request`, if that is a challenge. A reply names its own hash, so a sender
    /// that asked for SHA-1 can check it too.
    pub(crate) fn respond(&self, request: &[u8], tls_certificate: &[u8]) -> Option<Vec<u8>> {
        let nonce = DeviceAuthMessage::decode(request).ok()?.challenge?.nonce;
        let signed = [nonce.as_deref().unwrap_or_default(), tls_certificate].concat();
        let response = Some(Response {
            signature: self.sign(&signed)?,
            certificate: self.certificate.clone(),
            intermediates: Vec::new(),
            nonce,
            hash_algorithm: Some(SHA256),
        });
        Some(DeviceAuthMessage { challenge: None, response }.encode_to_vec())
    }
}

impl TrustRoots {
    /// Checks a device's `reply` to the challenge `nonce`, sent where it presented
    /// `tls_certificate`. Revocation lists are not consulted.
    pub fn authenticate(
        &self,
        reply: &[u8],
        nonce: &[u8],
        tls_certificate: &[u8],
        now: SystemTime,
    ) -> Result<(), AuthError> {
        let reply = DeviceAuthMessage::decode(reply).ok();
        let response = reply.and_then(|reply| reply.response).ok_or(AuthError::NoResponse)?;
        let device = self.check_chain(&response.certificate, &response.intermediates, now)?;

        let tls = roots::parse(tls_certificate)?;
        roots::check_dates(&tls, now)?;
        if tls.validity().not_after.timestamp() > roots::unix(now + MAX_TLS_LIFETIME) {
            return Err(roots::unfit(&tls, "is for TLS, yet lasts over four more days"));
        }
        // Old firmware ignores the nonce. Its signature still binds this connection's key.
        let echoed = response.nonce.unwrap_or_default();
        if !echoed.is_empty() && echoed != nonce {
            return Err(AuthError::WrongNonce);
        }
        let algorithm = match response.hash_algorithm.unwrap_or(SHA1) {
            SHA1 => &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
            _ => &signature::RSA_PKCS1_2048_8192_SHA256,
        };
        let signed = [&echoed, tls_certificate].concat();
        let genuine = roots::has_signed(&device, algorithm, &signed, &response.signature);
        genuine.then_some(()).ok_or(AuthError::BadSignature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, Listener, MirrorConfig, mirror};

    const HOUR: Duration = Duration::from_hours(1);

    fn tls(lifetime: Duration) -> Vec<u8> {
        let key = rcgen::KeyPair::generate().unwrap();
        certificate_for("TLS", lifetime).self_signed(&key).unwrap().der().to_vec()
    }

    #[test]
    fn a_reply_counts_for_one_challenge_on_one_connection_for_a_short_while() {
        let (identity, now) = (Identity::generate().unwrap(), SystemTime::now());
        let (ours, other, lasting) = (tls(HOUR), tls(HOUR), tls(HOUR * 100));
        let check = |signed: &[u8], nonce: &[u8], seen: &[u8], now| {
            let reply = identity.respond(&challenge(b"nonce"), signed).unwrap();
            identity.roots().authenticate(&reply, nonce, seen, now)
        };
        assert_eq!(check(&ours, b"nonce", &ours, now), Ok(()));
        assert_eq!(check(&ours, b"other", &ours, now), Err(AuthError::WrongNonce));
        assert_eq!(check(&ours, b"nonce", &other, now), Err(AuthError::BadSignature));
        let expired = check(&ours, b"nonce", &ours, now + HOUR * 2);
        assert!(matches!(expired, Err(AuthError::OutOfDate { name, .. }) if name == "TLS"));
        assert!(matches!(check(&lasting, b"nonce", &lasting, now), Err(AuthError::Unfit { .. })));
        let empty = identity.roots().authenticate(b"", b"nonce", &ours, now);
        assert_eq!(empty, Err(AuthError::NoResponse));
    }

    #[tokio::test]
    async fn a_device_with_a_good_chain_but_not_its_key_is_refused() {
        let (genuine, mut device) = (Identity::generate().unwrap(), Identity::generate().unwrap());
        device.certificate = genuine.certificate.clone();
        let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), device).await.unwrap();
        let config = MirrorConfig { roots: genuine.roots(), ..MirrorConfig::default() };
        let result = mirror(listener.local_addr(), &castflow_wire::Offer::new([]), &config).await;
        assert!(matches!(result, Err(Error::Authentication(AuthError::BadSignature))));
    }
}
