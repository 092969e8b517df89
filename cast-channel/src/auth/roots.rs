//! Certificate chains. Devices sign with SHA-1 and bend X.509 in ways that webpki refuses.

use std::time::SystemTime;

use aws_lc_rs::signature::{self, RsaParameters, UnparsedPublicKey};
use castflow_wire::printable;
use x509_parser::oid_registry as oid;
use x509_parser::prelude::{ParsedExtension, X509Certificate, X509Name};

use super::{AuthError, CredentialsError};

/// The certificates that may vouch for a device.
#[derive(Debug, Clone)]
pub struct TrustRoots(pub(super) Vec<Vec<u8>>);

impl Default for TrustRoots {
    fn default() -> Self {
        Self::google()
    }
}

impl TrustRoots {
    /// The most certificates that a device may send. Real ones send two or three.
    pub const MAX_CHAIN: usize = 8;

    /// The two roots behind certified Cast devices.
    pub fn google() -> Self {
        Self::from_pem(include_bytes!("google_roots.pem")).expect("a test reads them")
    }

    /// The certificates in a PEM file, and no others.
    pub fn from_pem(text: &[u8]) -> Result<Self, CredentialsError> {
        let roots = super::identity::sections(text, super::identity::CERTIFICATE);
        let usable = !roots.is_empty() && roots.iter().all(|root| parse(root).is_ok());
        usable.then_some(Self(roots)).ok_or(CredentialsError::NoCertificate)
    }

    /// Follows `device` up through `intermediates`, which may come in any order, to a root.
    pub(super) fn check_chain<'a>(
        &self,
        device: &'a [u8],
        intermediates: &[Vec<u8>],
        now: SystemTime,
    ) -> Result<X509Certificate<'a>, AuthError> {
        if intermediates.len() >= Self::MAX_CHAIN {
            return Err(AuthError::ChainTooLong);
        }
        let (roots, mut unused) = (parse_all(&self.0)?, parse_all(intermediates)?);
        let device = parse(device)?;
        if !matches!(device.key_usage(), Ok(Some(usage)) if usage.value.digital_signature()) {
            return Err(unfit(&device, "may not sign"));
        }
        let mut subject = device.clone();
        for authorities_below in 0.. {
            check_dates(&subject, now)?;
            if let Some(root) = roots.iter().find(|root| has_issued(root, &subject)) {
                check_authority(root, authorities_below)?;
                break;
            }
            let issuer = unused.iter().position(|issuer| has_issued(issuer, &subject));
            let issuer = issuer.ok_or_else(|| AuthError::UnknownRoot(name(subject.issuer())))?;
            subject = unused.swap_remove(issuer);
            check_authority(&subject, authorities_below)?;
        }
        Ok(device)
    }
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, AuthError> {
    x509_parser::parse_x509_certificate(der).map(|(_, it)| it).map_err(|_| AuthError::Unreadable)
}

fn parse_all(all: &[Vec<u8>]) -> Result<Vec<X509Certificate<'_>>, AuthError> {
    all.iter().map(|der| parse(der)).collect()
}

