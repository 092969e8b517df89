use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use pem::Pem;

use crate::tls::{self, SERVER_NAME};

const FILE: &str = "receiver.pem";

/// The sections of the file, in order.
const SECTIONS: [&str; 3] = ["CERTIFICATE", "PRIVATE KEY", "CASTFLOW SECRET"];

/// A receiver's certificate, its key, and the secret of its invite.
#[derive(Clone)]
pub struct Identity {
    pub(crate) certificate: Vec<u8>,
    /// In PKCS #8.
    pub(crate) key: Vec<u8>,
    pub(crate) secret: [u8; 16],
}

/// Why an [`Identity`] cannot be loaded or saved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// The system refused a file.
    #[error("cannot read or write {}", .0.display())]
    File(PathBuf, #[source] io::Error),
    /// The file is not whole.
    #[error("{} is damaged: delete it, and a new identity and invite will be made", .0.display())]
    Damaged(PathBuf),
}

impl Identity {
    /// A new identity, which is stored nowhere.
    pub fn generate() -> io::Result<Self> {
        let made =
            rcgen::generate_simple_self_signed([SERVER_NAME.into()]).map_err(io::Error::other)?;
        let (certificate, key) = (made.cert.der().to_vec(), made.signing_key.serialize_der());
        Ok(Self { certificate, key, secret: rand::random() })
    }

    /// The identity in `folder`, which is made first if there is none. Only its owner can read the
    /// file, `receiver.pem`.
    pub fn load_or_generate(folder: &Path) -> Result<Self, IdentityError> {
        let path = folder.join(FILE);
        let load = || {
            if !path.try_exists()? {
                Self::generate()?.save(folder, &path)?;
            }
            restrict_to_owner(&path)?;
            fs::read(&path)
        };
        let text = load().map_err(|error| IdentityError::File(path.clone(), error))?;
        Self::from_pem(&text).ok_or(IdentityError::Damaged(path))
    }

    /// The SHA-256 of the certificate.
    pub(crate) fn fingerprint(&self) -> [u8; 32] {
        tls::fingerprint(&self.certificate)
    }

    /// The key of QUIC's stateless resets, with which a restarted receiver tells its former senders
    /// that their sessions are gone. It follows from the private key, which no sender knows.
    pub(crate) fn reset_key(&self) -> hmac::Key {
        let seed = digest(&SHA256, &[b"castflow stateless reset", &self.key[..]].concat());
        hmac::Key::new(hmac::HMAC_SHA256, seed.as_ref())
    }

    fn save(&self, folder: &Path, path: &Path) -> io::Result<()> {
        let contents = [&self.certificate[..], &self.key, &self.secret];
        let sections: Vec<_> = SECTIONS.iter().zip(contents).map(|(a, b)| Pem::new(a, b)).collect();
        fs::create_dir_all(folder)?;
        // A temporary file is its owner's alone from the start.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(pem::encode_many(&sections).as_bytes())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            // Another process made an identity first, and both will use that.
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => Ok(()),
        }
    }

    fn from_pem(text: &[u8]) -> Option<Self> {
        let sections = pem::parse_many(text).ok()?;
        let section = |tag| Some(sections.iter().find(|it| it.tag() == tag)?.contents().to_vec());
        let [certificate, key, secret] = SECTIONS.map(section);
        let identity =
            Self { certificate: certificate?, key: key?, secret: secret?.try_into().ok()? };
        tls::server(&identity).is_ok().then_some(identity)
    }
}

/// A copy or a checkout may have made the file readable by others.
fn restrict_to_owner(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = path.metadata()?.permissions().mode();
        if mode & 0o077 != 0 {
            fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700))?;
        }
    }
    Ok(())
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_made_once_and_a_damaged_one_is_named_and_left_alone() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("salle à manger");
        let [first, second] = [(); 2].map(|()| Identity::load_or_generate(&folder).unwrap());
        assert_eq!((first.fingerprint(), first.secret), (second.fingerprint(), second.secret));

        let path = folder.join(FILE);
        let cut = fs::read(&path).unwrap()[..700].to_vec();
        fs::write(&path, &cut).unwrap();
        assert!(matches!(Identity::load_or_generate(&folder), Err(IdentityError::Damaged(_))));
        assert_eq!(fs::read(&path).unwrap(), cut);
    }

    #[test]
    #[cfg(unix)]
    fn only_its_owner_can_read_it() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(FILE);
        for _ in 0..2 {
            Identity::load_or_generate(folder.path()).unwrap();
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        }
    }
}
