//! Keeps a reserve of the state folder's disk free, so that uploads and exports cannot stop the database.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use bytesize::ByteSize;
use shoal_ingest::{ConversionEnv, Progress};
use shoal_store::StateDir;
use tempfile::{NamedTempFile, TempDir};

use crate::{Error, settings::Limits};

const DEFAULT_RESERVE: ByteSize = ByteSize::mib(256);

pub struct DiskSpace {
    folder: Arc<StateDir>,
    reserve: ByteSize,
    max_decompressed: ByteSize,
}

impl DiskSpace {
    /// Unless `limits` sets the reserve, it is 256 MiB, or a tenth of a smaller disk.
    pub(crate) fn new(folder: Arc<StateDir>, limits: &Limits) -> io::Result<Self> {
        let tenth = ByteSize(shoal_hardware::disk_size(folder.root())? / 10);
        let reserve = limits.disk_reserve.unwrap_or(tenth.min(DEFAULT_RESERVE));
        Ok(Self { folder, reserve, max_decompressed: limits.decompressed })
    }

    pub(crate) fn reserve(&self) -> ByteSize {
        self.reserve
    }

    /// Returns the bytes that may still be written before the reserve is touched, or an error if it has been.
    pub fn usable_bytes(&self) -> Result<u64, Error> {
        let free = self.folder.disk.free_bytes()?;
        let error = Error::LowDisk { free: Some(ByteSize(free)), reserve: self.reserve };
        free.checked_sub(self.reserve.as_u64().max(1)).ok_or(error)
    }

    /// Returns the error for a write that would touch the reserve.
    pub fn low_disk_error(&self) -> Error {
        Error::LowDisk { free: None, reserve: self.reserve }
    }

    /// Call this before accepting an upload, a run or a checkpoint. Unlike `usable_bytes` it also probes the quota,
    /// which takes a write.
    pub fn check(&self) -> Result<(), Error> {
        self.folder.disk.check_quota();
        self.usable_bytes()?;
        self.folder.disk.restore_ballast();
        Ok(())
    }

    /// Creates a private folder for an upload's files, which is removed when it is dropped.
    pub fn upload_folder(&self) -> Result<TempDir, Error> {
        self.check()?;
        let mut builder = tempfile::Builder::new();
        Ok(builder.permissions(Permissions::from_mode(0o700)).tempdir_in(self.folder.scratch())?)
    }

    /// Creates a file with no name on the state folder's disk.
    pub fn temporary_file(&self) -> io::Result<File> {
        tempfile::tempfile_in(self.folder.scratch())
    }

    /// Creates a temporary file that can be moved into the state folder.
    pub fn named_temporary_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.folder.scratch())
    }

    /// Runs a conversion, telling it where and how much it may write.
    pub fn with_conversion_env<T>(
        &self,
        progress: &Progress,
        convert: impl FnOnce(&ConversionEnv) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let env = ConversionEnv {
            scratch: &self.folder.scratch(),
            max_write_bytes: self.usable_bytes()?,
            max_read_bytes: self.max_decompressed.as_u64(),
            progress,
        };
        convert(&env).map_err(|error| if error.is_out_of_space() { self.low_disk_error() } else { error })
    }
}
