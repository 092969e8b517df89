use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::RecordError;

/// Numbered traces in a folder, of which only the newest are kept.
#[derive(Debug)]
pub(crate) struct Series {
    folder: PathBuf,
    stem: &'static str,
}

impl Series {
    /// Creates the folder, and fails now if it cannot take files.
    pub(crate) fn open(folder: &Path, stem: &'static str) -> Result<Self, RecordError> {
        let writable = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
        writable.map_err(|source| RecordError::Write { path: folder.into(), source })?;
        Ok(Self { folder: folder.into(), stem })
    }

    /// Creates the next file, after deleting the oldest ones that leave no room for it: at most
    /// `files` are left with it, and at most `other_bytes` beside it.
    pub(super) fn next(
        &self,
        files: usize,
        other_bytes: u64,
    ) -> Result<(PathBuf, File), RecordError> {
        let create = || {
            let existing = self.newest_first()?;
            let mut bytes = 0;
            for (index, (_, path, len)) in existing.iter().enumerate() {
                bytes += len;
                if index + 1 >= files || bytes > other_bytes {
                    fs::remove_file(path)?;
                }
            }
            let number = existing.first().map_or(1, |(newest, ..)| newest.saturating_add(1));
            let path = self.folder.join(format!("{}-{number:06}.pftrace", self.stem));
            File::create_new(&path).map(|file| (path, file))
        };
        create().map_err(|source| RecordError::Write { path: self.folder.clone(), source })
    }

    /// Each file's number, path and length.
    fn newest_first(&self) -> io::Result<Vec<(u64, PathBuf, u64)>> {
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if let Some(number) = entry.file_name().to_str().and_then(|name| self.number(name)) {
                found.push((number, entry.path(), entry.metadata()?.len()));
            }
        }
        found.sort_by(|a, b| b.cmp(a));
        Ok(found)
    }

    fn number(&self, name: &str) -> Option<u64> {
        let digits = name.strip_prefix(self.stem)?.strip_prefix('-')?.strip_suffix(".pftrace")?;
        digits.parse().ok().filter(|number| format!("{number:06}") == digits)
    }
}
