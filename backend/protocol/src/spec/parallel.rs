//! The `parallel` section of a spec. What is null here comes from the machine or the server's configuration.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, ScalingSpec, Spec, at_most, within};
use crate::Preference;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"strategy\": \"adaptive\"}")]
pub struct ParallelSpec {
    pub hardware: HardwareSpec,
    pub strategy: Strategy,
    pub memory: MemorySpec,
    pub optimization: OptimizationSpec,
    pub fault_tolerance: FaultToleranceSpec,
    pub gpu: GpuSpec,
}

/// Overrides of what was detected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HardwareSpec {
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The size of the largest cache.
    pub cache_bytes: Option<u64>,
    /// The CPUs of each node.
    pub numa_nodes: Option<Vec<Vec<u32>>>,
}

/// Fills in the workers' count, provider, device and threads, where the spec omits them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Picks from the model's size and the hardware.
    #[default]
    Adaptive,
    /// One thread a worker.
    CpuSimd,
    /// Threads within a worker too.
    CpuOptimal,
    /// Workers from a provider.
    Distributed,
    /// A worker on each GPU.
    GpuPrimary,
    /// A worker on each GPU and others on the remaining cores, with shards that follow their speed.
    HybridCpuGpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemorySpec {
    /// For the run and the workers that the server starts on its machine, together.
    pub limit_bytes: Option<u64>,
    pub data: DataPlacement,
    /// The idle buffers that each worker and parameter server keeps for reuse.
    pub buffer_pool_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DataPlacement {
    /// Read as it is needed, so it may be larger than memory.
    #[default]
    Mapped,
    /// Read whole before the first step, and kept in memory.
    Resident,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OptimizationSpec {
    /// Shards follow each member's measured speed, transfer included.
    pub load_balancing: bool,
    /// A late member's shards go to others before it is evicted.
    pub work_stealing: bool,
    pub pinning: Pinning,
    /// Between two samples of the workers' statistics.
    pub monitoring_interval_seconds: f64,
}

impl Default for OptimizationSpec {
    fn default() -> Self {
        Self {
            load_balancing: false,
            work_stealing: true,
            pinning: Pinning::None,
            monitoring_interval_seconds: 1.0,
        }
    }
}

/// Where the workers on the server's machine may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    None,
    /// Each on as many cores as it has threads.
    Cores,
    /// Each on one NUMA node, in turn.
    Numa,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FaultToleranceSpec {
    pub checkpoint_interval_seconds: Option<f64>,
    /// How many times in a row a worker or parameter server that fails before doing any work is started again.
    pub retries: u32,
    /// Between two heartbeats. The silence that evicts grows and shrinks with it.
    pub health_check_interval_seconds: Option<f64>,
    pub on_worker_loss: OnLoss,
}

impl Default for FaultToleranceSpec {
    fn default() -> Self {
        Self {
            checkpoint_interval_seconds: None,
            retries: 5,
            health_check_interval_seconds: None,
            on_worker_loss: OnLoss::Continue,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnLoss {
    /// Go on with fewer workers, down to `workers.min`.
    Continue,
    /// Wait until a failed worker is replaced.
    Wait,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GpuSpec {
    /// Null: a GPU is used when asked for. True: `adaptive` may choose one too. False: never.
    pub enabled: Option<bool>,
    pub preferred_device: Option<Preference>,
    /// What each worker may allocate on its GPU.
    pub memory_limit_bytes: Option<u64>,
    /// A step of less arithmetic than this stays on the CPU.
    pub min_flops: Option<u64>,
    /// Layers whose gradients may be on their way from the GPU while it computes the next.
    pub transfers_in_flight: u32,
}

impl Default for GpuSpec {
    fn default() -> Self {
        Self {
            enabled: None,
            preferred_device: None,
            memory_limit_bytes: None,
            min_flops: None,
            transfers_in_flight: 2,
        }
    }
}

impl Spec {
    /// Whether shards follow each member's measured speed.
    pub fn balances(&self) -> bool {
        let is_hybrid = self.parallel.strategy == Strategy::HybridCpuGpu;
        self.parallel.optimization.load_balancing || (is_hybrid && self.against_balancing().is_none())
    }

    fn against_balancing(&self) -> Option<&'static str> {
        match () {
            () if self.scaling != ScalingSpec::Fixed => {
                Some("scaling.type `linear`, where each member has one shard")
            }
            () if self.sync.staleness().is_some() => {
                Some("this sync.type, where each member takes whole batches")
            }
            () => None,
        }
    }
}

impl ParallelSpec {
    pub(super) fn check(&self, spec: &Spec) -> Result<(), Invalid> {
        let Self { hardware, memory, optimization, fault_tolerance, gpu, .. } = self;
        hardware.cores.map_or(Ok(()), |cores| within("parallel.hardware.cores", cores, 1..=65_536))?;
        for (key, bytes) in [
            ("parallel.hardware.memory_bytes", hardware.memory_bytes),
            ("parallel.hardware.cache_bytes", hardware.cache_bytes),
            ("parallel.memory.limit_bytes", memory.limit_bytes),
            ("parallel.gpu.memory_limit_bytes", gpu.memory_limit_bytes),
        ] {
            bytes.map_or(Ok(()), |bytes| within(key, bytes, 1..=1 << 53))?;
        }
        if let Some(nodes) = &hardware.numa_nodes {
            at_most("parallel.hardware.numa_nodes", nodes.iter().map(Vec::len).sum(), 65_536, "CPUs")?;
            if nodes.is_empty() || nodes.iter().any(Vec::is_empty) {
                return Err(Invalid::new(
                    "parallel.hardware.numa_nodes",
                    "must list nodes, each with some CPUs",
                ));
            }
        }
        for (key, seconds) in [
            ("optimization.monitoring_interval_seconds", Some(optimization.monitoring_interval_seconds)),
            ("fault_tolerance.checkpoint_interval_seconds", fault_tolerance.checkpoint_interval_seconds),
            ("fault_tolerance.health_check_interval_seconds", fault_tolerance.health_check_interval_seconds),
        ] {
            seconds.map_or(Ok(()), |seconds| within(&format!("parallel.{key}"), seconds, 0.01..=86_400.0))?;
        }
        within("parallel.fault_tolerance.retries", fault_tolerance.retries, 0..=1000)?;
        within("parallel.gpu.transfers_in_flight", gpu.transfers_in_flight, 1..=16)?;
        spec.against_balancing().filter(|_| optimization.load_balancing).map_or(Ok(()), |conflict| {
            Err(Invalid::new("parallel.optimization.load_balancing", format!("cannot go with {conflict}")))
        })
    }
}
