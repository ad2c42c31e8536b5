//! The memory limits of this process's cgroup, and of every cgroup above it, in cgroup v1 and v2.
//!
//! The `sysinfo` crate is not enough for this. It finds no limit if the process's own cgroup lacks the memory
//! controller, ignores `memory.high`, and does not tell how much of a parent's limit others use.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// One cgroup's memory limit, and how much of it is in use.
pub struct MemoryLimit {
    pub bytes: u64,
    /// The memory that the cgroup and those below it hold. The page cache is left out, since the kernel can drop it.
    pub used_bytes: u64,
}

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

/// Returns the limits of this process's cgroup and its ancestors. The list is empty on a system without cgroups.
pub fn memory_limits() -> Vec<MemoryLimit> {
    let Some((version, cgroup)) = own_cgroup() else { return Vec::new() };
    let Some((mount_point, relative)) = find_mount(version, &cgroup) else { return Vec::new() };
    relative.ancestors().filter_map(|level| read_limit(version, &mount_point.join(level))).collect()
}

/// Returns the cgroup that controls this process's memory. Each line of `/proc/self/cgroup` is
/// `ID:CONTROLLERS:PATH`, and a controller that v1 lists is not in v2.
fn own_cgroup() -> Option<(Version, PathBuf)> {
    let listing = read(Path::new("/proc/self/cgroup"));
    let mut unified = None;
    for line in listing.lines() {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        if lists_memory(controllers) {
            return Some((Version::V1, path.into()));
        } else if controllers.is_empty() {
            unified = Some((Version::V2, path.into()));
        }
    }
    unified
}

/// Returns the mount point that shows the most of `cgroup`'s ancestors, and the cgroup's path below it. A container
/// may have only its own subtree mounted.
fn find_mount(version: Version, cgroup: &Path) -> Option<(PathBuf, PathBuf)> {
    let listing = read(Path::new("/proc/self/mountinfo"));
    let mounts = listing.lines().filter_map(|line| {
        let (place, file_system) = line.split_once(" - ")?;
        let [_, _, _, root, mount_point, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [kind, _, options, ..] = file_system.split(' ').collect::<Vec<_>>()[..] else { return None };
        let has_memory = match version {
            Version::V1 => kind == "cgroup" && lists_memory(options),
            Version::V2 => kind == "cgroup2",
        };
        let relative = cgroup.strip_prefix(unescape(root)).ok()?;
        if has_memory { Some((unescape(mount_point), relative.to_owned())) } else { None }
    });
    mounts.max_by_key(|(_, relative)| relative.components().count())
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

/// Decodes a mount's path, whose spaces and backslashes the kernel writes in octal. systemd's names often have
/// backslashes.
fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\134", "\\").into()
}

fn read_limit(version: Version, folder: &Path) -> Option<MemoryLimit> {
    let statistics = read(&folder.join("memory.stat"));
    let statistic = |name: &str| -> Option<u64> {
        statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    };
    // The word `max` stands for no limit.
    let setting = |file: &str| -> Option<u64> { read(&folder.join(file)).trim().parse().ok() };
    let (limits, usage_statistics) = match version {
        // The hierarchical limit covers the ancestors that a container cannot see.
        Version::V1 => (
            [setting("memory.limit_in_bytes"), statistic("hierarchical_memory_limit")],
            ["total_rss", "total_shmem"],
        ),
        // Past `memory.high` the kernel throttles a process almost to a halt.
        Version::V2 => ([setting("memory.max"), setting("memory.high")], ["anon", "shmem"]),
    };
    Some(MemoryLimit {
        bytes: limits.into_iter().flatten().min()?,
        used_bytes: usage_statistics.into_iter().filter_map(statistic).sum(),
    })
}

/// Reads a file as text. A missing file reads as empty, and so sets no limit.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
