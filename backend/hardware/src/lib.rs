//! What this machine has.

mod affinity;
mod survey;

use std::{io, path::Path};

pub use affinity::{allowed_cpus, pin};
pub use survey::{Cache, Hardware, NumaNode};
use sysinfo::System;

/// Within this process's affinity mask and its cgroup's quota.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "unknown".to_owned())
}

/// Bytes of memory that could be allocated now, within this process's cgroup. No limit if it cannot be told.
pub fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    // A cgroup's own figure for free memory counts the page cache as used.
    let in_cgroup =
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_cgroup)
}

pub fn disk_size(path: &Path) -> io::Result<u64> {
    fs4::total_space(path)
}

/// Bytes that this user could still write on the disk that holds `path`.
pub fn free_disk(path: &Path) -> io::Result<u64> {
    fs4::available_space(path)
}
