//! Detects the cores, memory and caches of this machine, within the limits that a container or a scheduler has set.
//!
//! Start with `detect.rs` (the description that the API serves). Then read `memory.rs` and `cgroup.rs` (memory and its
//! limits) and `affinity.rs` (pinning threads to CPUs).

mod affinity;
mod cgroup;
mod detect;
mod memory;
mod usage;

pub use affinity::{allowed_cpus, pin};
pub use detect::{Cache, Hardware, NumaNode, cores, disk_size, host_name, machine_id};
pub use memory::{allocatable_memory, available_memory, process_memory_limit};
pub use usage::{GpuUsage, Usage};
