//! How much memory the machine has, and how much this process may still allocate.

use std::fs;

use rustix::process::{Resource, getrlimit};
use sysinfo::System;

use crate::cgroup;

/// The limits that `ulimit -d` and `ulimit -v` set, each with the line of `/proc/self/status` that it bounds.
const PROCESS_LIMITS: [(Resource, &str); 2] = [(Resource::Data, "VmData:"), (Resource::As, "VmSize:")];

fn system_memory() -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    Some(system)
}

/// Returns the bytes of memory, within the tightest limit of this process's cgroups. It is `u64::MAX` if it cannot
/// be determined.
pub(crate) fn total_memory() -> u64 {
    let installed = system_memory().map_or(u64::MAX, |system| system.total_memory());
    cgroup::memory_limits().iter().map(|limit| limit.bytes).fold(installed, u64::min)
}

/// Returns the bytes of memory that are available now on the machine, within each of this process's cgroups. It is
/// `u64::MAX` if it cannot be determined.
pub fn available_memory() -> u64 {
    let available = system_memory().map_or(u64::MAX, |system| system.available_memory());
    let limits = cgroup::memory_limits();
    limits.iter().map(|limit| limit.bytes.saturating_sub(limit.used_bytes)).fold(available, u64::min)
}

/// Returns the tighter of this process's own memory limits, in bytes, if it has any.
pub fn process_memory_limit() -> Option<u64> {
    PROCESS_LIMITS.into_iter().filter_map(|(resource, _)| getrlimit(resource).current).min()
}

/// Returns the bytes that this process could allocate now: `available_memory`, within the process's own limits.
pub fn allocatable_memory() -> u64 {
    let headroom =
        |(resource, label)| Some(getrlimit(resource).current?.saturating_sub(process_usage(label)));
    PROCESS_LIMITS.into_iter().filter_map(headroom).fold(available_memory(), u64::min)
}

/// Returns the bytes on this line of `/proc/self/status`, or 0 on a system that does not report them.
fn process_usage(label: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(label)?.trim_end_matches("kB").trim().parse().ok());
    1024 * kibibytes.unwrap_or(0_u64)
}
