//! Which CPUs a thread may run on. Only Linux lets a program choose.

use std::io;

/// Returns the CPUs that this thread may run on. The list is empty where a thread cannot be pinned.
#[cfg(target_os = "linux")]
pub fn allowed_cpus() -> Vec<u32> {
    use rustix::thread::{CpuSet, sched_getaffinity};

    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).map(|cpu| cpu as u32).collect()
}

/// Restricts this thread, and the threads that it starts afterwards, to these CPUs.
#[cfg(target_os = "linux")]
pub fn pin(cpus: &[u32]) -> io::Result<()> {
    use rustix::thread::{CpuSet, sched_setaffinity};

    let mut set = CpuSet::new();
    cpus.iter().map(|cpu| *cpu as usize).filter(|cpu| *cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Returns an empty list, because a thread cannot be pinned on this system.
#[cfg(not(target_os = "linux"))]
pub fn allowed_cpus() -> Vec<u32> {
    Vec::new()
}

/// Fails, because a thread cannot be pinned on this system.
#[cfg(not(target_os = "linux"))]
pub fn pin(_: &[u32]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
