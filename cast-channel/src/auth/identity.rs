use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fmt, fs};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use pem::Pem;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

use super::TrustRoots;

pub(super) const CERTIFICATE: &str = "CERTIFICATE";
const PRIVATE_KEY: &str = "PRIVATE KEY";

const LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

/// Certificates begin this long ago, for a peer whose clock is behind or in the wrong time zone.
const BACKDATED: Duration = Duration::from_hours(24);

/// Why certificates or keys cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CredentialsError {
    /// A file of roots has none.
    #[error("it holds no PEM certificate that can be read")]
    NoCertificate,
    /// The system refused a file.
    #[error("cannot read or write {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    /// A saved identity is not whole.
    #[error("{} is damaged: delete it, and a new identity will be made", .0.display())]
    Damaged(PathBuf),
    /// The cryptographic library failed.
    #[error("cannot make a developer certificate: {0}")]
    Generate(String),
}

/// A receiver's developer certificate: a device key, and a root of its own that vouches for it.
///
/// Only senders that are told to trust that root accept it. The root's key is not kept, so
/// trusting the root trusts this one receiver and nothing else.
pub struct Identity {
    key: RsaKeyPair,
    pub(super) certificate: Vec<u8>,
    root: Vec<u8>,
}

impl Identity {
    /// A new identity, which lasts ten years.
    pub fn generate() -> Result<Self, CredentialsError> {
        let unusable = || CredentialsError::Generate("its key cannot be read back".into());
        Self::from_pem(generate_pem()?.as_bytes()).ok_or_else(unusable)
    }

    /// The identity kept in `folder`, which is made first if there is none.
    ///
    /// `identity.pem` holds the key, and only its owner can read it. The root to give to senders
    /// is at [`root_path`](Self::root_path).
    pub fn load_or_generate(folder: &Path) -> Result<Self, CredentialsError> {
        let (path, root_path) = (folder.join("identity.pem"), Self::root_path(folder));
        let failed = |error| CredentialsError::File(path.clone(), error);
        if !path.try_exists().map_err(failed)? {
            save_privately(folder, &path, &generate_pem()?).map_err(failed)?;
        }
        let identity = Self::from_pem(&fs::read(&path).map_err(failed)?);
        let identity = identity.ok_or(CredentialsError::Damaged(path))?;
        let root = identity.root_pem();
        if fs::read_to_string(&root_path).ok().as_ref() != Some(&root) {
            fs::write(&root_path, root).map_err(|it| CredentialsError::File(root_path, it))?;
        }
        Ok(identity)
    }

    /// Where [`load_or_generate`](Self::load_or_generate) leaves the root certificate.
    pub fn root_path(folder: &Path) -> PathBuf {
        folder.join("root.pem")
    }

    /// The root certificate, which is public, in the form that senders read.
    pub fn root_pem(&self) -> String {
        pem::encode(&Pem::new(CERTIFICATE, self.root.clone()))
    }

    /// Trust in this identity alone.
    pub fn roots(&self) -> TrustRoots {
        TrustRoots(vec![self.root.clone()])
    }

    pub(super) fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature).ok()?;
        Some(signature)
    }

    fn from_pem(text: &[u8]) -> Option<Self> {
        let key = RsaKeyPair::from_pkcs8(sections(text, PRIVATE_KEY).first()?).ok()?;
        let [certificate, root] = sections(text, CERTIFICATE).try_into().ok()?;
        Some(Self { key, certificate, root })
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

/// The contents of the sections of a PEM file that have this `tag`.
pub(super) fn sections(text: &[u8], tag: &str) -> Vec<Vec<u8>> {
    let all = pem::parse_many(text).unwrap_or_default().into_iter();
    all.filter(|section| section.tag() == tag).map(Pem::into_contents).collect()
}

/// A certificate for a signing key called `name`, good from now for `lifetime`.
pub(crate) fn certificate_for(name: &str, lifetime: Duration) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), SystemTime::now());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - BACKDATED).into(), (now + lifetime).into());
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

/// The device's key, its certificate and the root. Senders know only RSA.
fn generate_pem() -> Result<String, CredentialsError> {
    let generate = || -> Result<_, rcgen::Error> {
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256);
        let (root_key, key) = (new_key()?, new_key()?);
        let mut root = certificate_for("castflow developer root", LIFETIME);
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = Issuer::from_params(&root, &root_key);
        let device = certificate_for("castflow receiver", LIFETIME).signed_by(&key, &issuer)?;
        Ok(pem::encode_many(&[
            Pem::new(PRIVATE_KEY, key.serialize_der()),
            Pem::new(CERTIFICATE, device.der().to_vec()),
            Pem::new(CERTIFICATE, root.self_signed(&root_key)?.der().to_vec()),
        ]))
    };
    generate().map_err(|error| CredentialsError::Generate(error.to_string()))
}

/// A temporary file is its owner's alone, and appears at `path` whole or not at all.
fn save_privately(folder: &Path, path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    match file.persist_noclobber(path) {
        // Another process made an identity first, and both will use that.
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_is_made_once_and_kept_private() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("télé du salon");
        let first = Identity::load_or_generate(&folder).unwrap();
        fs::remove_file(Identity::root_path(&folder)).unwrap();
        assert_eq!(Identity::load_or_generate(&folder).unwrap().certificate, first.certificate);
        assert_eq!(fs::read_to_string(Identity::root_path(&folder)).unwrap(), first.root_pem());
        let path = folder.join("identity.pem");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);

        fs::write(&path, first.root_pem()).unwrap();
        assert!(matches!(Identity::load_or_generate(&folder), Err(CredentialsError::Damaged(_))));
    }
}