pub(super) fn unix(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

pub(super) fn check_dates(it: &X509Certificate<'_>, now: SystemTime) -> Result<(), AuthError> {
    let (from, to) = (it.validity().not_before, it.validity().not_after);
    if (from.timestamp()..=to.timestamp()).contains(&unix(now)) {
        return Ok(());
    }
    Err(AuthError::OutOfDate { name: name(it.subject()), validity: format!("from {from} to {to}") })
}

fn check_authority(it: &X509Certificate<'_>, authorities_below: u32) -> Result<(), AuthError> {
    let mut is_authority = false;
    for extension in it.extensions() {
        let fault = match extension.parsed_extension() {
            ParsedExtension::BasicConstraints(limits) => {
                is_authority = limits.ca;
                let too_deep = limits.path_len_constraint.is_some_and(|it| it < authorities_below);
                too_deep.then_some("may not have so long a chain below it")
            }
            ParsedExtension::KeyUsage(usage) => {
                (!usage.key_cert_sign()).then_some("may not sign certificates")
            }
            other => (extension.critical || matches!(other, ParsedExtension::NameConstraints(_)))
                .then_some("has a restriction that castflow cannot check"),
        };
        if let Some(fault) = fault {
            return Err(unfit(it, fault));
        }
    }
    is_authority.then_some(()).ok_or_else(|| unfit(it, "is not a certificate authority's"))
}

/// The signature decides. Names add nothing to it, and equal ones can be encoded differently.
fn has_issued(issuer: &X509Certificate<'_>, subject: &X509Certificate<'_>) -> bool {
    let known = [
        (oid::OID_PKCS1_SHA1WITHRSA, &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY),
        (oid::OID_PKCS1_SHA256WITHRSA, &signature::RSA_PKCS1_2048_8192_SHA256),
        (oid::OID_PKCS1_SHA384WITHRSA, &signature::RSA_PKCS1_2048_8192_SHA384),
        (oid::OID_PKCS1_SHA512WITHRSA, &signature::RSA_PKCS1_2048_8192_SHA512),
    ];
    let (signed, signature) = (subject.tbs_certificate.as_ref(), &subject.signature_value.data);
    let used = known.iter().find(|(id, _)| *id == subject.signature_algorithm.algorithm);
    used.is_some_and(|(_, algorithm)| has_signed(issuer, algorithm, signed, signature))
}

pub(super) fn has_signed(
    signer: &X509Certificate<'_>,
    algorithm: &'static RsaParameters,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = UnparsedPublicKey::new(algorithm, &signer.public_key().subject_public_key.data);
    key.verify(message, signature).is_ok()
}

pub(super) fn unfit(it: &X509Certificate<'_>, fault: &'static str) -> AuthError {
    AuthError::Unfit { name: name(it.subject()), fault }
}

fn name(name: &X509Name<'_>) -> String {
    let common = name.iter_common_name().find_map(|part| part.as_str().ok());
    printable(common.unwrap_or(&name.to_string()))
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, KeyUsagePurpose};

    use super::*;
    use crate::auth::certificate_for;

    static KEYS: LazyLock<[KeyPair; 3]> =
        LazyLock::new(|| [(); 3].map(|()| KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap()));

    /// Checks a root, an intermediate and a device, as `change` leaves them.
    fn verdict(change: fn(&mut [CertificateParams; 3]), copies: usize) -> String {
        let mut all =
            ["root", "maker", "tv"].map(|it| certificate_for(it, Duration::from_hours(1)));
        for authority in &mut all[..2] {
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        }
        change(&mut all);
        let [root, maker, tv] = [0, 1, 2].map(|at: usize| {
            let above = at.saturating_sub(1);
            let issuer = Issuer::from_params(&all[above], &KEYS[above]);
            all[at].signed_by(&KEYS[at], &issuer).unwrap().der().to_vec()
        });
        let checked =
            TrustRoots(vec![root]).check_chain(&tv, &vec![maker; copies], SystemTime::now());
        checked.map_or_else(|error| error.to_string(), |_| "trusted".into())
    }

    #[test]
    fn every_link_of_a_chain_must_hold() {
        assert_eq!(verdict(|_| {}, 1), "trusted");
        assert!(verdict(|_| {}, 0).contains("ends at \"maker\""));
        assert_eq!(verdict(|_| {}, 7), "trusted");
        assert!(verdict(|_| {}, 8).contains("more than 8"));
        assert!(verdict(|all| all[1].is_ca = IsCa::ExplicitNoCa, 1).contains("not a certificate"));
        let shallow = |all: &mut [CertificateParams; 3]| {
            all[0].is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        };
        assert!(verdict(shallow, 1).contains("\"root\" may not have so long a chain"));
        let unable = verdict(|all| all[1].key_usages = vec![KeyUsagePurpose::CrlSign], 1);
        assert!(unable.contains("may not sign certificates"));
        assert!(verdict(|all| all[2].key_usages.clear(), 1).contains("\"tv\" may not sign"));
        let expired = verdict(|all| all[1].not_after = all[1].not_before, 1);
        assert!(expired.contains("\"maker\" is valid only"));
    }

    #[test]
    fn googles_roots_are_whole() {
        let roots = TrustRoots::google();
        let roots = parse_all(&roots.0).unwrap();
        let names: Vec<_> = roots.iter().map(|root| name(root.subject())).collect();
        assert_eq!(names, ["Cast Root CA", "Eureka Root CA"]);
        assert!(roots.iter().all(|it| has_issued(it, it) && check_authority(it, 1).is_ok()));
    }

    #[test]
    fn a_root_file_may_have_a_bom_and_crlf() {
        let text = include_str!("google_roots.pem");
        let saved =
            format!("\u{feff}{}", &text[text.find("-----").unwrap()..]).replace('\n', "\r\n");
        assert_eq!(TrustRoots::from_pem(saved.as_bytes()).unwrap().0, TrustRoots::google().0);
        assert!(TrustRoots::from_pem(b"not a certificate").is_err());
    }
}
