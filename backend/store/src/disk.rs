//! The disk under the state folder: its free space, whether it is local, and the ballast.
//!
//! The ballast is a file that reserves some space. It is deleted when the disk is full, because even deleting a run
//! needs a write to the database.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// The size of the ballast file, in bytes.
const BALLAST_BYTES: u64 = 8 << 20;
/// The size of a write that tests whether the quota has room for a transaction.
const SMALL_PROBE_BYTES: u64 = 256 << 10;
/// The least time between two tests of whether a quota that ran out has room again.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Returns whether this error says that the disk or the user's quota is full.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Tracks the free space under the state folder. The system's figure ignores quotas, so only a trial write can tell
/// that one has run out.
pub struct Disk {
    scratch: PathBuf,
    ballast: PathBuf,
    is_over_quota: AtomicBool,
    /// When the latest trial write ended. The lock is held during a trial write.
    last_probe: Mutex<Instant>,
}

impl Disk {
    pub(crate) fn new(scratch: PathBuf, ballast: PathBuf) -> Self {
        Self {
            scratch,
            ballast,
            is_over_quota: AtomicBool::new(false),
            last_probe: Mutex::new(Instant::now()),
        }
    }

    /// Returns the number of bytes that can still be written, which is zero while the quota is exhausted.
    pub fn free_bytes(&self) -> io::Result<u64> {
        if self.is_over_quota.load(Ordering::Relaxed)
            && let Some(mut last_probe) = self.last_probe.try_lock()
            && last_probe.elapsed() >= PROBE_INTERVAL
        {
            // The space that was freed by deleting the ballast does not count.
            self.is_over_quota.store(self.exceeds_quota(2 * BALLAST_BYTES), Ordering::Relaxed);
            *last_probe = Instant::now();
        }
        if self.is_over_quota.load(Ordering::Relaxed) { Ok(0) } else { fs4::available_space(&self.scratch) }
    }

    /// Finds out whether the quota has run out. Call it before a large write, and after a failed one.
    pub fn check_quota(&self) {
        let mut last_probe = self.last_probe.lock();
        if self.exceeds_quota(SMALL_PROBE_BYTES) {
            self.is_over_quota.store(true, Ordering::Relaxed);
            *last_probe = Instant::now();
        }
    }

    fn exceeds_quota(&self, bytes: u64) -> bool {
        let written = NamedTempFile::new_in(&self.scratch)
            .and_then(|mut file| io::copy(&mut io::repeat(0).take(bytes), &mut file));
        written.is_err_and(|error| error.kind() == io::ErrorKind::QuotaExceeded)
    }

    /// Deletes the ballast if there is no other space left. Call it before a write that is needed to free space.
    pub fn release_ballast_if_full(&self) {
        self.check_quota();
        let is_ballast = fs::symlink_metadata(&self.ballast).is_ok_and(|file| file.len() == BALLAST_BYTES);
        if is_ballast && self.free_bytes().is_ok_and(|free| free < BALLAST_BYTES) {
            fs::remove_file(&self.ballast).ok();
        }
    }

    /// Creates the ballast again, if the disk has space to spare.
    pub fn restore_ballast(&self) {
        if !self.ballast.exists()
            && self.free_bytes().is_ok_and(|free| free > 4 * BALLAST_BYTES)
            && let Ok(file) = NamedTempFile::new_in(&self.scratch)
            && fs4::FileExt::allocate(file.as_file(), BALLAST_BYTES).is_ok()
        {
            file.persist_noclobber(&self.ballast).ok();
        }
    }
}

/// Returns the kind of network file system that holds `path`, or `None` if it is local.
#[cfg(target_os = "linux")]
pub(crate) fn network_file_system(path: &Path) -> Option<&'static str> {
    Some(match nix::sys::statfs::statfs(path).ok()?.filesystem_type().0 as u32 {
        0x6969 => "NFS",
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => "SMB",
        0x0BD0_0BD0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x00C3_6400 => "CephFS",
        0x5346_414F | 0x6B41_4653 => "AFS",
        0x0102_1997 => "9P",
        0x6573_5546 => "FUSE",
        _ => return None,
    })
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn network_file_system(path: &Path) -> Option<&'static str> {
    let mounted = nix::sys::statfs::statfs(path).ok()?;
    ["nfs", "smbfs", "afpfs", "webdav"].into_iter().find(|name| *name == mounted.filesystem_type_name())
}
