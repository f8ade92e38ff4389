//! A temporary file for spilled data. It has no name, so it disappears however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use sinter_common::{Error, Result};
use twox_hash::XxHash3_64;

pub(crate) struct SpillFile {
    folder: PathBuf,
    file: File,
    end: AtomicU64,
}

/// The location and the checksum of some bytes in a spill file.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    offset: u64,
    pub(crate) len: usize,
    checksum: u64,
}

const CANNOT_SPILL: &str = "cannot spill to";

/// Whether the local disk caused an error. It may have passed through a decoder, which keeps only its text.
pub(crate) fn is_spill_failure(error: &Error) -> bool {
    error.to_string().contains(CANNOT_SPILL)
}

fn failure(folder: &Path, cause: io::Error) -> Error {
    Error::invalid(format!("{CANNOT_SPILL} {}: {cause}", folder.display()))
        .remedy("free some space there, or name another folder with --spill-dir")
}

impl SpillFile {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(|cause| failure(folder, cause))?;
        Ok(Self { folder: folder.to_owned(), file, end: AtomicU64::new(0) })
    }

    pub(crate) fn len(&self) -> u64 {
        self.end.load(Ordering::Relaxed)
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Result<Extent> {
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(bytes, offset).map_err(|cause| failure(&self.folder, cause))?;
        Ok(Extent { offset, len: bytes.len(), checksum: XxHash3_64::oneshot(bytes) })
    }

    pub(crate) fn get(&self, extent: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![0; extent.len];
        self.read(extent, &mut bytes).map(|()| bytes)
    }

    /// `bytes` must have the extent's length.
    pub(crate) fn read(&self, extent: Extent, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, extent.offset).map_err(|cause| failure(&self.folder, cause))?;
        if XxHash3_64::oneshot(bytes) != extent.checksum {
            let message = format!("{} gave back other bytes than were spilled to it", self.folder.display());
            return Err(Error::proof(message).remedy("check that disk"));
        }
        Ok(())
    }
}
