//! The `parallel` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ScalingSpec, Spec};
use crate::{Invalid, Preference, check_count, check_range};

/// How a run uses the hardware, and how it handles failures. A value that is null comes from the machine or from the
/// server's configuration.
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

/// Overrides of the hardware that was detected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HardwareSpec {
    pub cores: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// The size of the largest CPU cache.
    pub cache_bytes: Option<u64>,
    /// The CPUs of each NUMA node.
    pub numa_nodes: Option<Vec<Vec<u32>>>,
}

/// The rule that chooses the workers' count, provider, device and threads, where the spec omits them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Chooses from the model's size and the hardware.
    #[default]
    Adaptive,
    /// Gives each worker one thread.
    CpuSimd,
    /// Also uses several threads within a worker.
    CpuOptimal,
    /// Takes workers from a provider.
    Distributed,
    /// Puts a worker on each GPU.
    GpuPrimary,
    /// Puts a worker on each GPU and others on the remaining cores, with shards that follow their speed.
    HybridCpuGpu,
}

/// How much memory a run may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemorySpec {
    /// The limit for the run together with the workers that the server starts on its own machine.
    pub limit_bytes: Option<u64>,
    pub data: DataPlacement,
    /// The maximum size of the idle buffers that each worker and parameter server keeps for reuse.
    pub buffer_pool_bytes: Option<u64>,
}

/// How a run's data is held in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DataPlacement {
    /// The data is read as it is needed, so it may be larger than memory.
    #[default]
    Mapped,
    /// The data is read whole before the first step, and kept in memory.
    Resident,
}

/// How work is spread over the workers, and how often they are measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OptimizationSpec {
    /// Whether each worker's number of shards follows its measured speed, including its transfers.
    pub load_balancing: bool,
    /// Whether a late worker's shards go to others before it is evicted.
    pub work_stealing: bool,
    pub pinning: Pinning,
    /// The interval between two samples of the workers' statistics.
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

/// Which CPUs the workers on the server's machine may run on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pinning {
    /// The workers are not pinned.
    None,
    /// Each worker is pinned to as many cores as it has threads.
    Cores,
    /// Each worker is pinned to one NUMA node, and the nodes are taken in turn.
    Numa,
}

/// How a run detects failures, and recovers from them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FaultToleranceSpec {
    /// The interval between two periodic checkpoints.
    pub checkpoint_interval_seconds: Option<f64>,
    /// How many times in a row a worker or parameter server that fails before doing any work is started again.
    pub retries: u32,
    /// The interval between two heartbeats. The length of silence that evicts a worker is scaled with it.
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

/// What a run does when a worker fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnLoss {
    /// The run goes on with fewer workers, down to `workers.min`.
    Continue,
    /// The run waits until the failed worker is replaced.
    Wait,
}

/// Whether and how a run uses GPUs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GpuSpec {
    /// Whether GPUs may be used. With null, a GPU is used when it is asked for. With true, `adaptive` may also
    /// choose one. With false, none is used.
    pub enabled: Option<bool>,
    pub preferred_device: Option<Preference>,
    /// The memory that each worker may allocate on its GPU.
    pub memory_limit_bytes: Option<u64>,
    /// A step with fewer floating-point operations than this stays on the CPU.
    pub min_flops: Option<u64>,
    /// The number of layers whose gradients may be on their way from the GPU while it computes the next layer.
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
    /// Returns whether each member's number of shards follows its measured speed.
    pub fn uses_load_balancing(&self) -> bool {
        let is_hybrid = self.parallel.strategy == Strategy::HybridCpuGpu;
        self.parallel.optimization.load_balancing || (is_hybrid && self.load_balancing_conflict().is_none())
    }

    /// Whether a built-in model's thread workers can take fused steps.
    pub fn allows_fused_steps(&self) -> bool {
        self.sync == crate::SyncSpec::Sync
            && self.param_servers.count == 0
            && self.compression.codec == crate::Codec::None
    }

    /// Returns the setting that rules out load balancing, if there is one.
    pub fn load_balancing_conflict(&self) -> Option<&'static str> {
        if self.scaling != ScalingSpec::Fixed {
            Some("scaling.type `linear`, where each member has one shard")
        } else if self.sync.staleness().is_some() {
            Some("this sync.type, where each member takes whole batches")
        } else {
            None
        }
    }
}

impl ParallelSpec {
    pub(super) fn check(&self, spec: &Spec) -> Result<(), Invalid> {
        let Self { hardware, memory, optimization, fault_tolerance, gpu, .. } = self;
        hardware.cores.map_or(Ok(()), |cores| check_range("parallel.hardware.cores", cores, 1..=65_536))?;
        for (key, bytes) in [
            ("parallel.hardware.memory_bytes", hardware.memory_bytes),
            ("parallel.hardware.cache_bytes", hardware.cache_bytes),
            ("parallel.memory.limit_bytes", memory.limit_bytes),
            ("parallel.gpu.memory_limit_bytes", gpu.memory_limit_bytes),
        ] {
            bytes.map_or(Ok(()), |bytes| check_range(key, bytes, 1..=1 << 53))?;
        }
        if let Some(nodes) = &hardware.numa_nodes {
            check_count("parallel.hardware.numa_nodes", nodes.iter().map(Vec::len).sum(), 65_536, "CPUs")?;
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
            seconds.map_or(Ok(()), |seconds| {
                check_range(&format!("parallel.{key}"), seconds, 0.01..=86_400.0)
            })?;
        }
        check_range("parallel.fault_tolerance.retries", fault_tolerance.retries, 0..=1000)?;
        check_range("parallel.gpu.transfers_in_flight", gpu.transfers_in_flight, 1..=16)?;
        if optimization.load_balancing
            && let Some(conflict) = spec.load_balancing_conflict()
        {
            let problem = format!("cannot go with {conflict}");
            return Err(Invalid::new("parallel.optimization.load_balancing", problem));
        }
        Ok(())
    }
}
