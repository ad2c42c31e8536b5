//! Detects the processor and the memory, as far as this process may use them.

use std::{fs, io, path::Path};

use serde::Serialize;
use sysinfo::System;
use utoipa::ToSchema;

use crate::{affinity, memory};

/// The processor and the memory of the server's machine, as far as the server may use them.
#[derive(Debug, Serialize, ToSchema)]
pub struct Hardware {
    pub host: String,
    /// The processor's architecture, such as `x86_64` or `aarch64`.
    pub architecture: &'static str,
    /// The number of cores, within the process's affinity mask and its cgroup's quota.
    pub cores: u32,
    /// The vector extensions that the kernels can use.
    pub simd: Vec<&'static str>,
    /// The total memory, within the limit of the process's cgroup.
    pub memory_bytes: u64,
    /// The memory that could be allocated now.
    pub available_memory_bytes: u64,
    /// The NUMA nodes. The list is empty except on Linux.
    pub numa_nodes: Vec<NumaNode>,
    /// The caches of the first core. The list is empty except on Linux.
    pub caches: Vec<Cache>,
}

/// A set of CPUs that share the same local memory.
#[derive(Debug, Serialize, ToSchema)]
pub struct NumaNode {
    pub id: u32,
    /// The node's CPUs as the kernel lists them, such as `0-3,8-11`.
    pub cpus: String,
}

impl NumaNode {
    fn contains(&self, cpu: u32) -> bool {
        self.cpus.split(',').any(|span| {
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            first.parse().is_ok_and(|first: u32| first <= cpu)
                && last.parse().is_ok_and(|last: u32| cpu <= last)
        })
    }
}

/// One of a core's caches.
#[derive(Debug, Serialize, ToSchema)]
pub struct Cache {
    pub level: u8,
    /// What the cache holds: `data`, `instruction` or `unified`.
    pub kind: String,
    pub bytes: u64,
}

impl Hardware {
    /// Describes this machine as it is now.
    pub fn detect() -> Self {
        Self {
            host: host_name(),
            architecture: std::env::consts::ARCH,
            cores: cores(),
            simd: simd(),
            memory_bytes: memory::total_memory(),
            available_memory_bytes: memory::available_memory(),
            numa_nodes: read_numbered_folders("/sys/devices/system/node", "node", |id, node| {
                Some(NumaNode { id, cpus: read_line(node, "cpulist")? })
            }),
            caches: read_numbered_folders("/sys/devices/system/cpu/cpu0/cache", "index", |_, cache| {
                let kibibytes: u64 = read_line(cache, "size")?.strip_suffix('K')?.parse().ok()?;
                let level = read_line(cache, "level")?.parse().ok()?;
                let kind = read_line(cache, "type")?.to_lowercase();
                Some(Cache { level, kind, bytes: kibibytes << 10 })
            }),
        }
    }

    /// Returns the CPUs of each NUMA node that this process may run on. A machine that reports no nodes counts as
    /// one.
    pub fn usable_nodes(&self) -> Vec<Vec<u32>> {
        let allowed = affinity::allowed_cpus();
        let usable =
            |node: &NumaNode| allowed.iter().copied().filter(|cpu| node.contains(*cpu)).collect::<Vec<_>>();
        let nodes: Vec<_> = self.numa_nodes.iter().map(usable).filter(|cpus| !cpus.is_empty()).collect();
        if nodes.is_empty() { vec![allowed] } else { nodes }
    }
}

/// Returns the number of cores, within this process's affinity mask and the tightest CPU quota of its cgroup and
/// those above it.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// Returns this machine's name, or `unknown`.
pub fn host_name() -> String {
    System::host_name().unwrap_or_else(|_| "unknown".to_owned())
}

/// Returns a name that two processes share if they have the same loopback interface. Containers on one host, and hosts
/// that were given one name, have different ones.
pub fn machine_id() -> String {
    if cfg!(target_os = "linux") {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name());
        let network = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        format!("{} {}", boot.trim(), network.display())
    } else {
        host_name()
    }
}

/// Returns the total size, in bytes, of the file system that holds `path`.
pub fn disk_size(path: &Path) -> io::Result<u64> {
    fs4::total_space(path)
}

#[cfg(target_arch = "x86_64")]
fn simd() -> Vec<&'static str> {
    let found = [
        ("avx2", is_x86_feature_detected!("avx2")),
        ("fma", is_x86_feature_detected!("fma")),
        ("avx512f", is_x86_feature_detected!("avx512f")),
    ];
    found.into_iter().filter(|(_, is_present)| *is_present).map(|(name, _)| name).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn simd() -> Vec<&'static str> {
    vec!["neon"]
}

/// Reads each subfolder that is named `prefix` and a number, in the numbers' order.
fn read_numbered_folders<T>(folder: &str, prefix: &str, read: impl Fn(u32, &Path) -> Option<T>) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<(u32, _)> = entries
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
        })
        .collect();
    found.sort();
    found.iter().filter_map(|(number, path)| read(*number, path)).collect()
}

fn read_line(folder: &Path, file: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(file)).ok()?.trim().to_owned())
}
