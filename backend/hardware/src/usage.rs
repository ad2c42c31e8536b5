//! How busy the machine is now.

use std::{
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};
use sysinfo::System;

use crate::memory::{available_memory, total_memory};

/// The CPUs' load is a mean since the previous measurement, so all callers share one for this long.
const MIN_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// The share of the time in which the CPUs were busy, from 0 to 1.
    pub cpu_load: f64,
    /// This and the total are within the process's cgroups.
    pub memory_bytes: u64,
    pub memory_total_bytes: u64,
    pub gpus: Vec<GpuUsage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuUsage {
    /// It is in hexadecimal, with no dashes.
    pub uuid: String,
    pub load: f64,
    pub memory_bytes: u64,
}

struct CpuMeter {
    system: System,
    measured_at: Instant,
    load: Option<f64>,
}

static CPU_METER: LazyLock<Option<Mutex<CpuMeter>>> = LazyLock::new(|| {
    let mut system = System::new().ok()?;
    system.refresh_cpu_usage();
    Some(CpuMeter { system, measured_at: Instant::now(), load: None }.into())
});

/// NVIDIA's management library, which is loaded only if the machine has it.
static NVML: LazyLock<Option<Nvml>> = LazyLock::new(|| Nvml::init().ok());

fn cpu_load() -> Option<f64> {
    let mut meter = CPU_METER.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
    if meter.measured_at.elapsed() >= MIN_INTERVAL {
        meter.system.refresh_cpu_usage();
        meter.measured_at = Instant::now();
        meter.load = Some(f64::from(meter.system.global_cpu_usage()) / 100.0);
    }
    meter.load
}

fn gpu_usage(device: Device) -> Option<GpuUsage> {
    Some(GpuUsage {
        uuid: device.uuid().ok()?.trim_start_matches("GPU-").replace('-', ""),
        load: f64::from(device.utilization_rates().ok()?.gpu) / 100.0,
        memory_bytes: device.memory_info().ok()?.used,
    })
}

impl Usage {
    /// Returns `None` until there has been time to measure the CPUs since the first call. It lists no GPU.
    pub fn measure() -> Option<Self> {
        let (cpu_load, memory_total_bytes) = (cpu_load()?, total_memory());
        let memory_bytes = memory_total_bytes.saturating_sub(available_memory());
        Some(Self { cpu_load, memory_bytes, memory_total_bytes, gpus: Vec::new() })
    }

    /// Also lists NVIDIA's GPUs. The first call may take a second.
    pub fn measure_with_gpus() -> Option<Self> {
        let gpus = NVML.iter().flat_map(|nvml| {
            (0..nvml.device_count().unwrap_or(0))
                .filter_map(|index| gpu_usage(nvml.device_by_index(index).ok()?))
        });
        Some(Self { gpus: gpus.collect(), ..Self::measure()? })
    }
}
